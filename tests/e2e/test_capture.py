"""Pausing, saving and restoring VMs through vm-manager's gRPC service."""

import contextlib
import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from harness.rpc import Node, RpcError
from harness.vms import Vm, assert_nothing_leaked, bare, metric, pool_filled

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


@pytest.fixture
def shape(node, sandbox):
    return node.shape_of(bare(sandbox))


@pytest.fixture
def guest(node, shape):
    """A sandbox that the scheduler has never heard of, and so leaves alone."""
    sandbox_id = str(uuid.uuid4())
    node.create(sandbox_id, 1, shape)
    yield sandbox_id
    node.delete(sandbox_id, 100)


def refusal_of(function, *args, **fields):
    with pytest.raises(RpcError) as refusal:
        function(*args, **fields)
    return refusal.value.reason or refusal.value.code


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


@pytest.mark.slow
def test_a_pause_outlasts_a_capture_and_a_restart(stack, node, guest):
    node.output(guest, CHANGE.format("one"))
    survey = node.output(guest, SURVEY)
    stats = node.stats(guest)
    assert 2 << 20 < stats["memory_current_bytes"] < stats["memory_max_bytes"] < 512 << 20
    assert 100 << 20 < stats["disk_used_bytes"] < stats["disk_total_bytes"] <= 8 << 30
    assert stats["cpu_usage_us"] > 0 and stats["pids_max"] > 100

    for _ in range(2):
        node.change("Pause", guest)
    node.change("Capture", guest, snapshot_id="test-paused")
    stack.kill("vm-manager")
    stack.wait_ready()
    assert node.inspect(guest, 2) == "paused"
    assert refusal_of(node.output, guest, "true") == "sandbox_not_running"
    assert refusal_of(node.change, "Resume", guest, 1) == "stale"

    for _ in range(2):
        node.change("Resume", guest, 2)
    before = time.time()
    assert before - 1 < float(node.output(guest, "date +%s.%N")) < time.time()
    assert node.output(guest, SURVEY) == survey


@pytest.mark.slow
def test_a_suspend_can_be_repeated_and_replaces_an_older_snapshot(stack, node, shape, guest):
    node.change("Capture", guest, snapshot_id="test-twice")
    node.output(guest, CHANGE.format("later"))
    survey = node.output(guest, SURVEY)
    node.change("Pause", guest)
    replies = [node.change("Suspend", guest, snapshot_id="test-twice") for _ in range(2)]
    assert replies[0] == replies[1] != b""
    assert node.inspect(guest) == "absent"
    assert refusal_of(node.change, "Suspend", guest, snapshot_id="test-x") == "sandbox_not_running"
    assert_nothing_leaked(stack)

    node.create(guest, 2, shape, "test-twice")
    assert node.output(guest, SURVEY) == survey
    node.change("Discard", guest, 3)
    assert refusal_of(node.create, guest, 2, shape, "test-twice") == "stale"
    node.delete(guest, 4)
    assert refusal_of(node.create, guest, 5, shape, "test-twice") == "stale"


@pytest.mark.slow
def test_a_stopped_disk_boots_in_another_size_and_is_captured_whole(node, shape, guest):
    digest = node.output(guest, "head -c 1M /dev/urandom | tee /root/unsynced | md5sum")
    node.change("Pause", guest)
    for _ in range(2):
        node.change("Stop", guest, snapshot_id="test-disk", flush=True)
    assert refusal_of(node.create, guest, 1, shape, "test-disk") == "snapshot_not_restorable"

    smaller = shape.replace("memory_mib: 512", "memory_mib: 256")
    node.create(guest, 1, smaller, "test-disk", boot_disk=True)
    assert node.output(guest, "md5sum </root/unsynced") == digest
    assert 128 << 20 < node.stats(guest)["memory_max_bytes"] < 256 << 20

    node.change("Capture", guest, snapshot_id="test-booted")
    node.output(guest, CHANGE.format("booted"))
    survey = node.output(guest, SURVEY)
    node.change("Suspend", guest, snapshot_id="test-booted-later")
    node.create(guest, 1, smaller, "test-booted-later")
    assert node.output(guest, SURVEY) == survey


def test_a_failed_vm_gives_way_to_a_snapshot_and_its_disk_can_be_saved(stack, node, shape, guest):
    node.change("Capture", guest, snapshot_id="test-before")

    def fail():
        os.kill(Vm.of(stack, guest).pid, signal.SIGKILL)
        eventually(lambda: node.inspect(guest) == "failed")

    fail()
    assert refusal_of(node.change, "Suspend", guest, snapshot_id="test-x") == "sandbox_not_running"
    assert refusal_of(node.create, guest, 1, shape, "test-missing") == "snapshot_not_local"
    assert node.inspect(guest) == "failed"
    node.create(guest, 1, shape, "test-before")
    assert node.output(guest, "echo alive | tee /root/note") == "alive\n"
    # A repeated create leaves it alone, and one from another snapshot does not.
    node.change("Capture", guest, snapshot_id="test-other")
    node.output(guest, "echo later >/root/note")
    for snapshot, note in (("test-before", "later\n"), ("test-other", "alive\n")):
        node.create(guest, 1, shape, snapshot)
        assert node.output(guest, "cat /root/note") == note

    fail()
    node.change("Stop", guest, snapshot_id="test-wreck", flush=True)
    assert (stack.pool_dir / "store/snapshots/test-wreck").exists()
    assert_nothing_leaked(stack)


def test_a_workload_that_does_not_freeze_is_suspended_all_the_same(stack, node, shape, guest):
    # The agent can no longer reach the freezer.
    node.output(
        guest,
        CHANGE.format("one") + "; sleep 10000 >/dev/null 2>&1 & "
        "touch /run/inert; mount -o bind,ro /run/inert /sys/fs/cgroup/workload/cgroup.freeze",
    )
    survey = node.output(guest, SURVEY)
    failures = metric(stack, "vm-manager", "space_freeze_failures_total")
    node.change("Suspend", guest, snapshot_id="test-unfrozen")
    assert metric(stack, "vm-manager", "space_freeze_failures_total") == failures + 1
    node.create(guest, 1, shape, "test-unfrozen")
    assert node.output(guest, SURVEY) == survey


@pytest.mark.slow
def test_a_guest_whose_agent_is_gone_is_suspended_and_its_disk_boots(stack, node, shape, guest):
    # The agent is put in a cgroup that is frozen, once this command is over.
    node.output(
        guest,
        "echo kept >/root/file; sync; cd /sys/fs/cgroup; mkdir trap; echo 1 >trap/cgroup.procs; "
        "(sleep 1; echo 1 >trap/cgroup.freeze) >/dev/null 2>&1 &",
    )

    def silent():
        with contextlib.suppress(RpcError):
            return not node.stats(guest)
        return True

    eventually(silent, 60)
    node.change("Pause", guest)
    node.change("Resume", guest)
    assert node.inspect(guest) == "running"
    node.change("Suspend", guest, snapshot_id="test-silent")
    node.create(guest, 1, shape, "test-silent", boot_disk=True)
    assert node.output(guest, "cat /root/file") == "kept\n"


@pytest.mark.slow
def test_a_capture_that_would_fill_the_pool_is_refused(new_stack):
    stack = new_stack(args=["--pool-size", "3G"], env={"SPACE_WARM_POOL_SIZE": 0})
    node, sandbox = Node(stack), stack.api.create()
    node.output(bare(sandbox), "head -c 64M /dev/zero >/dev/shm/bulk")
    with pool_filled(stack, leave_mib=100):
        assert refusal_of(node.capture, bare(sandbox), "test-big") == "disk_full"
        assert node.output(bare(sandbox), "echo one >/root/file && sync && echo fine") == "fine\n"
    node.capture(bare(sandbox), "test-big")
    stack.api.delete(sandbox)


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["vm-manager", "store"])
def test_suspends_and_wakes_converge_wherever_a_service_is_killed(
    stack, node, shape, guest, victim
):
    def despite_a_kill(delay_s, function, *args, **fields):
        pid = stack.pid(victim)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(function, *args, **fields)
            time.sleep(delay_s)
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: stack.pid(victim) != pid)
        stack.wait_ready()

    def until_done(function, *args, **fields):
        def done():
            with contextlib.suppress(RpcError):
                function(*args, **fields)
                return True
            return False

        eventually(done, 60)

    start = time.monotonic()
    node.change("Capture", guest, snapshot_id="test-pace")
    span_s = 2 * (time.monotonic() - start)
    for step in range(6):
        name, delay_s = f"test-round-{step}", span_s * step / 6
        despite_a_kill(delay_s, node.change, "Suspend", guest, snapshot_id=name)
        if node.inspect(guest) == "absent":
            until_done(node.create, guest, 1, shape, name)
        # Whatever the cut-short call has left, it is older than this.
        node.output(guest, CHANGE.format(step))
        survey = node.output(guest, SURVEY)
        until_done(node.change, "Suspend", guest, snapshot_id=name)
        despite_a_kill(delay_s, node.create, guest, 1, shape, name)
        until_done(node.create, guest, 1, shape, name)
        assert node.output(guest, SURVEY) == survey
    node.change("Discard", guest)
    assert_nothing_leaked(stack)
