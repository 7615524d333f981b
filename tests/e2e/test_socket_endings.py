"""How a session's WebSocket or stream ends when its client or its command is at fault."""

import contextlib
import http.client
import time
from urllib.parse import urlsplit

import pytest

from harness import eventually
from harness.vms import metric
from harness.waiting import SLOWNESS
from terminals_support import open_socket


def test_revoking_ends_a_socket_that_reads_no_output(stack, sandbox):
    api = stack.api
    session = api.command(sandbox, ["yes"], stdin=True)
    process = f"/v1/sandboxes/{sandbox}/processes/{session['process_id']}"

    def written():
        time.sleep(SLOWNESS)
        return api.run(sandbox, ["grep", "wchar", f"/proc/{pid}/io"]).stdout

    def another_may_write():
        with open_socket(api, api.request("POST", f"{process}:attach").json) as other:
            return other.next()["type"] == "attached"

    with open_socket(api, session, max_queue=1) as socket:
        pid = socket.until("process_started")["pid"]
        eventually(lambda: written() == written(), 60)
        api.request("DELETE", f"/v1/sandboxes/{sandbox}/sessions/{session['session_id']}").expect(
            200
        )
        eventually(another_may_write, 10)
        assert socket.until("closed")["reason"] == "revoked"
    api.request("POST", f"{process}:kill").expect(200)


def revoke(api, sandbox, session):
    api.request("DELETE", f"/v1/sandboxes/{sandbox}/sessions/{session['session_id']}").expect(200)


def test_revoking_ends_an_event_stream_that_is_not_read(stack, sandbox):
    api, session = stack.api, stack.api.command(sandbox, ["yes"])

    def written():
        time.sleep(SLOWNESS)
        return api.run(sandbox, ["grep", "wchar", f"/proc/{pid}/io"]).stdout

    with api.events(session) as stream:
        pid = next(event for event in stream if event.type == "process_started").data["pid"]
        eventually(lambda: written() == written(), 60)
        streams = metric(stack, "api", "space_api_streams")
        revoke(api, sandbox, session)
        eventually(lambda: written() != written(), 20)
        assert metric(stack, "api", "space_api_streams") < streams
    api.request("POST", f"/v1/sandboxes/{sandbox}/processes/{session['process_id']}:kill").expect(
        200
    )


@pytest.mark.slow
def test_streams_learn_of_a_revocation_whose_message_was_lost(stack, sandbox):
    api, base = stack.api, f"/v1/sandboxes/{sandbox}"
    command = api.command(sandbox, ["sleep", "600"])
    watch = api.request("POST", f"{base}/file-watch-sessions", {"path": "/etc"}).expect(201)
    with api.events(command) as output, api.events(watch) as changes:
        assert next(output).type == next(changes).type == "attached"
        time.sleep(3 * SLOWNESS)  # past their first looks, which need no message
        streams, bare = metric(stack, "api", "space_api_streams"), sandbox.removeprefix("sbx_")
        stack.sql(f"UPDATE sessions SET state = 'revoked' WHERE sandbox_id = '{bare}'")
        eventually(lambda: metric(stack, "api", "space_api_streams") <= streams - 2, 60)
        for stream in (output, changes):
            assert list(stream)[-1].data == {"type": "closed", "reason": "revoked"}


def test_a_revoked_upload_of_input_delivers_no_more(stack, sandbox):
    api = stack.api
    session = api.command(sandbox, ["sh", "-c", "cat > /tmp/typed"], stdin=True)

    def typed():
        return api.run(sandbox, ["cat", "/tmp/typed"]).stdout

    connection = http.client.HTTPConnection(urlsplit(api.data_plane_url).netloc, timeout=60)
    with contextlib.closing(connection):
        connection.putrequest("POST", f"/v1/sessions/{session['session_id']}/stdin")
        connection.putheader("Authorization", f"Bearer {session['attach']['token']}")
        connection.putheader("Content-Length", len("before" + "after"))
        connection.endheaders(b"before")
        eventually(lambda: typed() == b"before")
        revoke(api, sandbox, session)
        time.sleep(3 * SLOWNESS)
        connection.send(b"after")
        assert connection.getresponse().status == 401
    assert typed() == b"before"


def test_a_missing_directory_is_not_taken_for_a_missing_session(stack, sandbox):
    with open_socket(stack.api, stack.api.command(sandbox, ["true"], cwd="/missing")) as socket:
        error = socket.next()
    assert (error["code"], error["status"]) == ("process_not_started", 404)
