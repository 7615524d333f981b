"""The baseline for a create with an empty pool: the same VMM and snapshot, without Spaceport."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import firecracker, host, qemu
from benchmarks.stack import Stack

# By runtime. Each takes the command line of a VMM that vm-manager has restored, and a directory
# with "disk", "state" and "mapped-memory". It returns the seconds to the agent's first reply.
RESTORERS: dict[str, Callable[[Sequence[str], Path, host.Settle], float]] = {
    "firecracker": firecracker.restore,
    "qemu-emulated": qemu.restore,
}


class BareRestore:
    """For a stack that has no VM, and no snapshot but the base snapshot of the default shape."""

    def __init__(self, stack: Stack) -> None:
        if stack.runtime not in RESTORERS:
            raise host.BenchError(f"there is no bare restore for runtime {stack.runtime}")
        self._restore = RESTORERS[stack.runtime]
        self._jail = stack.pool_dir / "bench"

        sandbox_id = stack.client.create()
        [self._command] = stack.vmm_commands()
        stack.client.delete(sandbox_id)
        [self._mapped] = stack.pool_dir.glob("store/mapped/*")
        self._snapshot = stack.pool_dir / "store/snapshots" / self._mapped.name

    def sample(self, settle: host.Settle) -> float:
        self._jail.mkdir()
        try:
            files = (self._snapshot / "disk", self._snapshot / "state")
            host.run("cp", "--reflink=always", "--no-preserve=mode", *files, self._jail)
            # The very file that the stack's VMs map, with its page cache.
            (self._jail / "mapped-memory").hardlink_to(self._mapped)
            return self._restore(self._command, self._jail, settle)
        finally:
            shutil.rmtree(self._jail)
