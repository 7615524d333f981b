"""The baseline for a create from the pool: a container on the same root filesystem."""

import contextlib
import json
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import host


@contextlib.contextmanager
def prepared(
    image: Path, directory: Path, command: Sequence[str]
) -> Iterator[Callable[[], tuple[bytes, float]]]:
    """Gives a function that runs the command, and returns its output and the seconds taken."""
    rootfs = directory / "rootfs"
    rootfs.mkdir(parents=True)
    # runc's own defaults, which include a network namespace with nothing in it.
    host.run("runc", "spec", "--bundle", directory)
    config = json.loads((directory / "config.json").read_text())
    config["process"].update(terminal=False, args=command)
    (directory / "config.json").write_text(json.dumps(config))

    def sample() -> tuple[bytes, float]:
        name = f"spaceport-bench-{uuid.uuid4()}"
        start = time.perf_counter()
        # No timeout: with one, Python polls for the exit, and that would count against runc.
        result = subprocess.run(
            ["runc", "--root", directory / "state", "run", "--bundle", directory, name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if result.returncode != 0:
            raise host.BenchError(f"runc failed: {result.stderr.decode(errors='replace')}")
        return result.stdout, seconds

    # This is the image as it was built. No guest has written to it.
    host.run("mount", "-t", "ext4", "-o", "loop,ro,noload,nosuid,nodev", image, rootfs)
    try:
        yield sample
    finally:
        host.run("umount", rootfs)
