"""Suspend, wake and fork against the VMM's own steps, and one fork of ten against ten of one."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.bare import Bare
from benchmarks.options import Options
from benchmarks.stack import Stack

RUNS = 20
PROGRAMS: dict[str, str] = {}
DIRTY = workload.dirty(32)
CHILDREN = 10

TITLES = {
    "bare_suspend": "bare suspend",
    "suspend": "suspend",
    "bare_wake": "bare wake",
    "wake": "wake",
    "bare_fork": "bare fork",
    "fork": "fork",
    "ten_forks": "ten forks of one child",
    "ten_children": "a fork of ten",
}
TARGETS = {
    "suspend": ("bare_suspend", 1.3),
    "wake": ("bare_wake", 1.3),
    "fork": ("bare_fork", 1.3),
    "ten_children": ("ten_forks", 0.6),
}


class Trials:
    """Each starts from a new guest that has run DIRTY, and checks that its memory came through."""

    def __init__(self, stack: Stack, patience_s: float) -> None:
        self._client = stack.client
        self._bare = Bare(stack)
        self._patience_s = patience_s
        self._order = random.Random(0)
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.noisy_samples = 0

    def run_round(self) -> None:
        trials = [
            self._bare_suspend_and_wake,
            self._suspend_and_wake,
            self._bare_fork,
            self._single_forks,
            self._fork_of_ten,
        ]
        self._order.shuffle(trials)
        for trial in trials:
            trial()

    def forget(self) -> None:
        self.seconds.clear()
        self.noisy_samples = 0

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        self.noisy_samples += not host.wait_for_quiet(self._patience_s)
        self._client.reconnect()
        start = time.perf_counter()
        yield
        self.seconds[name].append(time.perf_counter() - start)

    def _dirty_sandbox(self) -> tuple[str, bytes]:
        sandbox_id = self._client.create()
        return sandbox_id, self._client.run(sandbox_id, DIRTY)[0]

    def _check_and_delete(self, sandbox_id: str, written: bytes) -> None:
        workload.expect_same(self._client.run(sandbox_id, workload.CHECK)[0], written, sandbox_id)
        self._client.delete(sandbox_id)

    def _bare_suspend_and_wake(self) -> None:
        with self._bare.from_base() as vm:
            vm.restore()
            written = vm.run(DIRTY)
            with self._timed("bare_suspend"):
                vm.suspend()
            with self._bare.from_suspended(vm) as woken:
                with self._timed("bare_wake"):
                    woken.restore()
                workload.expect_same(woken.run(workload.CHECK), written, "a bare VM")

    def _suspend_and_wake(self) -> None:
        sandbox_id, written = self._dirty_sandbox()
        with self._timed("suspend"):
            self._client.act(sandbox_id, "suspend")
        path = f"/v1/sandboxes/{sandbox_id}"
        host.wait_until(lambda: self._client.get(path)["saved_state"]["durable"], "an upload")
        with self._timed("wake"):
            self._client.act(sandbox_id, "wake")
        self._check_and_delete(sandbox_id, written)

    def _bare_fork(self) -> None:
        with self._bare.from_base() as parent, self._bare.for_child() as child:
            parent.restore()
            written = parent.run(DIRTY)
            with self._timed("bare_fork"):
                parent.fork(child)
            workload.expect_same(child.run(workload.CHECK), written, "a bare child")

    def _single_forks(self) -> None:
        """Each has a quiet machine, so that none pays for the one before it."""
        parent, written = self._dirty_sandbox()
        for _ in range(CHILDREN):
            with self._timed("single"):
                [child] = self._client.fork(parent, 1)
            self._check_and_delete(child, written)
        self._check_and_delete(parent, written)
        singles = self.seconds.pop("single")
        self.seconds["fork"].append(singles[0])
        self.seconds["ten_forks"].append(sum(singles))

    def _fork_of_ten(self) -> None:
        parent, written = self._dirty_sandbox()
        with self._timed("ten_children"):
            children = self._client.fork(parent, CHILDREN)
        for sandbox_id in [parent, *children]:
            self._check_and_delete(sandbox_id, written)


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    runs = options.runs or RUNS
    with workload.running_stack(options, work_dir) as stack:
        trials = Trials(stack, options.patience)
        host.say("warming the caches")
        trials.run_round()
        trials.forget()
        for done in range(runs):
            host.say(f"run {done + 1} of {runs}")
            trials.run_round()
    return {
        "runtime": stack.runtime,
        "runs": runs,
        "noisy_samples": trials.noisy_samples,
        **report.compare(trials.seconds, TITLES, TARGETS),
    }


def render(results: Mapping[str, Any]) -> str:
    return "\n".join([*report.heading(results), *report.comparison(results, TITLES)])
