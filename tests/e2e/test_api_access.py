"""Every route, taken from the server's own table, with every credential that must not open it.

The paths name things that really exist. A new route is covered as it is. If it takes a new kind of
id, or a body that cannot be guessed from its schema, these tests fail until it is added below.
"""

import re
from dataclasses import dataclass

import pytest

from api_support import (
    NO_UUID,
    SSE,
    attach,
    flat_error,
    nested_error,
    new_tenant,
    tenant_with_cleanup,
)
from tenancy_support import ADMIN, PASSWORD, audit_log, new_key, new_project, new_user, org_path

UUID = "[0-9a-f]{8}-[0-9a-f-]{27}"
OPEN = {
    "GET /healthz",
    "GET /readyz",
    "GET /llms.txt",
    "GET /openapi-m1.json",
    "GET /openapi.json",
    "POST /auth/v1/sessions",
}
FOR_OPERATOR = {
    *(f"{method} {ADMIN}/orgs/{{org_id}}" for method in ("PATCH", "DELETE")),
    *(f"GET {ADMIN}/nodes{rest}" for rest in ("", "/{node_id}")),
    *(
        f"POST {ADMIN}/nodes/{{node_id}}:{verb}"
        for verb in ("cordon", "drain", "undrain", "terminate")
    ),
    f"POST {ADMIN}/orgs",
    f"PATCH {ADMIN}/orgs/{{org_id}}/quota",
    f"POST {ADMIN}/egress/ca:rotate",
    *(
        f"{method} {ADMIN}/warm-{rest}"
        for method in ("GET", "PUT")
        for rest in ("pools", "pool-policies")
    ),
    f"DELETE {ADMIN}/warm-pools/{{pool_id}}",
}
# These ids belong to no tenant.
SHARED = {"template_name", "tag", "digest", "node_id", "rest"}
# For required fields that a plain value of their type would not do for.
FIELDS = {
    "command": ["true"],
    "timeout": "1h",
    "url": "https://a.example.test",
    "allowed_surfaces": ["native"],
    "email": "a@example.test",
    "password": PASSWORD,
    "data_base64": "",
    "path": "/tmp/a",
    "old_path": "/tmp/a",
    "new_path": "/tmp/b",
    "port": 80,
    "rules": [],
}


@dataclass
class Route:
    method: str
    path: str
    scheme: str | None
    operation: dict
    body: object

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def names(self):
        return set(re.findall(r"\{(\w+)\}", self.path))

    def call(self, api, ids, **options):
        base = api.data_plane_url if self.scheme == "attach_token" else ""
        query = "?path=/tmp/a" if re.search("/files(/tar)?$", self.path) else ""
        return api.request(
            self.method, base + self.path.format(**ids) + query, self.body, **options
        )


def example(schemas, schema):
    if "$ref" in schema:
        schema = schemas[schema["$ref"].split("/")[-1]]
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
    if kind == "object":
        # A path is required in one of two forms, so no schema says that it is.
        paths = [name for name in schema.get("properties", {}) if name.endswith("path")]
        return {
            name: FIELDS[name] if name in FIELDS else example(schemas, schema["properties"][name])
            for name in schema.get("required", []) + paths
        }
    if kind == "array":
        return [example(schemas, schema["items"])]
    return {"string": "a", "integer": 1, "boolean": True}[kind]


@pytest.fixture(scope="module")
def routes(stack):
    document = stack.api.request("GET", "/openapi-full.json").expect(200)
    found = []
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            content = operation.get("requestBody", {}).get("content", {}).get("application/json")
            body = (
                example(document["components"]["schemas"], content["schema"]) if content else None
            )
            scheme = next((name for entry in operation["security"] for name in entry), None)
            found.append(Route(method.upper(), path, scheme, operation, body))
    assert {str(route) for route in found if not route.scheme} == OPEN
    return [route for route in found if route.scheme]


@pytest.fixture(scope="module")
def owner(stack):
    """An organization with one of everything in a project, as `ids`; none of which may change."""
    with tenant_with_cleanup(stack) as tenant:
        project = new_project(tenant, "closed")
        api = new_key(stack, tenant, project_id=project)
        sandbox = api.create()
        snapshot = api.act(sandbox, "snapshot")
        tenant.handle = api.command(sandbox, ["true"])
        assert attach(api, tenant.handle).status == 200
        secret = {"name": "a", "value": "b" * 16, "allowed_hosts": ["a.example.test"]}
        secret["scope"] = {"type": "project", "id": project}
        credential = api.request("POST", "/v1/credentials", secret).expect(201)
        preview = api.request("POST", f"/v1/sandboxes/{sandbox}/previews", {"port": 80})
        release = tenant.api.request("PUT", "/v1/templates/own/tags/a", {"source": "seed"})
        volume = api.request("POST", "/v1/volumes", {"size_mib": 16}).expect(202)["target_id"]
        volume_snapshot = api.request("POST", f"/v1/volumes/{volume}/snapshots").expect(201)
        recipe = {"origin": {"from_template": {"base": "no-such-template"}}}
        build = tenant.api.request("POST", "/v1/templates/seed/builds", {"recipe": recipe})
        tenant.ids = {
            "job_id": build.expect(202)["job_id"],
            "volume_id": volume,
            "volume_snapshot_id": volume_snapshot["id"],
            "org_id": tenant.org_id,
            "project_id": project,
            "user_id": new_user(stack, tenant.org_id).user_id,
            "key_id": api.key_id,
            "sandbox_id": sandbox,
            "operation_id": snapshot["id"],
            "snapshot_id": snapshot["result"]["snapshot_id"],
            "session_id": tenant.handle["session_id"],
            "process_id": tenant.handle["process_id"],
            "credential_id": credential["credential_reference_id"],
            "preview_id": preview.expect(201)["id"],
            "port": "80",
            "sha256": tenant.api.request("POST", "/v1/blobs", body=b"a").expect(201)["sha256"],
            "template_name": "seed",
            "tag": "latest",
            "digest": "0" * 64,
            "release_id": release.expect(200)["id"],
            "pool_id": NO_UUID,
            "node_id": stack.sql("SELECT id FROM nodes")[0][0],
            "rest": "a",
        }

        def state():
            paths = ["/v1/snapshots", "/v1/credentials", f"{ADMIN}/operations"]
            paths += [
                f"/v1/sandboxes/{sandbox}/{rest}" for rest in ("sessions", "previews", "ports")
            ]
            paths += ["/v1/volumes", "/v1/volume-snapshots"]
            paths += [f"{org_path(tenant)}/{rest}" for rest in ("users", "projects", "api-keys")]
            text = "".join(tenant.api.request("GET", path).body.decode() for path in paths)
            return re.findall(r'"(?:id|state|name|role|version)":"?[^,]*', text)

        before = state()
        yield tenant
        assert state() == before


def mistakes(routes, is_right):
    """All the routes that answer wrongly, so that one run shows them together."""
    assert routes
    return [str(route) for route in routes if not is_right(route)]


def test_no_route_opens_without_a_live_token_of_its_own_kind(stack, routes, owner):
    revoked, expired = (new_key(stack, owner) for _ in range(2))
    gone, disabled = (new_user(stack, owner.org_id, "organization_admin") for _ in range(2))
    of_disabled = new_key(stack, owner, user_id=disabled.user_id)
    other_surface = new_key(stack, owner, allowed_surfaces=["ecw"])
    dead = [revoked, expired, gone, disabled, of_disabled]
    for api in dead:
        api.request("GET", "/v1/sandboxes").expect(200)
    keys = f"{org_path(owner)}/api-keys"
    assert owner.api.request("DELETE", f"{keys}/{revoked.key_id}").status == 204
    stack.sql(f"UPDATE api_keys SET expires_at = now() WHERE id = '{expired.key_id}'")
    assert gone.request("DELETE", "/auth/v1/session").status == 204
    owner.api.request("PATCH", f"{ADMIN}/users/{disabled.user_id}", {"disabled": True}).expect(200)

    token = owner.handle["attach"]["token"]
    another = owner.api.attach(owner.ids["sandbox_id"], owner.ids["process_id"])
    try:
        for route in routes:
            if route.scheme != "attach_token":
                for wrong in (None, token, token[4:], *(api.token for api in dead)):
                    flat_error(route.call(stack.api, owner.ids, token=wrong), 401, "unauthorized")
                flat_error(route.call(other_surface, owner.ids), 403, "forbidden")
                continue
            for wrong, status, code in [
                (owner.api.token, 400, "invalid_request"),
                ("dpt_" + owner.api.token, 401, "unauthorized"),
                (another["attach"]["token"], 403, "forbidden"),
            ]:
                nested_error(route.call(stack.api, owner.ids, token=wrong), status, code)
            # A WebSocket may bring its token in its first frame, so there the handshake is missed.
            status = route.call(stack.api, owner.ids, token=None).status
            assert status == 401 or (route.path.endswith("/attach") and status == 400), route
    finally:
        stack.sql(
            f"DELETE FROM sessions WHERE id = '{another['session_id'][5:]}';"
            f"DELETE FROM users WHERE id IN ('{gone.user_id}', '{disabled.user_id}');"
            f"DELETE FROM api_keys WHERE id IN ('{expired.key_id}', '{other_surface.key_id}')"
        )


def test_admin_routes_refuse_members_and_keys_and_record_it(stack, routes, owner):
    tenant = new_tenant(stack)
    ids = {**owner.ids, "org_id": tenant.org_id}
    admins = [route for route in routes if route.path.startswith("/admin/")]
    assert admins == [route for route in routes if route.scheme == "admin_login"]
    admin_id = tenant.api.request("GET", "/auth/v1/me").expect(200)["user"]["id"]
    callers = [new_user(stack, tenant.org_id), new_key(stack, tenant, user_id=admin_id)]
    for api in callers:
        assert mistakes(admins, lambda route, api=api: route.call(api, ids).status == 403) == []
    assert len(audit_log(tenant.api, "outcome=refused")) == len(callers) * len(admins)

    operators = [route for route in admins if "x-platform-role" in route.operation]
    assert FOR_OPERATOR <= set(map(str, operators))
    assert mistakes(operators, lambda route: route.call(tenant.api, ids).status == 403) == []
    observer = new_user(stack, tenant.org_id, "organization_admin", "observer")
    for route in operators:
        reads_nodes = str(route).startswith(f"GET {ADMIN}/nodes")
        assert route.call(observer, ids).status == (200 if reads_nodes else 403), route


def looks_missing(route, api, ids, own=()):
    """Whether the answer is a 404, and the very one that ids of nothing get."""
    nothing = {
        name: id if name in own else re.sub(UUID, NO_UUID, re.sub("[0-9a-f]{64}", "0" * 64, id))
        for name, id in ids.items()
    }
    for headers in ({}, SSE):
        theirs, nobodys = (route.call(api, each, headers=headers) for each in (ids, nothing))
        if not (theirs.status == nobodys.status == 404):
            print(route, theirs, nobodys)
            return False
        if {**theirs.json, "request_id": ""} != {**nobodys.json, "request_id": ""}:
            print(route, theirs, nobodys)
            return False
    return True


def test_what_another_organization_has_looks_missing(stack, routes, owner):
    stranger = new_tenant(stack)
    owned = [
        route
        for route in routes
        if route.names - SHARED
        and route.scheme != "attach_token"
        and "x-platform-role" not in route.operation
    ]
    assert mistakes(owned, lambda route: looks_missing(route, stranger.api, owner.ids)) == []

    # Nor does a path of one's own lead to them.
    ids = {**owner.ids, "org_id": stranger.org_id}
    below = [route for route in owned if route.names > {"org_id"}]
    assert mistakes(below, lambda route: looks_missing(route, stranger.api, ids, ["org_id"])) == []
    ids["project_id"] = new_project(stranger, "own")
    own = ["org_id", "project_id"]
    below = [route for route in owned if route.names > set(own)]
    assert mistakes(below, lambda route: looks_missing(route, stranger.api, ids, own)) == []


def test_what_another_project_has_looks_missing(stack, routes, owner):
    owned = [route for route in routes if route.names - SHARED and route.scheme == "token"]
    member = new_user(stack, owner.org_id)
    key = new_key(stack, owner, project_id=owner.org_id)
    try:
        for api in (member, key):
            assert mistakes(owned, lambda r, api=api: looks_missing(r, api, owner.ids)) == []
            body = {"snapshot_id": owner.ids["snapshot_id"]}
            flat_error(api.request("POST", "/v1/sandboxes", body), 404, "not_found")
            assert shown_to(api, routes, owner, "token") <= {"org_id"}
    finally:
        stack.sql(
            f"DELETE FROM users WHERE id = '{member.user_id}';"
            f"DELETE FROM api_keys WHERE id = '{key.key_id}'"
        )


def shown_to(api, routes, owner, *schemes):
    """The kinds of the owner's ids that appear in any list."""
    text = ""
    for route in routes:
        if route.method == "GET" and route.scheme in schemes and not route.names:
            text += route.call(api, {}).body.decode()
    uuids = {name: id[-36:] for name, id in owner.ids.items() if len(id) >= len(NO_UUID)}
    return {name for name, id in uuids.items() if id in text} - SHARED


def test_no_list_shows_another_organizations(stack, routes, owner):
    schemes = ("token", "admin_login")
    assert shown_to(owner.api, routes, owner, *schemes) >= {"sandbox_id", "snapshot_id", "key_id"}
    assert shown_to(new_tenant(stack).api, routes, owner, *schemes) == set()
