"""A stack's VMs as the host sees them."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.host import CGROUP_ROOT
from harness.stack import Stack
from harness.waiting import eventually

CGROUP_V2 = (CGROUP_ROOT / "cgroup.controllers").exists()
SPARE_SLOTS = 4


def bare(sandbox_id: str) -> str:
    return sandbox_id.removeprefix("sbx_")


def _subtree(stack: Stack, controller: str) -> Path:
    return CGROUP_ROOT / ("" if CGROUP_V2 else controller) / stack.cgroup_name


@dataclass
class Vm:
    stack: Stack
    id: str
    slot: int

    @classmethod
    def of(cls, stack: Stack, sandbox_id: str) -> "Vm":
        record = json.loads((stack.dir / "vm-manager/sandboxes" / bare(sandbox_id)).read_text())
        return cls(stack, record["vm"]["id"], record["vm"]["slot"])

    def cgroup_dir(self, controller: str) -> Path:
        return _subtree(self.stack, controller) / self.id

    def cgroup(self, controller: str, v2_file: str, v1_file: str | None = None) -> str:
        name = v2_file if CGROUP_V2 else v1_file or v2_file
        return (self.cgroup_dir(controller) / name).read_text()

    @property
    def pid(self) -> int:
        return int(self.cgroup("pids", "cgroup.procs").split()[0])

    @property
    def proc(self) -> Path:
        return Path(f"/proc/{self.pid}")

    @property
    def root(self) -> Path:
        """The jail's root directory."""
        (path,) = self.stack.pool_dir.glob(f"jails/*/{self.id}/root")
        return path

    def memory_kib(self, field: str, file_name: str = "") -> int:
        """A field of smaps, summed over all mappings or over those of one file."""
        mappings = re.split(r"\n(?=[0-9a-f]+-[0-9a-f]+ )", (self.proc / "smaps").read_text())
        return sum(
            int(size)
            for mapping in mappings
            if mapping.partition("\n")[0].endswith(file_name)
            for size in re.findall(rf"^{field}: +(\d+) kB", mapping, re.MULTILINE)
        )


def metric(stack: Stack, service: str, series: str) -> float:
    """0 for a series that has no sample yet."""
    found = re.search(rf"^{re.escape(series)} (\S+)$", stack.metrics(service), re.MULTILINE)
    return float(found[1]) if found else 0


def holdings(stack: Stack) -> dict[str, int]:
    """How many there are of each thing that a VM holds."""
    cgroups = [path for path in _subtree(stack, "pids").iterdir() if path.is_dir()]
    vm_uids = range(stack.uid_base + 16384, stack.uid_base + 32768)
    processes = [Path(f"/proc/{pid}") for pid in stack.processes()]
    with contextlib.suppress(FileNotFoundError):
        return {
            "vmms": sum(_uid(process) in vm_uids for process in processes),
            "cgroups": len(cgroups),
            "jails": len(list(stack.pool_dir.glob("jails/*/*"))),
            "disks": len(list(stack.pool_dir.glob("store/vms/*"))),
            "slots": len(list(stack.run_dir.glob("slots/[0-9]*"))) - SPARE_SLOTS,
        }
    return {}


def _uid(process: Path) -> int:
    return int((process / "status").read_text().partition("Uid:")[2].split()[0])


def assert_nothing_leaked(stack: Stack) -> None:
    """Waits until the host holds just what the sandboxes and the warm pool account for."""
    seen: dict[str, int] = {}
    wanted: dict[str, int] = {}

    def settled() -> bool:
        nonlocal seen, wanted
        running, failed = stack.sql(
            "SELECT count(*) FILTER (WHERE state = 'running'),"
            " count(*) FILTER (WHERE state = 'failed' AND runtime IS NOT NULL) FROM sandboxes"
        )[0]
        vms = int(running) + int(metric(stack, "vm-manager", "space_warm_vms"))
        wanted = {
            "vmms": vms,
            "cgroups": vms,
            "jails": vms,
            "disks": vms + int(failed),
            "slots": vms,
        }
        seen = holdings(stack)
        return seen == wanted

    try:
        eventually(settled, 120)
    except AssertionError:
        raise AssertionError(f"the host has {seen}, and should have {wanted}") from None


def free_bytes(stack: Stack) -> int:
    subprocess.run(["sync", "--file-system", stack.pool_dir], check=True)
    pool = os.statvfs(stack.pool_dir)
    return pool.f_bavail * pool.f_frsize


def fill_pool(stack: Stack, leave_mib: int) -> Path:
    """Returns a file that has the pool's free space but for that much. Unlike pool_filled(), it
    never takes all of it, which could fail a guest's write."""
    path = stack.pool_dir / "ballast"

    def is_full() -> bool:
        spare = free_bytes(stack) - (leave_mib << 20)
        if spare > 1 << 20:
            with contextlib.suppress(OSError):
                os.posix_fallocate(ballast.fileno(), path.stat().st_size, min(spare, 1 << 30))
        return spare <= 1 << 20

    with path.open("ab") as ballast:
        eventually(is_full, 240)
    return path


@contextlib.contextmanager
def pool_filled(stack: Stack, leave_mib: int) -> Iterator[None]:
    """Takes up the pool's free space, all but a little."""
    filler = stack.pool_dir / "filler"
    try:
        with filler.open("wb") as file:
            size, step = 0, 1 << 28
            while step >= 1 << 20:
                try:
                    os.posix_fallocate(file.fileno(), size, step)
                    size += step
                except OSError:
                    step //= 4
            file.truncate(size - (leave_mib << 20))
            os.fsync(file.fileno())
        yield
    finally:
        filler.unlink()
        subprocess.run(["sync", "--file-system", stack.pool_dir], check=True)
