"""Has workers use a private stack through both dialects while it is harmed. Fails if anything that
was acknowledged is lost, an operation sticks, or the stack is left with more than it began with.
The method is in docs/development.md.
"""

import argparse
import datetime
import os
import random
import shutil
import signal
import subprocess
import tempfile
import traceback
from pathlib import Path

from benchmarks.options import whole_number

from harness import REPO_DIR, host, s3
from soaking import rig
from soaking.patience import Breach
from soaking.run import Run, say


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    add = parser.add_argument
    add(
        "--minutes",
        type=whole_number(0, 14400),
        default=60,
        metavar="N",
        help="how long to work; with 0, until each fault has struck once (60)",
    )
    add(
        "--seed",
        type=whole_number(0, 2**63),
        default=random.randrange(10**6),
        metavar="N",
        help="of the steps and the faults (a new one)",
    )
    add("--workers", type=whole_number(1, 32), default=3, metavar="N", help="users at once (3)")
    add(
        "--patience",
        type=whole_number(1, 3600),
        default=420,
        metavar="S",
        help="the seconds after which a request is stuck, and a leftover is a leak (420)",
    )
    add(
        "--runtime",
        choices=("auto", "firecracker", "qemu"),
        default="auto",
        help="the VMM (auto)",
    )
    add(
        "--build",
        type=Path,
        default=REPO_DIR / "build",
        metavar="DIR",
        help="the build directory, with sanitizers or without (build)",
    )
    return parser.parse_args()


def lack(build: Path) -> str | None:
    if os.geteuid() != 0:
        return "this needs root: sudo tools/soak"
    if not (build / "bin/spaceport").exists():
        return f"{build} has no bin/spaceport: run tools/quickstart, or give --build"
    if not (s3.WEED and shutil.which("ss")):
        return "this needs SeaweedFS's weed and iproute2: run `sudo tools/test install`"
    return None


def keep_logs(directory: Path, run: Run | None) -> None:
    """The rest is large, and of no use without its stack."""
    logs = directory / "logs"
    if (directory / "stack/logs").exists():
        (directory / "stack/logs").rename(logs)
    logs.mkdir(exist_ok=True)
    if (directory / "s3/log").exists():
        (directory / "s3/log").rename(logs / "s3.log")
    with (logs / "faults.log").open("w") as file:
        for at, name in run.faults.log if run else []:
            instant = datetime.datetime.fromtimestamp(at, datetime.timezone.utc)
            print(instant.isoformat(timespec="milliseconds"), name, file=file)
    for part in set(directory.iterdir()) - {logs}:
        shutil.rmtree(part, ignore_errors=True)
    say(f"the logs are kept in {logs}")


def main() -> int:
    options = parse_options()
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    if problem := lack(options.build):
        say(problem)
        return 2
    # A run that is told to stop still takes its stack down.
    for stop in rig.STOP_SIGNALS:
        signal.signal(stop, signal.default_int_handler)
    host.enter_closed_network()
    directory = Path(tempfile.mkdtemp(prefix="spaceport-soak-", dir="/var/tmp"))
    say(f"seed {options.seed}; starting a stack in {directory}")

    run, status = None, 1
    try:
        build = options.build.resolve()
        with rig.running(directory, build, options.runtime, options.workers) as running:
            run = Run(running, options.seed, options.workers, options.patience)
            run.play(options.minutes * 60)
        verdict = f"FAILED: too much is left: {'; '.join(run.breaches)}"
        if not run.breaches:
            verdict, status = "passed", 0
    except KeyboardInterrupt:
        verdict, status = "interrupted", 130
    except (Breach, AssertionError, OSError, subprocess.SubprocessError) as error:
        if not isinstance(error, Breach) or not isinstance(error.__cause__, Breach | None):
            traceback.print_exc()
        verdict = f"FAILED: {error}"
    finally:
        if status == 1:
            keep_logs(directory, run)
        else:
            shutil.rmtree(directory)
    if run:
        print(run.report())
    print(f"Seed {options.seed}: {verdict}")
    return status
