"""Actions, idle rules and statistics as a client meets them, and streams that live through them."""

import base64
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from api_support import MISSING, attach, flat_error, follow, nested_error, replica
from harness import eventually

COUNT = ["sh", "-c", "i=0; while :; do i=$((i+1)); echo $i; sleep 0.05; done"]
ACCESS_IDLE = {"access_idle": {"kind": "inactivity", "activity_source": "access"}}


def until(events, kind):
    """The events up to and including the next of this type."""
    taken = []
    for event in events:
        taken.append(event)
        if event.type == kind:
            return taken
    raise AssertionError(f"no {kind} before the end: {taken[-3:]}")


def numbers(events):
    chunks = (base64.b64decode(e.data["data_base64"]) for e in events if e.type == "stdout")
    return [int(word) for word in b"".join(chunks).split()]


def set_rules(api, sandbox, policy):
    api.act(sandbox, "update", {"auto_lifecycle": {"mode": "set", "policy": policy}})


def seconds(later, earlier):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def test_a_sandbox_that_is_not_running_says_what_would_wake_it(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}"
    handle = api.command(sandbox, ["true"])
    for verb, state, remedy, saved in [
        ("pause", "paused", "wake", None),
        ("suspend", "suspended", "wake", "full"),
        ("kill", "stopped", "start", "disk"),
    ]:
        # The contract has these bodies ignored.
        done = api.finish(api.submit(sandbox, verb, headers={"content-type": "a/b"}))
        assert (done["kind"], done["origin"]) == (f"{verb}_sandbox", "user")
        assert (done["result"]["state"], done["result"]["action"]) == (state, verb)
        assert api.finish(api.request("POST", f"{base}:{verb}", body="?"))["state"] == "succeeded"

        wake = f"POST {base}:{remedy}"
        expected = [("reason", "sandbox_not_running"), ("state", state), ("wake", wake)]
        for response in (
            api.request("POST", f"{base}/commands", {"command": ["true"]}),
            api.request("GET", f"{base}/processes"),
            api.request("GET", f"{base}/stats"),
        ):
            assert list(flat_error(response, 409, "conflict").items()) == expected
        assert list(nested_error(attach(api, handle), 409, "conflict").items()) == expected
        shown = api.get(sandbox)
        assert (shown["state"], (shown["saved_state"] or {}).get("type")) == (state, saved)

    refused = api.attempt(sandbox, "wake")
    assert refused["terminal_error_code"] == "conflict"
    assert refused["terminal_error"].items() >= dict(expected).items()


def test_a_stream_waits_out_a_suspend_and_wakes_nothing(stack, sandbox, tmp_path):
    api = stack.api
    set_rules(api, sandbox, {"wake": {"on": ["access"]}})
    with (
        replica(stack, tmp_path, api_reconnect_s=3) as impatient,
        impatient.events(api.command(sandbox, COUNT)) as events,
    ):
        seen = until(events, "stdout")
        api.act(sandbox, "suspend")
        seen += until(events, "backend_reconnecting")
        assert seen[-1].data["reason"] == "route_generation_changed"
        time.sleep(4)
        assert api.get(sandbox)["state"] == "suspended"
        assert stack.sql(f"SELECT is_held('{sandbox[4:]}')") == [["f"]]
        api.act(sandbox, "wake")
        seen += until(events, "backend_reconnected") + list(itertools.islice(events, 10))
    assert numbers(seen) == list(range(1, len(numbers(seen)) + 1))
    assert {event.type for event in seen[-10:]} == {"stdout"}


def test_access_wakes_a_sandbox_as_its_rules_say(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}"
    old = api.command(sandbox, ["echo", "old"])
    assert attach(api, old).status == 200

    set_rules(api, sandbox, {"wake": {"on": ["command"]}})
    api.act(sandbox, "pause")
    flat_error(api.request("GET", f"{base}/processes"), 409, "conflict")
    nested_error(attach(api, old), 409, "conflict")
    assert api.run(sandbox, "echo new").stdout == b"new\n"

    set_rules(api, sandbox, {"wake": {"on": ["access"]}})
    for verb, access in [
        ("suspend", lambda: api.request("GET", f"{base}/processes")),
        ("pause", lambda: attach(api, old)),
    ]:
        api.act(sandbox, verb)
        flat_error(api.request("GET", f"{base}/stats"), 409, "conflict")
        assert access().status == 200

    events = api.request("GET", f"{base}/lifecycle-events?limit=100").expect(200)["data"]
    ends = [item["event"] for item in events if item["event_type"] == "operation.completed"]
    wakes = [(e["origin"], e["sandbox_state"]) for e in ends if e["kind"] == "wake_sandbox"]
    assert wakes == [("access", "running")] * 3


def test_a_command_that_loses_the_race_with_an_idle_rule_wakes_the_sandbox(stack, sandbox):
    api, where = stack.api, f"WHERE id = '{sandbox[4:]}'"
    set_rules(api, sandbox, {"wake": {"on": ["command"]}})
    # As the scheduler does, change the state under the row's lock; but only once a request waits.
    claim = (
        f"BEGIN; UPDATE sandboxes SET state = 'paused' {where};"
        "DO $$ BEGIN FOR i IN 1..3000 LOOP EXIT WHEN EXISTS (SELECT FROM pg_locks"
        " WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)) AND EXISTS"
        " (SELECT FROM pg_locks k WHERE k.pid = pg_locks.pid"
        "  AND relation = 'idempotency_keys'::regclass));"
        "PERFORM pg_sleep(0.01); END LOOP; END $$; COMMIT"
    )
    with ThreadPoolExecutor(1) as pool:
        claimed = pool.submit(stack.sql, claim)
        eventually(lambda: not stack.sql(f"SELECT 1 FROM sandboxes {where} FOR SHARE SKIP LOCKED"))
        api.command(sandbox, ["true"])
        claimed.result()
    origins = f"SELECT origin FROM operations WHERE sandbox_id = '{sandbox[4:]}' AND verb = 'wake'"
    assert stack.sql(origins) == [["access"]]


def test_a_rollback_voids_positions_in_the_output(stack, sandbox):
    api = stack.api
    handle = api.command(sandbox, COUNT)
    with api.events(handle) as events:
        old = until(events, "stdout")[-1]
        api.act(sandbox, "checkpoint", {"name": "early"})
        later = api.command(sandbox, ["true"])
        assert attach(api, later).status == 200
        api.act(sandbox, "rollback", {"snapshot_name": "early", "auto_restart": True})
        resync = until(events, "resync_required")[-1]
        assert resync.data["reason"] == "process_stream_reconnected"
        after = list(itertools.islice(events, 5))
    assert numbers(after) == list(range(1, len(numbers(after)) + 1))
    assert int(old.id) < int(resync.id) < int(after[0].id)

    with api.events(handle, old.id) as events:
        assert until(events, "resync_required")[-1].data["reason"] == "cursor_replay_unavailable"
        assert numbers([next(events)])[0] == 1
    with api.events(handle, after[0].id) as events:
        assert until(events, "stdout")[2:] == [after[1]]
    nested_error(attach(api, later), 404, "not_found")


def test_an_open_stream_holds_off_the_idle_rules(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}"
    with api.events(api.command(sandbox, ["sleep", "600"])) as events:
        until(events, "process_started")
        eventually(lambda: stack.sql(f"SELECT is_held('{sandbox[4:]}')") == [["t"]])
        api.request("POST", f"{base}:set_timeout", {"timeout": "1s"}).expect(200)
        time.sleep(3)
        assert api.get(sandbox)["state"] == "running"
    # Well within the lease of a hold that was never released.
    eventually(lambda: api.get(sandbox)["state"] != "running", 20)


def test_timeouts_are_shown_restarted_and_refused_for_stages(stack, sandbox):
    api, path = stack.api, f"/v1/sandboxes/{sandbox}:set_timeout"
    shown = api.get(sandbox)
    assert (shown["idle_timeout"], shown["idle_action"]) == ("21600s", "suspend")
    assert shown["auto_lifecycle"]["wake"] == {"on": []}
    assert 21600 <= seconds(shown["expires_at"], shown["created_at"]) < 21600 + 600

    first = api.request("POST", path, {"timeout": "1.5h"}, key=sandbox).expect(200)
    assert first["idle_timeout"] == "5400s"
    assert api.request("POST", path, {"timeout": "90m"}, key=sandbox).expect(200) == first
    flat_error(
        api.request("POST", path, {"timeout": "1h"}, key=sandbox), 409, "idempotency_conflict"
    )
    api.request("GET", f"/v1/sandboxes/{sandbox}/stats").expect(200)
    assert api.get(sandbox)["expires_at"] == first["expires_at"]
    api.request("GET", f"/v1/sandboxes/{sandbox}/processes").expect(200)
    assert api.get(sandbox)["expires_at"] > first["expires_at"]
    for timeout in ("0.5s", "0s", "49711d", 5):
        flat_error(api.request("POST", path, {"timeout": timeout}), 400, "invalid_request")

    stages = [{"condition_set": "access_idle", "at": "7200s", "action": "pause"}]
    staged = {"wake": {"on": ["access"]}, "condition_sets": ACCESS_IDLE, "stages": stages}
    set_rules(api, sandbox, staged)
    shown = api.get(sandbox)
    assert (shown["auto_lifecycle"], shown["idle_timeout"]) == (staged, None)
    flat_error(api.request("POST", path, {"timeout": "1h"}), 412, "failed_precondition")
    set_rules(api, sandbox, {})
    assert api.get(sandbox)["expires_at"] is None
    api.act(sandbox, "update", {"auto_lifecycle": {"mode": "inherit_template_default"}})
    assert api.get(sandbox)["idle_timeout"] == "21600s"


def test_an_update_replaces_metadata_and_leaves_the_size_until_a_start(tenant):
    api = tenant.api
    sandbox = api.create(metadata={"a": 1, "b": 2}, idle_timeout="1d", idle_action="delete")
    api.act(sandbox, "update", {"metadata": {"c": True}, "resources": {"memory_mib": 256}})
    shown = api.get(sandbox)
    assert (shown["metadata"], shown["idle_action"]) == ({"c": True}, "delete")
    assert (shown["resources"]["memory_mib"], shown["requested_resources"]["memory_mib"]) == (
        512,
        256,
    )
    response = api.submit(sandbox, "update", {"resources": {"disk_mib": 9000}})
    assert flat_error(response, 400, "invalid_request") == {"field": "resources.disk_mib"}


def test_stats_show_the_workload_once_and_as_a_stream(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}"
    idle = api.request("GET", f"{base}/stats").expect(200)
    assert (idle["sandbox_id"], idle["cpu_max"]) == (sandbox, "100000 100000")
    api.run(sandbox, "head -c 20M /dev/zero >/dev/shm/ballast; sleep 600 >/dev/null 2>&1 &")
    with follow(api, f"{base}/metrics-stream") as events:
        for event in itertools.islice(events, 2):
            busy = event.data
            assert event.type == "metrics" and busy["pids_current"] == idle["pids_current"] + 1
            assert idle["memory_current"] + (19 << 20) < busy["memory_current"] < busy["memory_max"]
            assert busy["cpu_usage_usec"] > idle["cpu_usage_usec"]
        api.act(sandbox, "pause")
        api.delete(sandbox)
        assert list(events)[-1].data["code"] == "route_state_invalid"


def test_a_sandbox_has_a_bounded_backlog_that_never_bars_its_deletion(stack, tenant, tmp_path):
    with replica(stack, tmp_path, api_hold_ms=0) as api:
        api.token = tenant.api.token
        created = api.request("POST", "/v1/sandboxes", MISSING)
        sandbox = api.finish(created)["target_id"]
        blocker = f"sandbox_id = '{sandbox[4:]}' AND verb = 'pause'"
        stack.sql(
            "INSERT INTO operations (id, org_id, sandbox_id, verb, held_until) SELECT uuid7(), "
            f"'{tenant.org_id}', '{sandbox[4:]}', 'pause', 'infinity' FROM generate_series(1, 98)"
        )
        wakes = {api.submit(sandbox, "wake").expect(202)["operation_id"] for _ in range(3)}
        assert len(wakes) == 1
        api.submit(sandbox, "stop").expect(202)
        flat_error(api.submit(sandbox, "start"), 429, "rate_limited")
        deletion = api.submit(sandbox, "delete")
        stack.sql(f"DELETE FROM operations WHERE {blocker}")
        assert api.finish(deletion)["state"] == "succeeded"
