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
        self._warm_target = warm_target
        status = self._status()
        self.runtime: str = status["runtime"]
        self.run_dir = Path(status["run_dir"])
        self.pool_dir = self.run_dir / "pool"
        self.cgroup: str = status["cgroup"]
        access = json.loads((directory / "access.json").read_text())
        self.client = Client(access["api_url"], access["token"])
        self.access: Mapping[str, str] = access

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

    def vmm_commands(self) -> list[list[str]]:
        """The command line of each VMM."""
        commands = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"/{self.cgroup}/" in (process / "cgroup").read_text():
                    commands.append(
                        os.fsdecode((process / "cmdline").read_bytes()).split("\0")[:-1]
                    )
        return commands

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
