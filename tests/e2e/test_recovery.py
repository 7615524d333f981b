"""Whatever is killed, accepted operations end, sandboxes live on, and nothing is leaked."""

import os
import random
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from fault_support import PATIENCE_S, Reader, creates_queued, insist, prepare_blow, stopped
from harness import UNITS, eventually
from harness.rpc import Node, RpcError
from harness.vms import Vm, assert_nothing_leaked, bare

COUNTER = "i=0; while [ ! -e /tmp/stop ]; do i=$((i+1)); echo $i; sleep 0.2; done; echo end $i"


def succeed(stack, response):
    accepted = response.expect(202)
    record = stack.api.wait(accepted["operation_id"], PATIENCE_S)
    assert record["state"] == "succeeded", record
    return accepted["sandbox_id"]


def churn(stack, stop, phases):
    """Creates, uses and deletes sandboxes until told to stop; `phases` counts what it has begun."""
    while not stop:
        phases["create"] += 1
        sandbox = succeed(stack, insist(stack, "POST", "/v1/sandboxes", {"template": "seed"}))
        phases["command"] += 1
        # A command that ran twice would count two lines.
        assert Reader(stack, sandbox, "echo >>/tmp/runs; wc -l </tmp/runs").finish() == "1\n"
        phases["delete"] += 1
        succeed(stack, insist(stack, "DELETE", f"/v1/sandboxes/{sandbox}"))


@pytest.mark.parametrize("victim", [*UNITS, "FLUSHALL"])
def test_a_crash_amid_creates_commands_and_deletes_loses_nothing(stack, sandbox, victim):
    survive(stack, sandbox, victim, ["create", "command", "delete"])


@pytest.mark.parametrize("victim", ["vm-manager's helper", "gateway's helper"])
def test_a_killed_helper_is_replaced(stack, sandbox, victim):
    survive(stack, sandbox, victim, ["create"])


def survive(stack, sandbox, victim, moments):
    vmm = Vm.of(stack, sandbox).pid
    counter = Reader(stack, sandbox, COUNTER)
    chance = random.Random(victim)
    stop = []
    phases = {"create": 0, "command": 0, "delete": 0}
    with ThreadPoolExecutor(3) as threads:
        counted = threads.submit(counter.finish)
        workers = [threads.submit(churn, stack, stop, phases) for _ in range(2)]
        try:
            for moment in moments:
                blow = prepare_blow(stack, victim)
                seen, deadline = phases[moment], time.monotonic() + PATIENCE_S
                while phases[moment] == seen and not any(worker.done() for worker in workers):
                    assert time.monotonic() < deadline, f"no {moment} has begun"
                    time.sleep(0.001)
                time.sleep(chance.uniform(0, 0.01))
                blow()
                stack.wait_ready()
        finally:
            stop.append(True)
            Reader(stack, sandbox, "touch /tmp/stop").finish()
        for worker in workers:
            worker.result()
        *numbers, end = counted.result().splitlines()

    assert numbers == [str(n) for n in range(1, int(end.removeprefix("end ")) + 1)]
    assert Vm.of(stack, sandbox).pid == vmm
    assert stack.api.request("GET", f"/v1/sandboxes/{sandbox}").json["state"] == "running"
    assert stack.sql("SELECT id, state FROM operations WHERE completed_at IS NULL") == []
    assert_nothing_leaked(stack)


def test_an_operation_whose_message_is_lost_still_runs(stack):
    with creates_queued(stack), stopped(stack, "scheduler"):
        # Otherwise Redis hands the message straight to the scheduler's waiting read.
        stack.redis("CLIENT", "KILL", "TYPE", "normal")
        response = stack.api.request("POST", "/v1/sandboxes", {"template": "seed"})
        assert "operation" not in response.expect(202)
        assert stack.redis("FLUSHALL") == "OK"
    stack.api.delete(succeed(stack, response))


def test_a_delete_waits_for_the_create_before_it(stack):
    with creates_queued(stack), stopped(stack, "scheduler"):
        create = stack.api.request("POST", "/v1/sandboxes", {"template": "seed"}).expect(202)
        delete = stack.api.request("DELETE", f"/v1/sandboxes/{create['sandbox_id']}").expect(202)
    first, second = (stack.api.wait(accepted["operation_id"]) for accepted in (create, delete))
    assert (first["state"], second["state"]) == ("succeeded", "succeeded")
    assert first["completed_at"] <= second["started_at"]
    assert_nothing_leaked(stack)


def test_the_node_refuses_a_stale_scheduler_even_after_a_restart(stack, sandbox):
    node = Node(stack)
    shape = node.shape_of(bare(sandbox))
    other = str(uuid.uuid4())
    node.create(other, 5, shape)

    def refused(call, *args):
        with pytest.raises(RpcError) as refusal:
            call(other, *args)
        return refusal.value.code

    assert refused(node.delete, 4) == "stale"
    stack.kill("vm-manager")
    stack.wait_ready()
    assert refused(node.delete, 4) == "stale"
    assert node.output(other, "echo alive") == "alive\n"

    node.delete(other, 6)
    stack.kill("vm-manager")
    stack.wait_ready()
    assert refused(node.create, 5, shape) == "stale"

    # A restart does not renew the ten minutes for which a sandbox that has ended is remembered.
    ended, running = (stack.dir / "vm-manager/sandboxes" / name for name in (other, bare(sandbox)))
    for record in ended, running:
        os.utime(record, (time.time() - 605,) * 2)
    stack.kill("vm-manager")
    stack.wait_ready()
    eventually(lambda: not ended.exists())
    assert running.exists() and node.output(bare(sandbox), "echo alive") == "alive\n"
    assert_nothing_leaked(stack)


def test_a_vm_that_dies_while_vm_manager_is_away_is_found_failed(stack, sandbox):
    with stopped(stack, "supervisor"):
        vmm = Vm.of(stack, sandbox).pid
        stack.kill("vm-manager")
        os.kill(vmm, signal.SIGKILL)
    path = f"/v1/sandboxes/{sandbox}"
    eventually(lambda: stack.api.request("GET", path).json["state"] == "failed", PATIENCE_S)
    stack.wait_ready()
    assert_nothing_leaked(stack)


def test_without_its_records_vm_manager_refuses_to_start(stack, sandbox):
    state = stack.dir / "vm-manager"
    vmm = Vm.of(stack, sandbox).pid
    (state / "node-id").rename(state / "aside")
    try:
        stack.kill("vm-manager")
        eventually(lambda: "but the pool has VMs" in stack.log("vm-manager"))
    finally:
        (state / "aside").rename(state / "node-id")
    stack.wait_ready()
    assert Vm.of(stack, sandbox).pid == vmm
    assert stack.api.run(sandbox, "echo alive").stdout == b"alive\n"


def test_a_later_releases_database_is_refused(stack):
    stack.sql("INSERT INTO schema_migrations (version, name) VALUES (9999, 'later')")
    try:
        stack.kill("scheduler")
        eventually(lambda: "run the release that wrote it" in stack.log("scheduler"))
    finally:
        stack.sql("DELETE FROM schema_migrations WHERE version = 9999")
    stack.wait_ready()
