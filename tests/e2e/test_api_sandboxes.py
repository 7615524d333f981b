"""Sandboxes, operations, idempotency keys and pages."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from api_support import (
    MISSING,
    SSE,
    connect,
    flat_error,
    replica,
    sse_fields,
    tenant_with_cleanup,
)


@pytest.fixture
def api(tenant):
    """A client of an organization that has nothing yet."""
    return tenant.api


def create_failed(api, **fields):
    accepted = api.request("POST", "/v1/sandboxes", {**MISSING, **fields}).expect(202)
    api.wait(accepted["operation_id"])
    return accepted


def listed(api, query=""):
    return [item["id"] for item in api.request("GET", f"/v1/sandboxes?{query}").expect(200)["data"]]


def test_a_sandbox_from_create_to_delete(stack, tenant, tmp_path):
    name = "'; DROP TABLE sandboxes; -- é\n"
    metadata = {"text": "1", "number": -(2**63), "flag": True}
    body = {
        "template": "seed:latest",
        "runtime": "fc",
        "name": name,
        "env": {"SECRET": "hunter3"},
        "metadata": metadata,
        "resources": {"vcpu": 1},
        "network_policy": {"egress": {"default_action": "deny"}},
        "unknown": "is ignored",
    }
    with replica(stack, tmp_path, api_hold_ms=60000) as api:
        api.token = tenant.api.token
        accepted = api.request("POST", "/api/v1/sandboxes", body).expect(202)
        id, operation = accepted["sandbox_id"], accepted["operation"]
        assert operation == api.wait(accepted["operation_id"])
        assert (operation["kind"], operation["target_id"]) == ("create_sandbox", id)
        assert (operation["result"]["state"], operation["result"]["action"]) == ("running", None)

        response = api.request("GET", f"/v1/sandboxes/{id}")
        sandbox = response.expect(200)
        assert (sandbox["name"], sandbox["metadata"]) == (name, metadata)
        assert sandbox["runtime"] == stack.status()["runtime"]
        assert sandbox["resources"] == {"vcpu": 1, "memory_mib": 512, "disk_mib": 8192}
        assert sandbox["requested_resources"] == {"vcpu": 1, "memory_mib": None, "disk_mib": None}
        assert [condition["status"] for condition in sandbox["conditions"]] == ["true", "true"]
        assert b"hunter3" not in response.body
        [variant] = api.request("GET", "/v1/templates/seed").expect(200)["variants"]
        assert variant["content_hash"] == sandbox["template_digest"]

        deleted = api.request("DELETE", f"/v1/sandboxes/{id}").expect(202)["operation"]
        assert (deleted["result"]["state"], deleted["result"]["action"]) == ("deleted", "delete")
        flat_error(api.request("GET", f"/v1/sandboxes/{id}"), 404, "not_found")
        flat_error(api.request("DELETE", f"/v1/sandboxes/{id}"), 404, "not_found")
        assert listed(api) == []


@pytest.mark.parametrize(
    "template, reason",
    [("nothing", "template_has_no_release"), ("seed:nothing", "template_release_not_found")],
)
def test_a_missing_release_fails_the_operation(api, template, reason):
    accepted = create_failed(api, template=template)
    operation = api.wait(accepted["operation_id"])
    assert (operation["state"], operation["result"]) == ("failed", None)
    assert operation["terminal_error_code"] == "failed_precondition"
    assert operation["terminal_error"]["reason"] == reason

    path = f"/v1/sandboxes/{accepted['sandbox_id']}"
    sandbox = api.request("GET", path).expect(200)
    assert sandbox["state"] == "failed" and "nothing" in sandbox["failure_reason"]
    for response in (
        api.request("POST", f"{path}/commands", {"command": ["true"]}),
        api.request("GET", f"{path}/processes"),
    ):
        details = flat_error(response, 409, "conflict")
        assert list(details.items()) == [("reason", "sandbox_not_running"), ("state", "failed")]


def test_operation_events_come_as_pages_and_as_a_stream(api):
    path = f"/v1/operations/{create_failed(api)['operation_id']}/events"
    first = api.request("GET", f"{path}?limit=2").expect(200)
    second = api.request("GET", f"{path}?cursor={first['next_cursor']}").expect(200)
    events = first["data"] + second["data"]
    types = ["operation.created", "operation.claimed", "operation.failed"]
    assert [event["event_type"] for event in events] == types

    stream = api.request("GET", path, headers=SSE)
    assert sse_fields(stream, "event") == types and sse_fields(stream, "id") == ["1", "2", "3"]
    assert [json.loads(data) for data in sse_fields(stream, "data")] == events
    for last, rest in [("2", ["3"]), ("3", []), ("99", [])]:
        resumed = api.request("GET", path, headers={**SSE, "Last-Event-ID": last})
        assert resumed.status == 200 and sse_fields(resumed, "id") == rest
    bad = api.request("GET", path, headers={**SSE, "Last-Event-ID": "-1"})
    flat_error(bad, 400, "invalid_request")


def test_lifecycle_events_follow_a_sandbox_to_its_deletion(api):
    id = create_failed(api)["sandbox_id"]
    path = f"/v1/sandboxes/{id}/lifecycle-events"
    head = f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {api.token}\r\n\r\n"
    with connect(api.url, head.encode()) as peer, peer.makefile() as lines:
        assert "event: operation.failed\n" in lines
        api.delete(id)
        rest = lines.read().splitlines()
    types = [line.split(".")[1] for line in rest if line.startswith("event: ")]
    assert types == ["created", "claimed", "completed"]

    ids = [line[4:] for line in rest if line.startswith("id: ")]
    assert sse_fields(api.request("GET", path, headers={"Last-Event-ID": ids[0]}), "id") == ids[1:]


@pytest.mark.parametrize("key", [None, "", "k" * 1025, "é"])
def test_a_missing_or_bad_idempotency_key_is_refused(api, key):
    flat_error(api.request("POST", "/v1/sandboxes", MISSING, key=key), 400, "invalid_request")
    assert listed(api) == []


def test_a_key_replays_its_request_and_no_other(stack, api):
    def post(text, client=api):
        return client.request("POST", "/v1/sandboxes", body=text, key="k\t" * 511 + "kk")

    def ids(response):
        return response.expect(202)["sandbox_id"], response.json["operation_id"]

    text = '{"template":"no-such-template","env":{"A":"1","B":"2"}}'
    first = ids(post(text))
    same = '{ "env": {"B": "2", "A": "1"}, "name": null, "template": "no-such-template" }'
    assert ids(post(same)) == first
    flat_error(post(text.replace("2", "3")), 409, "idempotency_conflict")
    assert listed(api) == [first[0]]
    with tenant_with_cleanup(stack) as other:
        assert ids(post(text, other.api)) != first

    path = f"/v1/sandboxes/{first[0]}"
    deletion = ids(api.request("DELETE", path, key="d"))
    api.wait(deletion[1])
    assert ids(api.request("DELETE", path, key="d")) == deletion
    assert ids(post(text)) == first

    stack.sql(f"UPDATE idempotency_keys SET expires_at = now() WHERE result_id = '{first[1][3:]}'")
    later = ids(post(text))
    assert later != first
    conflict = api.request("DELETE", f"/v1/sandboxes/{later[0]}", key="d")
    flat_error(conflict, 409, "idempotency_conflict")


def test_concurrent_replays_make_one_sandbox(api):
    def post(index):
        return api.request("POST", "/v1/sandboxes", {**MISSING, "name": str(index % 2)}, key="k")

    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(post, range(32)))
    assert sorted(response.status for response in responses) == [202] * 16 + [409] * 16
    [id] = listed(api)
    assert {response.json["sandbox_id"] for response in responses if response.status == 202} == {id}


def test_the_quota_is_exact_and_a_refusal_spends_no_key(stack, tenant, tmp_path):
    with replica(stack, tmp_path, sandbox_quota=2, api_hold_ms=0) as api:
        api.token = tenant.api.token

        def post(index):
            return api.request("POST", "/v1/sandboxes", {"template": "seed"}, key=str(index))

        with ThreadPoolExecutor(8) as pool:
            responses = list(pool.map(post, range(8)))
        statuses = [response.status for response in responses]
        assert sorted(statuses) == [202] * 2 + [429] * 6
        accepted, refused = statuses.index(202), statuses.index(429)
        flat_error(responses[refused], 429, "quota_exceeded")
        assert "Retry-After" not in responses[refused].headers
        assert "operation" not in post(accepted).expect(202)

        api.delete(responses[accepted].json["sandbox_id"])
        post(refused).expect(202)


def test_pages_are_newest_first_and_stable_while_the_list_changes(api):
    ids = [create_failed(api)["sandbox_id"] for _ in range(6)][::-1]
    page = api.request("GET", "/v1/sandboxes?limit=2").expect(200)
    cursor = page["next_cursor"]
    assert [item["id"] for item in page["data"]] == ids[:2]
    api.delete(ids[1])
    create_failed(api)
    page = api.request("GET", f"/v1/sandboxes?limit=4&cursor={cursor}").expect(200)
    assert [item["id"] for item in page["data"]] == ids[2:] and page["next_cursor"] is None

    for path in [
        *(f"/v1/sandboxes?limit={limit}" for limit in ("-1", "65536", "1.0", "x")),
        *(f"/v1/sandboxes?cursor={bad}" for bad in ("x", cursor[:-1], "pc1_" + "A" * 5000 + ".A")),
        f"/v1/sandboxes/{ids[0]}/sessions?cursor={cursor}",
    ]:
        flat_error(api.request("GET", path), 400, "invalid_request")


def test_a_page_is_cut_by_count_and_by_size(stack, tenant):
    api, where = tenant.api, f"WHERE org_id = '{tenant.org_id}'"
    stack.sql(
        "INSERT INTO sandboxes (id, org_id, state, template, vcpus, memory_mib, disk_mib) "
        f"SELECT gen_random_uuid(), '{tenant.org_id}', 'failed', 'seed', 1, 1, 1 "
        "FROM generate_series(1, 1001)"
    )
    try:
        assert [len(listed(api, f"limit={n}")) for n in (0, 65535)] == [100, 1000]
        stack.sql(
            f"UPDATE sandboxes SET metadata = json_build_object('a', repeat('x', 9000)) {where}"
        )
        first = api.request("GET", "/v1/sandboxes?limit=1000")
        assert 7 << 20 < len(first.body) <= 8 << 20
        rest = listed(api, f"limit=1000&cursor={first.json['next_cursor']}")
        assert len({item["id"] for item in first.json["data"]} | set(rest)) == 1001
    finally:
        stack.sql(f"DELETE FROM sandboxes {where}")


def test_lists_filter_by_state_template_name_and_metadata(api):
    odd = "a&b=' %"
    one = create_failed(api, template="gone:v1", metadata={"n": 1, "k": odd})["sandbox_id"]
    two = create_failed(api, name="two", metadata={"n": "1", "ok": True})["sandbox_id"]
    running = api.create()
    assert listed(api, "state=running") == [running]
    for query, expected in [
        ("state=failed", [two, one]),
        ("state=paused,failed&state=running", [running, two, one]),
        ("template=gone", [one]),
        ("template=gone:v1", [one]),
        ("template=gone:v2", []),
        ("name=two", [two]),
        ("metadata.n=1", [two, one]),
        ("metadata.n=1&metadata=ok%3Dtrue", [two]),
        (f"metadata.k={quote(odd)}", [one]),
        ("metadata.n=1&state=running", []),
    ]:
        assert listed(api, query) == expected, query
    for query in ("state=runing", "metadata=n", "metadata.n=1&metadata.n=2"):
        flat_error(api.request("GET", f"/v1/sandboxes?{query}"), 400, "invalid_request")
