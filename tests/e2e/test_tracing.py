"""A request's id and trace context follow its work through the queue and the services."""

import json
import uuid

import pytest

from fault_support import creates_queued
from harness import eventually
from secrets_support import create
from survival_support import calls_by_channel


def new_trace():
    """Headers, and the two fields that log lines get from them."""
    fields = {"request_id": f"test-{uuid.uuid4()}", "trace_id": uuid.uuid4().hex}
    parent = f"00-{fields['trace_id']}-00f067aa0ba902b7-01"
    return {"x-request-id": fields["request_id"], "traceparent": parent}, fields


def logged(stack, service, **fields):
    lines = (json.loads(line) for line in stack.log(service).splitlines() if line.endswith("}"))
    return [line for line in lines if fields.items() <= line.items()]


def stored(stack, sandbox, verb):
    bare = sandbox.removeprefix("sbx_")
    return stack.sql(
        f"SELECT request_id, traceparent FROM operations WHERE sandbox_id = '{bare}' "
        f"AND verb = '{verb}'"
    )


def test_a_create_keeps_its_ids_across_the_queue_and_the_next_request_has_its_own(stack):
    api = stack.api
    headers, fields = new_trace()
    with creates_queued(stack):
        made = api.request("POST", "/v1/sandboxes", {"template": "seed"}, headers=headers)
    sandbox = api.finish(made)["target_id"]
    assert stored(stack, sandbox, "create") == [list(headers.values())]
    eventually(lambda: logged(stack, "scheduler", verb="create", **fields))
    assert logged(stack, "vm-manager", message="sandbox started", **fields)

    malformed = {"x-request-id": "no spaces", "traceparent": headers["traceparent"].upper() + "-"}
    response = api.request("DELETE", f"/v1/sandboxes/{sandbox}", headers=malformed)
    api.finish(response)
    [[request_id, parent]] = stored(stack, sandbox, "delete")
    assert request_id == response.headers["x-request-id"] and request_id.startswith("req_")
    trace_id = parent.split("-")[1]
    assert len(trace_id) == 32 and trace_id != fields["trace_id"]
    [line] = logged(stack, "vm-manager", message="sandbox deleted", request_id=request_id)
    assert line["trace_id"] == trace_id


@pytest.mark.slow
def test_every_service_logs_the_ids_of_either_dialect(new_stack):
    stack = new_stack(env={"SPACE_LOG_LEVEL": "debug", "SPACE_WARM_POOL_SIZE": 0})
    api = stack.api
    headers, fields = new_trace()
    body = {"templateID": "seed"}
    api.request("POST", "/sandboxes", body, headers={**headers, "X-API-Key": stack.token}).expect(
        201
    )
    for service in ("api", "scheduler", "vm-manager", "store", "gateway"):
        eventually(lambda: logged(stack, service, **fields))  # noqa: B023

    headers, fields = new_trace()
    create(api, "traced", headers=headers)
    assert logged(stack, "broker", **fields)


@pytest.mark.slow
def test_work_that_follows_from_a_request_has_its_ids_and_other_work_its_own(stack, sandbox):
    api = stack.api
    headers, fields = new_trace()
    forked = api.finish(api.submit(sandbox, "fork", {"count": 1}, headers=headers))
    child = forked["result"]["results"][0]["sandbox_id"].removeprefix("sbx_")
    assert logged(stack, "vm-manager", sandbox=child, **fields)

    [[operation]] = stack.sql(
        f"SELECT enqueue_operation('{child}', uuid7(), 'delete', '{{}}', 'stack')"
    )
    fields = {"request_id": f"auto_{operation}", "trace_id": operation.replace("-", "")}
    eventually(lambda: logged(stack, "vm-manager", message="sandbox deleted", **fields))


@pytest.mark.slow
def test_a_wake_that_an_e2b_call_causes_has_its_ids(stack):
    api, key = stack.api, {"X-API-Key": stack.token}
    body = {"templateID": "seed", "timeout": 600, "autoResume": {"enabled": True}}
    made = api.request("POST", "/sandboxes", body, headers=key).expect(201)
    path = f"/sandboxes/{made['sandboxID']}"
    assert api.request("POST", f"{path}/pause", {}, headers=key).status == 204
    headers, _ = new_trace()
    access = {"X-Access-Token": made["envdAccessToken"]}
    assert api.request("GET", "/health", headers={**headers, **access}).status == 204
    assert stored(stack, made["sandboxID"], "wake") == [list(headers.values())]
    assert api.request("DELETE", path, headers=key).status == 204


@pytest.mark.slow
def test_a_server_in_a_guest_gets_no_ids_of_ours(stack, sandbox):
    server = (
        "import http.server as h\n"
        "class Echo(h.BaseHTTPRequestHandler):\n"
        "    def do_GET(self):\n"
        "        self.send_response(200); self.end_headers()\n"
        "        self.wfile.write(str(self.headers).lower().encode())\n"
        "h.HTTPServer(('', 8000), Echo).serve_forever()"
    )
    script = 'python3 -c "$0" >/dev/null & until curl -s localhost:8000; do sleep 1; done'
    assert stack.api.run(sandbox, ["timeout", "300", "sh", "-c", script, server]).exit_code == 0
    reply = calls_by_channel(stack.api, sandbox)["proxy"]()
    assert reply.status == 200, reply
    seen = reply.body
    assert b"host:" in seen and b"traceparent" not in seen and b"x-request-id" not in seen
