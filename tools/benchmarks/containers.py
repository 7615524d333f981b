"""The baselines for a create from the pool: containers on the same root filesystem."""

import contextlib
import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks import host
from benchmarks.enclosure import Enclosure

# Runs the command, and returns its output and the seconds taken.
Container = Callable[[], tuple[bytes, float]]

# Those that are measured if they are there: the programs of each.
OPTIONAL = {"runsc": ("runsc",), "docker": ("docker", "dockerd")}


def _time(*argv: str, env: Mapping[str, str] | None = None) -> tuple[bytes, float]:
    start = time.perf_counter()
    # No timeout: with one, Python polls for the exit, and that would count against the container.
    result = subprocess.run(
        argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        raise host.BenchError(f"{argv[0]} failed: {result.stderr.decode(errors='replace')}")
    return result.stdout, seconds


def _runtime(bundle: Path, program: str, *options: str) -> Container:
    run = (program, f"--root={bundle}/{program}-state", *options, "run", f"--bundle={bundle}")
    return lambda: _time(*run, f"spaceport-bench-{uuid.uuid4()}")


@contextlib.contextmanager
def _docker(rootfs: Path, directory: Path, command: Sequence[str]) -> Iterator[Container]:
    """With an engine of its own."""
    directory.mkdir()
    address = f"unix://{directory}/docker.sock"
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), "DOCKER_HOST": address}
    dockerd = ("dockerd", "--iptables=false", "--ip-masq=false", "--bridge=none")
    places = (f"--data-root={directory}/data", f"--host={address}")
    # The shell reaps the processes that are left to it.
    first = ("sh", "-c", '"$@" & wait', "sh")
    with contextlib.closing(
        Enclosure(Path("/"), directory / "log", *first, *dockerd, *places)
    ) as engine:

        def answers() -> bool:
            engine.check_alive()
            with contextlib.suppress(host.BenchError):
                return bool(host.run("docker", "version", env=env))
            return False

        host.wait_until(answers, "dockerd")
        host.run("sh", "-c", 'tar -C "$0" -c . | docker import - seed', rootfs, env=env)
        yield lambda: _time("docker", "run", "--rm", "--network=none", "seed", *command, env=env)


def left_out(skipped: Collection[str]) -> dict[str, str]:
    """Those of OPTIONAL that will not be measured, and why."""
    reasons = {}
    for name, programs in OPTIONAL.items():
        if name in skipped:
            reasons[name] = f"--skip {name}"
        elif not all(shutil.which(program) for program in programs):
            reasons[name] = "it is not installed; Debian has a package of it"
    return reasons


@contextlib.contextmanager
def prepared(
    image: Path, directory: Path, command: Sequence[str], without: Collection[str]
) -> Iterator[dict[str, Container]]:
    """runc and those of OPTIONAL, by name."""
    rootfs = directory / "rootfs"
    rootfs.mkdir(parents=True)
    # runc's own defaults, which include a network namespace with nothing in it.
    host.run("runc", "spec", "--bundle", directory)
    config = json.loads((directory / "config.json").read_text())
    config["process"].update(terminal=False, args=command)
    (directory / "config.json").write_text(json.dumps(config))

    with contextlib.ExitStack() as held:
        # This is the image as it was built. No guest has written to it.
        host.run("mount", "-t", "ext4", "-o", "loop,ro,noload,nosuid,nodev", image, rootfs)
        held.callback(host.run, "umount", rootfs)
        found = {"runc": _runtime(directory, "runc")}
        if "runsc" not in without:
            found["runsc"] = _runtime(directory, "runsc", "--network=none")
        if "docker" not in without:
            host.say("starting a Docker engine, and importing the image")
            found["docker"] = held.enter_context(_docker(rootfs, directory / "docker", command))
        yield found
