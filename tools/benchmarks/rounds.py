"""The last of many rounds of write, suspend and wake, against the first."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.client import Client
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 5
PROGRAMS: dict[str, str] = {}
ROUNDS = 25
# One more MiB in memory and, unsynced, on disk.
WRITE = ("sh", "-c", "head -c 1M /dev/urandom | tee -a /dev/shm/written >>written")
CHECK = ("sh", "-c", "cmp /dev/shm/written written && wc -c <written")

TIMED = {1: "first", ROUNDS: "last"}
TITLES = {"first": "round 1", "last": f"round {ROUNDS}"}
TARGETS = {"last": ("first", 1.5)}


def run_round(client: Client, sandbox_id: str) -> float:
    start = time.perf_counter()
    client.run(sandbox_id, WRITE)
    client.act(sandbox_id, "suspend")
    client.act(sandbox_id, "wake")
    return time.perf_counter() - start


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    with workload.running_stack(options, work_dir) as stack:
        client = stack.client
        host.say("warming the caches")
        sandbox_id = client.create()
        run_round(client, sandbox_id)
        client.act(sandbox_id, "suspend", durable=True)
        client.delete(sandbox_id)

        def trial() -> None:
            sandbox_id = client.create()
            for number in range(1, ROUNDS + 1):
                if number not in TIMED:
                    run_round(client, sandbox_id)
                    continue
                samples.settle()
                client.reconnect()
                samples.add(TIMED[number], run_round(client, sandbox_id))
            found = client.run(sandbox_id, CHECK)[0]
            workload.expect_same(found, b"%d\n" % (ROUNDS << 20), sandbox_id)
            client.delete(sandbox_id)

        samples.take([trial], warm_up=False)
    return samples.results(stack.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
