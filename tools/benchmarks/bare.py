"""The baselines: the same VMM, snapshot and guest, driven by hand, without Spaceport."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from benchmarks import firecracker, guest, host, qemu
from benchmarks.stack import Stack

FICLONE = 0x40049409
DRIVES = ("drive0", "drive1", "drive2", "drive3")


class Vmm(Protocol):
    """Works on the files "disk", "state", "mapped-memory" and "memory" of one directory."""

    process: "subprocess.Popen[bytes]"

    def restore(self) -> None:
        """Starts the process, and returns when the guest runs."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def capture(self) -> None:
        """Writes "state", and the changed pages into "memory"."""


# By runtime. Each takes the command line of a VMM that vm-manager has restored, the directory, and
# where to put what must be released. It prepares what it can ahead of the clock.
VMMS: dict[str, Callable[[Sequence[str], Path, contextlib.ExitStack], Vmm]] = {
    "firecracker": firecracker.Firecracker,
    "qemu-emulated": qemu.Qemu,
}


def _reflink(source: Path, target: Path) -> None:
    """A target that exists keeps its inode, so it may be open already."""
    with source.open("rb") as original, target.open("wb") as copy:
        fcntl.ioctl(copy, FICLONE, original.fileno())


class Vm:
    """A VM that is ready to be restored, in a directory and a network namespace of its own."""

    def __init__(self, jail: Path, vmm: Vmm, network: host.Network) -> None:
        self.jail, self._vmm, self._network = jail, vmm, network

    def restore(self) -> None:
        """Up to the agent's first reply."""
        with self._network.entered():
            self._vmm.restore()
            guest.ping()

    def run(self, command: Sequence[str]) -> bytes:
        with self._network.entered():
            guest.activate()
            return guest.run(command)[0]

    def suspend(self) -> None:
        self._save()
        self._vmm.process.kill()
        self._vmm.process.wait()

    def fork(self, child: "Vm") -> None:
        self._save()
        for ours, theirs in (("disk", "disk"), ("state", "state"), ("memory", "mapped-memory")):
            _reflink(self.jail / ours, child.jail / theirs)
        self._vmm.resume()
        child.restore()

    def _save(self) -> None:
        self._vmm.pause()
        self._vmm.capture()
        for name in ("memory", "state", "disk"):
            with (self.jail / name).open("rb") as file:
                os.fsync(file)


class Bare:
    """For a stack that has no VM, and no snapshot but the base snapshot of the default shape."""

    def __init__(self, stack: Stack) -> None:
        if stack.runtime not in VMMS:
            raise host.BenchError(f"there is no baseline for runtime {stack.runtime}")
        self._make_vmm = VMMS[stack.runtime]
        self._pool_dir = stack.pool_dir

        sandbox_id = stack.client.create()
        [pid] = stack.vmm_pids()
        self._command = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
        stack.client.delete(sandbox_id)
        [self._mapped] = stack.pool_dir.glob("store/mapped/*")
        self._snapshot = stack.pool_dir / "store/snapshots" / self._mapped.name

    @contextlib.contextmanager
    def _prepared(self, furnish: Callable[[Path], None]) -> Iterator[Vm]:
        with contextlib.ExitStack() as held:
            jail = Path(tempfile.mkdtemp(prefix="bench-", dir=self._pool_dir))
            held.callback(shutil.rmtree, jail)
            furnish(jail)
            for name in DRIVES:
                (jail / name).touch()
            network = held.enter_context(contextlib.closing(host.Network()))
            with network.entered():
                vmm = self._make_vmm(self._command, jail, held)
            yield Vm(jail, vmm, network)

    def from_base(self) -> contextlib.AbstractContextManager[Vm]:
        def furnish(jail: Path) -> None:
            for name in ("disk", "state", "memory"):
                _reflink(self._snapshot / name, jail / name)
            # The very file that the stack's VMs map, with its page cache.
            (jail / "mapped-memory").hardlink_to(self._mapped)

        return self._prepared(furnish)

    def from_suspended(self, suspended: Vm) -> contextlib.AbstractContextManager[Vm]:
        """It has the very files that were written, with their page cache."""

        def furnish(jail: Path) -> None:
            (jail / "disk").hardlink_to(suspended.jail / "disk")
            (jail / "state").hardlink_to(suspended.jail / "state")
            (jail / "mapped-memory").hardlink_to(suspended.jail / "memory")
            _reflink(jail / "mapped-memory", jail / "memory")

        return self._prepared(furnish)

    def for_child(self) -> contextlib.AbstractContextManager[Vm]:
        return self._prepared(lambda jail: (jail / "state").touch())
