"""The host's side of a test run: a closed network, and what a stack has on the machine."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
CGROUP_ROOT = Path("/sys/fs/cgroup")


def enter_closed_network() -> None:
    """Moves this thread, and all that it starts, to a namespace that has only loopback."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@contextlib.contextmanager
def closed_network() -> Iterator[None]:
    """The same for a while, away from the tests' other stacks and origins."""
    with open("/proc/thread-self/ns/net", "rb") as home:
        enter_closed_network()
        try:
            yield
        finally:
            if ctypes.CDLL(None, use_errno=True).setns(home.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "cannot return to the tests' network namespace")


def _read(path: Path) -> str:
    """Processes and devices vanish while they are listed."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def process_status(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status; empty if the process is gone."""
    lines = _read(Path(f"/proc/{pid}/status")).splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def processes(cgroup_name: str, uid_base: int | None) -> dict[int, str]:
    """The live processes that are in a stack's cgroups, or run as one of its users."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        status = process_status(int(entry.name))
        if not status or status["State"].startswith("Z"):
            continue
        uid = int(status["Uid"].split()[0])
        if uid & ~0xFFFF == uid_base or f"/{cgroup_name}" in _read(entry / "cgroup"):
            found[int(entry.name)] = status["Name"]
    return found


def mounts(run_dir: Path) -> list[str]:
    """Mount points below the runtime directory, pinned namespaces among them."""
    points = [line.split()[1] for line in _read(Path("/proc/self/mounts")).splitlines()]
    return [point for point in points if Path(point).is_relative_to(os.path.realpath(run_dir))]


def loop_devices(directory: Path) -> list[str]:
    return [
        attribute.parts[3]
        for attribute in Path("/sys/block").glob("loop*/loop/backing_file")
        if _read(attribute).startswith(f"{directory}/")
    ]


def cgroups(cgroup_name: str) -> list[Path]:
    return [*CGROUP_ROOT.glob(f"{cgroup_name}*"), *CGROUP_ROOT.glob(f"*/{cgroup_name}*")]
