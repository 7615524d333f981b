"""QEMU by hand, with the arguments that vm-manager gave to one of its own."""

import contextlib
import json
import os
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import guest, host

PAGE_BYTES = 4096
RUN_OF_PAGES = re.compile(rb"\x01{1,512}")
# From the top byte of an entry of /proc/PID/pagemap: present or swapped, and not the file's.
IS_DIRTY = bytes(bool(top & 0xC0 and not top & 0x20) for top in range(256))


class Monitor:
    """QMP. Requests can be queued before QEMU has started."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._lines = peer.makefile("rb")
        self._unanswered = 0

    def close(self) -> None:
        self._lines.close()

    def send(self, command: str, **arguments: object) -> None:
        self._peer.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        self._unanswered += 1

    def execute(self, command: str, **arguments: object) -> None:
        self.send(command, **arguments)
        while self._unanswered:
            self.read_event()

    def read_event(self) -> str | None:
        """Reads one message, and gives its name if it is an event."""
        line = self._lines.readline()
        if not line:
            raise ConnectionResetError("QEMU has ended")
        message = json.loads(line)
        if "error" in message:
            raise host.BenchError(f"QEMU refused a command: {message['error']}")
        self._unanswered -= "return" in message
        return str(message["event"]) if "event" in message else None


def _with_descriptors(command: Sequence[str], descriptors: Mapping[str, int]) -> list[str]:
    """Puts our descriptors in the place of vm-manager's, by the id of the option that has each."""

    def replace(word: str) -> str:
        option = re.search(r"\bid=(\w+).*\bfd=\d+", word)
        return re.sub(r"\bfd=\d+", f"fd={descriptors[option[1]]}", word) if option else word

    return [replace(word) for word in command]


def _save_dirty_pages(pid: int, target: Path) -> None:
    """QEMU maps the snapshot privately, so the pages that it wrote are not the file's."""
    proc = Path(f"/proc/{pid}")
    mappings = re.findall(
        r"(?m)^(\w+)-(\w+) \S+ (\w+) .*/mapped-memory$", (proc / "maps").read_text()
    )
    with (
        (proc / "pagemap").open("rb", buffering=0) as pagemap,
        (proc / "mem").open("rb", buffering=0) as memory,
        target.open("r+b", buffering=0) as file,
    ):
        for mapping in mappings:
            start, end, offset = (int(number, 16) for number in mapping)
            pages = (end - start) // PAGE_BYTES
            entries = os.pread(pagemap.fileno(), pages * 8, start // PAGE_BYTES * 8)
            for run in RUN_OF_PAGES.finditer(entries[7::8].translate(IS_DIRTY)):
                skip = run.start() * PAGE_BYTES
                data = os.pread(memory.fileno(), len(run[0]) * PAGE_BYTES, start + skip)
                os.pwrite(file.fileno(), data, offset + skip)


class Qemu:
    """See bare.Vmm."""

    process: "subprocess.Popen[bytes]"

    def __init__(self, command: Sequence[str], jail: Path, held: contextlib.ExitStack) -> None:
        self._jail, self._held = jail, held
        # The address is abstract, and this network namespace is ours alone.
        self._listener = held.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind("\0qmp")
        self._listener.listen()
        peer = held.enter_context(socket.socket(socket.AF_UNIX))
        peer.settimeout(host.TIMEOUT_S)
        peer.connect("\0qmp")

        state = held.enter_context((jail / "state").open("rb")).fileno()
        self._log = held.enter_context((jail / "log").open("wb"))
        descriptors = {
            "qmp": self._listener.fileno(),
            "data": held.enter_context(guest.tap("DATA")),
            "control": held.enter_context(guest.tap("CONTROL")),
        }
        self._argv = _with_descriptors(command, descriptors)
        self._passed = [state, *descriptors.values()]
        self._monitor = held.enter_context(contextlib.closing(Monitor(peer)))
        self._monitor.send("qmp_capabilities")
        self._monitor.send("migrate-incoming", uri=f"fd:{state}")
        self._monitor.send("cont")

    def restore(self) -> None:
        self.process = subprocess.Popen(
            self._argv,
            cwd=self._jail,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=self._passed,
        )
        self._held.callback(self.process.wait)
        self._held.callback(self.process.kill)
        self._listener.close()
        try:
            while self._monitor.read_event() != "RESUME":
                continue
        except ConnectionError:
            output = (self._jail / "log").read_text(errors="replace")
            raise host.BenchError(f"QEMU ended during a restore:\n{output}") from None

    def pause(self) -> None:
        self._monitor.execute("stop")

    def resume(self) -> None:
        self._monitor.execute("cont")

    def capture(self) -> None:
        _save_dirty_pages(self.process.pid, self._jail / "memory")
        self._monitor.execute("xen-save-devices-state", filename="state", live=False)
