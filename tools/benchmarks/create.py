"""Sandbox creation against its baselines, and what idle services use."""

import functools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import containers, host, report, stack, workload
from benchmarks.bare import Bare
from benchmarks.host import say
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 100
PROGRAMS = {"runc": "runc"}

TITLES = {
    "runc_run": "runc run",
    "runsc_run": "runsc run",
    "docker_run": "docker run",
    "pool_create": "create from the pool",
    "pool_create_exec": "create through the first exit",
    "bare_restore": "bare restore",
    "cold_create": "create with an empty pool",
}
TARGETS = {
    "pool_create": ("runc_run", 0.15),
    "pool_create_exec": ("runc_run", 1.0),
    "cold_create": ("bare_restore", 1.2),
}
SPREAD_MOST = 1.5  # p90 over p50, of a create from the pool
IDLE_TARGETS = {"pss_mib": 120, "cpu_percent": 1}


class Trials:
    def __init__(self, pooled: stack.Stack, unpooled: stack.Stack, samples: Samples) -> None:
        self._pooled, self._unpooled, self._samples = pooled, unpooled, samples
        self._bare = Bare(unpooled)

    def _settle(self) -> None:
        self._pooled.wait_for_full_pool()
        self._samples.settle()

    def container(self, name: str, run: containers.Container) -> None:
        self._settle()
        output, seconds = run()
        workload.expect_echo(output, name)
        self._samples.add(f"{name}_run", seconds)

    def pool_create(self) -> None:
        client = self._pooled.client
        self._settle()
        client.reconnect()
        start = time.perf_counter()
        sandbox_id = client.create()
        created = time.perf_counter()
        exited = workload.echo(client, sandbox_id)
        client.delete(sandbox_id)
        self._samples.add("pool_create", created - start)
        self._samples.add("pool_create_exec", exited - start)

    def bare_restore(self) -> None:
        with self._bare.from_base() as vm:
            self._settle()
            with self._samples.timed("bare_restore"):
                vm.restore()

    def cold_create(self) -> None:
        client = self._unpooled.client
        self._settle()
        client.reconnect()
        with self._samples.timed("cold_create"):
            sandbox_id = client.create()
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
    build, samples = options.build, Samples(options, RUNS)
    image = Path(os.environ.get("SPACE_IMAGE_DIR") or build / "guest") / "seed.ext4"
    left_out = containers.left_out(options.skipped)
    for line in not_measured(left_out):
        say(line)
    say("starting two stacks, one with a warm pool and one without")
    with stack.running(build, work_dir / "pooled", 8080, workload.WARM_TARGET) as pooled:
        with (
            stack.running(build, work_dir / "unpooled", 8082, 0) as unpooled,
            containers.prepared(image, work_dir / "containers", workload.ECHO, left_out) as others,
        ):
            trials = Trials(pooled, unpooled, samples)
            theirs = [functools.partial(trials.container, *each) for each in others.items()]
            samples.take([trials.pool_create, trials.bare_restore, trials.cold_create, *theirs])
        # With the other stack gone, this one bears the whole of the pages that they shared.
        say(f"watching the idle stack for {options.idle} s")
        services = measure_idle(pooled, options.idle)
    idle = {key: sum(usage[key] for usage in services.values()) for key in IDLE_TARGETS}
    met = all(idle[key] < target for key, target in IDLE_TARGETS.items())

    titles = {name: title for name, title in TITLES.items() if name in samples.seconds}
    results = samples.results(pooled.runtime, titles, TARGETS)
    times = results["times_ms"]
    spread = times["pool_create"]["p90"] / times["pool_create"]["p50"]
    return {
        **results,
        "spread": {"ratio": spread, "target": SPREAD_MOST, "met": spread <= SPREAD_MOST},
        "beside": {
            f"{name}_run": times["pool_create_exec"]["p50"] / times[f"{name}_run"]["p50"]
            for name in containers.OPTIONAL
            if name not in left_out
        },
        "not_measured": left_out,
        "idle": {**idle, "services": services, "target": IDLE_TARGETS, "met": met},
    }


def not_measured(reasons: Mapping[str, str]) -> list[str]:
    return [f"NOT MEASURED: {name} run ({reason})" for name, reason in reasons.items()]


def render(results: Mapping[str, Any]) -> str:
    lines = [report.plain(results, TITLES)]
    for name, ratio in results["beside"].items():
        lines.append(report.row(f"{TITLES['pool_create_exec']} / {TITLES[name]}", [f"{ratio:.2f}"]))
    spread = results["spread"]
    note = f"{spread['target']}: {report.verdict(spread['met'])}"
    title = f"{TITLES['pool_create']}, p90 / p50"
    lines.append(report.row(title, [f"{spread['ratio']:.2f}", "", ""], note))
    lines += not_measured(results["not_measured"])
    idle = results["idle"]
    lines += ["", report.row("Idle", ["PSS MiB", "% core"], "target")]
    for name, usage in [*idle["services"].items(), ("total", idle)]:
        note = "{pss_mib} and {cpu_percent}: ".format(**IDLE_TARGETS) + report.verdict(idle["met"])
        cells = [f"{usage['pss_mib']:.1f}", f"{usage['cpu_percent']:.2f}"]
        lines.append(report.row(name, cells, note if usage is idle else ""))
    return "\n".join(lines)
