"""A create and a command through E2B's dialect, against the same through the native API.

Both sides use one light HTTP client, the same template, and the network policy that an E2B create
gets. Each command runs the same argv on both. E2B's SDKs wrap a command in `bash -l`, which costs
more in the guest than either dialect does on the host, and would hide a difference. So it is
measured both with that wrapper and without.
"""

import base64
import functools
import json
import struct
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import report, stack, workload
from benchmarks.client import Client
from benchmarks.host import BenchError
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 100
PROGRAMS: dict[str, str] = {}
COMMANDS = {"command": workload.ECHO, "login": ("/bin/bash", "-l", "-c", "echo hi")}
# What the SDKs send by default.
NEW_SANDBOX = {"templateID": "seed", "timeout": 300, "secure": True, "allow_internet_access": True}
STREAM_HEADERS = {
    "Content-Type": "application/connect+json",
    "Connect-Protocol-Version": "1",
    "Connect-Timeout-Ms": "60000",
    "Keepalive-Ping-Interval": "50",
}

KINDS = {"create": "create", "command": "sh -c", "login": "bash -l -c"}
TITLES = {
    f"{side}_{kind}": f"{name} {title}"
    for kind, title in KINDS.items()
    for side, name in (("native", "native"), ("e2b", "E2B"))
}
TARGETS = {f"e2b_{kind}": (f"native_{kind}", 1.2) for kind in KINDS}


class E2b:
    """E2B's routes, over a native client's connection."""

    def __init__(self, client: Client, token: str) -> None:
        self._client = client
        self._headers = {"X-API-Key": f"e2b_{token}", "Content-Type": "application/json"}

    def create(self, **fields: object) -> Any:
        body = json.dumps({**NEW_SANDBOX, **fields}).encode()
        return json.load(self._client.request("POST", "/sandboxes", body, self._headers))

    def run(self, sandbox: Mapping[str, str], command: Sequence[str]) -> tuple[bytes, float]:
        """As Client.run()."""
        start = {"process": {"cmd": command[0], "args": command[1:]}, "stdin": False}
        message = json.dumps(start).encode()
        headers = {
            **STREAM_HEADERS,
            "E2b-Sandbox-Id": sandbox["sandboxID"],
            "X-Access-Token": sandbox["envdAccessToken"],
        }
        body = struct.pack(">BI", 0, len(message)) + message
        stream = self._client.request("POST", "/process.Process/Start", body, headers)
        output = b""
        while True:
            flags, length = struct.unpack(">BI", stream.read(5))
            frame = json.loads(stream.read(length))
            if flags or frame["event"].get("end", {}).get("exitCode"):
                raise BenchError(f"the command failed: {frame}")
            if "end" in frame["event"]:
                exited = time.perf_counter()
                stream.read()
                return output, exited
            output += base64.b64decode(frame["event"].get("data", {}).get("stdout", ""))


def native_id(sandbox: Mapping[str, str]) -> str:
    return f"sbx_{uuid.UUID(sandbox['sandboxID'])}"


class Trials:
    def __init__(self, running: stack.Stack, samples: Samples) -> None:
        self._stack, self._client = running, running.client
        self._e2b = E2b(self._client, running.access["token"])
        self._samples = samples

        # Both dialects run their commands in this one.
        sandbox = self._e2b.create(timeout=86400)
        policy = self._client.get(f"/v1/sandboxes/{native_id(sandbox)}/network-policy")
        self.all: list[Callable[[], None]] = [
            functools.partial(self._create, "native_create", lambda: self._native_create(policy)),
            functools.partial(self._create, "e2b_create", lambda: native_id(self._e2b.create())),
        ]
        for kind, command in COMMANDS.items():
            native = functools.partial(self._client.run, native_id(sandbox), command)
            through_e2b = functools.partial(self._e2b.run, sandbox, command)
            self.all.append(functools.partial(self._command, f"native_{kind}", native))
            self.all.append(functools.partial(self._command, f"e2b_{kind}", through_e2b))

    def _settle(self) -> None:
        self._stack.wait_for_full_pool()
        self._samples.settle()
        self._client.reconnect()

    def _native_create(self, policy: object) -> str:
        return self._client.create(network_policy=policy)

    def _create(self, name: str, create: Callable[[], str]) -> None:
        self._settle()
        with self._samples.timed(name):
            sandbox_id = create()
        self._client.delete(sandbox_id)

    def _command(self, name: str, run: Callable[[], tuple[bytes, float]]) -> None:
        self._settle()
        start = time.perf_counter()
        output, exited = run()
        workload.expect_echo(output, name)
        self._samples.add(name, exited - start)


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    with stack.running(options.build, work_dir / "stack", 8080, workload.WARM_TARGET) as running:
        samples.take(Trials(running, samples).all)
    return samples.results(running.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
