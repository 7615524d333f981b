"""What a snapshot costs, in time and in uploaded bytes, by memory size and by what has changed."""

import functools
import itertools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.options import Options
from benchmarks.samples import Samples
from benchmarks.stack import Stack

RUNS = 5
PROGRAMS: dict[str, str] = {}
MEMORY_MIB = (512, 4096)
DIRTY_MIB = (0, 32, 128)
UPLOADED = "space_object_uploaded_bytes_total"


def sample(stack: Stack, samples: Samples, memory_mib: int, dirty_mib: int) -> dict[str, float]:
    """Of the first snapshot of a new sandbox. The snapshot is kept."""
    client = stack.client
    sandbox_id = client.create(resources={"memory_mib": memory_mib})
    client.run(sandbox_id, workload.dirty(dirty_mib))
    samples.settle()
    uploaded = stack.metric("store", UPLOADED)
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
        "uploaded_mib": (stack.metric("store", UPLOADED) - uploaded) / 2**20,
    }


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    cases: dict[tuple[int, int], list[dict[str, float]]] = {
        case: [] for case in itertools.product(MEMORY_MIB, DIRTY_MIB)
    }
    with workload.running_stack(options, work_dir) as stack:

        def trial(case: tuple[int, int]) -> None:
            cases[case].append(sample(stack, samples, *case))

        host.say("uploading the template and a booted guest of each size")
        first = [{"memory_mib": size, **sample(stack, samples, size, 0)} for size in MEMORY_MIB]
        samples.noisy_count = 0
        samples.take([functools.partial(trial, case) for case in cases], warm_up=False)
    return {
        **samples.summary(stack.runtime),
        "first_uploads": first,
        "cases": [
            {
                "memory_mib": memory_mib,
                "dirty_mib": dirty_mib,
                **{key: report.percentile([one[key] for one in taken], 50) for key in taken[0]},
                "samples": taken,
            }
            for (memory_mib, dirty_mib), taken in cases.items()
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
