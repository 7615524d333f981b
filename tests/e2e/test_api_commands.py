"""Commands, sessions and processes, and the rules of their event streams."""

import json
import os
import signal

from api_support import SSE, attach, flat_error, nested_error, replica, sse_fields
from harness import eventually

PLAIN_RUN = ["attached", "process_started", "stdout", "process_exited", "closed"]


def started(api, handle):
    events = api.events(handle)
    assert [next(events).type, next(events).type] == PLAIN_RUN[:2]
    return events


def test_a_command_runs_once_from_its_first_attach(stack, sandbox):
    api = stack.api
    handle = api.command(sandbox, ["sh", "-c", "echo ran >>log; cat log"])
    path = f"/v1/sandboxes/{sandbox}/sessions/{handle['session_id']}"
    assert handle["process_id"] == handle["session_id"] and handle["state"] == "pending"
    head = api.request(
        "HEAD", api.data_plane_url + handle["attach"]["events_url"], token=handle["attach"]["token"]
    )
    assert head.status == 405
    assert api.run(sandbox, "test -e log").exit_code == 1

    first, second = attach(api, handle), attach(api, handle)
    assert first.headers["Content-Type"] == "text/event-stream"
    assert first.headers["Cache-Control"] == "no-cache"
    assert sse_fields(first, "event") == PLAIN_RUN
    assert [json.loads(data)["type"] for data in sse_fields(first, "data")] == PLAIN_RUN
    assert len(sse_fields(first, "id")) == 1 and first.body == second.body
    eventually(lambda: api.request("GET", path).json["state"] == "closed")
    assert api.run(sandbox, "cat log").stdout == b"ran\n"


def test_a_command_can_stream_in_its_own_response(stack, sandbox):
    path = f"/v1/sandboxes/{sandbox}/commands"
    response = stack.api.request("POST", path, {"command": ["echo", "hi"]}, headers=SSE)
    assert response.status == 201 and sse_fields(response, "event") == ["command", *PLAIN_RUN]
    handle = json.loads(sse_fields(response, "data")[0])["command"]
    assert sse_fields(attach(stack.api, handle), "data") == sse_fields(response, "data")[1:]

    # One that cannot start falls back to the handle, whose attach says why.
    handle = stack.api.request("POST", path, {"command": ["nope"]}, headers=SSE).expect(201)
    details = nested_error(attach(stack.api, handle), 404, "not_found")
    assert details == {"reason": "exec_failed"}

    pty = stack.api.request("POST", path, {"command": ["sh"], "pty": {}}, headers=SSE)
    assert flat_error(pty, 400, "invalid_request")["field"] == "pty"


def test_any_replica_serves_a_command_and_its_env_overrides_the_sandboxs(stack, tmp_path):
    with replica(
        stack, tmp_path, api_hold_ms=0, public_data_plane_url="https://example.test/"
    ) as api:
        body = {"template": "seed", "env": {"A": "sandbox", "B": "sandbox"}}
        sandbox = api.request("POST", "/v1/sandboxes", body).expect(202)["sandbox_id"]
        handle = api.command(
            sandbox, ["sh", "-c", 'test "$A $B" = "sandbox own"'], env={"B": "own"}
        )
    url = handle["attach"]["events_url"]
    assert url == f"https://example.test/v1/sessions/{handle['session_id']}/events"
    handle["attach"]["events_url"] = url.removeprefix("https://example.test")
    assert list(stack.api.events(handle))[-2].data["exit_code"] == 0
    stack.api.delete(sandbox)


def test_a_replay_voids_the_old_token_until_the_session_is_revoked(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}"

    def post(program="true"):
        return api.request("POST", f"{base}/commands", {"command": [program]}, key=sandbox)

    old, new = post().expect(201), post().expect(201)
    assert old["session_id"] == new["session_id"]
    nested_error(attach(api, old), 401, "unauthorized")
    assert attach(api, new).status == 200
    flat_error(post("false"), 409, "idempotency_conflict")

    # On another route the same key is another request.
    session = api.request("POST", f"{base}/process-sessions", {"command": ["true"]}, key=sandbox)
    listed = api.request("GET", f"{base}/sessions?kind=process").expect(200)["data"]
    assert [item["id"] for item in listed] == [session.expect(201)["id"], new["session_id"]]
    assert api.request("GET", f"{base}/sessions?kind=port").expect(200)["data"] == []

    path = f"{base}/sessions/{new['session_id']}"
    assert api.request("DELETE", path).expect(200)["state"] == "revoked"
    nested_error(attach(api, new), 401, "unauthorized")
    for response in (post(), api.request("POST", f"{path}:renew")):
        assert flat_error(response, 409, "conflict") == {"reason": "session_ended"}


def test_revoking_ends_a_stream_but_not_its_process(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}"
    handle = api.command(sandbox, ["sleep", "600"])
    with started(api, handle) as events:
        api.request("DELETE", f"{base}/sessions/{handle['session_id']}").expect(200)
        assert [event.data for event in events] == [{"type": "closed", "reason": "revoked"}]
    assert "state" not in api.request("GET", f"{base}/processes/{handle['process_id']}").expect(200)


def test_deleting_a_sandbox_ends_its_streams_with_the_reason(stack, sandbox):
    handle = stack.api.command(sandbox, ["sleep", "600"])
    with started(stack.api, handle) as events:
        stack.api.delete(sandbox)
        error, closed = [event.data for event in events][-2:]
    assert (error["code"], error["retryable"]) == ("route_state_invalid", False)
    assert "delet" in error["message"] and closed["reason"] == "error"
    details = nested_error(attach(stack.api, handle), 409, "conflict")
    assert details == {"reason": "sandbox_not_running", "state": "deleted"}


def test_processes_are_listed_signaled_and_killed(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}/processes"
    handles = [api.command(sandbox, ["sleep", "600"], cwd="/tmp") for _ in range(2)]
    streams = [started(api, handle) for handle in handles]
    first = api.request("GET", f"{base}?limit=1").expect(200)
    second = api.request("GET", f"{base}?cursor={first['next_cursor']}").expect(200)
    one, two = first["data"] + second["data"]
    assert [one["process_id"], two["process_id"]] == [handle["process_id"] for handle in handles]
    assert (one["command"], one["cwd"], one["user"]) == (["sleep", "600"], "/tmp", "user")

    path = f"{base}/{one['process_id']}"
    for body in ({"signal": 0}, {"signal": 65}, {"signal": "TERM"}, {}):
        flat_error(api.request("POST", f"{path}:signal", body), 400, "invalid_request")
    assert api.request("POST", f"{path}:signal", {"signal": 15}, key=None).json == {"ok": True}
    assert api.request("POST", f"{base}/{two['process_id']}:kill", key=None).json == {"ok": True}
    assert [list(events)[-2].data["exit_code"] for events in streams] == [143, 137]

    ended = api.request("GET", path).expect(200)
    assert (ended["state"], ended["exit_status"], ended["signal"]) == ("exited", "signaled", 15)
    assert api.request("GET", base).expect(200) == {"data": [], "next_cursor": None}
    flat_error(api.request("POST", f"{base}/unknown:kill"), 404, "not_found")


def test_ids_rise_above_whatever_the_client_last_saw(stack, sandbox):
    handle = stack.api.command(sandbox, ["sh", "-c", "echo a; echo b >&2"])

    def numbered(last=None):
        events = list(stack.api.events(handle, last))
        assert events[-2].data["output_truncated"] is False
        events = [event for event in events if event.id]
        ids = [last or 0, *(int(event.id) for event in events)]
        assert ids == sorted(set(ids)) and ids[-1] < 2**53
        return [event.data.get("reason") or event.data["seq"] for event in events], ids[1:]

    seqs, ids = numbered()
    assert seqs == [1, 2]
    assert numbered(ids[0]) == ([2], ids[1:]) and numbered(ids[1]) == ([], [])
    assert numbered(12345)[0] == ["cursor_replay_unavailable", 1, 2]
    seqs, ids = numbered(ids[1] + 1000)
    assert seqs == ["cursor_out_of_window", 1, 2]
    assert numbered(ids[0])[0] == [1, 2] and numbered(ids[1])[0] == [2]
    for bad in ("x", "-1", str(2**63)):
        response = attach(stack.api, handle, headers={"Last-Event-ID": bad})
        nested_error(response, 400, "invalid_request")


def test_attach_waits_for_a_create_but_not_for_ever(stack, tmp_path):
    scheduler = stack.pid("scheduler")
    with replica(stack, tmp_path, api_hold_ms=0, api_attach_wait_s=1) as api:
        os.kill(scheduler, signal.SIGSTOP)
        try:
            accepted = api.request("POST", "/v1/sandboxes", {"template": "seed"}).expect(202)
            handle = api.command(accepted["sandbox_id"], ["echo"])
            response = attach(api, handle)
        finally:
            os.kill(scheduler, signal.SIGCONT)
    nested_error(response, 503, "not_ready")
    assert response.headers["Retry-After"] == "2"
    assert sse_fields(attach(stack.api, handle), "event") == PLAIN_RUN
    stack.api.delete(accepted["sandbox_id"])


def test_a_deleted_sandbox_leaves_no_variable_in_the_database(stack):
    sandbox = stack.api.create(env={"KEY": "a-sandbox-secret"})
    stack.api.command(sandbox, ["true"], env={"KEY": "a-command-secret"})
    stored = (
        "SELECT env::text FROM sandboxes WHERE env::text LIKE '%a-sandbox-secret%' UNION ALL "
        "SELECT command::text FROM sessions WHERE command::text LIKE '%a-command-secret%'"
    )
    assert len(stack.sql(stored)) == 2
    stack.api.delete(sandbox)
    assert stack.sql(stored) == []
