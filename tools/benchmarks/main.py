"""Measures sandbox creation against its baselines, and what idle services use.

It starts private stacks, which get your SPACE_* settings, and removes them afterwards. The method
is in docs/performance.md.
"""

import argparse
import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import host, report, runc, stack
from benchmarks.bare import BareRestore
from benchmarks.host import BenchError

COMMAND = ("sh", "-c", "echo hi")
OUTPUT = b"hi\n"
WARM_TARGET = 4
PROGRAMS = {"runc": "runc", "ip": "iproute2"}


def say(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr, flush=True)


class Trials:
    """Each kind of sample, and those taken so far."""

    def __init__(
        self,
        pooled: stack.Stack,
        unpooled: stack.Stack,
        container: Callable[[], tuple[bytes, float]],
        patience_s: float,
    ) -> None:
        self._pooled, self._unpooled = pooled, unpooled
        self._container = container
        self._bare = BareRestore(unpooled)
        self._patience_s = patience_s
        self._order = random.Random(0)
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.noisy_samples = 0

    def run_round(self) -> None:
        """One sample of each kind, shuffled so that none always follows the same other."""
        trials = [self._runc_run, self._pool_create, self._bare_restore, self._cold_create]
        self._order.shuffle(trials)
        for trial in trials:
            trial()

    def forget(self) -> None:
        self.seconds.clear()
        self.noisy_samples = 0

    def _settle(self) -> None:
        self._pooled.wait_for_full_pool()
        self.noisy_samples += not host.wait_for_quiet(self._patience_s)

    def _record_command(self, name: str, output: bytes, seconds: float) -> None:
        if output != OUTPUT:
            raise BenchError(f"{name} printed {output!r}")
        self.seconds[name].append(seconds)

    def _runc_run(self) -> None:
        self._settle()
        self._record_command("runc_run", *self._container())

    def _pool_create(self) -> None:
        client = self._pooled.client
        self._settle()
        client.reconnect()
        start = time.perf_counter()
        sandbox_id = client.create()
        created = time.perf_counter()
        output, exited = client.run(sandbox_id, COMMAND)
        client.delete(sandbox_id)
        self.seconds["pool_create"].append(created - start)
        self._record_command("pool_create_exec", output, exited - start)

    def _bare_restore(self) -> None:
        self.seconds["bare_restore"].append(self._bare.sample(self._settle))

    def _cold_create(self) -> None:
        client = self._unpooled.client
        self._settle()
        client.reconnect()
        start = time.perf_counter()
        sandbox_id = client.create()
        self.seconds["cold_create"].append(time.perf_counter() - start)
        client.delete(sandbox_id)


def measure_idle(pooled: stack.Stack, duration_s: float) -> dict[str, dict[str, float]]:
    pooled.wait_for_full_pool()
    services = pooled.services()
    before = {name: host.cpu_seconds(pids) for name, pids in services.items()}
    time.sleep(duration_s)
    return {
        name: {
            "cpu_percent": 100 * (host.cpu_seconds(pids) - before[name]) / duration_s,
            "pss_mib": host.pss_mib(pids),
        }
        for name, pids in services.items()
    }


def measure(options: argparse.Namespace, work_dir: Path) -> dict[str, Any]:
    build = options.build
    image = Path(os.environ.get("SPACE_IMAGE_DIR") or build / "guest") / "seed.ext4"
    say("starting two stacks, one with a warm pool and one without")
    with stack.running(build, work_dir / "pooled", 8080, WARM_TARGET) as pooled:
        with (
            stack.running(build, work_dir / "unpooled", 8082, 0) as unpooled,
            runc.prepared(image, work_dir / "runc", COMMAND) as container,
        ):
            trials = Trials(pooled, unpooled, container, options.patience)
            say("warming the caches")
            trials.run_round()
            trials.forget()
            for done in range(options.runs):
                if done % 10 == 0:
                    say(f"run {done + 1} of {options.runs}")
                trials.run_round()
        # With the other stack gone, this one bears the whole of the pages that they shared.
        say(f"watching the idle stack for {options.idle} s")
        services = measure_idle(pooled, options.idle)
    return {
        "version": 1,
        "host": host.describe(),
        "runtime": pooled.runtime,
        "runs": options.runs,
        "noisy_samples": trials.noisy_samples,
        **report.summarize(trials.seconds, services),
    }


def check_host(build: Path) -> None:
    if os.geteuid() != 0:
        raise BenchError("this needs root: sudo tools/bench")
    for program, package in PROGRAMS.items():
        if not shutil.which(program):
            raise BenchError(f"{program} is missing: apt install {package}")
    if not (build / "bin/spaceport").exists():
        raise BenchError(f"{build} has no bin/spaceport: run tools/quickstart, or give --build")
    with contextlib.suppress(FileNotFoundError):
        cache = (build / "CMakeCache.txt").read_text()
        if re.search(r"^SPACE_(SANITIZE|FUZZ):BOOL=(ON|1|TRUE|YES)$", cache, re.M | re.I):
            raise BenchError(f"{build} is built with sanitizers, so its times would mean nothing")


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,6}", text) or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to 999999")
        return int(text)

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    add = parser.add_argument
    add("--runs", type=whole_number(1), default=100, metavar="N", help="samples of each kind (100)")
    add("--json", action="store_true", help="print JSON, with every sample")
    add("--idle", type=whole_number(1), default=30, metavar="S", help="seconds of idling (30)")
    add(
        "--patience",
        type=whole_number(0),
        default=5,
        metavar="S",
        help="the most seconds to wait for a quiet machine before a sample (5)",
    )
    add(
        "--build",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "build",
        metavar="DIR",
        help="the build directory (build)",
    )
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    # A run that is told to stop still takes its stacks down.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    work_dir = None
    try:
        check_host(options.build)
        host.enter_closed_network()
        work_dir = Path(tempfile.mkdtemp(prefix="spaceport-bench-", dir="/var/tmp"))
        results = measure(options, work_dir)
    except (BenchError, OSError, subprocess.TimeoutExpired) as error:
        say(str(error))
        if work_dir:
            say(f"the stacks' logs are kept in {work_dir}")
        return 1
    except KeyboardInterrupt:
        if work_dir:
            shutil.rmtree(work_dir)
        return 130
    shutil.rmtree(work_dir)
    print(json.dumps(results, indent=2) if options.json else report.render(results))
    return 0
