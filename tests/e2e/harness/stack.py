"""A real stack, driven through the `spaceport` command."""

import contextlib
import csv
import datetime
import http.client
import io
import itertools
import json
import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness import host
from harness.api import Api
from harness.waiting import SLOWNESS, eventually

REPO_DIR = Path(__file__).resolve().parents[3]
BUILD_DIR = Path(os.environ.get("SPACE_TEST_BUILD") or REPO_DIR / "build").resolve()
BIN_DIR = BUILD_DIR / "bin"

SERVICES = ("store", "gateway", "vm-manager", "scheduler", "api", "broker")
UNITS = ("postgres", "redis", *SERVICES)

# The one switch between VMMs, and the runtime that sandboxes then report.
VMM = os.environ.get("SPACE_TEST_RUNTIME") or "qemu"
RUNTIME = {"qemu": "qemu-emulated", "firecracker": "firecracker"}[VMM]
# The caller's settings that describe this host, and so do reach the stacks.
HOST_SETTINGS = (
    "SPACE_FIRECRACKER_BIN",
    "SPACE_JAILER_BIN",
    "SPACE_QEMU_BIN",
    "SPACE_GUEST_BOOT_ARGS",
    "SPACE_PROBE_TIMEOUT_S",
    "SPACE_BOOT_TIMEOUT_S",
)

COMMAND_TIMEOUT_S = 400 * SLOWNESS
SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|Sanitizer has encountered|: runtime error: ")

# Below the ephemeral range, so that no client's socket takes one while its stack is down.
_ports = itertools.count(20000)


def free_port() -> int:
    """Nothing else listens in the tests' network namespace."""
    return next(_ports)


def clean_environment() -> dict[str, str]:
    """The caller's own settings and proxies must not reach the tests."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in HOST_SETTINGS
        or not (name.startswith(("SPACE_", "SUDO_")) or name.lower().endswith("_proxy"))
    }


def check_log(name: object, text: str) -> None:
    """Fails if it holds a sanitizer's report."""
    report = SANITIZER_REPORT.search(text)
    assert not report, f"{name}:\n{text[max(report.start() - 200, 0) :][:8000]}"


def run_sql(query: str, **psql: Any) -> list[list[str]]:
    """`psql` has the arguments of a process that prints CSV."""
    result = subprocess.run(
        **psql, input=query, capture_output=True, timeout=COMMAND_TIMEOUT_S, check=False
    )
    if result.returncode == 2:
        raise ConnectionError(result.stderr)
    assert result.returncode == 0, result.stderr
    csv.field_size_limit(max(csv.field_size_limit(), len(result.stdout)))
    return [row or [""] for row in csv.reader(io.StringIO(result.stdout))]


class Stack:
    """`settings` and `args` go to every `up`, and may be changed between them."""

    # Known once it has been up.
    run_dir: Path
    pool_dir: Path
    cgroup_name: str
    uid_base: int
    api_url: str
    data_plane_url: str
    token: str
    password: str
    api: Api

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, object] | None = None,
        args: Sequence[str] = (),
        build: Path = BUILD_DIR,
    ) -> None:
        self._program = build / "bin/spaceport"
        self.dir = directory.resolve()
        self.settings = dict(settings or {})
        self.args = ["--port", str(free_port()), "--data-port", str(free_port()), *args]
        self.env = {**clean_environment(), "SPACE_DIR": str(self.dir), "SPACE_RUNTIME": VMM}

    def cli(
        self,
        *args: object,
        input: bytes | None = None,
        check: bool = True,
        env: Mapping[str, object] | None = None,
    ) -> "subprocess.CompletedProcess[bytes]":
        """Runs `spaceport`; `env` is added to self.env."""
        result = subprocess.run(
            [self._program, *map(str, args)],
            input=input,
            stdin=subprocess.DEVNULL if input is None else None,
            capture_output=True,
            env={**self.env, **{name: str(value) for name, value in (env or {}).items()}},
            timeout=COMMAND_TIMEOUT_S,
            check=False,
        )
        errors = result.stderr.decode(errors="replace")
        assert not SANITIZER_REPORT.search(errors), errors
        assert not check or result.returncode == 0, (
            f"spaceport {args} exited with {result.returncode}:\n{errors}"
        )
        return result

    def copy_from(self, other: "Stack") -> None:
        """Fills the directory from a stack that is down. The copy gets its own key and logs."""
        self.dir.mkdir(0o711)
        sources = [
            path for path in other.dir.iterdir() if path.name not in ("access.json", "logs", "pool")
        ]
        subprocess.run(["cp", "-a", "--reflink=auto", *sources, self.dir], check=True)

    def up(self, check: bool = True) -> "subprocess.CompletedProcess[bytes]":
        result = self.cli("up", "--detach", *self.args, env=self.settings, check=check)
        self.refresh()
        return result

    def refresh(self) -> None:
        """Reads the attributes from the stack's directory, as far as it has them."""
        if (self.dir / "stack.json").exists():
            status = self.status()
            self.run_dir = Path(status["run_dir"])
            self.pool_dir = self.run_dir / "pool"
            self.cgroup_name = status["cgroup"]
            self.uid_base = self._read_json("stack.json")["uid_base"]
        if (self.dir / "admin-password").exists():
            self.password = (self.dir / "admin-password").read_text().strip()
        if (self.dir / "access.json").exists():
            access = self._read_json("access.json")
            self.api_url = self.env["SPACE_API_URL"] = access["api_url"]
            self.data_plane_url = self.env["SPACE_DATA_PLANE_URL"] = access["data_plane_url"]
            self.token = self.env["SPACE_API_TOKEN"] = access["token"]
            self.api = Api(self.api_url, self.data_plane_url, self.token)

    def down(self, *args: object) -> "subprocess.CompletedProcess[bytes]":
        """Suspends what runs, unless `args` has "--discard".

        Fails if a service hangs, anything is left, or a log holds a sanitizer's report.
        """
        result = self.cli("down", *args)
        hung = re.search(r"warning: (\S+) did not stop.*", result.stderr.decode(errors="replace"))
        assert not hung, f"{hung[0]}\n{self.log(hung[1])[-2000:]}"
        assert not self.remains(), f"left on the host: {self.remains()}"
        for path in self.dir.glob("logs/*"):
            check_log(path.name, path.read_text(errors="replace"))
        return result

    def wipe_pool(self) -> None:
        """Of a stack that is down. Its next `up` makes an empty one of the same size."""
        image = self.dir / "pool.img"
        self.args += ["--pool-size", f"{image.stat().st_size >> 20}M"]
        image.unlink()

    def remains(self) -> dict[str, object]:
        """What the stack has on the host, by kind. Empty when it is down."""
        if not hasattr(self, "run_dir"):
            return {}
        found = {
            "processes": self.processes(),
            "mounts": host.mounts(self.run_dir),
            "loop devices": host.loop_devices(self.dir),
            "cgroups": host.cgroups(self.cgroup_name),
            "runtime directory": self.run_dir.exists(),
        }
        return {kind: things for kind, things in found.items() if things}

    def processes(self) -> dict[int, str]:
        """The names of its processes, VMMs among them, by pid."""
        return host.processes(self.cgroup_name, self.uid_base)

    def status(self) -> dict[str, Any]:
        result = self.cli("status", "--json", check=False)
        assert result.stdout, result.stderr
        return dict(json.loads(result.stdout))

    def pid(self, service: str) -> int:
        """Of a unit, waiting out a restart, or of "supervisor"."""

        def current() -> int | None:
            status = self.status()
            pids: dict[str, int | None] = {unit["name"]: unit["pid"] for unit in status["services"]}
            pids["supervisor"] = status["supervisor_pid"]
            return pids[service]

        return eventually(current)

    def settings_of(self, service: str) -> dict[str, str]:
        """Its environment."""
        environ = Path(f"/proc/{self.pid(service)}/environ").read_text()
        return dict(entry.split("=", 1) for entry in environ.split("\0") if entry)

    def kill(self, service: str) -> int:
        """Sends SIGKILL, waits for the process to be dead, and returns its pid."""
        pid = self.pid(service)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: host.process_status(pid).get("State", "Z").startswith("Z"))
        return pid

    def wait_ready(self, timeout: float = 120) -> None:
        """Until everything runs, and the node has been seen ready since this call."""
        since = datetime.datetime.now(datetime.timezone.utc).isoformat()
        query = f"SELECT 1 FROM nodes WHERE state = 'ready' AND last_heartbeat > '{since}'"
        eventually(
            lambda: (
                self.api.request("GET", "/v1/sandboxes?limit=1").status == 200
                and self.redis("PING") == "PONG"
                and self.sql(query)
                and self.status()["state"] == "running"
            ),
            timeout,
        )

    def _psql(self) -> dict[str, Any]:
        version = (self.dir / "postgres/data/PG_VERSION").read_text().strip()
        return {
            "args": [
                f"/usr/lib/postgresql/{version}/bin/psql",
                "-Xqtw",
                "--csv",
                "-vON_ERROR_STOP=1",
            ],
            "encoding": "utf-8",
            "env": {
                "PGHOST": str(self.run_dir / "postgres"),
                "PGUSER": "spaceport",
                "PGDATABASE": "postgres",
                "PGPASSWORD": self._read_json("secrets.json")["postgres"],
            },
        }

    @contextlib.contextmanager
    def sql_session(self, query: str) -> Iterator[None]:
        """Keeps a connection open after a query of one row, and with it that query's locks."""
        with subprocess.Popen(
            **self._psql(), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as psql:
            assert psql.stdin and psql.stdout
            print(f"{query};", file=psql.stdin, flush=True)
            assert psql.stdout.readline()
            yield

    def sql(self, query: str) -> list[list[str]]:
        """Runs as the services' role. NULL is "". ConnectionError means the server is away."""
        return run_sql(query, **self._psql())

    def redis(self, *args: object) -> str:
        """The reply as redis-cli prints it. ConnectionError means the server is away."""
        result = subprocess.run(
            ["redis-cli", "--raw", "-s", str(self.run_dir / "redis/redis.sock"), *map(str, args)],
            capture_output=True,
            encoding="utf-8",
            env={**self.env, "REDISCLI_AUTH": self._read_json("secrets.json")["redis"]},
            timeout=COMMAND_TIMEOUT_S,
            check=False,
        )
        if result.returncode != 0:
            raise ConnectionError(result.stderr)
        return result.stdout.rstrip("\n")

    def log(self, service: str) -> str:
        paths = [self.dir / "logs" / f"{service}.log{suffix}" for suffix in (".1", "")]
        return "".join(path.read_text(errors="replace") for path in paths if path.exists())

    def metrics(self, service: str) -> str:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(30)
            peer.connect(str(self.run_dir / service / "metrics.sock"))
            peer.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            with http.client.HTTPResponse(peer) as response:
                response.begin()
                assert response.status == 200, response.status
                return response.read().decode()

    def _read_json(self, name: str) -> Any:
        return json.loads((self.dir / name).read_text())
