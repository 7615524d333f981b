"""A create that mounts a volume, against one that does not."""

import functools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, stack, workload
from benchmarks.host import say
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 30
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
    samples = Samples(options, RUNS)
    with stack.running(options.build, work_dir / "stack", 8080, workload.WARM_TARGET) as running:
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

        def trial(name: str) -> None:
            host.wait_until(
                lambda: bool(client.get(f"/v1/volumes/{volume_id}")["durable"]), "the upload"
            )
            running.wait_for_full_pool()
            samples.settle()
            client.reconnect()
            start = time.perf_counter()
            sandbox_id = client.create(volume_mounts=mounts[name])
            samples.add(name, time.perf_counter() - start)
            samples.add(f"{name}_exec", workload.echo(client, sandbox_id) - start)
            client.delete(sandbox_id)

        samples.take([functools.partial(trial, name) for name in mounts])
    return samples.results(running.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
