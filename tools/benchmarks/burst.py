"""50 creates at once, with no warm pool, against 50 bare restores on the same cores."""

import contextlib
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.bare import Bare, Vm
from benchmarks.client import Client
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 9
PROGRAMS: dict[str, str] = {}
COUNT = 50
RATE_LEAST = 0.85
# Enough to keep the cores busy, and what vm-manager allows itself.
RESTORES_PER_CORE = 2

TITLES = {"restores": f"{COUNT} bare restores", "creates": f"{COUNT} creates at once"}


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    with workload.running_stack(options, work_dir) as stack:
        bare = Bare(stack)

        def restores() -> None:
            with contextlib.ExitStack() as held:
                vms = [held.enter_context(bare.from_base()) for _ in range(COUNT)]
                width = RESTORES_PER_CORE * len(os.sched_getaffinity(0))
                samples.settle()
                with ThreadPoolExecutor(width) as threads, samples.timed("restores"):
                    list(threads.map(Vm.restore, vms))

        def creates() -> None:
            clients = [stack.new_client() for _ in range(COUNT)]
            samples.settle()
            for client in clients:
                client.reconnect()
            with ThreadPoolExecutor(COUNT) as threads, samples.timed("creates"):
                sandbox_ids = list(threads.map(Client.create, clients))
            if len(stack.vmm_pids()) != COUNT:
                raise host.BenchError("there is not one VMM for each create")
            workload.echo(clients[-1], sandbox_ids[-1])
            for client, sandbox_id in zip(clients, sandbox_ids, strict=True):
                client.delete(sandbox_id)
                client.close()
            stack.wait_for_sweep()

        samples.take([restores, creates])
    results = samples.results(stack.runtime, TITLES, {})
    rates = {name: 1000 * COUNT / times["p50"] for name, times in results["times_ms"].items()}
    ratio = rates["creates"] / rates["restores"]
    rate = {"per_second": rates, "ratio": ratio, "least": RATE_LEAST, "met": ratio >= RATE_LEAST}
    return {**results, "rate": rate}


def render(results: Mapping[str, Any]) -> str:
    rate = results["rate"]
    cells = [*(f"{rate['per_second'][name]:.1f}" for name in TITLES), f"{rate['ratio']:.2f}"]
    return "\n".join(
        [
            report.plain(results, TITLES),
            "",
            report.row("Medians", ["bare", "ours", "ratio"], "target"),
            report.row(
                "a second", cells, f"at least {rate['least']}: {report.verdict(rate['met'])}"
            ),
        ]
    )
