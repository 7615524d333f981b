"""What the guests do, and the stack that most sections use."""

import contextlib
from pathlib import Path

from benchmarks import host, stack
from benchmarks.client import Client
from benchmarks.options import Options

# A reply waits for its operation, so that no polling competes with it. The sandboxes touch little
# of their memory, so a small host can hold them.
SETTINGS = {"SPACE_API_HOLD_MS": "60000", "SPACE_NODE_MEMORY_MIB": "65536"}
WARM_TARGET = 4
ECHO = ("sh", "-c", "echo hi")
# Reads both ends of what dirty() wrote.
CHECK = ("sh", "-c", "cd /dev/shm && (head -c 4096 dirty; tail -c 4096 dirty) | cksum")


def running_stack(
    options: Options, work_dir: Path
) -> contextlib.AbstractContextManager[stack.Stack]:
    return stack.running(options.build, work_dir / "stack", 8080, 0, SETTINGS)


def expect_echo(output: bytes, what: str) -> None:
    if output != b"hi\n":
        raise host.BenchError(f"{what} printed {output!r}")


def echo(client: Client, sandbox_id: str) -> float:
    """Runs ECHO, and returns the perf_counter() of its exit event."""
    output, exited = client.run(sandbox_id, ECHO)
    expect_echo(output, sandbox_id)
    return exited


def dirty(size_mib: int) -> tuple[str, ...]:
    """A command that fills memory with bytes that do not compress, and prints what CHECK will."""
    return ("sh", "-c", f"head -c {size_mib}M /dev/urandom >/dev/shm/dirty && {CHECK[-1]}")


def expect_same(found: bytes, written: bytes, what: str) -> None:
    if found != written:
        raise host.BenchError(f"{what} has lost its memory: {found!r} is not {written!r}")
