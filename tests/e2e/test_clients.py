"""Real clients in a real guest, unchanged, through the gateway's interception.

Guests do not trust the CA of the origins. So a client that gets an answer over HTTPS was
intercepted, and trusts the gateway.
"""

import contextlib
import hashlib
import random
import socket
import subprocess
import threading
from pathlib import Path

import pytest
import uv
import websockets
import websockets.sync.server

import registries
from harness import BUILD_DIR, eventually
from harness.origins import allow
from harness.waiting import SLOWNESS

NAME = "hub.clients.test"
URL = f"https://{NAME}"
POLICY = allow("*.clients.test")
CLIENT_IMAGE = BUILD_DIR / "guest-clients" / "seed.ext4"


@contextlib.contextmanager
def open_guest(stack, **fields):
    """Gives a function that runs a script, which must succeed, and returns its output."""
    box = stack.api.create(**{"network_policy": POLICY, **fields})

    def sh(script, **options):
        result = stack.api.run(box, ["bash", "-ec", script], **options)
        assert result.exit_code == 0, result
        return result.stdout.decode().strip()

    sh.box = box
    try:
        yield sh
    finally:
        stack.api.delete(box)


@pytest.fixture(scope="module")
def hub(standing_origins):
    return standing_origins.add_origin("hub", NAME)


@pytest.fixture(scope="module")
def sh(stack, hub):
    with open_guest(stack) as guest:
        yield guest


@pytest.fixture
def sh_with_clients(new_stack, authority, hub, tmp_path):
    if not CLIENT_IMAGE.exists():
        pytest.skip(
            "Node, Go, Java and Chromium were NOT tested; "
            f"run deploy/guest/build-client-images {CLIENT_IMAGE.parent}"
        )
    for image in (BUILD_DIR / "guest").iterdir():
        (tmp_path / image.name).symlink_to(image)
    (tmp_path / "clients.ext4").symlink_to(CLIENT_IMAGE)
    # In software emulation a JVM's first handshake is very slow.
    settings = {"SPACE_IMAGE_DIR": tmp_path, "SPACE_GATEWAY_HANDSHAKE_TIMEOUT_S": 600}
    stack = new_stack(authority.settings | settings)
    with open_guest(stack, template="clients", resources={"memory_mib": 2048}) as guest:
        yield guest


def test_it_is_the_gateway_that_the_guest_trusts(stack, hub):
    policy = allow(NAME, tls_interception_exemptions=[{"domain": NAME}])
    with open_guest(stack, network_policy=policy) as sh:
        assert sh(f"curl -s {URL} || echo $?; curl -sk {URL}") == "60\nhub GET /"


def test_curl_and_python_also_under_sudo_and_with_no_environment(sh):
    fetch = f"import urllib.request as r; print(r.urlopen('{URL}/python').read().decode())"
    assert sh(f"env -i curl -sS {URL}/curl") == "hub GET /curl"
    assert sh(f'env -i /usr/bin/python3 -c "{fetch}"') == "hub GET /python"
    assert sh("sudo printenv NODE_EXTRA_CA_CERTS") == "/etc/spaceport/ca.pem"
    assert sh("printenv SSL_CERT_FILE", env={"SSL_CERT_FILE": "mine"}) == "mine"


def test_git_clones_and_pushes(sh, hub, tmp_path):
    bare = tmp_path / "app.git"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", bare], check=True)
    hub.routes["/git/"] = registries.git_route(tmp_path)
    # Above 1 MiB, git sends its pack in chunks.
    commit = sh(f"""
        git init -q -b main app; cd app; head -c 1500000 /dev/urandom >blob; git add blob
        git -c user.name=Tests -c user.email=tests@example.test commit -qm blob
        git push -q {URL}/git/app.git main
        git clone -q {URL}/git/app.git ../copy; cmp blob ../copy/blob; git rev-parse HEAD""")
    assert (
        subprocess.check_output(["git", "-C", bare, "rev-parse", "main"]).decode() == f"{commit}\n"
    )


def test_pip_installs(sh, hub):
    registries.serve_files(hub, registries.python_index())
    sh(f"pip install -q --index-url {URL}/simple greeting")
    assert sh("python -m greeting") == "hello from the wheel"


@pytest.mark.slow
def test_apt_installs(sh, hub, tmp_path):
    registries.serve_files(hub, registries.apt_repository(tmp_path))
    script = f"""
        rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] {URL}/apt main/' >/etc/apt/sources.list
        apt-get -qq update >&2; apt-get -qq install greeting >&2; cat /opt/greeting"""
    assert sh(script, user="root") == "hello from apt"


@pytest.mark.slow
def test_curl_speaks_http2(sh, standing_origins, tmp_path):
    name, content = "h2.clients.test", random.Random(1).randbytes(3_000_000)
    address = standing_origins.add_host(name)
    (tmp_path / "file").write_bytes(content)
    certificate, key = standing_origins.authority.issue(name)
    argv = ["/usr/sbin/nghttpd", "--echo-upload", "-d", tmp_path, "-a", address, "443"]
    with standing_origins.inside():
        server = subprocess.Popen([*argv, key, certificate])

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((address, 443)) == 0

    try:
        eventually(listens)
        versions = sh(f"""
            curl -sS -o down -w '%{{http_version}} ' https://{name}/file
            curl -sS -o up -w '%{{http_version}}' --data-binary @down https://{name}/echo""")
    finally:
        server.kill()
        server.wait()
    assert versions == "2 2"
    assert sh("sha256sum down up").split()[::2] == [hashlib.sha256(content).hexdigest()] * 2


def test_server_sent_events_arrive_as_they_are_sent(sh, hub):
    seen = threading.Semaphore(0)

    def events(handler):
        handler.send_response(200)
        handler.send_header("content-type", "text/event-stream")
        handler.send_header("transfer-encoding", "chunked")
        handler.end_headers()
        for number in range(3):
            handler.wfile.write(b"9\r\ndata: %d\n\n\r\n" % number)
            if not seen.acquire(timeout=30 * SLOWNESS):
                break
        handler.wfile.write(b"0\r\n\r\n")

    def note(handler):
        seen.release()
        handler.reply(b"")

    hub.routes.update({"/events": events, "/seen": note})
    script = f"""curl -sSN {URL}/events | while read -r line; do
        if [ "$line" ]; then echo "$line"; curl -sS {URL}/seen; fi; done"""
    assert sh(script).splitlines() == ["data: 0", "data: 1", "data: 2"]


@pytest.mark.slow
def test_a_websocket_carries_messages_both_ways(sh, hub, standing_origins):
    library = Path(websockets.__file__).parent
    sources = {
        str(path.relative_to(library.parent)): path.read_bytes() for path in library.rglob("*.py")
    }
    registries.serve_files(hub, {"/library/websockets.zip": registries.zipped(sources)})

    def echo(peer):
        peer.send("first")
        for message in peer:
            peer.send(message)

    name = "ws.clients.test"
    address, tls = standing_origins.add_host(name), standing_origins.authority.context(name)
    with standing_origins.inside():
        server = websockets.sync.server.serve(echo, address, 443, ssl=tls)
    client = f"""
import os
from websockets.sync.client import connect
with connect('wss://{name}/chat', open_timeout=None) as peer:
    print(peer.recv())
    for message in ('text', os.urandom(500000)):
        peer.send(message)
        print(peer.recv() == message)
print(peer.close_code)"""
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sh(f"curl -sSfO {URL}/library/websockets.zip")
        output = sh(f'PYTHONPATH=websockets.zip python -c "{client}"')
    assert output.split() == ["first", "True", "True", "1000"]


@pytest.mark.slow
def test_uv_installs(sh, hub):
    registries.serve_files(hub, registries.python_index())
    registries.serve_files(hub, {"/programs/uv": Path(uv.find_uv_bin()).read_bytes()})
    sh(f"curl -sSfO {URL}/programs/uv; chmod +x uv")
    sh(f"./uv pip install --target by-uv --index-url {URL}/simple greeting")
    assert sh("python by-uv/greeting.py") == "hello from the wheel"


@pytest.mark.slow
def test_a_rebuilt_bundle_keeps_the_ca(sh):
    sh("sudo update-ca-certificates --fresh")
    assert sh(f"curl -sS {URL}/again") == "hub GET /again"


@pytest.mark.slow
def test_npm_go_and_java(sh_with_clients, hub):
    sh = sh_with_clients
    registries.serve_files(hub, registries.npm_registry(URL) | registries.go_proxy())
    sh(f"npm install --no-audit --no-update-notifier --registry {URL}/npm/ greeting")
    assert sh("node node_modules/greeting") == "hello from npm"

    sh(f"GOPROXY={URL}/go GOSUMDB=off go mod download example.test/greeting@v1.0.0")
    assert sh("cat go/pkg/mod/example.test/greeting@v1.0.0/text") == "hello from go"

    java = f"""class Fetch {{ public static void main(String[] words) throws Exception {{
        java.net.URI.create("{URL}/java").toURL().openStream().transferTo(System.out); }} }}"""
    sh(f"echo '{java}' >Fetch.java")
    assert sh("java -XX:TieredStopAtLevel=1 Fetch.java") == "hub GET /java"


@pytest.mark.slow
def test_chromium_loads_a_page(sh_with_clients):
    flags = (
        "--disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    )
    assert "hub GET /chromium" in sh_with_clients(
        f"chromium --headless {flags} --dump-dom {URL}/chromium", timeout=f"{600 * SLOWNESS}s"
    )
