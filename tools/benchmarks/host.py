"""The machine that the benchmark runs on."""

import contextlib
import ctypes
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

CLONE_NEWNET = 0x40000000
TIMEOUT_S = 300
QUIET_WINDOW_S = 0.2
QUIET_CORES = 0.15


class BenchError(Exception):
    """A failure whose message says all that the user needs."""


def say(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr, flush=True)


def run(*argv: object, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Returns the program's output."""
    words = [str(word) for word in argv]
    result = subprocess.run(
        words, input=stdin, env=env, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
    )
    if result.returncode != 0:
        raise BenchError(f"{' '.join(words)} failed:\n{result.stderr.strip()}")
    return result.stdout


def wait_until(condition: Callable[[], bool], what: str) -> None:
    """Ends at most 20 ms or 1% late. On one slow core, asking more often starves an upload."""
    start = time.monotonic()
    while not condition():
        waited_s = time.monotonic() - start
        if waited_s > TIMEOUT_S:
            raise BenchError(f"timed out waiting for {what}")
        time.sleep(max(0.02, waited_s / 100))


def enter_closed_network() -> None:
    """Moves this process, and all that it starts, to a namespace that has only loopback."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    run("ip", "link", "set", "lo", "up")


class Network:
    """Another such namespace, or one that exists."""

    def __init__(self, existing: Path | None = None) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.outer_fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        if existing:
            self._inner = os.open(existing, os.O_RDONLY)
            return
        try:
            enter_closed_network()
            self._inner = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        finally:
            self._enter(self.outer_fd)

    def close(self) -> None:
        os.close(self._inner)
        os.close(self.outer_fd)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        self._enter(self._inner)
        try:
            yield
        finally:
            self._enter(self.outer_fd)

    def _enter(self, descriptor: int) -> None:
        if self._libc.setns(descriptor, CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def _busy_seconds() -> float:
    fields = Path("/proc/stat").read_text().split(maxsplit=9)[1:9]
    user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, fields)
    return (user + nice + system + irq + softirq + steal) / os.sysconf("SC_CLK_TCK")


def wait_for_quiet(patience_s: float, ignored_pids: Sequence[int] = ()) -> bool:
    """Whether the whole machine, but for those processes, fell idle in time."""
    deadline = time.monotonic() + patience_s
    while True:
        before = _busy_seconds() - cpu_seconds(ignored_pids)
        time.sleep(QUIET_WINDOW_S)
        if _busy_seconds() - cpu_seconds(ignored_pids) - before <= QUIET_CORES * QUIET_WINDOW_S:
            return True
        if time.monotonic() >= deadline:
            return False


def children(pid: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue  # It has just ended.
        if parent == pid:
            found.append(int(stat.parent.name))
    return found


def pss_mib(pids: Iterable[int]) -> float:
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(rollup.partition("\nPss:")[2].split()[0]) for rollup in rollups) / 1024


def cpu_seconds(pids: Iterable[int]) -> float:
    """From the clocks that clock_getcpuclockid() names, which are finer than /proc's ticks."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def describe() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    cores = len(os.sched_getaffinity(0))
    return f"{cores} x {model.partition(':')[2].strip()}, Linux {platform.release()}"
