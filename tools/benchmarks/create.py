"""Sandbox creation against its baselines, and what idle services use."""

import os
import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, runc, stack
from benchmarks.bare import Bare
from benchmarks.host import BenchError, say
from benchmarks.options import Options

RUNS = 100
COMMAND = ("sh", "-c", "echo hi")
OUTPUT = b"hi\n"
WARM_TARGET = 4
PROGRAMS = {"runc": "runc"}

TITLES = {
    "runc_run": "runc run",
    "pool_create": "create from the pool",
    "pool_create_exec": "create through the first exit",
    "bare_restore": "bare restore",
    "cold_create": "create with an empty pool",
}
TARGETS = {
    "pool_create": ("runc_run", 0.3),
    "pool_create_exec": ("runc_run", 1.5),
    "cold_create": ("bare_restore", 1.3),
}
IDLE_TARGETS = {"pss_mib": 120, "cpu_percent": 1}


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
        self._bare = Bare(unpooled)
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
        self.seconds["bare_restore"].append(self._bare.time_restore(self._settle))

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


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    build, runs = options.build, options.runs or RUNS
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
            for done in range(runs):
                if done % 10 == 0:
                    say(f"run {done + 1} of {runs}")
                trials.run_round()
        # With the other stack gone, this one bears the whole of the pages that they shared.
        say(f"watching the idle stack for {options.idle} s")
        services = measure_idle(pooled, options.idle)
    idle = {key: sum(usage[key] for usage in services.values()) for key in IDLE_TARGETS}
    met = all(idle[key] < target for key, target in IDLE_TARGETS.items())
    return {
        "runtime": pooled.runtime,
        "runs": runs,
        "noisy_samples": trials.noisy_samples,
        **report.compare(trials.seconds, TITLES, TARGETS),
        "idle": {**idle, "services": services, "target": IDLE_TARGETS, "met": met},
    }


def render(results: Mapping[str, Any]) -> str:
    lines = [*report.heading(results), *report.comparison(results, TITLES)]
    idle = results["idle"]
    lines += ["", report.row("Idle", ["PSS MiB", "% core"], "target")]
    for name, usage in [*idle["services"].items(), ("total", idle)]:
        note = "{pss_mib} and {cpu_percent}: ".format(**IDLE_TARGETS) + report.verdict(idle["met"])
        cells = [f"{usage['pss_mib']:.1f}", f"{usage['cpu_percent']:.2f}"]
        lines.append(report.row(name, cells, note if usage is idle else ""))
    return "\n".join(lines)
