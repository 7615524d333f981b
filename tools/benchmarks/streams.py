"""The memory that an open stream takes. `--runs` is how many are open at once."""

import base64
import contextlib
import json
import os
import re
import resource
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import host, report, stack
from benchmarks.client import Client
from benchmarks.options import Options

STREAMS = 2000
TARGET_KIB = 64
PROGRAMS: dict[str, str] = {}
PORT = 8080
# Each stream carries this much before it is measured, so that its buffers have been used.
CARRIED = 100_000
SETTLE_S = 3
SERVICES = ("api", "vm-manager")
SETTINGS = {"SPACE_NODE_MEMORY_MIB": "16384"}

WRITER = ("sh", "-c", f"printf %{CARRIED}s; exec sleep 1d")
SERVER = f"""
import os, socket
listener, peers = socket.create_server(("127.0.0.1", 9000)), []
if os.fork() == 0:
    while True:
        peers.append(listener.accept()[0])
        peers[-1].sendall(bytes({CARRIED}))
"""


class Stream:
    """A GET on the data plane, upgraded to a WebSocket unless it is for events."""

    def __init__(self, attach: Mapping[str, str], events: bool) -> None:
        self._socket = socket.create_connection(("127.0.0.1", PORT + 1), host.TIMEOUT_S)
        self._file = self._socket.makefile("rb")
        lines = [
            f"GET {attach['events_url'] if events else attach['url']} HTTP/1.1",
            "Host: localhost",
            f"Authorization: Bearer {attach['token']}",
        ]
        if not events:
            lines[0] = lines[0].replace("/proxy", "/attach")
            lines += ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
            lines += [f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}"]
        self._socket.sendall("\r\n".join([*lines, "", ""]).encode())
        status = self._file.readline()
        if status.split()[1:2] != [b"200" if events else b"101"]:
            raise host.BenchError(f"a stream was refused: {status!r} {self._file.peek()[:900]!r}")
        while self._file.readline().strip():
            pass
        sizes = self._event_sizes() if events else self._frame_sizes()
        received = 0
        while received < CARRIED:
            received += next(sizes)

    def _read(self, count: int) -> bytes:
        data = self._file.read(count)
        if len(data) < count:
            raise host.BenchError("a stream has ended")
        return data

    @staticmethod
    def _output_size(text: bytes) -> int:
        event = json.loads(text)
        if event["type"] in ("error", "closed"):
            raise host.BenchError(f"a stream has ended: {event}")
        return len(base64.b64decode(event.get("data_base64", "")))

    def _event_sizes(self) -> Iterator[int]:
        rest = b""
        while True:
            rest += self._read(int(self._file.readline().strip() or b"0", 16) + 2)[:-2]
            *lines, rest = rest.split(b"\n")
            yield sum(self._output_size(line[5:]) for line in lines if line.startswith(b"data:"))

    def _frame_sizes(self) -> Iterator[int]:
        while True:
            first, length = self._read(2)
            if length >= 126:
                layout = struct.Struct(">H" if length == 126 else ">Q")
                (length,) = layout.unpack(self._read(layout.size))
            data, opcode = self._read(length), first & 15
            yield self._output_size(data) if opcode == 1 else len(data) if opcode == 2 else 0

    def is_open(self) -> bool:
        established = 1
        return self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == established

    def close(self) -> None:
        self._file.close()
        self._socket.close()


def command_session(client: Client, sandbox_id: str) -> Any:
    return client.post(f"/v1/sandboxes/{sandbox_id}/commands", {"command": WRITER})


def port_session(client: Client, sandbox_id: str) -> Any:
    body = {"port": 9000, "protocol": "tcp"}
    return client.post(f"/v1/sandboxes/{sandbox_id}/port-sessions", body)


@dataclass(frozen=True)
class Kind:
    title: str
    make_session: Callable[[Client, str], Any]
    is_events: bool
    per_session: int
    per_sandbox: int


KINDS = {
    "events": Kind("A command's events", command_session, True, 25, 400),
    # A process takes one WebSocket, and a sandbox runs 128 commands.
    "attach": Kind("A command's WebSocket", command_session, False, 1, 125),
    "tcp": Kind("A TCP connection to a port", port_session, False, 25, 250),
}


def memory_kib(pid: int) -> int:
    """All that is the process's own, with its page tables."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"^(?:RssAnon|VmSwap|VmPTE):\s+(\d+)", status, re.MULTILINE)))


def measure_kind(running: stack.Stack, kind: Kind, count: int) -> dict[str, float]:
    client = running.client
    sandboxes = [client.create() for _ in range(0, count, kind.per_sandbox)]
    if kind.make_session is port_session:
        for sandbox_id in sandboxes:
            client.run(sandbox_id, ("python3", "-c", SERVER))
    pids = {name: running.services()[name][0] for name in SERVICES}
    before = {name: memory_kib(pid) for name, pid in pids.items()}
    with contextlib.ExitStack() as cleanup:
        streams = []
        for number in range(count):
            if number % kind.per_session == 0:
                session = kind.make_session(client, sandboxes[number // kind.per_sandbox])
            streams.append(Stream(session["attach"], kind.is_events))
            cleanup.callback(streams[-1].close)
        time.sleep(SETTLE_S)
        grown = {name: (memory_kib(pid) - before[name]) / count for name, pid in pids.items()}
        if not all(stream.is_open() for stream in streams):
            raise host.BenchError("a stream has ended before it was measured")
    return grown


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    count = options.runs or STREAMS
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    kinds = {}
    for kind in KINDS:
        host.say(f"{count} streams of the kind {kind}")
        # New processes each time, since memory that was freed would hide what is taken next.
        with stack.running(options.build, work_dir / "stack", PORT, 0, SETTINGS) as running:
            each = measure_kind(running, KINDS[kind], count)
        kinds[kind] = {"kib_each": each, "met": each["api"] < TARGET_KIB}
    return {"runtime": running.runtime, "streams": count, "target_kib": TARGET_KIB, "kinds": kinds}


def render(results: Mapping[str, Any]) -> str:
    lines = [f"{results['runtime']}, {results['streams']} open on one api process", ""]
    lines.append(report.row("KiB a stream", ["api", "node"], "target for the api"))
    for kind, figures in results["kinds"].items():
        cells = [f"{figures['kib_each'][name]:.1f}" for name in SERVICES]
        note = f"{results['target_kib']}: {report.verdict(figures['met'])}"
        lines.append(report.row(KINDS[kind].title, cells, note))
    return "\n".join(lines)
