"""What a snapshot costs, in time and in uploaded bytes, by memory size and by what has changed."""

import itertools
import random
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.options import Options
from benchmarks.stack import Stack

RUNS = 5
PROGRAMS: dict[str, str] = {}
MEMORY_MIB = (512, 4096)
DIRTY_MIB = (0, 32, 128)
UPLOADED = "space_object_uploaded_bytes_total"


class Trials:
    def __init__(self, stack: Stack, patience_s: float) -> None:
        self._stack = stack
        self._patience_s = patience_s
        self.noisy_samples = 0

    def sample(self, memory_mib: int, dirty_mib: int) -> dict[str, float]:
        """Of the first snapshot of a new sandbox. The snapshot is kept."""
        client = self._stack.client
        sandbox_id = client.create(resources={"memory_mib": memory_mib})
        client.run(sandbox_id, workload.dirty(dirty_mib))
        self.noisy_samples += not host.wait_for_quiet(self._patience_s)
        uploaded = self._stack.metric("store", UPLOADED)
        client.reconnect()

        start = time.perf_counter()
        snapshot = client.snapshot(sandbox_id)
        captured = time.perf_counter()
        host.wait_until(lambda: client.get(snapshot)["durable"], "an upload")
        durable = time.perf_counter()
        client.delete(sandbox_id)
        return {
            "capture_ms": 1000 * (captured - start),
            "durable_ms": 1000 * (durable - start),
            "uploaded_mib": (self._stack.metric("store", UPLOADED) - uploaded) / 2**20,
        }


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    runs = options.runs or RUNS
    cases = list(itertools.product(MEMORY_MIB, DIRTY_MIB))
    samples: dict[tuple[int, int], list[dict[str, float]]] = {case: [] for case in cases}
    order = random.Random(0)
    with workload.running_stack(options, work_dir) as stack:
        trials = Trials(stack, options.patience)
        host.say("uploading the template and a booted guest of each size")
        first = [{"memory_mib": size, **trials.sample(size, 0)} for size in MEMORY_MIB]
        trials.noisy_samples = 0
        for done in range(runs):
            host.say(f"run {done + 1} of {runs}")
            for case in order.sample(cases, len(cases)):
                samples[case].append(trials.sample(*case))
    return {
        "runtime": stack.runtime,
        "runs": runs,
        "noisy_samples": trials.noisy_samples,
        "first_uploads": first,
        "cases": [
            {
                "memory_mib": memory_mib,
                "dirty_mib": dirty_mib,
                **{key: report.percentile([one[key] for one in taken], 50) for key in taken[0]},
                "samples": taken,
            }
            for (memory_mib, dirty_mib), taken in samples.items()
        ],
    }


def render(results: Mapping[str, Any]) -> str:
    def line(title: str, figures: Mapping[str, float]) -> str:
        keys = ("capture_ms", "durable_ms", "uploaded_mib")
        return report.row(title, [f"{figures[key]:.1f}" for key in keys])

    lines = [
        *report.heading(results),
        report.row("Medians", ["capture", "durable", "uploaded"]),
        report.row("", ["ms", "ms", "MiB"]),
    ]
    for case in sorted(results["cases"], key=lambda case: case["dirty_mib"]):
        lines.append(line(f"{case['dirty_mib']} MiB written, of {case['memory_mib']}", case))
    for first in results["first_uploads"]:
        lines.append(line(f"the first snapshot of {first['memory_mib']} MiB, once", first))
    return "\n".join(lines)
