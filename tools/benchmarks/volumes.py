"""A create that mounts a volume, against one that does not."""

import random
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, stack
from benchmarks.host import say
from benchmarks.options import Options

RUNS = 30
WARM_TARGET = 4
COMMAND = ("sh", "-c", "echo hi")
PROGRAMS: dict[str, str] = {}

TITLES = {
    "seed": "create",
    "writer": "with a volume",
    "reader": "with it read-only",
    "seed_exec": "create and run",
    "writer_exec": "the same with a volume",
    "reader_exec": "the same read-only",
}
TARGETS = {
    "writer": ("seed", 1.3),
    "reader": ("seed", 1.3),
}


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    runs = options.runs or RUNS
    seconds: dict[str, list[float]] = defaultdict(list)
    noisy_samples = 0
    with stack.running(options.build, work_dir / "stack", 8080, WARM_TARGET) as running:
        client = running.client
        volume_id = client.post("/v1/volumes", {"type": "ebs", "size_gib": 128})["target_id"]
        mount = {"volume_id": volume_id, "mount": "/data"}
        mounts = {
            "seed": [],
            "writer": [{**mount, "permissions": "read_write"}],
            "reader": [{**mount, "permissions": "read_only"}],
        }
        say("filling a volume")
        sandbox_id = client.create(volume_mounts=mounts["writer"])
        client.run(sandbox_id, ("sh", "-c", "head -c 64M /dev/urandom >/data/file"))
        client.delete(sandbox_id)

        order = random.Random(0)
        for done in range(runs):
            if done % 10 == 0:
                say(f"run {done + 1} of {runs}")
            for name in order.sample(list(mounts), len(mounts)):
                host.wait_until(
                    lambda: bool(client.get(f"/v1/volumes/{volume_id}")["durable"]), "the upload"
                )
                running.wait_for_full_pool()
                noisy_samples += not host.wait_for_quiet(options.patience)
                client.reconnect()
                start = time.perf_counter()
                sandbox_id = client.create(volume_mounts=mounts[name])
                seconds[name].append(time.perf_counter() - start)
                seconds[f"{name}_exec"].append(client.run(sandbox_id, COMMAND)[1] - start)
                client.delete(sandbox_id)
    return {
        "runtime": running.runtime,
        "runs": runs,
        "noisy_samples": noisy_samples,
        **report.compare(seconds, TITLES, TARGETS),
    }


def render(results: Mapping[str, Any]) -> str:
    return "\n".join([*report.heading(results), *report.comparison(results, TITLES)])
