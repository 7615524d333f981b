"""A node with little to give: a guest is held to its limits, and a full node says that it is."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import managed_stack
from harness import RUNTIME, eventually
from harness.rpc import Node, RpcError
from harness.vms import Vm, assert_nothing_leaked, bare, metric, pool_filled

MEMORY_MIB = 256
DISK_MIB = 512
DISK_MIB_PER_S = 20
NETWORK_MIB_PER_S = 1
THREADS_IN_CGROUP = """
import _thread, contextlib, pathlib, sys, time
cgroup = pathlib.Path(sys.argv[1])
(cgroup / "cgroup.procs").write_text("0")
_thread.stack_size(65536)
most = 0
for _ in range(1000):
    with contextlib.suppress(RuntimeError):
        _thread.start_new_thread(time.sleep, (60,))
    most = max(most, int((cgroup / "pids.current").read_text()))
print(most)
"""


@pytest.fixture(scope="module")
def stack():
    settings = {
        "SPACE_DEFAULT_MEMORY_MIB": MEMORY_MIB,
        "SPACE_DEFAULT_DISK_MIB": DISK_MIB,
        "SPACE_NODE_MEMORY_MIB": 4 * MEMORY_MIB,
        "SPACE_WARM_POOL_SIZE": 1,
        "SPACE_POOL_RESERVE_MIB": 128,
        "SPACE_DISK_MIB_PER_S": DISK_MIB_PER_S,
        "SPACE_NETWORK_MIB_PER_S": NETWORK_MIB_PER_S,
    }
    with managed_stack(settings, ["--pool-size", "3G"]) as small:
        small.up()
        yield small


@pytest.fixture(scope="module")
def neighbour_answers(stack):
    neighbour = stack.api.create()
    assert stack.api.run(neighbour, "echo mine >/tmp/mark").exit_code == 0
    return lambda: stack.api.run(neighbour, "cat /tmp/mark").stdout == b"mine\n"


@contextlib.contextmanager
def running(stack, sandbox, script, **fields):
    """Yields the events of a script that has printed its first line."""
    with stack.api.events(stack.api.command(sandbox, ["bash", "-c", script], **fields)) as stream:
        next(event for event in stream if event.type == "stdout")
        yield stream


def exit_of(stream):
    return next(event.data for event in stream if event.type == "process_exited")


def test_a_guest_that_spins_gets_only_its_cpus(stack, sandbox, neighbour_answers):
    vm = Vm.of(stack, sandbox)
    assert vm.cgroup("cpu", "cpu.max", "cpu.cfs_quota_us").split()[0] == "125000"

    def cpu_s():
        fields = (vm.proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / 100

    with running(stack, sandbox, "for i in 1 2 3 4; do while :; do :; done & done; echo; wait"):
        start, before = time.monotonic(), cpu_s()
        assert neighbour_answers()
        eventually(lambda: cpu_s() - before > 2, 120)
        assert cpu_s() - before < 1.25 * (time.monotonic() - start) + 0.2


def test_a_guest_that_allocates_meets_its_own_oom_killer(stack, sandbox, neighbour_answers):
    vm = Vm.of(stack, sandbox)
    with running(stack, sandbox, "echo; exec tail /dev/zero") as stream:
        assert neighbour_answers()
        exited = exit_of(stream)
    assert (exited["exit_code"], exited["oom_killed"]) == (137, True)
    assert stack.api.run(sandbox, "echo alive").stdout == b"alive\n"
    limit = int(vm.cgroup("memory", "memory.max", "memory.limit_in_bytes"))
    peak = int(vm.cgroup("memory", "memory.peak", "memory.max_usage_in_bytes"))
    assert MEMORY_MIB // 2 << 20 < peak <= limit <= MEMORY_MIB + 260 << 20


def test_a_guest_that_forks_adds_nothing_to_the_host(stack, sandbox, neighbour_answers):
    vm = Vm.of(stack, sandbox)
    with running(stack, sandbox, "echo; f() { f & f & wait; }; f 2>/dev/null", timeout="60s"):
        for _ in range(5):
            time.sleep(1)
            assert neighbour_answers()
        assert int(vm.cgroup("pids", "pids.current")) <= int(vm.cgroup("pids", "pids.max")) == 129
        assert len(vm.cgroup("pids", "cgroup.procs").split()) <= 2
        stack.api.delete(sandbox)
    assert_nothing_leaked(stack)


def test_a_vmm_that_makes_threads_is_held_to_its_limit(stack, sandbox):
    """No guest can make it do so. A process that joins its cgroup stands for a broken one."""
    argv = [sys.executable, "-Sc", THREADS_IN_CGROUP, Vm.of(stack, sandbox).cgroup_dir("pids")]
    assert int(subprocess.check_output(argv, timeout=120)) == 129
    assert stack.api.run(sandbox, "echo alive").stdout == b"alive\n"


def test_a_guest_that_writes_is_held_to_its_rate_and_size(stack, sandbox, neighbour_answers):
    disk = Vm.of(stack, sandbox).root / "disk"
    start, before = time.monotonic(), disk.stat().st_blocks
    script = "echo; dd if=/dev/zero of=fill bs=1M oflag=direct 2>&1 | grep -q 'No space left'"
    with running(stack, sandbox, script) as stream:
        assert neighbour_answers()
        assert exit_of(stream)["exit_code"] == 0
    written_mib = (disk.stat().st_blocks - before) / 2048
    assert 100 < written_mib < 1.2 * DISK_MIB_PER_S * (time.monotonic() - start)
    assert disk.stat().st_size == DISK_MIB << 20


@pytest.mark.skipif(RUNTIME != "firecracker", reason="NOT RUN on QEMU: it has no network limiter")
def test_a_guest_that_sends_is_held_to_its_rate(stack, sandbox):
    start = time.monotonic()
    assert len(stack.api.run(sandbox, "head -c 12M /dev/zero").stdout) == 12 << 20
    assert 12 < 1.2 * NETWORK_MIB_PER_S * (time.monotonic() - start)


def refused_create(stack, **fields):
    accepted = stack.api.request("POST", "/v1/sandboxes", {"template": "seed", **fields}).expect(
        202
    )
    record = stack.api.wait(accepted["operation_id"])
    assert record["state"] == "failed"
    stack.api.delete(accepted["sandbox_id"])
    return record["terminal_error_code"], record["terminal_error"]


def test_with_no_memory_left_a_create_fails_clearly(stack, neighbour_answers):
    others = [stack.api.create() for _ in range(3)]
    code, error = refused_create(stack)
    assert (code, error["reason"]) == ("capacity_unavailable", "memory_full")
    assert "not enough memory" in error["message"]
    assert neighbour_answers()

    stack.api.delete(others.pop())
    for other in [*others, stack.api.create()]:
        stack.api.delete(other)
    assert_nothing_leaked(stack)


def test_with_no_disk_left_a_create_fails_clearly(stack, sandbox, neighbour_answers):
    eventually(lambda: metric(stack, "vm-manager", "space_warm_vms") == 1, 120)
    with pool_filled(stack, leave_mib=0):
        code, error = refused_create(stack)
        assert (code, error["reason"]) == ("capacity_unavailable", "disk_full")
        assert neighbour_answers()
        stack.api.delete(sandbox)
        assert_nothing_leaked(stack)
    stack.api.delete(stack.api.create())


def test_a_disk_smaller_than_the_template_is_refused(stack):
    code, error = refused_create(stack, resources={"disk_mib": 16})
    assert code == "invalid_request"
    assert "too small" in error["message"]
    assert_nothing_leaked(stack)


def test_a_capture_that_runs_out_of_disk_harms_neither_the_vm_nor_the_next(stack, sandbox):
    node, parent = Node(stack), bare(sandbox)
    check = "cd /dev/shm; md5sum first second"
    node.output(parent, "head -c 1M /dev/urandom >/dev/shm/first")
    node.capture(parent, "before")
    node.output(parent, "yes $(head -c 9 /dev/urandom | base64) | head -c 64M >/dev/shm/second")
    sums = node.output(parent, check)
    assert len(sums.split()) == 4

    # The pool fills once the capture has been admitted. There is room for a part of the memory, so
    # it fails halfway.
    vmm, record = Vm.of(stack, sandbox).pid, stack.dir / "vm-manager/sandboxes" / parent
    with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as filled:
        os.kill(vmm, signal.SIGSTOP)
        try:
            capture = thread.submit(node.capture, parent, "failed")
            eventually(lambda: '"failed"' in record.read_text())
            filled.enter_context(pool_filled(stack, leave_mib=24))
        finally:
            os.kill(vmm, signal.SIGCONT)
        with pytest.raises(RpcError) as failure:
            capture.result()
    assert failure.value.code == "capacity", failure.value
    assert not (stack.pool_dir / "store/snapshots/failed").exists()
    assert node.output(parent, check) == sums

    node.capture(parent, "after")
    assert metric(stack, "vm-manager", 'space_capture_seconds_count{kind="full",result="ok"}') == 1
    child = str(uuid.uuid4())
    node.create(child, 1, node.shape_of(parent), "after")
    assert node.output(child, check) == sums
    node.delete(child, 2)
