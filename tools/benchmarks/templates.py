"""Create from a built template of 2 GiB, against create from `seed`. Neither has a warm pool."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.client import Client
from benchmarks.options import Options
from benchmarks.samples import Samples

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


def time_create(client: Client, template: str, samples: Samples) -> None:
    samples.settle()
    client.reconnect()
    with samples.timed(template):
        sandbox_id = client.create(template=template)
    if template == "large" and int(client.run(sandbox_id, CHECK)[0]) != FILE_MIB << 20:
        raise host.BenchError("the template lacks its files")
    client.delete(sandbox_id)


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    context = work_dir / "context"
    context.mkdir()
    (context / "Dockerfile").write_text(DOCKERFILE)
    with workload.running_stack(options, work_dir) as stack:
        client = stack.client
        host.say("building and uploading the template")
        build = ("template", "build", "--dir", work_dir / "stack", "-t", "large", context)
        host.run(options.build / "bin/spaceport", *build)
        host.wait_until(lambda: is_durable(client), "the template to be uploaded")
        samples.take([functools.partial(time_create, client, name, samples) for name in TITLES])
    return samples.results(stack.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
