"""Services run by hand with certificates, and a stock gRPC client generated from protos/."""

import contextlib
import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import grpc
from grpc_tools import protoc

from harness import BIN_DIR, REPO_DIR, eventually, free_port
from harness.stack import SANITIZER_REPORT
from harness.waiting import SLOWNESS

PROTOS = REPO_DIR / "protos"
TIMEOUT_S = 30 * SLOWNESS
CONTROL_ROLES = ("api", "scheduler", "broker", "operator")
NODE_ROLES = ("vm-manager", "store", "gateway")


def generate_client(directory):
    """Has `broker` for the messages of broker.proto, `broker_grpc` for its stubs, and so on."""
    names = sorted(path.stem for path in PROTOS.glob("*.proto"))
    options = [f"-I{PROTOS}", f"--python_out={directory}", f"--grpc_python_out={directory}"]
    assert protoc.main(["protoc", *options, *(f"{name}.proto" for name in names)]) == 0
    sys.path.insert(0, str(directory))
    try:
        messages = {name: importlib.import_module(f"{name}_pb2") for name in names}
        stubs = {f"{name}_grpc": importlib.import_module(f"{name}_pb2_grpc") for name in names}
    finally:
        sys.path.remove(str(directory))
    services = [s for m in messages.values() for s in m.DESCRIPTOR.services_by_name.values()]
    return SimpleNamespace(**messages, **stubs, services=services)


def read_access_table():
    """The role that serves each service, and those that may call each (service, method)."""
    text = (REPO_DIR / "libshared/rpc/access.def").read_text()

    def role(word):
        return word.strip().lower().replace("_", "-")

    servers = re.findall(r'^SERVICE\("(.+)", ROLE_(\w+)\)', text, re.M)
    rows = re.findall(r'^METHOD\("(.+)", "(\w+)",\s+([^)]+)\)', text, re.M)
    callers = {(service, name): set(map(role, roles.split("|"))) for service, name, roles in rows}
    assert len(callers) == len(rows), "a method has two rows"
    return {service: role(word) for service, word in servers}, callers


def spaceport(*args, check=True, input=None, env=None):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("SPACE_")}
    result = subprocess.run(
        [BIN_DIR / "spaceport", *map(str, args)],
        input=input or "",
        capture_output=True,
        encoding="utf-8",
        env=clean | {name: str(value) for name, value in (env or {}).items()},
        timeout=TIMEOUT_S * 4,
        check=False,
    )
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def local_address():
    return f"127.0.0.1:{free_port()}"


@contextlib.contextmanager
def open_directory():
    """One that the services' users can pass through, unlike pytest's."""
    path = Path(tempfile.mkdtemp(prefix="spaceport-tls-", dir="/var/tmp"))
    path.chmod(0o755)
    try:
        yield path
    finally:
        shutil.rmtree(path)


class Pki:
    """A cluster's CA in `ca`, the control plane's certificates in `control`, and nodes' beside."""

    def __init__(self, directory, *options):
        self.dir, self.ca, self.control = directory, directory / "ca", directory / "control"
        spaceport("cluster", "init", "--ca", self.ca, "--out", self.control, *options)

    def issue(self, *args, out):
        spaceport("cluster", "issue", "--ca", self.ca, "--out", out, *args)
        return out

    def node(self, name):
        return self.issue("--node", name, out=self.dir / name)

    def token(self, *options):
        return spaceport("node", "token", "--ca", self.ca, *options).stdout

    def join(self, broker, token, name, *options, out=None, check=True):
        where = ("--broker", broker, "--out", self.dir / (out or name), "--name", name)
        args = ("node", "join", *where, "--token-file", "-", *options)
        return spaceport(*args, input=token, check=check)


def name_of(role, node=None):
    return f"{role}.{node}.node.spaceport.internal" if node else f"{role}.spaceport.internal"


def connect(address, server_name, keys=None, roots=None):
    """`keys` is a service's directory. With `roots` alone the client has no certificate."""
    pair = [(keys / name).read_bytes() for name in ("tls.key", "tls.crt")] if keys else []
    credentials = grpc.ssl_channel_credentials((roots or keys / "ca.crt").read_bytes(), *pair)
    options = [("grpc.ssl_target_name_override", server_name)]
    return grpc.secure_channel(
        address, credentials, [*options, ("grpc.use_local_subchannel_pool", 1)]
    )


def outcome(method, request):
    """Gives "ok", or the reason for the failure, or else its status."""
    try:
        method(request, timeout=TIMEOUT_S)
    except grpc.RpcError as error:
        return dict(error.trailing_metadata() or ()).get("space-reason") or error.code().name
    return "ok"


def check_access(channel, role, services):
    """Calls every method with bytes that are no message, so that nothing is done."""
    _, callers = read_access_table()
    for service in services:
        for method in service.methods:
            allowed = callers[service.full_name, method.name] & {role, "anyone"}
            refusal = "role_not_allowed" if role else "no_certificate"
            got = outcome(channel.unary_unary(f"/{service.full_name}/{method.name}"), b"\xff")
            assert got == ("INVALID_ARGUMENT" if allowed else refusal), (role, method.full_name)


class Service:
    """A process of its own, which the end of a `with` stops."""

    def __init__(self, name, env, **settings):
        self.name, self.health, self._metrics = name, local_address(), local_address()
        own = {"SPACE_HEALTH_ADDRESS": self.health, "SPACE_METRICS_ADDRESS": self._metrics}
        self.env = env | own | {name: str(value) for name, value in settings.items()}
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        program = BIN_DIR / f"spaceport-{name}"
        self.process = subprocess.Popen(program, env=self.env, stderr=self._log, cwd="/")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(TIMEOUT_S * 2)
        log = self.log()
        self._log.close()
        print(f"{self.name}:\n{log[-5000:]}")
        assert not SANITIZER_REPORT.search(log)

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def is_serving(self):
        assert self.process.poll() is None, self.log()
        with grpc.insecure_channel(self.health, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            try:
                return check(b"", timeout=TIMEOUT_S) == b"\x08\x01"
            except grpc.RpcError:
                return False

    def ready(self):
        eventually(self.is_serving, 120)
        return self

    def last_words(self):
        assert self.process.wait(TIMEOUT_S) == 1
        return self.log()

    def metric(self, series):
        """The sum of those that match the pattern."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self._metrics}/metrics", timeout=TIMEOUT_S) as reply:
            return sum(map(float, re.findall(rf"^{series} (\S+)$", reply.read().decode(), re.M)))


def tls_broker(stack, pki, **settings):
    """One more broker on the stack's database. Its `address` takes only TLS."""
    address = local_address()
    own = {
        "SPACE_BROKER_ADDRESS": address,
        "SPACE_BROKER_GATEWAY_ADDRESS": "",
        "SPACE_TLS_DIR": pki.control,
        "SPACE_CLUSTER_CA_DIR": pki.ca,
    }
    broker = Service("broker", stack.settings_of("broker"), **own | settings)
    broker.address = address
    return broker
