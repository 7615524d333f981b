"""PostgreSQL, Redis and any number of replicas of the control plane's services, with simulated
nodes. It needs root and a network namespace of its own, and starts no VM."""

import contextlib
import csv
import http.client
import io
import itertools
import json
import os
import re
import secrets
import signal
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import host
from benchmarks.host import BenchError

NOBODY = 65534
SEED_DIGEST = "5eed" * 16
SIMULATOR = "bench/simulated-nodes"

# Below the ephemeral range, and apart from those of the tests' stacks.
_ports = itertools.count(10000)


def new_address() -> str:
    return f"127.0.0.1:{next(_ports)}"


def simulated_node(name: str, **changes: object) -> dict[str, Any]:
    """See tools/simulator/node.h."""
    return {
        "id": str(uuid.uuid4()),
        "name": name,
        "address": new_address(),
        "image": SEED_DIGEST,
        "runtime": "firecracker",
        "cpu_model": "Simulated CPU",
        "memory_mib": 256 * 1024,
        "sandboxes": {},
        **changes,
    }


@dataclass
class Service:
    name: str
    process: "subprocess.Popen[bytes]"
    settings: Mapping[str, str]
    log_path: Path

    @property
    def url(self) -> str:
        return f"http://{self.settings['SPACE_API_ADDRESS']}"

    def metric(self, series: str) -> float:
        """The sum of those with that name, or with that name and labels."""
        return self.metrics(series)[0]

    def metrics(self, *series: str) -> list[float]:
        """The same for several, at one instant."""
        address = self.settings["SPACE_METRICS_ADDRESS"]
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        patterns = (rf"^{re.escape(name)}(?:{{.*}})? (\S+)$" for name in series)
        return [sum(map(float, re.findall(pattern, text, re.M))) for pattern in patterns]

    def signal_all(self, number: int) -> None:
        """With its children, which for PostgreSQL are not in its process group."""
        self.process.send_signal(number)
        for child in host.children(self.process.pid) if self.process.returncode is None else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class ControlPlane:
    """See running(). Everything runs as `nobody`."""

    token: str
    org_id: str

    def __init__(self, build_dir: Path, directory: Path) -> None:
        self.dir = directory
        self.services: list[Service] = []
        self.password = secrets.token_hex(16)
        self._build_dir = build_dir
        found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
        self._postgres_dir = max(found, key=lambda path: float(path.parts[-3])).parent
        self._common = {
            "SPACE_USER": f"{NOBODY}:{NOBODY}",
            "SPACE_DATABASE_URL": f"host={directory} user=spaceport dbname=postgres",
            "SPACE_REDIS_ADDRESS": f"unix:{directory}/redis.sock",
            "SPACE_ADMIN_PASSWORD_FILE": f"{directory}/admin-password",
            "SPACE_BROKER_KEY_FILE": f"{directory}/broker.key",
            "SPACE_BROKER_ADDRESS": f"unix:{directory}/broker.sock",
            "SPACE_SCHEDULER_ADDRESS": new_address(),
        }

    def start_databases(self) -> None:
        """PostgreSQL has its defaults, as in `spaceport up`: every commit is synced."""
        (self.dir / "admin-password").write_text(self.password)
        (self.dir / "broker.key").write_text(secrets.token_hex(32))
        data = self.dir / "postgres"
        initdb = ["-Uspaceport", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        made = self._spawn("initdb", [self._postgres_dir / "initdb", "-D", data, *initdb])
        if made.process.wait() != 0:
            raise BenchError(f"initdb failed:\n{made.log_path.read_text()}")
        self.services.remove(made)
        postgres = ["-D", data, "-k", self.dir, "--listen_addresses=", "--jit=off"]
        self._spawn("postgres", [self._postgres_dir / "postgres", *postgres])
        redis = ["--port", "0", "--unixsocket", self.dir / "redis.sock", "--save", ""]
        self._spawn("redis", ["redis-server", *redis])

    def start(self, name: str, **settings: object) -> Service:
        """An api, a scheduler or a broker. The first of each has the address that others call."""
        own = {}
        if name == "api":
            own = {"SPACE_API_ADDRESS": new_address(), "SPACE_DATA_PLANE_ADDRESS": new_address()}
        elif self.named(name):
            address = f"unix:{self.dir}/{name}-{len(self.services)}.sock"
            own = {f"SPACE_{name.upper()}_ADDRESS": address}
        program = self._build_dir / f"bin/spaceport-{name}"
        return self._spawn(name, [program], self._settings({**own, **settings}))

    def start_nodes(self, nodes: Sequence[Mapping[str, Any]], **settings: object) -> Service:
        path = self.dir / f"nodes-{len(self.services)}.json"
        path.write_text(json.dumps(nodes))
        return self._spawn("nodes", [self._build_dir / SIMULATOR], self._settings(settings), path)

    def named(self, name: str) -> list[Service]:
        return [service for service in self.services if service.name == name]

    def log_in(self, api: Service) -> None:
        """Waits for the api. The token is then an operator's."""
        body = json.dumps({"email": "root@local", "password": self.password})

        def try_once() -> bool:
            self._check(api)
            connection = http.client.HTTPConnection(api.settings["SPACE_API_ADDRESS"], timeout=60)
            with contextlib.closing(connection), contextlib.suppress(ConnectionError):
                headers = {"Content-Type": "application/json"}
                connection.request("POST", "/auth/v1/sessions", body, headers)
                response = connection.getresponse()
                if response.status < 300:
                    session = json.load(response)
                    self.token, self.org_id = session["token"], session["org"]["id"][-36:]
                    return True
            return False

        host.wait_until(try_once, "the api")

    def wait_for_nodes(self, count: int) -> None:
        def are_ready() -> bool:
            for service in self.services:
                self._check(service)
            query = "SELECT count(*) FROM nodes WHERE state = 'ready' AND images IS NOT NULL"
            return int(self.sql(f"SELECT pg_sleep(0.2); {query}")[-1][0]) >= count

        host.wait_until(are_ready, "the nodes")

    def sql(self, script: str) -> list[list[str]]:
        options = ["-Xqtw", "--csv", "-vON_ERROR_STOP=1", "-h", self.dir, "postgres", "spaceport"]
        output = host.run(self._postgres_dir / "psql", *options, stdin=script)
        return [row or [""] for row in csv.reader(io.StringIO(output))]

    def cpu_seconds(self) -> dict[str, float]:
        """By name, with all their children, ended ones too."""
        used: dict[str, float] = {}
        for service in self.services:
            pid = service.process.pid
            ticks = 0
            for member in (pid, *host.children(pid)):
                with contextlib.suppress(OSError):
                    stat = Path(f"/proc/{member}/stat").read_text().rpartition(")")[2]
                    ticks += sum(map(int, stat.split()[11:15]))
            used[service.name] = used.get(service.name, 0) + ticks / os.sysconf("SC_CLK_TCK")
        return used

    def freeze(self) -> None:
        """Stops every process where it is, so that it takes nothing from another plane."""
        for service in reversed(self.services):
            service.signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        for service in self.services:
            service.signal_all(signal.SIGCONT)

    def stop(self) -> None:
        """Fails if one that was not killed ends badly, as it does after a leak."""
        self.thaw()
        failed = []
        for service in reversed(self.services):
            process = service.process
            process.send_signal(signal.SIGINT)
            try:
                is_good = process.wait(60) in (0, -signal.SIGKILL)
            except subprocess.TimeoutExpired:
                service.kill()
                is_good = False
            if not is_good:
                failed.append(f"{service.name}:\n{service.log_path.read_text()[-4000:]}")
        if failed:
            raise BenchError("\n".join(["these did not end well", *failed]))

    def _check(self, service: Service) -> None:
        if service.process.poll() not in (None, -signal.SIGKILL):
            raise BenchError(f"{service.name} has ended:\n{service.log_path.read_text()[-4000:]}")

    def _settings(self, changes: Mapping[str, object]) -> dict[str, str]:
        whole = {**self._common, "SPACE_METRICS_ADDRESS": new_address(), **changes}
        return {name: str(value) for name, value in whole.items()}

    def _spawn(
        self,
        name: str,
        argv: Sequence[object],
        settings: Mapping[str, str] | None = None,
        stdin: Path = Path(os.devnull),
    ) -> Service:
        """One that has settings gives up root by itself."""
        log_path = self.dir / f"{name}-{len(self.services)}.log"
        user = None if settings else NOBODY
        with log_path.open("wb") as log, stdin.open("rb") as source:
            process = subprocess.Popen(
                [str(word) for word in argv],
                stdin=source,
                stdout=log,
                stderr=log,
                cwd=self.dir,
                env={"PATH": os.environ["PATH"], **(settings or {})},
                user=user,
                group=user,
                extra_groups=[],
                start_new_session=True,
            )
        self.services.append(Service(name, process, settings or {}, log_path))
        return self.services[-1]


@contextlib.contextmanager
def running(build_dir: Path, directory: Path) -> Iterator[ControlPlane]:
    """With only the databases started. All the directory's parents must let `nobody` through."""
    if not (build_dir / SIMULATOR).exists():
        raise BenchError(f"{build_dir} has no {SIMULATOR}: build all its targets")
    directory.mkdir(0o700)
    os.chown(directory, NOBODY, NOBODY)
    plane = ControlPlane(build_dir, directory)
    try:
        plane.start_databases()
        yield plane
    finally:
        plane.stop()
