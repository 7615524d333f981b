"""How a session's WebSocket ends when its client or its command is at fault."""

import time

from harness import eventually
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


def test_a_missing_directory_is_not_taken_for_a_missing_session(stack, sandbox):
    with open_socket(stack.api, stack.api.command(sandbox, ["true"], cwd="/missing")) as socket:
        error = socket.next()
    assert (error["code"], error["status"]) == ("process_not_started", 404)
