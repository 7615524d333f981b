"""How much a stack holds of everything, and how much more than before it may hold."""

import contextlib
import os
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import SERVICES, Stack, host
from harness.s3 import Bucket
from harness.vms import metric

Level = dict[str, int]

# By the start of a figure's name. Any other may not rise at all.
TOLERANCES = {
    # Allocators' caches, buffers that have grown, and vm-manager's ten minutes of ended sandboxes.
    "heap KiB": 512,
    # Also the stacks that are kept for coroutines, and freed memory that is not handed back.
    "resident KiB": 8192,
    # btrfs' metadata; and the last build's base snapshot is not as large as the first's.
    "pool MiB": 32,
    # One for each base snapshot on the node, and each organization and project.
    "rows of base_snapshots": 2,
    "rows of usage_ceilings": 2,
}
ROOT_FOLDERS = ("snapshots", "uploads", "blobs")
# services/vm-manager/table.c drops them within 11 minutes.
RECORD_LIFE_S = 12 * 60


@dataclass
class Finding:
    name: str
    before: int
    after: int
    tolerance: int

    @property
    def is_breach(self) -> bool:
        return self.after > self.before + self.tolerance

    def __str__(self) -> str:
        verdict = "  BREACH" if self.is_breach else ""
        return f"{self.name:36}{self.before:9}{self.after:9}{self.tolerance:+9}{verdict}"


def compare(
    before: Level, after: Level, tolerances: Mapping[str, int] = TOLERANCES
) -> list[Finding]:
    return [
        Finding(
            name,
            before.get(name, 0),
            figure,
            next((more for start, more in tolerances.items() if name.startswith(start)), 0),
        )
        for name, figure in after.items()
    ]


def _children(pid: int) -> list[int]:
    """Zombies included."""
    found: list[int] = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def _links(directory: str) -> list[str]:
    found = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(directory):
            with contextlib.suppress(OSError):
                found.append(os.readlink(entry))
    return found


def of_host(stack: Stack) -> Level:
    """What VMs take. PostgreSQL's processes come and go with its clients."""
    live = {pid for pid, name in stack.processes().items() if name != "postgres"}
    unreaped = {
        child
        for pid in live
        for child in _children(pid)
        if host.process_status(child).get("State", "").startswith("Z")
    }
    mounts = host.mounts(stack.run_dir)
    namespaces = {link for pid in live for link in _links(f"/proc/{pid}/ns")}
    for mount in mounts:
        with contextlib.suppress(OSError):
            if Path(mount).parent.name == "slots":
                namespaces.add(f"net:[{os.stat(mount).st_ino}]")
    return {
        "processes": len(live | unreaped),
        "namespaces": len(namespaces),
        "mounts": len(mounts),
        "cgroups": sum(1 for top in host.cgroups(stack.cgroup_name) for _ in os.walk(top)),
        "promised MiB": int(metric(stack, "vm-manager", "space_memory_committed_bytes")) >> 20,
        "open streams": int(metric(stack, "api", "space_api_streams")),
        "open channels": int(metric(stack, "vm-manager", "space_channels")),
        "running operations": int(metric(stack, "scheduler", "space_operations_running")),
    }


def _families(stack: Stack) -> dict[str, list[int]]:
    """Each service with its helpers, and the supervisor."""
    status = stack.status()
    pids = {"supervisor": [status["supervisor_pid"]]}
    for unit in status["services"]:
        if unit["name"] in SERVICES:
            pids[unit["name"]] = [unit["pid"], *_children(unit["pid"])]
    return pids


def _open_files(pid: int) -> list[str]:
    """A helper opens its own network namespace once, when it first has to leave it."""
    links = _links(f"/proc/{pid}/fd")
    with contextlib.suppress(OSError, ValueError):
        links.remove(os.readlink(f"/proc/{pid}/ns/net"))
    return links


def descriptors(stack: Stack) -> dict[str, list[str]]:
    """What each service has open, but for its connections to PostgreSQL: it opens those as it needs
    them, up to a setting."""
    families = _families(stack)
    listing = subprocess.run(["ss", "-Hxn"], capture_output=True, text=True, check=True).stdout
    ends: dict[str, str] = {}
    for path, served, _, calling in (line.split()[4:8] for line in listing.splitlines()):
        if path != "*":
            ends |= {f"socket:[{served}]": f"from {path}", f"socket:[{calling}]": f"to {path}"}
    found = {}
    for name, pids in families.items():
        links = (ends.get(link, link) for pid in pids for link in _open_files(pid))
        found[name] = [link for link in links if ".s.PGSQL" not in link]
    return found


def of_services(stack: Stack, is_sanitized: bool) -> Level:
    """ASan keeps what is freed resident, on purpose."""
    level = {f"descriptors of {name}": len(links) for name, links in descriptors(stack).items()}
    for name in SERVICES:
        level[f"heap KiB of {name}"] = int(metric(stack, name, "space_heap_bytes")) >> 10
    for name, family in {} if is_sanitized else _families(stack).items():
        sizes = (host.process_status(pid).get("RssAnon", "0") for pid in family)
        level[f"resident KiB of {name}"] = sum(int(size.split()[0]) for size in sizes)
    return level


def of_pool(stack: Stack) -> Level:
    """btrfs frees what a deleted snapshot took in the background, which a sync sets going."""
    subprocess.run(["btrfs", "filesystem", "sync", stack.pool_dir], capture_output=True, check=True)
    pool = os.statvfs(stack.pool_dir)
    return {"pool MiB": (pool.f_blocks - pool.f_bfree) * pool.f_frsize >> 20}


def of_files(stack: Stack) -> Level:
    """Base snapshots are a cache, and are counted by themselves."""

    def count(top: Path) -> int:
        total = 0
        for _, folders, files in os.walk(top):
            folders[:] = [name for name in folders if not name.startswith("base-")]
            total += len(folders) + sum(not name.startswith("base-") for name in files)
            folders[:] = [name for name in folders if top / name not in elsewhere]
        return total

    elsewhere = (stack.pool_dir, stack.run_dir / "data")
    return {"files in the pool": count(stack.pool_dir), "runtime files": count(stack.run_dir)}


def of_bases(stack: Stack) -> Level:
    return {"base snapshots": len(list(stack.pool_dir.glob("store/snapshots/base-*")))}


def of_old_records(stack: Stack) -> Level:
    old = 0
    for path in stack.dir.glob("vm-manager/sandboxes*/*"):
        with contextlib.suppress(FileNotFoundError):
            old += time.time() - path.stat().st_mtime > RECORD_LIFE_S
    return {"records of long-ended sandboxes": old}


def of_database(stack: Stack) -> Level:
    """Every table, so that one which is added later is held to this too."""
    tables = stack.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
    counts = " UNION ALL ".join(f"SELECT '{name}', count(*) FROM {name}" for (name,) in tables)
    return {f"rows of {name}": int(count) for name, count in stack.sql(counts)}


def roots(bucket: Bucket) -> list[str]:
    """The objects that keep chunks from being collected, or are needed for their own sake."""
    return [key for folder in ROOT_FOLDERS for key in bucket.keys(folder)]


def of_bucket(bucket: Bucket) -> Level:
    return {
        "objects": len(roots(bucket)) + len(bucket.keys("chunks")),
        "collectors' notes": len(bucket.keys("notes")),
    }
