"""A create and a command with 50 sandboxes running and 10,000 suspended, against with none."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import host, report, stack, workload
from benchmarks.options import Options
from benchmarks.samples import Samples

RUNS = 30
PROGRAMS: dict[str, str] = {}
RUNNING, SUSPENDED = 50, 10_000
SETTINGS = {**workload.SETTINGS, "SPACE_SANDBOX_QUOTA": str(2 * SUSPENDED)}

TITLES = {
    "empty_create": "create, empty",
    "create": "create, loaded",
    "empty_command": "command, empty",
    "command": "command, loaded",
}
TARGETS = {"create": ("empty_create", 1.2), "command": ("empty_command", 1.2)}

# Copies the one suspended sandbox, with its operations. Like a fork's children, all share its
# capture. Their ids are from an hour ago.
COPY_SUSPENDED = f"""
CREATE TEMPORARY TABLE original AS SELECT id FROM sandboxes WHERE state = 'suspended';
CREATE TEMPORARY TABLE copies AS
SELECT n, (lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint - 3600000 + n), 12, '0') || '7'
           || substr(md5(n::text), 14))::uuid AS id
FROM generate_series(2, {SUSPENDED}) n;
INSERT INTO sandboxes
SELECT copy.* FROM sandboxes s JOIN original USING (id), copies c,
     jsonb_populate_record(s, jsonb_build_object('id', c.id, 'name', 'old-' || n)) copy;
INSERT INTO operations (id, org_id, sandbox_id, verb, state, result_state, attempts, completed_at)
SELECT (substr(c.id::text, 1, 24) || substr(md5(o.id::text), 21))::uuid, org_id, c.id, verb, state,
       result_state, attempts, completed_at
FROM operations o JOIN original ON original.id = o.sandbox_id, copies c;
VACUUM ANALYZE;
SELECT id FROM copies LIMIT 1;
"""


def fill(loaded: stack.Stack) -> str:
    """Returns the id of one of the copies."""
    client = loaded.client
    client.act(client.create(), "suspend", durable=True)
    copy_id = loaded.sql(COPY_SUSPENDED).strip()
    for _ in range(RUNNING):
        client.create()
    return f"sbx_{copy_id}"


def check(loaded: stack.Stack, copy_id: str) -> None:
    """That the load has lasted, and that a copy is a real sandbox."""
    query = "SELECT state, count(*) FROM sandboxes WHERE state <> 'deleted' GROUP BY 1 ORDER BY 1"
    found = loaded.sql(query).split()
    if found != [f"running|{RUNNING}", f"suspended|{SUSPENDED}"]:
        raise host.BenchError(f"the loaded stack has {found}")
    loaded.client.reconnect()
    loaded.client.act(copy_id, "wake")
    workload.echo(loaded.client, copy_id)


@contextlib.contextmanager
def stopped(pids: Sequence[int]) -> Iterator[None]:
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    pool = workload.WARM_TARGET
    with (
        stack.running(options.build, work_dir / "empty", 8080, pool, SETTINGS) as empty,
        stack.running(options.build, work_dir / "loaded", 8082, pool, SETTINGS) as loaded,
    ):
        host.say(f"making {RUNNING} running sandboxes and {SUSPENDED} suspended ones")
        copy_id = fill(loaded)

        def settle(measured: stack.Stack, vmms: Sequence[int]) -> float:
            samples.settle(vmms)
            measured.client.reconnect()
            return time.perf_counter()

        def trial(measured: stack.Stack, prefix: str) -> None:
            for each in (empty, loaded):
                each.wait_for_full_pool()
            vmms = loaded.vmm_pids()
            # What the idle guests use is part of the load, so the empty stack must not bear it.
            with stopped(vmms if measured is empty else ()):
                start = settle(measured, vmms)
                sandbox_id = measured.client.create()
                samples.add(f"{prefix}create", time.perf_counter() - start)
                measured.wait_for_full_pool()
                start = settle(measured, vmms)
                samples.add(f"{prefix}command", workload.echo(measured.client, sandbox_id) - start)
            measured.client.delete(sandbox_id)

        samples.take([lambda: trial(empty, "empty_"), lambda: trial(loaded, "")])
        check(loaded, copy_id)
    load = {"running": RUNNING, "suspended": SUSPENDED}
    return {**samples.results(loaded.runtime, TITLES, TARGETS), "load": load}


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
