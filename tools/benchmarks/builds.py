"""A rebuild with nothing changed, and one with a changed last step, against the first build."""

import random
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 3
PROGRAMS: dict[str, str] = {}
# Small steps that need no network, so the ratio is no better than a real project's would be.
DOCKERFILE = """FROM seed
WORKDIR /app
COPY requirements.txt .
RUN python3 -m venv --without-pip venv
COPY src src
RUN echo {last} >version
"""

TITLES = {"first": "first build", "unchanged": "unchanged", "last_step": "last step changed"}
TARGETS = {"unchanged": ("first", 0.05)}
CACHED_STEPS = {"first": 0, "unchanged": 4, "last_step": 3}


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    context = work_dir / "context"
    (context / "src").mkdir(parents=True)
    for number in range(100):
        (context / f"src/{number}.py").write_bytes(random.Random(number).randbytes(10_000))
    with workload.running_stack(options, work_dir) as stack:
        command = (options.build / "bin/spaceport", "template")
        local = ("--dir", work_dir / "stack")

        def build(kind: str) -> float:
            (context / "Dockerfile").write_text(DOCKERFILE.format(last=kind == "last_step"))
            start = time.perf_counter()
            host.run(*command, "build", *local, "-t", "bench", context)
            took = time.perf_counter() - start
            cached = host.run(*command, "logs", *local, "bench").splitlines().count("  cached")
            if cached != CACHED_STEPS[kind]:
                raise host.BenchError(f"{TITLES[kind]}: {cached} steps came from the cache")
            return took

        def change_all() -> None:
            (context / "requirements.txt").write_text(f"# {uuid.uuid4()}\n")

        def trial() -> None:
            change_all()
            for kind in TITLES:
                samples.settle()
                samples.add(kind, build(kind))

        host.say("making the base snapshot of `seed` in a build's size")
        change_all()
        build("first")
        samples.take([trial], warm_up=False)
    return samples.results(stack.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
