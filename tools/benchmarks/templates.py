"""Create from a built template of 2 GiB, against create from `seed`. Neither has a warm pool."""

import random
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.client import Client
from benchmarks.options import Options

RUNS = 50
PROGRAMS: dict[str, str] = {}
FILES = 32
FILE_MIB = 64
# An emulated guest is slow to make random bytes, so the files are copies.
DOCKERFILE = f"""FROM seed
USER root
RUN mkdir /data && cd /data && head -c {FILE_MIB}M /dev/urandom >1 \\
    && for i in $(seq 2 {FILES}); do cp 1 $i; done
"""
CHECK = ("sh", "-c", f"wc -c </data/{FILES}")

TITLES = {"seed": "create from seed", "large": "from 2 GiB"}
TARGETS = {"large": ("seed", 1.3)}


def is_durable(client: Client) -> bool:
    return bool(client.get("/v1/templates/large")["variants"][0]["durable"])


def time_create(client: Client, template: str) -> float:
    client.reconnect()
    start = time.perf_counter()
    sandbox_id = client.create(template=template)
    seconds = time.perf_counter() - start
    if template == "large" and int(client.run(sandbox_id, CHECK)[0]) != FILE_MIB << 20:
        raise host.BenchError("the template lacks its files")
    client.delete(sandbox_id)
    return seconds


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    runs = options.runs or RUNS
    seconds: dict[str, list[float]] = defaultdict(list)
    noisy_samples = 0
    context = work_dir / "context"
    context.mkdir()
    (context / "Dockerfile").write_text(DOCKERFILE)
    with workload.running_stack(options, work_dir) as stack:
        client = stack.client
        host.say("building and uploading the template")
        build = ("template", "build", "--dir", work_dir / "stack", "-t", "large", context)
        host.run(options.build / "bin/spaceport", *build)
        host.wait_until(lambda: is_durable(client), "the template to be uploaded")
        for template in TITLES:
            time_create(client, template)
        order = random.Random(0)
        for done in range(runs):
            if done % 10 == 0:
                host.say(f"run {done + 1} of {runs}")
            for template in order.sample(list(TITLES), len(TITLES)):
                noisy_samples += not host.wait_for_quiet(options.patience)
                seconds[template].append(time_create(client, template))
    return {
        "runtime": stack.runtime,
        "runs": runs,
        "noisy_samples": noisy_samples,
        **report.compare(seconds, TITLES, TARGETS),
    }


def render(results: Mapping[str, Any]) -> str:
    return "\n".join([*report.heading(results), *report.comparison(results, TITLES)])
