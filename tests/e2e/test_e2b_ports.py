"""Port hosts, the TLS listener, and what `spaceport env` tells E2B's clients."""

import base64
import contextlib
import hashlib
import json
import os
import socket
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from e2b_control_support import native_id
from e2b_edge_support import created, exports, try_create
from harness import eventually, free_port
from harness.origins import Authority
from ports_support import TIMEOUT_S, UNUSED, WEB, WEB_ETH0, Door, event, start_server

INTERPRETER = 49999
TRAFFIC = "E2B-Traffic-Access-Token"
# Serves ports_server.py's pages at the interpreter's port too, and in TLS at 8443 if it has a key.
RELAYS = """
import _thread, os, socket, sys

def copy(source, sink):
    try:
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass

def serve(listener, wrap):
    while True:
        near, far = wrap(listener.accept()[0]), socket.create_connection(("127.0.0.1", 8000))
        _thread.start_new_thread(copy, (near, far))
        _thread.start_new_thread(copy, (far, near))

listener, wrap = socket.create_server(("127.0.0.1", 49999)), lambda peer: peer
if sys.argv[1:]:
    import ssl
    with open("/tmp/server.pem", "w") as file:
        file.write(sys.argv[1])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/tmp/server.pem")
    listener = socket.create_server(("0.0.0.0", 8443))
    wrap = lambda peer: context.wrap_socket(peer, server_side=True)
if os.fork() == 0:
    serve(listener, wrap)
"""


class PortDoor(Door):
    """To the management listener."""

    def __init__(self, stack, headers):
        super().__init__(stack.api, headers={"Host": urlsplit(stack.api_url).netloc, **headers})
        self.address = urlsplit(stack.api_url)


class TlsDoor(Door):
    """To the TLS listener, whose certificate must hold for the Host."""

    def __init__(self, stack, host, headers=None, ca=None):
        super().__init__(stack.api, headers={"Host": host, **(headers or {})})
        port = json.loads((stack.dir / "stack.json").read_text())["tls_port"]
        self.address, self.name = urlsplit(f"//127.0.0.1:{port}"), host.partition(":")[0]
        self.context = ssl.create_default_context(cafile=ca or stack.dir / "tls/ca.pem")
        self.context.verify_flags |= ssl.VERIFY_X509_STRICT

    def socket(self):
        return self.context.wrap_socket(super().socket(), server_hostname=self.name)

    def connection(self):
        connection = super().connection()
        connection.sock = self.socket()
        return connection


def host_of(made, port=WEB):
    return f"{port}-{made['sandboxID']}.{made['domain']}"


def by_host(stack, made, port=WEB):
    return PortDoor(stack, {"Host": host_of(made, port)})


def by_headers(stack, made, port=WEB):
    return PortDoor(stack, {"E2b-Sandbox-Id": made["sandboxID"], "E2b-Sandbox-Port": str(port)})


def start_relay(stack, made, *args):
    result = stack.api.run(native_id(made["sandboxID"]), ["python3", "-S", "-c", RELAYS, *args])
    assert result.exit_code == 0, result


@contextlib.contextmanager
def served(stack, **fields):
    with created(stack.api, **fields) as made:
        start_server(stack.api, native_id(made["sandboxID"]))
        yield made


@pytest.fixture(scope="module")
def public(stack):
    with served(stack, envVars={"GREETING": "hello"}) as made:
        start_relay(stack, made)
        yield made


def test_get_host_names_a_port_that_anyone_can_reach(py, stack, public):
    def target_seen(host):
        return TlsDoor(stack, host).seen("/a%2Fb?c=%ff")["target"]

    sandbox_id = public["sandboxID"]

    @py.run
    async def _(sdk):
        box = await sdk.Sandbox.connect(sandbox_id)
        assert box.get_host(WEB) == f"{WEB}-{sandbox_id}.{os.environ['E2B_DOMAIN']}"
        assert box.connection_config.get_host(sandbox_id, "d.test", 1) == f"1-{sandbox_id}.d.test"
        assert target_seen(box.get_host(WEB)) == "/a%2Fb?c=%ff"


def test_node_trusts_the_listener_by_the_environment_alone(js, public):
    js.run(
        """
        const host = (await Sandbox.connect(id)).getHost(port)
        assert.equal(new ConnectionConfig().getHost(id, port, process.env.E2B_DOMAIN), host)
        const url = new URL(`https://${host}`)
        const to = { host: '127.0.0.1', port: url.port, servername: url.hostname }
        const reply = await new Promise((ok, no) =>
          require('node:https').get({ ...to, headers: { host } }, ok).on('error', no))
        reply.resume()
        assert.equal(reply.statusCode, 200)
        """,
        id=public["sandboxID"],
        port=WEB,
    )


def test_no_credential_of_ours_reaches_the_guest(stack, public):
    own = {"X-Access-Token": "the app's", "X-API-Key": "the app's", "Authorization": "Bearer app"}
    ours = {
        "X-Access-Token": public["envdAccessToken"],
        "X-API-Key": f"e2b_{stack.token}",
        "Authorization": f"Bearer {public['envdAccessToken']}",
        TRAFFIC: "anything",
        "Spaceport-Environment": "e30=",
    }
    for door in (by_host(stack, public), by_headers(stack, public)):
        seen = door.seen(headers=own)["headers"]
        assert {name: seen[name.lower()] for name in own} == own
        seen = door.seen(headers=ours)["headers"]
        assert not [
            name for name in seen if name.startswith("e2b-") or name in map(str.lower, ours)
        ]
    bare = {"X-API-Key": stack.token, "Authorization": f"Bearer {stack.token}"}
    assert stack.token not in str(by_headers(stack, public).seen(headers=bare))


def test_a_guest_s_page_is_never_the_api(stack, public):
    with_key = {"Authorization": f"Bearer e2b_{stack.token}"}
    for path in ("/v1/sandboxes", "/v2/sandboxes", "/files"):
        assert by_host(stack, public).seen(path, headers=with_key)["target"] == path
    elsewhere = {"E2b-Sandbox-Id": public["sandboxID"], "E2b-Sandbox-Port": str(UNUSED)}
    by_host(stack, public).seen(headers=elsewhere)
    assert by_headers(stack, public).request("/").headers["Content-Security-Policy"] == "sandbox"


def test_streams_and_websockets_pass_in_cleartext_and_in_tls(stack, public):
    body = os.urandom(300_000)
    for door in (by_headers(stack, public), TlsDoor(stack, host_of(public))):
        assert door.request("/mirror", "POST", body).body == body
        with door.open("/events") as response:
            assert response.readline() == b"data: first\n"
        eventually(lambda door=door: door.seen("/state")["streams"] == 0)
        with door.websocket("/live") as websocket:
            assert event(websocket)["target"] == "/live"
            websocket.send(body[:50_000])
            assert websocket.recv(TIMEOUT_S) == body[:50_000]
    assert TlsDoor(stack, host_of(public)).seen()["headers"]["x-forwarded-proto"] == "https"


def test_ports_that_are_not_there(stack, public):
    closed = by_host(stack, public, UNUSED).request("/").expect(502)
    assert closed["message"] == "The sandbox is running but port is not open"
    missing = by_host(stack, {**public, "sandboxID": "0" * 32}).request("/").expect(502)
    assert missing["message"] == "The sandbox was not found"

    door = by_host(stack, public, WEB_ETH0)
    with door.open("/events") as response:
        path = f"/v1/sandboxes/{native_id(public['sandboxID'])}/ports/{WEB_ETH0}/close"
        assert stack.api.request("POST", path).status < 300
        assert b"data: first" in response.fp.read()
    assert "closed" in door.request("/").expect(403)["message"]


def test_running_code_needs_the_access_token(stack, public):
    host, headers = by_host(stack, public, INTERPRETER), by_headers(stack, public, INTERPRETER)
    token = {"X-Access-Token": public["envdAccessToken"]}
    seen = host.seen("/execute", method="POST", headers=token)["headers"]
    variables = json.loads(base64.b64decode(seen["spaceport-environment"]))
    assert (variables["GREETING"], variables["E2B_SANDBOX_ID"]) == ("hello", public["sandboxID"])

    # Most clients send none with these.
    typed = {"Content-Type": "application/json"}
    host.request("/execute", "POST", headers=typed).expect(401)
    for method, path in (("GET", "/contexts"), ("POST", "/contexts/a-1/restart")):
        assert "spaceport-environment" not in headers.seen(path, method=method)["headers"]
        host.request(path, method).expect(401)
        host.request(path, method, headers={"Content-Type": "text/plain"}).expect(401)
        assert (
            "spaceport-environment" not in host.seen(path, method=method, headers=typed)["headers"]
        )
    for path in ("/execute", "/contexts/../restart", "/contexts/%2e%2e/restart", "/"):
        headers.request(path, "POST").expect(401)
        headers.request(path, "POST", headers={"X-Access-Token": "0" * 72}).expect(401)


def test_a_name_may_come_as_a_login_but_not_from_a_browser(stack, public):
    name, _, port = host_of(public).partition(":")
    login = {"Authorization": "Basic " + base64.b64encode(f"{name}:".encode()).decode()}
    door = TlsDoor(stack, f"localhost:{port}")
    seen = door.seen("/a%2Fb", headers=login)["headers"]
    assert seen["host"] == host_of(public) and "authorization" not in seen

    browser = {"Sec-Fetch-Site": "none", "Sec-Fetch-Dest": "document"}
    assert door.request("/page", headers=browser).headers["WWW-Authenticate"].startswith("Basic")
    moved = door.request("/page", headers={**browser, **login})
    assert (moved.status, moved.headers["Location"]) == (307, f"https://{host_of(public)}/page")


def test_the_ports_of_a_native_sandbox_are_private(stack, public, sandbox):
    path = f"/sandboxes/{sandbox}/connect"
    made = stack.api.request("POST", path, {"timeout": 600}).expect(200)
    for door in (by_host(stack, made), by_headers(stack, made, INTERPRETER)):
        assert TRAFFIC in door.request("/contexts").expect(403)["message"]
        door.request("/contexts", headers={TRAFFIC: public["envdAccessToken"]}).expect(403)
        door.request("/contexts", headers={TRAFFIC: made["trafficAccessToken"]}).expect(502)


@pytest.mark.slow
def test_the_options_of_ports(stack, authority):
    network = {
        "allowPublicTraffic": False,
        "exposeLocalhostPorts": False,
        "maskRequestHost": "localhost:${PORT}",
        "httpsPorts": [8443],
    }
    with served(stack, network=network, autoPause=True, autoResume={"enabled": True}) as made:
        path, token = f"/sandboxes/{made['sandboxID']}", {TRAFFIC: made["trafficAccessToken"]}
        start_relay(stack, made, "".join(file.read_text() for file in authority.issue("x.test")))
        by_host(stack, made, WEB).request("/", headers=token).expect(502)
        seen = by_host(stack, made, WEB_ETH0).seen(headers=token)["headers"]
        assert seen["host"] == f"localhost:{WEB_ETH0}"
        assert seen["x-forwarded-host"] == host_of(made, WEB_ETH0)

        body = os.urandom(100_000)
        reply = by_host(stack, made, 8443).request("/mirror", "POST", body, token)
        assert hashlib.sha256(reply.body).digest() == hashlib.sha256(body).digest()

        assert stack.api.request("POST", f"{path}/pause").status == 204
        by_host(stack, made, WEB_ETH0).request("/").expect(403)
        assert stack.api.request("GET", path).expect(200)["state"] == "paused"
        by_host(stack, made, WEB_ETH0).seen(headers=token)


def test_the_listener_serves_the_api_and_survives_cleartext(stack):
    door = TlsDoor(stack, f"api.{exports(stack)['E2B_DOMAIN']}")
    with socket.create_connection(("127.0.0.1", door.address.port), TIMEOUT_S) as peer:
        peer.sendall(b"GET / HTTP/1.1\r\nHost: h\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            assert not peer.recv(100).startswith(b"HTTP")
    door.context.set_alpn_protocols(["h2", "http/1.1"])
    with door.socket() as peer:
        assert peer.selected_alpn_protocol() == "http/1.1"
    door.request("/v2/sandboxes", headers={"X-API-Key": f"e2b_{stack.token}"}).expect(200)


def test_env_adds_a_constrained_ca_to_the_roots_that_there_are(stack, authority, tmp_path):
    ca = stack.dir / "tls/ca.pem"
    printed = exports(stack, SSL_CERT_FILE="", NODE_EXTRA_CA_CERTS="")
    system = Path("/etc/ssl/certs/ca-certificates.crt").read_text()
    assert Path(printed["SSL_CERT_FILE"]).read_text() == f"{system}\n{ca.read_text()}"
    assert printed["NODE_EXTRA_CA_CERTS"] == str(ca)
    text = subprocess.check_output(["openssl", "x509", "-in", ca, "-text"], text=True)
    assert "Name Constraints: critical" in text
    assert [path.name for path in ca.parent.iterdir() if "PRIVATE" in path.read_text()] == [
        "server.key"
    ]
    assert (ca.parent / "server.key").stat().st_mode & 0o077 == 0

    merged = exports(stack, SSL_CERT_FILE=authority.file, XDG_CACHE_HOME=tmp_path)["SSL_CERT_FILE"]
    assert Path(merged).read_text() == f"{authority.file.read_text()}\n{ca.read_text()}"
    assert exports(stack, SSL_CERT_FILE=merged, XDG_CACHE_HOME=tmp_path)["SSL_CERT_FILE"] == merged


@pytest.mark.slow
def test_an_older_stack_gains_tls_and_an_operator_s_settings_hold(new_stack, tmp_path):
    stack = new_stack()
    first_ca = (stack.dir / "tls/ca.pem").read_text()
    config = json.loads((stack.dir / "stack.json").read_text())
    del config["tls_port"]
    (stack.dir / "stack.json").write_text(json.dumps(config))
    (stack.dir / "tls/server.key").unlink()
    stack.up()
    TlsDoor(stack, "localhost").request("/v2/sandboxes").expect(401)
    assert (stack.dir / "tls/ca.pem").read_text() != first_ca

    stack.down()
    authority, port = Authority(tmp_path), free_port()
    certificate, key = authority.issue("*.sbx.example.test")
    stack.args += ["--tls-port", str(port)]
    stack.settings |= {
        "SPACE_E2B_DOMAIN": f"sbx.example.test:{port}",
        "SPACE_API_TLS_CERT_FILE": certificate,
        "SPACE_API_TLS_KEY_FILE": key,
        "SPACE_PREVIEW_PUBLIC": 0,
    }
    stack.up()
    printed = exports(stack)
    assert printed["E2B_DOMAIN"] == f"sbx.example.test:{port}" and "SSL_CERT_FILE" not in printed
    with created(stack.api) as made:
        assert made["domain"] == printed["E2B_DOMAIN"]
        door = TlsDoor(stack, host_of(made), ca=authority.file)
        door.context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        door.request("/").expect(403)
        reply = door.request("/", headers={TRAFFIC: made["trafficAccessToken"]})
        assert "port is not open" in reply.expect(502)["message"]
    refused = try_create(stack.api, network={"allowPublicTraffic": True}).expect(400)
    assert "allowPublicTraffic" in refused["message"]
