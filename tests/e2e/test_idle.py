"""Idle rules and snapshot schedules. Where hours must pass, the tests turn the clocks back."""

import contextlib
import time

import pytest

from fault_support import stopped
from harness import eventually
from harness.vms import bare

ACCESS = {"access_idle": {"kind": "inactivity", "activity_source": "access"}}


@pytest.fixture
def create(stack):
    with contextlib.ExitStack() as cleanup:

        def make(**fields):
            sandbox = stack.api.create(**fields)
            cleanup.callback(stack.api.delete, sandbox)
            return sandbox

        yield make


def state(stack, sandbox):
    reply = stack.api.request("GET", f"/v1/sandboxes/{sandbox}")
    return "deleted" if reply.status == 404 else reply.json.get("state")


def reaches(stack, sandbox, wanted):
    eventually(lambda: state(stack, sandbox) == wanted, 60)


def age(stack, sandbox, interval):
    """Lets that much time pass for the sandbox, and waits until its timer has been looked at."""
    clocks = ("accessed_at", "command_at", "guest_active_at", "idle_check_at")
    changes = ", ".join(f"{clock} = {clock} - interval '{interval}'" for clock in clocks)
    where = f"WHERE id = '{bare(sandbox)}'"
    stack.sql(f"UPDATE sandboxes SET {changes} {where}")
    eventually(lambda: not stack.sql(f"SELECT 1 FROM sandboxes {where} AND idle_check_at <= now()"))


def idle_actions(stack, sandbox):
    return stack.sql(
        f"SELECT verb, state FROM operations WHERE sandbox_id = '{bare(sandbox)}'"
        " AND origin = 'idle' ORDER BY position"
    )


def test_by_default_six_idle_hours_suspend_and_nothing_wakes(stack, sandbox):
    age(stack, sandbox, "5 h 50 min")
    stack.api.run(sandbox, "true")
    age(stack, sandbox, "5 h 50 min")
    assert idle_actions(stack, sandbox) == []
    # The end of the command's stream restarts the clock once more, a moment later.
    eventually(lambda: age(stack, sandbox, "6 h") or idle_actions(stack, sandbox))
    reaches(stack, sandbox, "suspended")

    refusal = stack.api.request("POST", f"/v1/sandboxes/{sandbox}/commands", {"command": ["true"]})
    assert refusal.status == 409
    stack.api.act(sandbox, "wake")
    age(stack, sandbox, "5 h 50 min")
    assert idle_actions(stack, sandbox) == [["suspend", "succeeded"]]
    age(stack, sandbox, "10 min")
    reaches(stack, sandbox, "suspended")


def test_an_idle_timeout_suspends_in_real_time_and_a_command_wakes(stack, create):
    sandbox = create(idle_timeout="2s")
    assert stack.api.run(sandbox, "echo kept >/dev/shm/word").exit_code == 0
    reaches(stack, sandbox, "suspended")
    assert stack.api.run(sandbox, "cat /dev/shm/word").stdout == b"kept\n"


def test_stages_follow_each_other_down_to_a_delete(stack, create):
    actions = {"pause": "paused", "suspend": "suspended", "stop": "stopped", "delete": "deleted"}
    stages = [
        {"condition_set": "access_idle", "at": f"{hours}h", "action": action}
        for hours, action in enumerate(actions, 1)
    ]
    sandbox = create(auto_lifecycle={"condition_sets": ACCESS, "stages": stages})
    for wanted in actions.values():
        age(stack, sandbox, "1 h 1 s")
        reaches(stack, sandbox, wanted)
    assert idle_actions(stack, sandbox) == [[action, "succeeded"] for action in actions]


def test_a_timer_outlives_the_scheduler_and_redis(stack, create):
    sandbox = create(idle_timeout="1h", idle_action="delete")
    with stopped(stack, "supervisor"):
        stack.kill("scheduler")
        stack.redis("FLUSHALL")
        stack.sql(
            "UPDATE sandboxes SET accessed_at = now() - interval '2 h', idle_check_at = now()"
            f" WHERE id = '{bare(sandbox)}'"
        )
    reaches(stack, sandbox, "deleted")
    stack.wait_ready()


def test_an_idle_action_is_called_off_if_the_sandbox_was_used_meanwhile(stack, create):
    sandbox = create(idle_timeout="1h", idle_action="delete")
    stack.sql(f"SELECT enqueue_operation('{bare(sandbox)}', uuid7(), 'delete', '{{}}', 'idle')")
    eventually(lambda: idle_actions(stack, sandbox) == [["delete", "canceled"]])
    assert stack.api.run(sandbox, "true").exit_code == 0


def test_an_open_stream_keeps_a_sandbox_awake(stack, create):
    sandbox = create(idle_timeout="1h")
    with stack.api.events(stack.api.command(sandbox, ["sleep", "600"])) as stream:
        next(event for event in stream if event.type == "process_started")
        holds = f"SELECT 1 FROM idle_holds WHERE sandbox_id = '{bare(sandbox)}'"
        eventually(lambda: stack.sql(holds))
        age(stack, sandbox, "2 h")
        assert idle_actions(stack, sandbox) == []
    eventually(lambda: not stack.sql(holds))
    age(stack, sandbox, "2 h")
    reaches(stack, sandbox, "suspended")


@pytest.mark.slow
def test_a_busy_guest_puts_off_a_rule_on_its_activity(stack, create):
    sandbox = create()
    stack.api.run(sandbox, "while [ ! -e /tmp/stop ]; do :; done >&- 2>&- &")
    rules = {
        "condition_sets": {"guest_activity": {"kind": "guest_activity"}},
        "stages": [{"condition_set": "guest_activity", "at": "4s", "action": "pause"}],
    }
    stack.api.act(sandbox, "update", {"auto_lifecycle": {"mode": "set", "policy": rules}})
    time.sleep(6)
    assert idle_actions(stack, sandbox) == []
    stack.api.run(sandbox, "touch /tmp/stop")
    reaches(stack, sandbox, "paused")


def test_periodic_snapshots_keep_the_newest_and_one_a_day(stack, sandbox):
    where = f"WHERE sandbox_id = '{bare(sandbox)}'"

    def listed():
        return stack.api.request("GET", f"/v1/sandboxes/{sandbox}/snapshots").expect(200)["data"]

    def take_after(interval):
        before = {item["id"] for item in listed()}
        stack.sql(
            f"UPDATE snapshots SET created_at = created_at - interval '{interval}' {where};"
            f"UPDATE sandboxes SET snapshot_due_at = now() WHERE id = '{bare(sandbox)}'"
        )
        return eventually(
            lambda: [
                item["id"] for item in listed() if item["id"] not in before and item["durable"]
            ],
            120,
        )[0]

    named = stack.api.snapshot(sandbox, label="mine")
    stack.api.act(sandbox, "enable_snapshots", {"interval": "1h", "keep": 1, "keep_daily": 2})
    taken = [take_after(interval) for interval in ("0 s", "2 days", "0 s", "2 days", "0 s")]
    # The one before the newest was the only durable one when the newest was taken.
    assert {item["id"]: item["retention_tier"] for item in listed()} == {
        named: None,
        taken[2]: "daily",
        taken[3]: "recent",
        taken[4]: "recent",
    }

    stack.api.act(sandbox, "disable_snapshots")
    assert stack.sql(f"SELECT snapshot_due_at FROM sandboxes WHERE id = '{bare(sandbox)}'") == [
        [""]
    ]
    stack.api.delete(sandbox)
    assert stack.sql(f"SELECT 'snap_' || id FROM snapshots {where}") == [[named]]
    assert stack.api.request("DELETE", f"/v1/snapshots/{named}").status < 300


def test_no_timer_fires_while_the_stack_goes_down(stack, sandbox):
    stack.sql("SELECT going_down()")
    try:
        stack.sql(
            "UPDATE sandboxes SET accessed_at = now() - interval '7 h', idle_check_at = now()"
            f" WHERE id = '{bare(sandbox)}'"
        )
        assert stack.sql("SELECT * FROM fire_timers(100)") == []
        assert idle_actions(stack, sandbox) == []
    finally:
        stack.sql("SELECT unpark_sandboxes()")
    reaches(stack, sandbox, "suspended")
