"""Snapshots of running VMs, taken and restored through vm-manager's gRPC service."""

import contextlib
import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.rpc import Node, RpcError
from harness.vms import Vm, assert_nothing_leaked, bare

# Memory; the disk behind the guest's cache; a write that was never synced; a running process.
CHANGE = (
    "head -c 2M /dev/urandom >/dev/shm/{0}; head -c 2M /dev/urandom >/root/{0}; sync; "
    "head -c 64K /dev/urandom >/root/{0}.unsynced"
)
SURVEY = "sync; echo 3 >/proc/sys/vm/drop_caches; md5sum /dev/shm/* /root/*; pgrep -x sleep"


@pytest.fixture
def node(stack):
    yield Node(stack)
    for snapshot in stack.pool_dir.glob("store/snapshots/test-*"):
        Node(stack).delete_snapshot(snapshot.name)


@contextlib.contextmanager
def restored(node, parent, snapshot):
    child = str(uuid.uuid4())
    node.create(child, 1, node.shape_of(parent), snapshot)
    try:
        yield child
    finally:
        node.delete(child, 2)


def test_successive_captures_each_restore_whole(stack, node, sandbox):
    parent = bare(sandbox)
    node.output(parent, "sleep 10000 >/dev/null 2>&1 &")
    surveys = {}
    for name, full in (("test-first", False), ("test-second", False), ("test-full", True)):
        node.output(parent, CHANGE.format(name))
        node.capture(parent, name, full)
        surveys[name] = node.output(parent, SURVEY)
    assert [len(survey.splitlines()) for survey in surveys.values()] == [4, 7, 10]

    node.output(parent, "rm /dev/shm/* /root/*; sync")
    for name, survey in surveys.items():
        with restored(node, parent, name) as child:
            assert node.output(child, SURVEY) == survey
            assert node.output(child, "hostname") == "restored\n"
    assert_nothing_leaked(stack)


def test_a_vm_runs_on_when_vm_manager_is_killed_during_its_capture(stack, node, sandbox):
    parent = bare(sandbox)
    node.output(parent, CHANGE.format("one") + "; head -c 96M /dev/zero >/dev/shm/bulk")
    survey = node.output(parent, SURVEY)
    memory = Vm.of(stack, sandbox).root / "memory"
    untouched = memory.stat().st_mtime_ns
    pid = stack.pid("vm-manager")

    with ThreadPoolExecutor(1) as thread:
        capture = thread.submit(node.capture, parent, "test-cut", True)
        while memory.stat().st_mtime_ns == untouched and not capture.done():
            time.sleep(0.002)
        os.kill(pid, signal.SIGKILL)
        assert isinstance(capture.exception(), RpcError)
    stack.wait_ready()

    assert node.output(parent, SURVEY) == survey
    node.capture(parent, "test-next")
    with restored(node, parent, "test-next") as child:
        assert node.output(child, SURVEY) == survey


def test_a_snapshot_that_does_not_fit_is_refused(node, sandbox):
    parent = bare(sandbox)
    node.capture(parent, "test-shape")
    shape = node.shape_of(parent)
    for snapshot, asked, code in (
        ("test-shape", shape.replace("vcpus: 1", "vcpus: 2"), "invalid"),
        ("test-missing", shape, "not_found"),
    ):
        with pytest.raises(RpcError) as refusal:
            node.create(str(uuid.uuid4()), 1, asked, snapshot)
        assert refusal.value.code == code
    with pytest.raises(RpcError, match="malformed snapshot id"):
        node.capture(parent, "../elsewhere")


def test_a_base_snapshot_that_is_lost_is_made_again(stack, node):
    shape = {"memory_mib": 128, "vcpu": 2}
    bases = set(stack.pool_dir.glob("store/snapshots/base-*"))
    stack.api.delete(stack.api.create(resources=shape))
    (made,) = set(stack.pool_dir.glob("store/snapshots/base-*")) - bases
    node.delete_snapshot(made.name)

    sandbox = stack.api.create(resources=shape)
    assert stack.api.run(sandbox, "nproc").stdout == b"2\n"
    stack.api.delete(sandbox)
    assert made.exists()
