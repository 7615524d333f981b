"""Suspend, wake and fork against the VMM's own steps, and one fork of ten against ten of one."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import host, report, workload
from benchmarks.bare import Bare
from benchmarks.options import Options
from benchmarks.samples import Samples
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
    "suspend": ("bare_suspend", 1.2),
    "wake": ("bare_wake", 1.2),
    "fork": ("bare_fork", 1.2),
    "ten_children": ("ten_forks", 0.6),
}


class Trials:
    """Each starts from a new guest that has run DIRTY, and checks that its memory came through."""

    def __init__(self, stack: Stack, samples: Samples) -> None:
        self._client, self._samples = stack.client, samples
        self._bare = Bare(stack)
        self.all = [
            self._bare_suspend_and_wake,
            self._suspend_and_wake,
            self._bare_fork,
            self._single_forks,
            self._fork_of_ten,
        ]

    def _timed(self, name: str) -> contextlib.AbstractContextManager[None]:
        self._samples.settle()
        self._client.reconnect()
        return self._samples.timed(name)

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
        singles = self._samples.seconds.pop("single")
        self._samples.add("fork", singles[0])
        self._samples.add("ten_forks", sum(singles))

    def _fork_of_ten(self) -> None:
        parent, written = self._dirty_sandbox()
        with self._timed("ten_children"):
            children = self._client.fork(parent, CHILDREN)
        for sandbox_id in [parent, *children]:
            self._check_and_delete(sandbox_id, written)


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    samples = Samples(options, RUNS)
    with workload.running_stack(options, work_dir) as stack:
        samples.take(Trials(stack, samples).all)
    return samples.results(stack.runtime, TITLES, TARGETS)


def render(results: Mapping[str, Any]) -> str:
    return report.plain(results, TITLES)
