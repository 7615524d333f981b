"""Every route of E2B's dialect, taken from the server's own table, with credentials that must not
open it; and the limits and audit that it shares with the native API."""

import base64
import hashlib
import re
import time
from urllib.parse import urlencode

import pytest

from api_support import new_tenant, replica, tenant_with_cleanup
from e2b_control_support import Control, native_id, refusal
from tenancy_support import audit_log, new_project, new_user, org_path

BODY = {"timeout": 1, "pausedRetentionSeconds": 3600}
STAT = "/filesystem.Filesystem/Stat"


@pytest.fixture(scope="module")
def routes(stack):
    """Each security scheme's methods and paths."""
    document = stack.api.request("GET", "/openapi-e2b.json", token=None).expect(200)
    found = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            scheme = next((name for entry in operation.get("security", []) for name in entry), None)
            found.setdefault(scheme, []).append((method.upper(), path))
    return found


@pytest.fixture(scope="module")
def owner(stack):
    """An organization with two sandboxes and a snapshot in a project, none of which may change."""
    with tenant_with_cleanup(stack) as tenant:
        tenant.control = Control(stack, tenant, project_id=new_project(tenant, "closed"))
        tenant.box, tenant.other = (tenant.control.create(timeout=3600) for _ in "ab")
        tenant.id = tenant.box["sandboxID"]
        tenant.control.post(tenant.id, "snapshots", name="kept").expect(201)
        tenant.snapshot = tenant.api.request("GET", "/v1/snapshots").expect(200)["data"][0]["id"]

        def state():
            paths = ("/v2/sandboxes", "/snapshots")
            return [tenant.control.request("GET", path).expect(200) for path in paths]

        before = state()
        yield tenant
        assert state() == before


def call(control, method, path, sandbox_id, **headers):
    path = re.sub(r"\{\w+\}", "a", path.replace("{sandboxID}", sandbox_id))
    return control.request(method, path, None if method == "GET" else BODY, **headers)


def anonymous(api, method, path, body=None, **headers):
    return api.request(method, path, body, headers=headers, token=None, key=None)


def test_the_control_plane_needs_a_key_for_its_surface(stack, routes, owner):
    native_only = Control(stack, owner, allowed_surfaces=["native"])
    assert len(routes["apiKey"]) > 15
    for method, path in routes["apiKey"]:
        for key in ("", "e2b_" + "0" * 64, "nonsense", owner.box["envdAccessToken"]):
            refusal(call(owner.control, method, path, owner.id, **{"x-api-key": key}), 401)
        assert "ecw" in refusal(call(native_only, method, path, owner.id), 403)
    refused = audit_log(owner.api, "outcome=refused")
    assert len(refused) == len(routes["apiKey"])
    assert all(event["action"].startswith("request.e2b_") for event in refused)

    bare = {"x-api-key": owner.control.native.token}
    owner.control.request("GET", f"/sandboxes/{owner.id}", **bare).expect(200)


@pytest.mark.parametrize("outsider", ["organization", "project"])
def test_an_outsider_finds_nothing(stack, routes, owner, outsider):
    if outsider == "organization":
        control = Control(stack, new_tenant(stack))
    else:
        control = Control(stack, owner, project_id=new_project(owner, "another"))
    by_id = [route for route in routes["apiKey"] if "{sandboxID}" in route[1]]
    assert len(by_id) > 10
    for method, path in by_id:
        refusal(call(control, method, path, owner.id), 404)

    assert control.ids() == []
    assert control.request("GET", f"/snapshots?sandboxID={owner.id}").expect(200) == []
    for name in ("kept", owner.snapshot):
        refusal(control.request("POST", "/v2/sandboxes", {"templateID": name}), 404)
        refusal(control.request("DELETE", f"/templates/{name}"), 404)


def test_the_data_plane_needs_the_sandbox_s_own_token(stack, routes, owner):
    assert len(routes["accessToken"]) > 15
    for method, path in routes["accessToken"]:
        for name in ({"e2b-sandbox-id": owner.id}, {"host": f"49983-{owner.id}.example.test"}):
            for token in ("", owner.other["envdAccessToken"], owner.control.key):
                headers = {**name, "x-access-token": token, "x-api-key": owner.control.key}
                response = anonymous(stack.api, method, path, {}, **headers)
                # A stream carries its error in its last frame.
                assert response.status == 401 or b"unauthenticated" in response.body, response


def test_a_request_finds_its_sandbox_in_four_ways_on_any_replica(stack, owner, tmp_path):
    token = owner.box["envdAccessToken"]
    owner.control.native.run(native_id(owner.id), "echo -n mine >/tmp/whose")
    digest = hashlib.sha256(f"/tmp/whose:read::{token}".encode()).digest()
    signature = "v1_" + base64.b64encode(digest).decode().rstrip("=")
    with replica(stack, tmp_path) as api:

        def read(headers, **query):
            path = "/files?" + urlencode({"path": "/tmp/whose", **query})
            return anonymous(api, "GET", path, **headers)

        named = [{"e2b-sandbox-id": owner.id}, {"host": f"49983-{owner.id}.example.test"}, {}]
        for name in named:
            assert read({**name, "x-access-token": token}).body == b"mine"
            assert read(name, signature=signature).body == b"mine"
        refusal(read({"e2b-sandbox-id": owner.other["sandboxID"]}, signature=signature), 401)

        # Forgeries are soon refused unexamined, and hold up no URL that is in use.
        start = time.monotonic()
        statuses = [read({}, signature="v1_forged").status for _ in range(100)]
        assert set(statuses) <= {401, 429}
        assert statuses.count(401) <= 33 + 32 * (time.monotonic() - start)
        assert read({}, signature=signature).body == b"mine"

    with replica(stack, tmp_path, api_token_secret="another") as api:
        headers = {"x-access-token": token}
        assert anonymous(api, "POST", STAT, {"path": "/"}, **headers).status == 401


def test_quotas_and_the_request_rate_are_the_organization_s(stack, tenant):
    operator = new_user(stack, new_tenant(stack).org_id, "organization_admin", "operator")
    control = Control(stack, tenant)

    def limit(**limits):
        operator.request("PATCH", f"{org_path(tenant)}/quota", limits).expect(200)

    box = control.create()
    limit(sandboxes=1, snapshots=0)
    assert "quota" in refusal(control.request("POST", "/sandboxes", {"templateID": "base"}), 429)
    for verb in ("fork", "snapshots"):
        assert "quota" in refusal(control.post(box["sandboxID"], verb), 429)
    tenant.api.request("POST", "/v1/sandboxes", {"template": "base"}).expect(429)

    limit(requests_per_second=1)
    token = {"x-access-token": box["envdAccessToken"]}
    start = time.monotonic()
    responses = [
        response
        for _ in range(10)
        for response in (
            control.get(box["sandboxID"]),
            control.native.request("GET", "/v1/sandboxes"),
            anonymous(stack.api, "POST", STAT, {"path": "/"}, **token),
        )
    ]
    limit(requests_per_second=None)
    statuses = [response.status for response in responses]
    assert set(statuses) <= {200, 429}
    assert statuses.count(200) <= 1 + time.monotonic() - start


def test_what_is_not_served_is_refused_by_name(stack, owner):
    assert "teams" in refusal(owner.control.request("GET", "/teams"), 400)
    assert "GET" in refusal(owner.control.request("PUT", "/snapshots", {}), 405)
    refusal(owner.control.get("no-such-id"), 404)
    body = {"templateID": "base", "volumeMounts": {"/data": "data"}}
    assert "volumeMounts" in refusal(owner.control.request("POST", "/sandboxes", body), 400)
    for query in (
        "state=gone",
        "order=up",
        "limit=0",
        "nextToken=a",
        "startedAfter=a",
        "metadata=a",
    ):
        message = refusal(owner.control.request("GET", f"/v2/sandboxes?{query}"), 400)
        assert query.partition("=")[0] in message
