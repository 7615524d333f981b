"""A control plane, and nodes that each have a network namespace, over mutual TLS and real S3.

The control plane and S3 are at CONTROL, in the tests' own namespace. A node has a route to that and
to WITNESS, and to nothing else.
"""

import contextlib
import itertools
import os
import pwd
import secrets
import signal
import subprocess
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import host, s3
from harness.api import Api
from harness.stack import (
    BIN_DIR,
    COMMAND_TIMEOUT_S,
    SANITIZER_REPORT,
    VMM,
    check_log,
    clean_environment,
    free_port,
    run_sql,
)
from harness.waiting import eventually

CONTROL, WITNESS = "10.77.0.1", "10.77.0.2"
NODES_API = "/admin/api/v1/nodes"
# Below every stack's.
FIRST_UID = 0x60000000

_node_numbers = itertools.count(1)
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _run(*argv: object) -> None:
    subprocess.run([*map(str, argv)], capture_output=True, timeout=COMMAND_TIMEOUT_S, check=True)


class Machine:
    """Services that nothing supervises. `settings` may be changed between their starts."""

    def __init__(self, directory: Path, settings: Mapping[str, object]) -> None:
        directory.mkdir()
        self.dir = directory
        self.settings = {"SPACE_TLS_DIR": directory / "tls", **settings}
        self.own_settings: dict[str, dict[str, object]] = {}
        self.prefix: list[str] = []
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def environment(self, service: str) -> dict[str, str]:
        chosen = {**self.settings, **self.own_settings.get(service, {})}
        return {**clean_environment(), **{name: str(value) for name, value in chosen.items()}}

    def start(self, service: str, *argv: object, **options: Any) -> None:
        words = map(str, argv or [BIN_DIR / f"spaceport-{service}"])
        with (self.dir / f"{service}.log").open("ab") as log:
            self.running[service] = subprocess.Popen(
                [*self.prefix, *words],
                env=self.environment(service),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **options,
            )

    def stop(self, service: str, how: signal.Signals = signal.SIGTERM) -> None:
        process = self.running.pop(service)
        # PostgreSQL would wait for its clients.
        process.send_signal(signal.SIGINT if service == "postgres" else how)
        process.send_signal(signal.SIGCONT)
        try:
            process.wait(60)
        finally:
            process.kill()

    def stop_all(self) -> None:
        with contextlib.ExitStack() as stopping:
            for service in list(self.running):
                stopping.callback(self.stop, service)

    def log(self, service: str) -> str:
        return (self.dir / f"{service}.log").read_text(errors="replace")

    def logs(self) -> dict[str, str]:
        return {str(path): self.log(path.stem) for path in self.dir.glob("*.log")}


class Node(Machine):
    def __init__(self, cluster: "Cluster", name: str, settings: Mapping[str, object]) -> None:
        number = next(_node_numbers)
        directory = cluster.dir / name
        self.cluster, self.name = cluster, name
        self.address = f"10.77.1.{number}"
        self.pool_dir = directory / "pool"
        self.cgroup_name = f"spaceport-test-{secrets.token_hex(6)}"
        self.uid_base = FIRST_UID + (secrets.randbelow(4000) << 16)
        self._link = f"node{number}"
        super().__init__(
            directory,
            {
                **cluster.bucket.settings(),
                "SPACE_S3_ENDPOINT": f"http://{CONTROL}:{cluster.bucket.server.port}",
                "SPACE_RUNTIME": VMM,
                "SPACE_ALLOW_EMULATION": 1,
                "SPACE_SCHEDULER_ADDRESS": cluster.settings["SPACE_SCHEDULER_ADDRESS"],
                "SPACE_BROKER_ADDRESS": cluster.settings["SPACE_BROKER_ADDRESS"],
                "SPACE_VM_MANAGER_ADDRESS": f"{self.address}:7001",
                "SPACE_STORE_ADDRESS": f"{self.address}:7002",
                "SPACE_GATEWAY_ADDRESS": "127.0.0.1:7003",
                "SPACE_GATEWAY_PRIVATE_CIDRS": f"{WITNESS}/32",
                "SPACE_GATEWAY_RESOLVER": f"{WITNESS}:53",
                "SPACE_POOL_DIR": self.pool_dir,
                "SPACE_SLOT_DIR": directory / "slots",
                "SPACE_GATEWAY_STATE_DIR": directory / "gateway-state",
                "SPACE_VM_STATE_DIR": directory / "vm-manager",
                "SPACE_VM_UID_BASE": self.uid_base + 16384,
                "SPACE_CGROUP_NAME": self.cgroup_name,
                **settings,
            },
        )
        store, gateway, manager = (self.uid_base + offset for offset in (1, 2, 3))
        self.own_settings = {
            "store": {"SPACE_USER": f"{store}:{store}"},
            "gateway": {"SPACE_USER": f"{gateway}:{gateway}"},
            "vm-manager": {"SPACE_USER": f"{manager}:{manager},{store},{gateway}"},
        }

    def boot(self) -> None:
        self.start("network", "unshare", "--net", "sleep", "infinity")
        pid = self.running["network"].pid
        eventually(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        _run("ip", "link", "add", self._link, "up", "type", "veth", "peer", "eth0", "netns", pid)
        self._ip("link", "set", "lo", "up")
        self._ip("link", "set", "eth0", "up")
        self._ip("address", "add", f"{self.address}/32", "dev", "eth0")
        self._ip("route", "add", WITNESS, "dev", "eth0")
        self.heal()
        _run("ip", "route", "add", self.address, "dev", self._link, "src", CONTROL)

        image = self.dir / "pool.img"
        self.pool_dir.mkdir()
        _run("truncate", "--size=24G", image)
        _run("mkfs.btrfs", "--quiet", image)
        _run("mount", "-o", "loop,noatime,nosuid", image, self.pool_dir)
        self.cluster.certify("issue", self, "--node", self.name)
        for service in self.own_settings:
            self.start(service)

    def _ip(self, *words: str) -> None:
        _run(*self.prefix, "ip", *words)

    def cut_off(self) -> None:
        """From the control plane and S3. The witness stays in reach."""
        self._ip("route", "replace", "blackhole", CONTROL)

    def heal(self) -> None:
        self._ip("route", "replace", CONTROL, "dev", "eth0")

    @property
    def id(self) -> str:
        return (self.dir / "vm-manager/node-id").read_text().strip()

    def get(self) -> dict[str, Any]:
        """As the API shows it; empty until it has registered."""
        nodes = self.cluster.admin.request("GET", NODES_API).expect(200)["data"]
        return next((node for node in nodes if node["name"] == self.name), {})

    def ask(self, verb: str, body: Any = None) -> dict[str, Any]:
        path = f"{NODES_API}/{self.id}:{verb}"
        return dict(self.cluster.admin.request("POST", path, body).expect(200))

    def wait_ready(self) -> None:
        query = (
            "SELECT 1 FROM nodes WHERE state = 'ready' AND images IS NOT NULL"
            f" AND name = '{self.name}' AND last_heartbeat > '{self.cluster.now()}'"
        )

        def ready() -> bool:
            for service, process in self.running.items():
                assert process.poll() is None, self.log(service)[-2000:]
            return bool(self.cluster.sql(query))

        eventually(ready, 400)

    def drain_itself(self, *options: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [*self.prefix, str(BIN_DIR / "spaceport-drain"), *options],
            env=self.environment("vm-manager"),
            capture_output=True,
            text=True,
            timeout=2 * COMMAND_TIMEOUT_S,
            check=False,
        )

    def vmms(self) -> dict[int, str]:
        """The state of each VMM's process, such as "S" or "T", by pid."""
        found = {pid: host.process_status(pid) for pid in host.processes(self.cgroup_name, None)}
        return {
            pid: status["State"][0]
            for pid, status in found.items()
            if status and status["Name"] != "spaceport-warde"
        }

    def close(self) -> None:
        try:
            self.stop_all()
        finally:
            eventually(self._end_processes)
            for top in host.cgroups(self.cgroup_name):
                for cgroup in [*filter(Path.is_dir, top.iterdir()), top]:
                    eventually(lambda: self._remove_cgroup(cgroup))  # noqa: B023
            for point in reversed(host.mounts(self.dir)):
                _run("umount", "--lazy", point)

    def _end_processes(self) -> bool:
        """Those in its own cgroups: the VMMs and the warden."""
        left = host.processes(self.cgroup_name, None)
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not left

    @staticmethod
    def _remove_cgroup(path: Path) -> bool:
        with contextlib.suppress(OSError):
            path.rmdir()
        return not path.exists()


class Cluster(Machine):
    """Call boot(), and close() in any case."""

    api: Api
    admin: Api

    def __init__(self, directory: Path, bucket: s3.Bucket, settings: Mapping[str, object]) -> None:
        self.bucket = bucket
        self.nodes: list[Node] = []
        self._postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1]
        self._database_port = free_port()
        super().__init__(
            directory,
            {
                "SPACE_DATABASE_URL": f"host=127.0.0.1 port={self._database_port} user=postgres",
                "SPACE_REDIS_ADDRESS": f"127.0.0.1:{free_port()}",
                "SPACE_API_ADDRESS": f"127.0.0.1:{free_port()}",
                "SPACE_DATA_PLANE_ADDRESS": f"127.0.0.1:{free_port()}",
                "SPACE_SCHEDULER_ADDRESS": f"{CONTROL}:{free_port()}",
                "SPACE_BROKER_ADDRESS": f"{CONTROL}:{free_port()}",
                "SPACE_ADMIN_PASSWORD_FILE": directory / "admin-password",
                "SPACE_BROKER_KEY_FILE": directory / "broker.key",
                "SPACE_CLUSTER_CA_DIR": directory / "ca",
                **settings,
            },
        )
        for uid, service in enumerate(("api", "scheduler", "broker"), FIRST_UID - 3):
            self.own_settings[service] = {
                "SPACE_USER": f"{uid}:{uid}",
                "SPACE_METRICS_ADDRESS": f"127.0.0.1:{free_port()}",
            }

    def boot(self) -> None:
        for address in (CONTROL, WITNESS):
            _run("ip", "address", "replace", f"{address}/32", "dev", "lo")
        data = self.dir / "postgres"
        data.mkdir(0o700)
        os.chown(data, pwd.getpwnam("nobody").pw_uid, -1)
        initdb = (
            self._postgres / "initdb",
            "-NUpostgres",
            "-Atrust",
            "-EUTF8",
            "--no-locale",
            data,
        )
        self.start("initdb", *initdb, user="nobody")
        assert self.running.pop("initdb").wait(COMMAND_TIMEOUT_S) == 0, self.log("initdb")
        self.start_postgres()
        port = str(self.settings["SPACE_REDIS_ADDRESS"]).partition(":")[2]
        self.start("redis", "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
        self.certify("init", self)
        for service in self.own_settings:
            self.start(service)

        urls = [
            f"http://{self.settings[f'SPACE_{part}_ADDRESS']}" for part in ("API", "DATA_PLANE")
        ]
        self.admin = Api(urls[0], urls[1], "")
        eventually(lambda: self.admin.request("GET", "/readyz").status == 200, 120)
        password = (self.dir / "admin-password").read_text().strip()
        login = {"email": "root@local", "password": password}
        self.admin.token = self.admin.request("POST", "/auth/v1/sessions", login).expect(200)[
            "token"
        ]
        org = self.admin.request("GET", "/auth/v1/me").expect(200)["org"]["id"]
        key = {"name": "test", "allowed_surfaces": ["native", "ecw"]}
        made = self.admin.request("POST", f"/admin/api/v1/orgs/{org}/api-keys", key).json
        self.api = Api(urls[0], urls[1], made["secret"])

    def start_postgres(self) -> None:
        options = (f"-p{self._database_port}", "-h127.0.0.1", "-k", "", "-F")
        data = self.dir / "postgres"
        self.start("postgres", self._postgres / "postgres", "-D", data, *options, user="nobody")

    def certify(self, verb: str, machine: Machine, *options: str) -> None:
        places = ("--ca", self.dir / "ca", "--out", machine.dir / "tls")
        _run(BIN_DIR / "spaceport", "cluster", verb, *places, *options)

    def add_node(self, name: str, settings: Mapping[str, object] | None = None) -> Node:
        """It is ready some time later."""
        self.nodes.append(node := Node(self, name, settings or {}))
        node.boot()
        return node

    def node_of(self, sandbox_id: str) -> Node:
        query = "SELECT n.name FROM sandboxes s JOIN nodes n ON n.id = node_id WHERE s.id = '{}'"
        [[name]] = self.sql(query.format(sandbox_id.removeprefix("sbx_")))
        return next(node for node in self.nodes if node.name == name)

    def cli(self, *args: object) -> "subprocess.CompletedProcess[str]":
        """Runs `spaceport` as the operator."""
        access = {
            "SPACE_API_URL": self.admin.url,
            "SPACE_DATA_PLANE_URL": self.admin.data_plane_url,
            "SPACE_API_TOKEN": self.admin.token,
        }
        result = subprocess.run(
            [str(BIN_DIR / "spaceport"), *map(str, args)],
            env={**clean_environment(), **access},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * COMMAND_TIMEOUT_S,
            check=False,
        )
        assert not SANITIZER_REPORT.search(result.stderr), result.stderr
        return result

    def sql(self, query: str) -> list[list[str]]:
        """As Stack.sql()."""
        url = str(self.settings["SPACE_DATABASE_URL"])
        words = [self._postgres / "psql", "-Xqtw", "--csv", "-vON_ERROR_STOP=1", url]
        return run_sql(query, args=words, encoding="utf-8")

    def now(self) -> str:
        return eventually(lambda: self.sql("SELECT now()"))[0][0]

    def metrics(self, service: str) -> str:
        url = f"http://{self.own_settings[service]['SPACE_METRICS_ADDRESS']}/metrics"
        with _opener.open(url, timeout=30) as response:
            return str(response.read().decode())

    def logs(self) -> dict[str, str]:
        return {
            **super().logs(),
            **{path: text for node in self.nodes for path, text in node.logs().items()},
        }

    def close(self) -> None:
        """Fails if a log holds a sanitizer's report."""
        with contextlib.ExitStack() as closing:
            for address in (CONTROL, WITNESS):
                closing.callback(_run, "ip", "address", "del", f"{address}/32", "dev", "lo")
            closing.callback(self.stop_all)
            for node in self.nodes:
                closing.callback(node.close)
        for path, text in self.logs().items():
            check_log(path, text)
