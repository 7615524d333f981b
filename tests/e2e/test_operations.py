"""The awkward endings of operations: those that fail halfway, or are overtaken."""

import os
import signal

import pytest

from fault_support import stopped
from harness import eventually
from harness.vms import Vm, assert_nothing_leaked, bare


def queue(stack, sandbox, verb, waited="0 s"):
    """An operation that was accepted that long ago."""
    ((operation,),) = stack.sql(
        f"SELECT enqueue_operation('{bare(sandbox)}', uuid7(), '{verb}', '{{}}', 'user')"
    )
    stack.sql(
        f"UPDATE operations SET created_at = now() - interval '{waited}' WHERE id = '{operation}'"
    )
    return f"op_{operation}"


def captures(stack, sandbox):
    return stack.sql(
        "SELECT id FROM captures WHERE id IN"
        f" (SELECT id FROM operations WHERE sandbox_id = '{bare(sandbox)}')"
    )


def test_a_delete_overtakes_a_suspend_that_hangs(stack, sandbox):
    with stopped(stack, "store"):
        suspend = queue(stack, sandbox, "suspend")
        eventually(lambda: stack.api.get(sandbox)["state"] == "suspending")
        delete = queue(stack, sandbox, "delete", waited="1 min")
        stack.sql(
            "UPDATE operations SET started_at = now() - interval '1 min'"
            f" WHERE id = '{suspend[3:]}'"
        )
        record = stack.api.wait(suspend)
    assert (record["state"], record["terminal_error"]["reason"]) == ("canceled", "deleted")
    assert stack.api.wait(delete)["state"] == "succeeded"
    eventually(lambda: captures(stack, sandbox) == [])
    assert not list(stack.pool_dir.glob(f"store/snapshots/{suspend[3:]}*"))
    assert_nothing_leaked(stack)


def test_a_delete_never_overtakes_a_snapshot(stack, sandbox):
    stack.api.run(sandbox, "echo kept >/dev/shm/word")
    with stopped(stack, "scheduler"):
        taking = stack.api.submit(sandbox, "snapshot", {}).expect(202)["operation_id"]
        delete = queue(stack, sandbox, "delete", waited="1 min")
        stack.sql(
            "UPDATE operations SET attempts = 5, started_at = now() - interval '1 min'"
            f" WHERE id = '{taking[3:]}'"
        )
    snapshot = stack.api.wait(taking)["result"]["snapshot_id"]
    assert stack.api.wait(delete)["state"] == "succeeded"

    copy = stack.api.create(snapshot_id=snapshot)
    assert stack.api.run(copy, "cat /dev/shm/word").stdout == b"kept\n"
    stack.api.delete(copy)
    assert len(captures(stack, sandbox)) == 1
    assert stack.api.request("DELETE", f"/v1/snapshots/{snapshot}").status < 300
    eventually(lambda: captures(stack, sandbox) == [])


def test_a_rollback_to_nothing_leaves_the_sandbox_running(stack, sandbox):
    vmm = Vm.of(stack, sandbox).pid
    record = stack.api.attempt(sandbox, "rollback", {"snapshot_name": "@last"})
    assert record["terminal_error"]["reason"] == "snapshot_not_found"
    assert stack.api.get(sandbox)["state"] == "running"
    assert Vm.of(stack, sandbox).pid == vmm


def test_a_failed_sandbox_goes_back_to_its_last_saved_state(stack, sandbox):
    stack.api.run(sandbox, "echo saved >/dev/shm/word")
    stack.api.act(sandbox, "suspend")
    stack.api.act(sandbox, "wake")
    stack.api.run(sandbox, "echo later >/dev/shm/word")
    os.kill(Vm.of(stack, sandbox).pid, signal.SIGKILL)
    eventually(lambda: stack.api.get(sandbox)["state"] == "failed")

    stack.api.act(sandbox, "rollback", {"snapshot_name": "@last", "auto_restart": True})
    assert stack.api.get(sandbox)["failure_code"] is None
    assert stack.api.run(sandbox, "cat /dev/shm/word").stdout == b"saved\n"
    assert_nothing_leaked(stack)


def test_only_the_newest_ten_checkpoints_stay(stack, sandbox):
    for number in range(12):
        stack.api.act(sandbox, "checkpoint", {"name": f"c{number}"})
    eventually(lambda: len(captures(stack, sandbox)) == 10)
    assert stack.api.attempt(sandbox, "rollback", {"snapshot_name": "c1"})["state"] == "failed"
    assert (
        stack.api.act(sandbox, "rollback", {"snapshot_name": "c2"})["result"]["state"]
        == "suspended"
    )


@pytest.mark.slow
def test_a_fork_that_does_not_fit_leaves_no_child(new_stack):
    stack = new_stack({"SPACE_NODE_MEMORY_MIB": 2048, "SPACE_WARM_POOL_SIZE": 0})
    parent = stack.api.create()
    record = stack.api.attempt(parent, "fork", {"count": 6})
    assert record["terminal_error_code"] == "capacity_unavailable", record
    eventually(
        lambda: stack.sql("SELECT id FROM sandboxes WHERE state <> 'deleted'") == [[bare(parent)]]
    )
    eventually(lambda: captures(stack, parent) == [])
    assert len(stack.api.fork(parent, 2)) == 2
    assert_nothing_leaked(stack)
