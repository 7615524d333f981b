"""Sessions that take input: the WebSocket, stdin by plain HTTP, and terminals."""

import base64
import contextlib
import hashlib
import json
import os
import signal

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from api_support import SSE, attach, connect, flat_error, nested_error, replica
from harness import eventually
from survival_support import QUICK_MODES, FakeAgent
from terminals_support import attached, open_socket, terminal, write_stdin


@pytest.fixture(scope="module")
def box(stack):
    sandbox_id = stack.api.create()
    yield sandbox_id
    stack.api.delete(sandbox_id)


def stdout_of(api, handle):
    with api.events(handle) as stream:
        chunks = [event.data["data_base64"] for event in stream if event.type == "stdout"]
    return b"".join(map(base64.b64decode, chunks))


def test_input_is_acknowledged_in_order_and_its_end_ends_the_process(stack, box):
    with attached(stack.api, stack.api.command(box, ["cat"], stdin=True)) as socket:
        socket.type(b"one\0\xff", seq=7)
        socket.type(b"two", seq=8)
        socket.send("close_stdin", seq=9)
        assert socket.close_code() == 1000
    assert socket.output == b"one\0\xfftwo"
    assert [(event["type"], event.get("seq")) for event in socket.events] == [
        ("attached", None),
        ("process_started", None),
        ("input_accepted", 7),
        ("input_accepted", 8),
        ("control_accepted", 9),
        ("process_exited", None),
        ("closed", None),
    ]
    assert (socket.events[-2]["exit_code"], socket.events[-1]["reason"]) == (0, "backend_closed")


def test_the_token_comes_in_a_header_a_subprotocol_or_the_first_frame(stack, box):
    api = stack.api
    handle, other = api.command(box, ["echo", "hi"]), api.command(box, ["true"])
    token = handle["attach"]["token"]
    with open_socket(api, handle, additional_headers={}, subprotocols=["x", token]) as socket:
        socket.until_output(b"hi\n")
        assert socket.connection.subprotocol == token
    with open_socket(api, handle, additional_headers={}) as socket:
        socket.send("attach", token=token)
        socket.until_output(b"hi\n")

    for first, code in [
        (json.dumps({"type": "attach", "token": "dpt_" + "0" * 64}), "invalid_token"),
        ('{"type":"attach","token":"short"}', "invalid_token"),
        (json.dumps({"type": "attach", "token": other["attach"]["token"]}), "forbidden"),
        ('{"type":"heartbeat","seq":1}', "attach_required"),
        ("attach", "attach_frame_invalid"),
        (b"attach", "binary_client_frames_not_supported"),
    ]:
        with open_socket(api, handle, additional_headers={}) as socket:
            socket.connection.send(first)
            socket.close_code()
        assert [event.get("code") for event in socket.events] == [code, None]

    for query, given, status in [
        ("", other["attach"]["token"], 403),
        ("", "dpt_" + "0" * 64, 401),
        ("", api.token, 400),
        (f"?token={token}", token, 400),
        ("?writer=a%20b", token, 400),
    ]:
        headers = {"Authorization": f"Bearer {given}"}
        with pytest.raises(InvalidStatus) as refused:
            open_socket(api, handle, query, additional_headers=headers).__enter__()
        assert refused.value.response.status_code == status
    plain = api.request("GET", api.data_plane_url + handle["attach"]["url"], token=token)
    nested_error(plain, 400, "invalid_request")


def test_a_refused_frame_is_named_and_the_socket_goes_on(stack, box):
    with attached(stack.api, stack.api.command(box, ["sleep", "600"])) as socket:
        for frame, code in [
            ('{"type":"input","seq":1,"data_base64":"eA=="}', "input_not_supported"),
            ('{"type":"input","seq":1,"data_base64":"x"}', "attach_frame_invalid"),
            ('{"type":"signal","seq":1,"signal":65}', "attach_frame_invalid"),
            ('{"type":"heartbeat"}', "attach_frame_invalid"),
            ('{"type":"resize","cols":80,"rows":24}', "resize_not_supported"),
            ('{"type":"resize","cols":0,"rows":24}', "invalid_resize"),
            ('{"type":"attach","token":""}', "already_attached"),
            (b"\0", "binary_client_frames_not_supported"),
        ]:
            socket.connection.send(frame)
            assert socket.until("error")["code"] == code
        socket.send("heartbeat", seq=5)
        socket.until("control_accepted", seq=5)
        socket.send("signal", seq=6, signal=signal.SIGTERM)
        socket.until("control_accepted", seq=6)
        assert socket.until("process_exited")["exit_code"] == 143


def test_a_command_that_cannot_start_says_why(stack, box):
    with open_socket(stack.api, terminal(stack.api, box, command=["no-such"])) as socket:
        error = socket.until("error")
    assert (error["code"], error["status"], error["retryable"]) == (
        "process_not_started",
        404,
        False,
    )
    assert "not found in PATH" in error["message"]


def test_a_terminal_has_a_size_an_owner_and_a_foreground_job(stack, box):
    session = terminal(stack.api, box)
    assert (session["kind"], session["scopes"]) == ("terminal", ["terminal:connect"])
    assert session["id"].startswith("term_") and session["attach"]["events_url"] is None
    with attached(stack.api, session) as socket:
        socket.type(b'echo "$(stty size) $TERM $(stat -c %U $(tty))" >/dev/tty\n')
        socket.until_output(b"24 80 xterm-256color user\r\n")
        socket.send("resize", cols=132, rows=43)
        socket.type(b"sh -c 'stty size; exec sleep 600'; echo\n")
        socket.until_output(b"43 132\r\n")
        socket.send("signal", seq=1, signal=signal.SIGINT)
        socket.send("close_stdin", seq=2)
        assert socket.until("error")["code"] == "input_not_supported"
        socket.type(b"exit 3\n")
        exited = socket.until("process_exited")
    assert (exited["process_id"], exited["exit_code"]) == (session["id"], 3)

    sessions = f"/v1/sandboxes/{box}/sessions"
    eventually(
        lambda: stack.api.request("GET", f"{sessions}/{session['id']}").json["state"] == "closed"
    )
    listed = stack.api.request("GET", f"{sessions}?kind=terminal").expect(200)["data"]
    assert listed[0]["id"] == session["id"]
    misnamed = session["id"].replace("term_", "proc_")
    flat_error(stack.api.request("DELETE", f"{sessions}/{misnamed}"), 404, "not_found")
    path = f"/v1/sandboxes/{box}/terminal-sessions"
    too_wide = stack.api.request("POST", path, {"size": {"cols": 65536, "rows": 1}})
    assert flat_error(too_wide, 400, "invalid_request")["field"] == "size"


def test_a_terminal_keeps_all_that_was_written_just_before_the_exit(stack, box):
    session = terminal(stack.api, box, command=["head", "-c", "300000", "/dev/zero"])
    with attached(stack.api, session) as socket:
        socket.until("process_exited")
    assert socket.output == bytes(300000)


def test_an_event_stream_reads_a_terminal_but_does_not_start_one(stack, box):
    body = {"command": ["stty", "size"], "pty": {"cols": 7, "rows": 5}}
    streamed = stack.api.request("POST", f"/v1/sandboxes/{box}/commands", body, headers=SSE)
    assert flat_error(streamed, 400, "invalid_request")["field"] == "pty"
    handle = stack.api.command(box, body["command"], pty=body["pty"])
    nested_error(attach(stack.api, handle), 400, "invalid_request")
    with attached(stack.api, handle):
        assert stdout_of(stack.api, handle) == b"5 7\r\n"


def test_one_client_writes_at_a_time_and_the_process_outlives_it(stack, box):
    handle = stack.api.command(box, ["cat"], stdin=True)
    with attached(stack.api, handle) as first:
        with open_socket(stack.api, handle) as second:
            error = second.until("error")
        assert (error["code"], error["retryable"]) == ("session_already_attached", True)
        first.type(b"a")
        first.send("close")
        assert first.until("closed")["reason"] == "client_closed"
    with attached(stack.api, handle) as third:
        third.type(b"b")
        third.send("close_stdin", seq=1)
        third.until("process_exited")
    assert third.output == b"ab"


def test_a_named_writer_takes_its_own_place_and_learns_where_it_was(stack, box):
    handle = stack.api.command(box, ["cat"], stdin=True)
    with attached(stack.api, handle, "?writer=me") as old:
        old.type(b"12345")
        old.until_output(b"12345")
        query = f"?writer=me&last_event_id={old.last_output['event_id']}"
        with attached(stack.api, handle, query) as new:
            assert new.events[-1]["input_bytes"] == 5
            assert old.until("error")["code"] == "session_already_attached"
            new.type(b"6")
            new.send("close_stdin", seq=1)
            new.until("process_exited")
    assert new.output == b"6"


def test_input_that_nothing_reads_holds_up_no_signal(stack, box):
    with attached(stack.api, stack.api.command(box, ["sleep", "600"], stdin=True)) as socket:
        for seq in range(4):
            socket.type(bytes(1 << 20), seq)
        socket.send("heartbeat", seq=4)
        socket.until("control_accepted", seq=4)
        assert stack.api.run(box, "echo alive").stdout == b"alive\n"
        socket.send("signal", seq=5, signal=signal.SIGKILL)
        socket.close_code()
    assert "input_accepted" not in socket.types()
    assert socket.events[-2]["exit_code"] == 137


def test_a_message_that_is_too_large_ends_only_the_socket(stack, box):
    handle = stack.api.command(box, ["cat"], stdin=True)
    with attached(stack.api, handle) as socket:
        with contextlib.suppress(ConnectionClosed):
            socket.type(bytes(2 << 20))
        assert socket.close_code() == 1009
    assert write_stdin(stack.api, handle, b"", "?close=true").expect(200)["closed"]
    assert stdout_of(stack.api, handle) == b""


def test_revoking_ends_the_socket_and_renewing_gives_another_token(stack, box):
    session = terminal(stack.api, box)
    path = f"/v1/sandboxes/{box}/sessions/{session['id']}"
    renewed = stack.api.request("POST", f"{path}:renew").expect(200)
    assert renewed["attach"]["token"] != session["attach"]["token"]
    with attached(stack.api, renewed) as socket:
        stack.api.request("DELETE", path).expect(200)
        assert socket.until("closed")["reason"] == "revoked"
    nested_error(write_stdin(stack.api, session, b"exit\n"), 401, "unauthorized")
    process = f"/v1/sandboxes/{box}/processes/{session['id']}"
    assert "state" not in stack.api.request("GET", process).expect(200)
    stack.api.request("POST", f"{process}:kill").expect(200)


def test_stdin_by_plain_http_starts_the_command_and_is_safe_to_repeat(stack, box):
    api, data = stack.api, os.urandom(1 << 20)
    handle = api.command(box, ["sha256sum"], stdin=True)
    first = write_stdin(api, handle, data[:1000], key="first")
    assert first.expect(200) == {"bytes_written": 1000, "closed": False}
    assert write_stdin(api, handle, data, key="first").json["bytes_written"] == len(data)
    for _ in range(2):
        last = write_stdin(api, handle, b"end", "?close=true", key="last")
        assert last.expect(200) == {"bytes_written": 3, "closed": True}
    assert stdout_of(api, handle).split()[0].decode() == hashlib.sha256(data + b"end").hexdigest()

    late = nested_error(write_stdin(api, handle, b"more"), 409, "conflict")
    assert late["reason"] == "stdin_closed"
    nested_error(write_stdin(api, handle, b"", "?close=yes"), 400, "invalid_request")


def test_limits_and_a_restart_of_the_api(stack, box, tmp_path):
    with replica(stack, tmp_path, api_read_timeout_s=1, api_max_streams=1) as api:
        handle = api.command(box, ["sleep", "600"], stdin=True)
        stalled = nested_error(write_stdin(api, handle, bytes(400_000)), 409, "conflict")
        assert stalled["reason"] == "stdin_full"
        with attached(api, handle) as socket:
            with open_socket(api, api.command(box, ["true"])) as second:
                assert second.until("error")["code"] == "too_many_attached_streams"
            api.process.terminate()
            assert socket.close_code() == 1012
            api.process.wait()
    stack.api.request("POST", f"/v1/sandboxes/{box}/processes/{handle['process_id']}:kill")


def test_input_is_neither_lost_nor_doubled_by_a_suspend_or_a_fork(stack, sandbox):
    api, data = stack.api, os.urandom(3 << 20)
    script = "until [ -e go ]; do sleep 0.2; done; sha256sum"
    handle = api.command(sandbox, ["sh", "-c", script], stdin=True)
    with attached(api, handle, "?writer=me") as socket:
        # The pipe is full, and more waits in the agent and in the api.
        socket.type(data[:1000], seq=0)
        socket.type(data[1000 : 1 << 20], seq=1)
        socket.until("input_accepted", seq=0)
        api.act(sandbox, "suspend")
        socket.until("backend_reconnecting")
        socket.type(data[1 << 20 : 2 << 20], seq=2)
        api.act(sandbox, "wake")
        socket.until("backend_reconnected")
        [child] = api.fork(sandbox)
        socket.type(data[2 << 20 :], seq=3)
        socket.send("close_stdin", seq=4)
        api.run(sandbox, "touch go")
        socket.until("process_exited")
    assert socket.output.split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert [e["seq"] for e in socket.events if e["type"] == "input_accepted"] == [0, 1, 2, 3]

    try:
        with attached(api, api.attach(child, handle["process_id"]), "?writer=me") as socket:
            taken = socket.events[-1]["input_bytes"]
            assert 1000 <= taken < 1 << 20
            socket.type(b"child")
            socket.send("close_stdin", seq=1)
            api.run(child, "touch go")
            socket.until("process_exited")
        expected = hashlib.sha256(data[:taken] + b"child").hexdigest()
        assert socket.output.split()[0].decode() == expected
    finally:
        api.delete(child)


def test_typing_wakes_a_sandbox_whose_rules_say_so(stack):
    sandbox = stack.api.create(idle_timeout="1h")
    try:
        with attached(stack.api, stack.api.command(sandbox, ["cat"], stdin=True)) as socket:
            stack.api.act(sandbox, "pause")
            socket.until("backend_reconnecting")
            assert stack.api.get(sandbox)["state"] == "paused"
            socket.type(b"hello")
            socket.until_output(b"hello")
    finally:
        stack.api.delete(sandbox)


def test_a_socket_follows_a_rollback(stack, sandbox):
    with attached(stack.api, stack.api.command(sandbox, ["cat"], stdin=True)) as socket:
        socket.type(b"kept ")
        socket.until_output(b"kept ")
        stack.api.act(sandbox, "checkpoint", {"name": "a"})
        socket.type(b"undone ")
        socket.until_output(b"undone ")
        stack.api.act(sandbox, "rollback", {"snapshot_name": "a", "auto_restart": True})
        socket.type(b"later")
        socket.until("resync_required")
        socket.send("close_stdin", seq=1)
        socket.until("process_exited")
    assert socket.output == b"kept undone kept later"


@pytest.mark.slow
def test_sockets_without_a_token_are_few_and_short_lived(stack, box):
    handle = stack.api.command(box, ["echo", "hi"])
    upgrade = (
        f"GET {handle['attach']['url']} HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\n"
        "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
    ).encode()
    with contextlib.ExitStack() as cleanup:
        peers = [
            cleanup.enter_context(connect(stack.api.data_plane_url, upgrade)) for _ in range(260)
        ]
        with attached(stack.api, handle) as socket:
            socket.until_output(b"hi\n")
        answers = [b"".join(iter(lambda peer=peer: peer.recv(4096), b"")) for peer in peers]
    assert sum(b"attach_deadline_exceeded" in answer for answer in answers) == 256
    assert sum(b"too_many_unauthenticated_sockets" in answer for answer in answers) == 4


def test_an_old_or_false_agent_gives_a_socket_a_clear_error(stack, sandbox):
    fake = FakeAgent(stack.api, sandbox)
    # One that hangs up is tried again, as after a restart.
    for mode in [*(mode for mode in QUICK_MODES if mode not in ("hangup", "half")), "old"]:
        fake.behave(mode)
        with open_socket(stack.api, terminal(stack.api, sandbox)) as socket:
            socket.close_code()
        assert socket.types() == ["error", "closed"], mode
        assert socket.events[0]["status"] == (400 if mode == "old" else 502), socket.events
        assert "\x1b" not in socket.events[0]["message"]
    assert "start it again" in socket.events[0]["message"]
