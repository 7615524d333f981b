"""The broker, through its gRPC methods: the CA and its rotation, and the way of events."""

import base64
import codecs
import http.server
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Stack, eventually, host, rpc
from harness.rpc import RpcError

EVENTS_KEPT = 5000


def openssl(*args: object, input: bytes | None = None) -> bytes:
    command = ["openssl", *map(str, args)]
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True).stdout


def quoted(value: str | bytes) -> str:
    data = value.encode() if isinstance(value, str) else value
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'


class Broker:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.key = openssl("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256")
        self.public_key = openssl("pkey", "-pubout", "-outform", "DER", input=self.key)

    def call(self, method: str, request_type: str, request: str) -> bytes:
        place = "broker" if method in ("GetTrust", "Rotate") else "broker-gateway"
        socket = self.stack.run_dir / place / "rpc.sock"
        return rpc.call(socket, f"broker.Broker/{method}", request_type, request)[0]

    @staticmethod
    def certificates(reply_type: str, reply: bytes) -> list[str]:
        fields = re.findall(rb'^\w+: "(.*)"$', rpc.decode(reply_type, reply).encode(), re.M)
        return [ssl.DER_cert_to_PEM_cert(codecs.escape_decode(field)[0]) for field in fields]

    def trust(self) -> list[str]:
        return self.certificates("broker.Trust", self.call("GetTrust", "common.Empty", ""))

    def sign(self, name: str = "localhost") -> list[str]:
        request = f"name: {quoted(name)} public_key: {quoted(self.public_key)}"
        reply = self.call("SignCertificate", "broker.SignRequest", request)
        return self.certificates("broker.Certificate", reply)

    def rotate(self, rotation_id: object = None, force: bool = False) -> list[str]:
        request = f'id: "{rotation_id or uuid.uuid4()}" force: {json.dumps(force)}'
        reply = self.call("Rotate", "broker.RotateRequest", request)
        return self.certificates("broker.Trust", reply)

    def record(self, events: list[tuple[str, str]], batch_id: object = None) -> None:
        """An event is a sandbox's id and the other fields."""
        request = " ".join(
            f'events {{ sandbox_id: "{bare(sandbox)}" {fields} }}' for sandbox, fields in events
        )
        self.call(
            "RecordEvents", "broker.EventList", f'batch_id: "{batch_id or uuid.uuid4()}" {request}'
        )

    def events(self, sandbox: str, columns: str) -> list[list[str]]:
        return self.stack.sql(
            f"SELECT {columns} FROM egress_events WHERE sandbox_id = '{bare(sandbox)}'"
            " ORDER BY sequence"
        )

    def restart(self) -> None:
        self.stack.kill("broker")

        def answers() -> bool:
            try:
                return bool(self.trust())
            except RpcError:
                return False

        eventually(answers)


def bare(sandbox: str) -> str:
    return sandbox.rpartition("_")[2]


def verifies(tmp_path, chain: list[str], root: str) -> bool:
    """Whether a strict client that trusts only `root` accepts the chain."""
    (tmp_path / "root.pem").write_text(root)
    (tmp_path / "chain.pem").write_text("".join(chain))
    command = "openssl verify -x509_strict -purpose sslserver -verify_hostname localhost"
    command += " -trusted root.pem -untrusted chain.pem chain.pem"
    return subprocess.run(command.split(), cwd=tmp_path, check=False).returncode == 0


def test_the_ca_signs_leaves_and_outlasts_the_broker(stack, tmp_path):
    broker = Broker(stack)
    trust = broker.trust()
    broker.restart()
    assert broker.trust() == trust
    assert verifies(tmp_path, broker.sign(), trust[-1])
    assert not verifies(tmp_path, broker.sign("other.test"), trust[-1])
    with pytest.raises(RpcError, match="^invalid"):
        broker.sign("a.test,DNS:b.test")
    assert 'space_certificates_total{result="invalid"} 1' in stack.metrics("broker")


def open_key(stack: Stack) -> tuple[str, str, bytes]:
    """The CA's key as it is stored, the master key, and the CA's key in DER."""
    [[sealed]] = stack.sql("SELECT sealed_key FROM authorities WHERE retired_at IS NULL")
    master_key = (stack.dir / "broker.key").read_text().strip()
    # Apart from its tag, GCM is counter mode that starts at 2.
    blob = base64.b64decode(sealed)
    counter = f"{blob[1:13].hex()}00000002"
    key = openssl("enc", "-d", "-aes-256-ctr", "-K", master_key, "-iv", counter, input=blob[13:-16])
    return sealed, master_key, key


def test_the_key_is_stored_only_under_the_master_key(stack):
    broker = Broker(stack)
    sealed, master_key, key = open_key(stack)
    assert openssl("pkey", "-inform", "DER", "-pubout", input=key) == openssl(
        "x509", "-pubkey", "-noout", input=broker.trust()[-1].encode()
    )

    scalar = key[7:39]
    secrets = [scalar, scalar.hex().encode(), base64.b64encode(key)[12:52], master_key.encode()]
    # Until a checkpoint it is only in the WAL, where a page's header may cut it in two.
    halves = [sealed[: len(sealed) // 2].encode(), sealed[len(sealed) // 2 :].encode()]
    seen_sealed = False
    for path in [*stack.dir.glob("postgres/**/*"), *stack.dir.glob("logs/*")]:
        content = path.read_bytes() if path.is_file() else b""
        assert not any(secret in content for secret in secrets), path
        seen_sealed |= any(half in content for half in halves)
    assert seen_sealed


def test_rotation_of_the_ca(new_stack, tmp_path):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    broker = Broker(stack)
    [first] = broker.trust()
    old_leaf = broker.sign()

    # One rotation, however often it is asked for; different ones all happen.
    once = uuid.uuid4()
    with ThreadPoolExecutor() as pool:
        list(pool.map(broker.rotate, [once, once, once, None, None, None]))
    roots = broker.trust()
    assert len(roots) == 5 and roots[0] == first
    chain = broker.sign()
    assert all(verifies(tmp_path, chain, root) for root in roots)
    assert not verifies(tmp_path, chain[:1], first)
    assert verifies(tmp_path, old_leaf, first)
    assert stack.sql("SELECT count(sealed_key) FROM authorities") == [["1"]]

    # Guests are given the CAs that the chain leads to, and for an hour those that it has left.
    def an_hour_later() -> list[str]:
        stack.sql("UPDATE authorities SET retired_at = retired_at - interval '61 minutes'")
        return broker.trust()

    assert an_hour_later() == roots
    assert broker.rotate()[:-1] == roots[1:]
    assert not verifies(tmp_path, broker.sign(), first)
    assert verifies(tmp_path, broker.sign(), roots[1])
    *_, leaked, fresh = broker.rotate(force=True)
    assert not verifies(tmp_path, broker.sign(), leaked)
    assert an_hour_later() == [fresh]


def test_a_ca_near_its_end_is_replaced_and_signs_without_postgres(new_stack, tmp_path):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    broker = Broker(stack)
    (tmp_path / "ca.key").write_bytes(open_key(stack)[2])
    aged = openssl(
        *("x509", "-signkey", tmp_path / "ca.key", "-keyform", "DER", "-days", 300),
        input=broker.trust()[-1].encode(),
    ).decode()
    der = base64.b64encode(ssl.PEM_cert_to_DER_cert(aged)).decode()
    stack.sql(f"UPDATE authorities SET certificate = '{der}'")
    broker.restart()
    trust = broker.trust()
    assert len(trust) == 2 and trust[0] == aged

    supervisor, postgres = stack.pid("supervisor"), stack.pid("postgres")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(postgres, signal.SIGINT)
        eventually(lambda: host.process_status(postgres).get("State", "Z").startswith("Z"))
        with pytest.raises(RpcError, match="^unavailable"):
            broker.record([(str(uuid.uuid4()), "")])
        assert broker.trust() == trust
        assert verifies(tmp_path, broker.sign(), aged)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    stack.wait_ready()


CLIENTS = {
    "git": {"argv": "env GIT_SSL_CAINFO=root.pem git ls-remote {url}"},  # GnuTLS, on Debian
    "node": {
        "argv": "node get.js {url}",
        "get.js": "require('https').get(process.argv[2],"
        " {ca: require('fs').readFileSync('root.pem')}, reply => reply.resume())",
    },
    "go": {
        "argv": "env SSL_CERT_FILE=root.pem go run get.go {url}",
        "get.go": 'package main\nimport ("net/http"; "os")\n'
        "func main() { if _, err := http.Get(os.Args[1]); err != nil { panic(err) } }",
    },
    "java": {
        "argv": "keytool -importcert -noprompt -file root.pem -keystore root.p12 -storepass unused"
        " && java -Djavax.net.ssl.trustStore=root.p12 -Djavax.net.ssl.trustStorePassword=unused"
        " Get.java {url} && rm root.p12",
        "Get.java": "class Get { public static void main(String[] args) throws Exception {"
        " java.net.URI.create(args[0]).toURL().openStream().close(); } }",
    },
}


class Empty(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


@pytest.mark.slow
@pytest.mark.parametrize("client", CLIENTS)
def test_other_tls_libraries_follow_four_rotations(new_stack, tmp_path, client):
    if not shutil.which(client):
        pytest.skip(f"{client} is NOT TESTED against a rotated CA: this machine does not have it")
    broker = Broker(new_stack({"SPACE_WARM_POOL_SIZE": 0}))

    def rotate() -> str:
        """What a guest is given long afterwards."""
        broker.rotate()
        broker.stack.sql("UPDATE authorities SET retired_at = retired_at - interval '1 year'")
        return "".join(broker.trust())

    bundles = ["".join(broker.trust()), *(rotate() for _ in range(4))]
    (tmp_path / "server.pem").write_text(broker.key.decode() + "".join(broker.sign()))
    for name, text in CLIENTS[client].items():
        (tmp_path / name).write_text(text)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def accepts(root: str) -> bool:
            (tmp_path / "root.pem").write_text(root)
            command = CLIENTS[client]["argv"].format(url=f"https://localhost:{server.server_port}/")
            result = subprocess.run(
                ["sh", "-c", command], cwd=tmp_path, env=broker.stack.env, timeout=300, check=False
            )
            return result.returncode == 0

        try:
            assert accepts(bundles[0]) and accepts(bundles[4])
            assert not accepts(broker.rotate(force=True)[-1])
        finally:
            server.shutdown()


def test_a_batch_is_recorded_once_in_order_and_as_text(stack, sandbox):
    broker = Broker(stack)
    hostile = quoted("/'); DROP TABLE x; --\x1b[2J\n" + "é" * 5000)
    batch = [
        (sandbox, 'unix_ms: 1700000000123 protocol: "dns" host: "a.test" allowed: true count: 3'),
        (str(uuid.uuid4()), 'host: "of a sandbox that is gone"'),
        (sandbox, f"unix_ms: -1 port: 443 count: 4294967295 path: {hostile}"),
    ]
    batch_id = uuid.uuid4()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: broker.record(batch, batch_id), range(4)))
    with pytest.raises(RpcError, match="^invalid"):
        broker.record([batch[0], ("nonsense", "")])

    columns = "sequence, extract(epoch FROM at), host, port, allowed, count, path"
    first, second = broker.events(sandbox, columns)
    assert first == ["1", "1700000000.123000", "a.test", "0", "t", "3", ""]
    assert second[2:6] == ["", "443", "f", "2147483647"]
    assert second[6].startswith("/'); DROP TABLE x; --?[2J?éé") and len(second[6].encode()) <= 512


def test_only_the_newest_events_are_kept_and_none_is_skipped(stack, sandbox):
    broker = Broker(stack)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: broker.record([(sandbox, "port: 1")] * 1000), range(7)))
    sequences = [int(row[0]) for row in broker.events(sandbox, "sequence")]
    assert sequences == list(range(7001 - EVENTS_KEPT, 7001))
    batches = stack.sql(f"SELECT count(*) FROM egress_batches WHERE sandbox_id = '{bare(sandbox)}'")
    assert batches == [["5"]]
