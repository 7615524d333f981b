"""Creates that the api serves from the warm pool itself."""

import json
import os
import signal
import time
import uuid

import pytest

from api_support import follow
from fault_support import creates_queued, stopped
from harness import eventually
from harness.rpc import Node
from harness.vms import Vm, assert_nothing_leaked, bare, metric

NAMED = "hostname; date +%s"
# What differs between any two sandboxes, or follows the timers' next pass.
OWN_COLUMNS = (
    "id,created_at,updated_at,accessed_at,command_at,guest_active_at,idle_check_at,ingress"
)


def hits(stack):
    return metric(stack, "api", 'space_api_claims_total{result="hit"}')


def claim(stack, create):
    """Repeats a create until it has been a claim."""

    def attempt():
        eventually(lambda: pool_shows(stack))
        before = hits(stack)
        sandbox = create()
        if hits(stack) > before:
            return sandbox
        stack.api.delete(sandbox)

    return eventually(attempt)


def pool_shows(stack):
    return stack.sql("SELECT 1 FROM nodes WHERE takes_work AND warm_count > 0")


def assert_named(stack, sandbox):
    before = time.time()
    name, clock = stack.api.run(sandbox, NAMED).stdout.split()
    assert name.decode() == f"sbx-{sandbox[-12:]}"
    assert before - 5 < int(clock) < time.time() + 5


def traces_of(stack, sandbox):
    """Its row, operation and events, with each time reduced to whether it is set."""
    [[row, operation, run_s]] = stack.sql(
        f"SELECT to_jsonb(s) - '{{{OWN_COLUMNS}}}'::text[],"
        " to_jsonb(o) - '{id,position,sandbox_id,request_id,traceparent}'::text[],"
        " s.deadline_at - s.run_started_at"
        f" FROM sandboxes s JOIN operations o ON o.sandbox_id = s.id WHERE s.id = '{bare(sandbox)}'"
    )
    columns = [
        {name: bool(value) if name.endswith("_at") else value for name, value in each.items()}
        for each in map(json.loads, (row, operation))
    ]
    [[id]] = stack.sql(f"SELECT id FROM operations WHERE sandbox_id = '{bare(sandbox)}'")
    with follow(stack.api, f"/v1/operations/op_{id}/events") as events:
        return columns, run_s, [event.type for event in events]


def create_native(stack):
    return stack.api.create(name="twin", env={"A": "\"'\\,()"}, metadata={"k": "v"})


def create_e2b(stack):
    body = {"templateID": "seed", "timeout": 200, "envVars": {"A": "b"}, "autoPause": True}
    reply = stack.api.request("POST", "/sandboxes", body, headers={"X-API-Key": stack.token})
    return f"sbx_{uuid.UUID(reply.expect(201)['sandboxID'])}"


@pytest.mark.parametrize("create", [create_native, create_e2b])
def test_a_claim_leaves_what_the_scheduler_would_have(stack, create):
    claimed = claim(stack, lambda: create(stack))
    before = hits(stack)
    with creates_queued(stack):
        queued = create(stack)
    assert hits(stack) == before

    assert traces_of(stack, claimed) == traces_of(stack, queued)
    assert_named(stack, claimed)
    planned = f"SELECT 1 FROM sandboxes WHERE id = '{bare(claimed)}'"
    eventually(lambda: stack.sql(f"{planned} AND idle_check_at > now() + interval '1 min'"))
    stack.api.delete(claimed)
    stack.api.delete(queued)


def test_a_repeated_claim_takes_no_second_vm(stack):
    replies = []

    def create(key=None):
        key = key or str(uuid.uuid4())
        response = stack.api.request("POST", "/v1/sandboxes", {"template": "seed"}, key=key)
        stack.api.finish(response)
        replies.append((key, response.json))
        return response.json["sandbox_id"]

    sandbox = claim(stack, create)
    before = hits(stack)
    create(replies[-1][0])
    assert replies[-1] == replies[-2]
    assert hits(stack) == before
    stack.api.delete(sandbox)


@pytest.mark.slow
def test_a_guest_gets_its_name_though_vm_manager_dies_after_the_claim(stack):
    def create():
        vmms = [pid for pid, name in stack.processes().items() if "qemu" in name or "firec" in name]
        assert vmms
        for pid in vmms:
            os.kill(pid, signal.SIGSTOP)
        try:
            response = stack.api.request("POST", "/v1/sandboxes", {"template": "seed"})
            stack.kill("vm-manager")
        finally:
            for pid in vmms:
                os.kill(pid, signal.SIGCONT)
        stack.wait_ready()
        return stack.api.finish(response)["target_id"]

    sandbox = claim(stack, create)
    assert_named(stack, sandbox)
    stack.api.delete(sandbox)
    assert_nothing_leaked(stack)


@pytest.mark.slow
def test_of_sandboxes_with_no_row_only_the_unused_is_deleted(stack):
    used, unused = (claim(stack, stack.api.create) for _ in "ab")
    stack.api.run(used, "true")
    vmm = Vm.of(stack, used).pid
    stack.sql(f"DELETE FROM sandboxes WHERE id IN ('{bare(used)}', '{bare(unused)}')")
    stack.kill("scheduler")
    node = Node(stack)
    eventually(lambda: node.inspect(bare(unused)) == "absent", 120)
    assert node.inspect(bare(used)) == "running" and Vm.of(stack, used).pid == vmm
    node.delete(bare(used), 1)
    stack.wait_ready()
    assert_nothing_leaked(stack)


@pytest.mark.slow
def test_a_node_that_does_not_answer_leaves_the_create_to_the_scheduler(new_stack):
    stack = new_stack()
    eventually(lambda: pool_shows(stack))
    with stopped(stack, "vm-manager"):
        response = stack.api.request("POST", "/v1/sandboxes", {"template": "seed"})
        assert "operation" not in response.expect(202)
    assert metric(stack, "api", 'space_api_claims_total{result="miss"}') == 1
    assert_named(stack, stack.api.finish(response)["target_id"])
    assert_nothing_leaked(stack)
