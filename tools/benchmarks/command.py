"""A command in a running sandbox, against the same sent straight to a second sandbox's agent."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import guest, host, report, slot, workload
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 100
PROGRAMS: dict[str, str] = {}

TITLES = {"bare_command": "straight to the agent", "command": "a command"}
TARGETS = {"command": ("bare_command", 1.15)}


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    with workload.running_stack(options, work_dir) as stack:
        client = stack.client
        client.create()
        with contextlib.closing(host.Network(slot.in_use(stack.run_dir))) as link:
            sandbox_id = client.create()

            def ours() -> None:
                samples.settle()
                client.reconnect()
                start = time.perf_counter()
                samples.add("command", workload.echo(client, sandbox_id) - start)

            def bare() -> None:
                samples.settle()
                with link.entered():
                    start = time.perf_counter()
                    output, exited = guest.run(workload.ECHO)
                samples.add("bare_command", exited - start)
                workload.expect_echo(output, "the agent's command")

            samples.take([ours, bare])
    return samples.results(stack.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
