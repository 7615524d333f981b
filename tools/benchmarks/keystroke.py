"""A keystroke's echo through a terminal session, against the agent's bare round trips.

A `cat` on a raw terminal echoes each key. The bare side talks to a second sandbox's agent straight
from its network slot: the same key to the same program on an open connection, and a Ping on a new
one, as every other call is made. The three take turns.
"""

import base64
import contextlib
import json
import os
import socket
import struct
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks import guest, host, protobuf, report, slot, workload
from benchmarks.host import BenchError
from benchmarks.options import Options
from benchmarks.samples import Samples

PROGRAMS: dict[str, str] = {}
RUNS, WARM_UP = 500, 50
# So that each key finds all at rest, as a typist's does.
PAUSE_S = 0.015
ECHO = ("sh", "-c", "stty raw -echo; printf R; exec cat")
# The numbers of fields in protos/guest.proto.
TERMINAL, CONSOLE = 15, 6

TITLES = {"echo": "keystroke", "bare_echo": "bare keystroke", "ping": "bare Ping"}
TARGETS = {"echo": ("bare_echo", 2.0)}


class Peer:
    def __init__(self, address: tuple[str, int]) -> None:
        self.socket = socket.create_connection(address, host.TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def read(self, size: int) -> bytes:
        data = self.input.read(size)
        if len(data) < size:
            raise BenchError("the terminal's connection has ended")
        return data

    def close(self) -> None:
        self.input.close()
        self.socket.close()


class Session(Peer):
    """As much of a WebSocket as short text frames need."""

    def __init__(self, data_plane_url: str, attach: Mapping[str, str]) -> None:
        url = urlsplit(data_plane_url)
        super().__init__((url.hostname or "", url.port or 80))
        self.socket.sendall(
            f"GET {urlsplit(attach['url']).path} HTTP/1.1\r\nHost: {url.netloc}\r\n"
            f"Authorization: Bearer {attach['token']}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n\r\n".encode()
        )
        if b" 101 " not in (status := self.input.readline()):
            raise BenchError(f"the attach was refused: {status!r}")
        while self.input.readline().strip():
            pass

    def press(self, key: bytes) -> None:
        text = b'{"type":"input","seq":1,"data_base64":"%s"}' % base64.b64encode(key)
        self.socket.sendall(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)

    def output(self) -> bytes:
        while True:
            kind, length = self.read(2)
            text = self.read(int.from_bytes(self.read(2), "big") if length == 126 else length)
            event = json.loads(text) if kind == 0x81 else {"type": "ping"}
            if event["type"] == "stdout":
                return base64.b64decode(event["data_base64"])
            if event["type"] == "error":
                raise BenchError(f"the terminal failed: {event}")


class BareTerminal(Peer):
    def __init__(self) -> None:
        super().__init__((guest.LINK["CONTROL_GUEST_IP"], int(guest.LINK["CONTROL_PORT"])))
        words = [(1, word.encode()) for word in ECHO]
        command = protobuf.pack(*words, (CONSOLE, protobuf.pack((2, 80), (3, 24))))
        call = protobuf.pack((1, protobuf.pack((1, b"echo"), (2, command))), (2, b"bench"))
        self._send(guest.request(TERMINAL, call))

    def _send(self, message: bytes) -> None:
        self.socket.sendall(struct.pack("!I", len(message)) + message)

    def press(self, key: bytes) -> None:
        self._send(protobuf.pack((1, key)))

    def output(self) -> bytes:
        while True:
            reply = protobuf.unpack(self.read(int.from_bytes(self.read(4), "big")))
            event = protobuf.unpack(reply.get(guest.EVENT, b""))
            if guest.OUTPUT in event:
                return protobuf.unpack(event[guest.OUTPUT])[3]


def echo_by(terminal: Session | BareTerminal) -> Callable[[], None]:
    def echo() -> None:
        terminal.press(b"k")
        if (found := terminal.output()) != b"k":
            raise BenchError(f"a key came back as {found!r}")

    if (found := terminal.output()) != b"R":
        raise BenchError(f"the terminal began with {found!r}")
    return echo


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    with contextlib.ExitStack() as cleanup:
        stack = cleanup.enter_context(workload.running_stack(options, work_dir))
        stack.client.create()
        link = cleanup.enter_context(contextlib.closing(host.Network(slot.in_use(stack.run_dir))))
        path = f"/v1/sandboxes/{stack.client.create()}/terminal-sessions"
        attach = stack.client.post(path, {"command": ECHO})["attach"]
        ours = Session(stack.access["data_plane_url"], attach)
        cleanup.callback(ours.close)
        cleanup.enter_context(link.entered())
        bare = BareTerminal()
        cleanup.callback(bare.close)

        trips = {"echo": echo_by(ours), "bare_echo": echo_by(bare), "ping": guest.ping}
        samples.settle()
        samples.noisy_count *= samples.runs
        for done in range(WARM_UP + samples.runs):
            if done == WARM_UP:
                samples.seconds.clear()
            for name, trip in trips.items():
                time.sleep(PAUSE_S)
                with samples.timed(name):
                    trip()
    return samples.results(stack.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
