"""The last of many rounds of write, suspend and wake, against the first."""

import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.client import Client
from benchmarks.options import Options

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
    runs = options.runs or RUNS
    seconds: dict[str, list[float]] = defaultdict(list)
    noisy_samples = 0
    with workload.running_stack(options, work_dir) as stack:
        client = stack.client
        host.say("warming the caches")
        sandbox_id = client.create()
        run_round(client, sandbox_id)
        client.act(sandbox_id, "suspend", durable=True)
        client.delete(sandbox_id)
        for done in range(runs):
            host.say(f"run {done + 1} of {runs}")
            sandbox_id = client.create()
            for number in range(1, ROUNDS + 1):
                if number not in TIMED:
                    run_round(client, sandbox_id)
                    continue
                noisy_samples += not host.wait_for_quiet(options.patience)
                client.reconnect()
                seconds[TIMED[number]].append(run_round(client, sandbox_id))
            found = client.run(sandbox_id, CHECK)[0]
            workload.expect_same(found, b"%d\n" % (ROUNDS << 20), sandbox_id)
            client.delete(sandbox_id)
    return {
        "runtime": stack.runtime,
        "runs": runs,
        "noisy_samples": noisy_samples,
        **report.compare(seconds, TITLES, TARGETS),
    }


def render(results: Mapping[str, Any]) -> str:
    return "\n".join([*report.heading(results), *report.comparison(results, TITLES)])
