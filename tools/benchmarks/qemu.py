"""A bare restore by QEMU, with the arguments that vm-manager gave to one of its own."""

import contextlib
import json
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import guest, host


class Monitor:
    """QMP. Requests can be queued before QEMU has started."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer

    def send(self, command: str, **arguments: object) -> None:
        self._peer.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())

    def messages(self) -> Iterator[Any]:
        with self._peer.makefile("rb") as lines:
            for line in lines:
                message = json.loads(line)
                if "error" in message:
                    raise host.BenchError(f"QEMU refused a command: {message['error']}")
                yield message


def _with_descriptors(command: Sequence[str], descriptors: Mapping[str, int]) -> list[str]:
    """Puts our descriptors in the place of vm-manager's, by the id of the option that has each."""

    def replace(word: str) -> str:
        option = re.search(r"\bid=(\w+).*\bfd=\d+", word)
        return re.sub(r"\bfd=\d+", f"fd={descriptors[option[1]]}", word) if option else word

    return [replace(word) for word in command]


def _wait_until_running(monitor: Monitor) -> None:
    if not any(message.get("event") == "RESUME" for message in monitor.messages()):
        raise ConnectionResetError


def restore(command: Sequence[str], jail: Path, settle: host.Settle) -> float:
    """The seconds from starting QEMU to the agent's first reply."""
    with contextlib.ExitStack() as held:
        # The address is abstract, and this network namespace is ours alone.
        listener = held.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind("\0qmp")
        listener.listen()
        peer = held.enter_context(socket.socket(socket.AF_UNIX))
        peer.settimeout(host.TIMEOUT_S)
        peer.connect("\0qmp")

        state = held.enter_context((jail / "state").open("rb")).fileno()
        log = held.enter_context((jail / "log").open("wb"))
        descriptors = {
            "qmp": listener.fileno(),
            "data": held.enter_context(guest.tap("DATA")),
            "control": held.enter_context(guest.tap("CONTROL")),
        }
        argv = _with_descriptors(command, descriptors)
        monitor = Monitor(peer)
        monitor.send("qmp_capabilities")
        monitor.send("migrate-incoming", uri=f"fd:{state}")
        monitor.send("cont")
        settle()

        start = time.perf_counter()
        qemu = subprocess.Popen(
            argv,
            cwd=jail,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[state, *descriptors.values()],
        )
        held.callback(qemu.wait)
        held.callback(qemu.kill)
        listener.close()
        try:
            _wait_until_running(monitor)
        except ConnectionError:
            output = (jail / "log").read_text(errors="replace")
            raise host.BenchError(f"QEMU ended during a restore:\n{output}") from None
        guest.ping()
        return time.perf_counter() - start
