"""A private stack."""

import contextlib
import http.client
import json
import os
import re
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks import host
from benchmarks.client import Client

DATABASES = ("postgres", "redis")


class Stack:
    """One that is up; see running()."""

    def __init__(self, program: Path, directory: Path, warm_target: int) -> None:
        self._status_command = (program, "status", "--json", "--dir", directory)
        self._dir, self._warm_target = directory, warm_target
        status = self._status()
        self.runtime: str = status["runtime"]
        self.run_dir = Path(status["run_dir"])
        self.pool_dir = self.run_dir / "pool"
        self.cgroup: str = status["cgroup"]
        self.access: Mapping[str, str] = json.loads((directory / "access.json").read_text())
        self.client = self.new_client()

    def new_client(self) -> Client:
        return Client(self.access["api_url"], self.access["token"])

    def wait_for_sweep(self) -> None:
        """Until the node has released the jails of its VMs, which must all have been deleted."""
        host.wait_until(lambda: not any(self.pool_dir.glob("jails/*/*")), "the VMs' release")

    def wait_for_full_pool(self) -> None:
        host.wait_until(
            lambda: self.metric("vm-manager", "space_warm_vms") >= self._warm_target,
            "the warm pool to fill",
        )

    def services(self) -> dict[str, list[int]]:
        """The pids of each service, its helpers included, and of the supervisor."""
        status = self._status()
        found = {"supervisor": [status["supervisor_pid"]]}
        for unit in status["services"]:
            if unit["restarts"] or not unit["pid"]:
                raise host.BenchError(f"{unit['name']} died during the run")
            if unit["name"] not in DATABASES:
                found[unit["name"]] = [unit["pid"], *host.children(unit["pid"])]
        return found

    def vmm_pids(self) -> list[int]:
        pids = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"/{self.cgroup}/" in (process / "cgroup").read_text():
                    pids.append(int(process.name))
        return pids

    def sql(self, script: str) -> str:
        """Runs as the services' role. A row is a line, with "|" between its values."""
        version = (self._dir / "postgres/data/PG_VERSION").read_text().strip()
        env = {
            "PGHOST": str(self.run_dir / "postgres"),
            "PGUSER": "spaceport",
            "PGDATABASE": "postgres",
            "PGPASSWORD": json.loads((self._dir / "secrets.json").read_text())["postgres"],
        }
        psql = f"/usr/lib/postgresql/{version}/bin/psql"
        return host.run(psql, "-XqtwA", "-vON_ERROR_STOP=1", stdin=script, env=env)

    def metric(self, service: str, name: str) -> float:
        """The sum of its series."""
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(host.TIMEOUT_S)
            peer.connect(str(self.run_dir / service / "metrics.sock"))
            peer.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            with http.client.HTTPResponse(peer) as response:
                response.begin()
                metrics = response.read().decode()
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", metrics, re.MULTILINE)))

    def _status(self) -> Any:
        return json.loads(host.run(*self._status_command))


@contextlib.contextmanager
def running(
    build_dir: Path,
    directory: Path,
    port: int,
    warm_target: int,
    settings: Mapping[str, str] | None = None,
) -> Iterator[Stack]:
    """Uses `port` and the next one. The caller's SPACE_* settings apply, and outrank `settings`."""
    program = build_dir / "bin/spaceport"
    options = ("--dir", directory, "--port", port, "--data-port", port + 1)
    env = {**(settings or {}), **os.environ, "SPACE_WARM_POOL_SIZE": str(warm_target)}
    try:
        host.run(program, "up", "--detach", *options, env=env)
        yield Stack(program, directory, warm_target)
    finally:
        host.run(program, "down", "--discard", "--dir", directory)
