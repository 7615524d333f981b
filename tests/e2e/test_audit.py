"""The audit log misses no change, cannot be rewritten, and can be read in every way."""

import json

import pytest

from api_support import NO_UUID, flat_error, new_tenant, replica
from harness import eventually
from tenancy_support import ADMIN, audit_log, listed, new_key, org_path

EVENTS = f"{ADMIN}/audit-events"


def test_an_event_says_who_did_what_from_where(stack):
    tenant = new_tenant(stack)
    user = tenant.api.request("GET", "/auth/v1/me").expect(200)["user"]
    key = new_key(stack, tenant, name='it\'s "ours"')
    rules, deny = {"rules": [{"domain": "a.example.test"}]}, f"{org_path(tenant)}/egress-deny"
    tenant.api.request("PUT", deny, rules, headers={"x-request-id": "one"}).expect(200)
    key.request("PUT", deny, rules).expect(403)
    tenant.api.request("PATCH", f"{ADMIN}/templates/none", {}).expect(404)
    assert tenant.api.request("DELETE", f"{org_path(tenant)}/api-keys/{key.key_id}").status == 204

    events = audit_log(tenant.api)
    assert [(event["action"], event["outcome"], event["actor"]) for event in events] == [
        ("api_key.create", "ok", user["email"]),
        ("egress_deny.update", "requested", user["email"]),
        ("egress_deny.update", "ok", user["email"]),
        ("egress_deny.update", "refused", 'it\'s "ours"'),
        ("template_defaults.update", "requested", user["email"]),
        ("template_defaults.update", "failed", user["email"]),
        ("api_key.revoke", "ok", user["email"]),
    ]
    asked = events[1]
    assert (asked["user_id"], asked["peer"], asked["request_id"]) == (
        user["id"],
        "127.0.0.1",
        "one",
    )
    assert asked["details"]["body"] == rules
    assert events[0]["target_id"] == events[3]["key_id"] == events[6]["target_id"] == key.key_id


def test_a_change_that_cannot_be_recorded_is_not_made(stack):
    tenant = new_tenant(stack)
    path = org_path(tenant)
    stack.sql(
        "ALTER TABLE audit_events ADD CONSTRAINT test_outage"
        f" CHECK (org_id <> '{tenant.org_id}') NOT VALID"
    )
    try:
        tenant.api.request("POST", f"{path}/projects", {"name": "a"}).expect(500)
        tenant.api.request("PUT", f"{path}/egress-deny", {"rules": [{"ip": "192.0.2.1"}]}).expect(
            500
        )
    finally:
        stack.sql("ALTER TABLE audit_events DROP CONSTRAINT test_outage")
    assert listed(tenant.api, f"{path}/projects") == [tenant.org_id]
    assert tenant.api.request("GET", f"{path}/egress-deny").expect(200)["rules"] == []


def test_pages_filters_and_the_export_agree(stack):
    tenant = new_tenant(stack)
    api = tenant.api
    stack.sql(
        "INSERT INTO audit_events (at, org_id, action, host, sandbox_id, count)"
        f" SELECT timestamptz '2100-01-01Z' + n * interval '1 s', '{tenant.org_id}',"
        f" 'credential.use', 'h' || n % 3, CASE WHEN n % 100 = 0 THEN '{NO_UUID}'::uuid END, n"
        " FROM generate_series(1, 1200) n"
    )

    def export(query=""):
        response = api.request("GET", f"{EVENTS}:export?{query}")
        assert (response.status, response.headers["Content-Type"]) == (200, "application/jsonl")
        return [json.loads(line) for line in response.body.splitlines()]

    paged, cursor = [], ""
    while cursor is not None:
        page = api.request("GET", f"{EVENTS}?limit=400&cursor={cursor}").expect(200)
        paged, cursor = paged + page["data"], page["next_cursor"]
    assert [event["count"] for event in paged] == list(range(1200, 0, -1))
    assert export() == paged[::-1] and export("order=desc") == paged

    for query, expected in [
        ("host=H1&action=credential", range(1, 1201, 3)),
        (f"sandbox_id=sbx_{NO_UUID}&outcome=ok", range(100, 1201, 100)),
        ("since=2100-01-01T00:00:05Z&until=2100-01-01T01:00:09%2B01:00", range(5, 9)),
        ("action=credential.refused", []),
        ("target_id=%27%20OR%20true", []),
    ]:
        assert export(query) == audit_log(api, query)
        assert [event["count"] for event in export(query)] == list(expected), query
    for query in ("hots=a", "since=yesterday", "host=a&host=b", "user_id=1", "cursor=x"):
        flat_error(api.request("GET", f"{EVENTS}?{query}"), 400, "invalid_request")
    stranger = new_tenant(stack).api
    flat_error(stranger.request("GET", f"{EVENTS}?org_id={tenant.org_id}"), 404, "not_found")


def test_only_age_removes_an_event(stack, tmp_path):
    tenant = new_tenant(stack)
    stack.sql(
        "INSERT INTO audit_events (at, org_id, action, count)"
        f" SELECT now() - n * interval '1 day', '{tenant.org_id}', 'org.update', n"
        " FROM unnest(ARRAY[31, 29, 1]) n"
    )
    where = f"WHERE org_id = '{tenant.org_id}'"
    for statement in (
        f"UPDATE audit_events SET actor = 'another' {where}",
        f"DELETE FROM audit_events {where}",
        "TRUNCATE audit_events",
    ):
        with pytest.raises(AssertionError, match="append-only"):
            stack.sql(statement)
    with replica(stack, tmp_path, audit_retention_days=30):
        eventually(lambda: [event["count"] for event in audit_log(tenant.api)] == [29, 1])
