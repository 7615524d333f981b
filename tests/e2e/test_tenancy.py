"""Organizations, users, projects and keys, from their making to their end."""

import json
import uuid

import pytest

from api_support import MISSING, NO_UUID, SEED, administrator, flat_error, new_tenant
from cli_support import text
from harness import REPO_DIR
from tenancy_support import (
    ADMIN,
    PASSWORD,
    audit_log,
    client,
    listed,
    log_in,
    new_key,
    new_project,
    new_user,
    org_path,
)


@pytest.fixture(scope="module")
def operator(stack):
    return administrator(stack)


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def test_an_operator_sets_a_team_up_and_takes_it_away(stack, operator):
    name, email = unique("team"), unique("lead") + "@example.test"
    org = operator.request("POST", f"{ADMIN}/orgs", {"name": name}).expect(201)
    path = f"{ADMIN}/orgs/{org['id']}"
    flat_error(operator.request("POST", f"{ADMIN}/orgs", {"name": name}), 409, "conflict")
    body = {"email": f" {email.upper()} ", "password": PASSWORD, "role": "organization_admin"}
    user = operator.request("POST", f"{path}/users", body).expect(201)
    assert (user["email"], user["org_id"], user["platform_role"]) == (email, org["id"], "none")

    lead = client(stack, log_in(stack, email).expect(200)["token"])
    assert listed(lead, f"{ADMIN}/orgs") == listed(lead, "/v1/projects") == [org["id"]]
    sandbox = lead.request("POST", "/v1/sandboxes", MISSING).expect(202)["sandbox_id"]
    assert lead.get(sandbox)["user_id"] == user["id"]

    # The operator oversees it through the admin routes, and cannot enter it.
    flat_error(operator.request("GET", f"/v1/sandboxes/{sandbox}"), 404, "not_found")
    assert sandbox in listed(operator, f"{ADMIN}/sandboxes")
    assert listed(operator, f"{ADMIN}/sandboxes?org_id={org['id']}") == [sandbox]
    [create] = listed(operator, f"{ADMIN}/operations?org_id={org['id']}")
    assert operator.request("GET", f"{ADMIN}/operations/{create}").json["target_id"] == sandbox

    assert flat_error(operator.request("DELETE", path), 409, "conflict") == {"reason": "not_empty"}
    lead.finish(operator.request("DELETE", f"{ADMIN}/sandboxes/{sandbox}"))
    assert operator.request("DELETE", path).status == 204
    flat_error(lead.request("GET", "/auth/v1/me"), 401, "unauthorized")
    flat_error(operator.request("GET", f"{path}/users"), 404, "not_found")
    events = audit_log(operator, f"org_id={org['id']}")
    assert [(event["action"], event["actor"]) for event in events if event["outcome"] == "ok"] == [
        ("org.create", "root@local"),
        ("user.create", "root@local"),
        ("login.create", email),
        ("sandbox.delete", "root@local"),
        ("org.delete", "root@local"),
    ]


def test_nobody_raises_their_own_rights_or_leaves_nobody_in_charge(stack, operator):
    me = operator.request("GET", "/auth/v1/me").expect(200)
    root, home = f"{ADMIN}/users/{me['user']['id']}", me["org"]["id"]
    colleague = new_user(stack, home, "organization_admin")
    own = f"{ADMIN}/users/{colleague.user_id}"
    observer = f"{ADMIN}/users/{new_user(stack, home, 'organization_admin', 'observer').user_id}"
    for method, path, body in [
        ("PATCH", own, {"platform_role": "operator"}),
        ("PATCH", observer, {"password": PASSWORD}),
        ("PATCH", root, {"password": PASSWORD}),
        ("DELETE", root, None),
    ]:
        flat_error(colleague.request(method, path, body), 403, "forbidden")
    operator.request("PATCH", observer, {"password": PASSWORD}).expect(200)
    assert colleague.request("DELETE", observer).status == 204
    for body in ({"role": "member"}, {"disabled": True}, {"platform_role": "none"}):
        flat_error(operator.request("PATCH", root, body), 409, "conflict")
    flat_error(operator.request("DELETE", root), 409, "conflict")
    flat_error(operator.request("DELETE", f"{ADMIN}/orgs/{home}"), 409, "conflict")

    operator.request("PATCH", own, {"platform_role": "operator"}).expect(200)
    colleague.request("GET", f"{ADMIN}/nodes").expect(200)
    assert operator.request("PATCH", own, {"role": "member"}).json["platform_role"] == "none"
    flat_error(colleague.request("GET", f"{ADMIN}/nodes"), 403, "forbidden")
    assert operator.request("DELETE", own).status == 204

    tenant = new_tenant(stack)
    [only] = listed(tenant.api, f"{org_path(tenant)}/users")
    flat_error(tenant.api.request("DELETE", f"{ADMIN}/users/{only}"), 409, "conflict")
    raised = operator.request("PATCH", f"{ADMIN}/users/{only}", {"platform_role": "operator"})
    flat_error(raised, 400, "invalid_request")


def test_a_new_password_ends_the_other_logins(stack):
    tenant, email = new_tenant(stack), unique("user") + "@example.test"
    body = {"email": email, "password": PASSWORD}
    user = tenant.api.request("POST", f"{org_path(tenant)}/users", body).expect(201)
    here, there = (client(stack, log_in(stack, email).expect(200)["token"]) for _ in range(2))
    key = new_key(stack, tenant, user_id=user["id"])

    change = {"current_password": PASSWORD, "new_password": "another long password"}
    flat_error(key.request("POST", "/auth/v1/password", change), 403, "forbidden")
    guess = {**change, "current_password": "guess"}
    flat_error(here.request("POST", "/auth/v1/password", guess), 403, "forbidden")
    assert here.request("POST", "/auth/v1/password", change).status == 204
    assert [api.request("GET", "/auth/v1/me").status for api in (here, there, key)] == [
        200,
        401,
        200,
    ]
    log_in(stack, email).expect(401)
    log_in(stack, email, change["new_password"]).expect(200)

    tenant.api.request("PATCH", f"{ADMIN}/users/{user['id']}", {"password": PASSWORD}).expect(200)
    here.request("GET", "/auth/v1/me").expect(401)
    stored = str(stack.sql(f"SELECT * FROM audit_events WHERE org_id = '{tenant.org_id}'"))
    assert "wrong_password" in stored
    assert not any(word in stored for word in (*change.values(), "guess", "scrypt", key.token))


def test_a_project_holds_its_sandboxes_their_forks_and_their_snapshots(stack, tenant):
    project = new_project(tenant, "red")
    path, in_red = f"{org_path(tenant)}/projects/{project}", {"X-Space-Project": "red"}
    member = new_user(stack, tenant.org_id)
    membership = f"{path}/members/{member.user_id}"
    flat_error(member.request("POST", "/v1/sandboxes", SEED, headers=in_red), 404, "not_found")
    for _ in range(2):
        assert tenant.api.request("PUT", membership).status == 204
    assert listed(tenant.api, f"{path}/members") == [member.user_id]
    key = new_key(stack, tenant, user_id=member.user_id, project_id=project)

    parent = member.finish(member.request("POST", "/v1/sandboxes", SEED, headers=in_red))[
        "target_id"
    ]
    [child] = tenant.api.fork(parent)
    snapshot = key.snapshot(parent)
    copy = member.create(snapshot_id=snapshot)
    shared = member.request("POST", "/v1/sandboxes", MISSING).expect(202)["sandbox_id"]
    for sandbox in (parent, child, copy):
        found = key.get(sandbox)
        assert (found["project_id"], found["user_id"]) == (project, member.user_id)
    assert listed(member, "/v1/sandboxes") == [shared, copy, child, parent]
    assert listed(member, "/v1/sandboxes", headers={"X-Space-Project": "default"}) == [shared]
    assert listed(key, "/v1/sandboxes") == [copy, child, parent]

    assert tenant.api.request("DELETE", membership).status == 204
    assert listed(member, "/v1/sandboxes") == [shared]
    flat_error(key.request("GET", "/v1/sandboxes"), 401, "unauthorized")

    for sandbox in (parent, child, copy):
        tenant.api.delete(sandbox)
    flat_error(tenant.api.request("DELETE", path), 409, "conflict")
    assert tenant.api.request("DELETE", f"/v1/snapshots/{snapshot}").status == 204
    assert tenant.api.request("DELETE", path).status == 204
    assert tenant.api.request("GET", f"{org_path(tenant)}/api-keys").expect(200) == []
    default = f"{org_path(tenant)}/projects/{tenant.org_id}"
    flat_error(tenant.api.request("DELETE", default), 409, "conflict")


def test_bad_input_names_its_field(stack):
    tenant = new_tenant(stack)
    key = {"name": "a", "allowed_surfaces": ["native"]}
    user = {"email": "a@example.test", "password": PASSWORD}
    for path, body, field in [
        ("projects", {"name": "a b"}, "name"),
        ("projects", {"name": tenant.org_id}, "name"),
        ("users", {**user, "email": "a\x1b@example.test"}, "email"),
        ("users", {**user, "password": "short"}, "password"),
        ("users", {**user, "role": "root"}, "role"),
        ("api-keys", {**key, "expires_at": "tomorrow"}, "expires_at"),
        ("api-keys", {**key, "expires_at": "2001-01-01T00:00:00Z"}, None),
    ]:
        response = tenant.api.request("POST", f"{org_path(tenant)}/{path}", body)
        assert flat_error(response, 400, "invalid_request").get("field") == field
    assert audit_log(tenant.api) == []


def test_a_create_from_before_policies_were_stored_is_still_replayed(stack, tenant):
    """That release left these two fields out of a request's digest."""
    first = tenant.api.request("POST", "/v1/sandboxes", MISSING, key="k").expect(202)
    closed = {"egress": {"default_action": "deny"}}
    again = {**MISSING, "network_policy": closed, "auto_lifecycle": {}}
    flat_error(
        tenant.api.request("POST", "/v1/sandboxes", again, key="k"), 409, "idempotency_conflict"
    )

    stack.sql(
        "UPDATE idempotency_keys SET expires_at = (SELECT applied_at + interval '23 h'"
        f" FROM schema_migrations WHERE version = 3) WHERE org_id = '{tenant.org_id}'"
    )
    replay = tenant.api.request("POST", "/v1/sandboxes", again, key="k").expect(202)
    assert replay["operation_id"] == first["operation_id"]
    for other in ({"name": "b"}, {"network_policy": {"egress": {"default_action": "allow"}}}):
        response = tenant.api.request("POST", "/v1/sandboxes", {**again, **other}, key="k")
        flat_error(response, 409, "idempotency_conflict")


def test_old_rows_get_a_project_and_old_administrators_keep_their_rights(stack):
    """In a schema of its own, which is rolled back."""
    files = sorted((REPO_DIR / "libshared/db/migrations").glob("*.sql"))
    first, second = NO_UUID[:-1] + "1", NO_UUID[:-1] + "2"
    rows = stack.sql(
        "BEGIN; CREATE SCHEMA earlier; SET LOCAL search_path = earlier;"
        + "".join(file.read_text() for file in files[:7])
        + f"INSERT INTO orgs VALUES ('{first}', 'default'), ('{second}', 'other');"
        "INSERT INTO users SELECT uuid7(), id, name || ' ' || role, role, '' FROM orgs,"
        " unnest('{member,organization_admin}'::text[]) role;"
        "INSERT INTO sandboxes (id, org_id, template, vcpus, memory_mib, disk_mib)"
        " SELECT id, id, 'seed', 2, 512, 100 FROM orgs;"
        "INSERT INTO snapshots (id, org_id, sandbox_id, kind)"
        " SELECT id, id, id, 'manual' FROM orgs;"
        + "".join(file.read_text() for file in files[7:])
        + "SELECT email, platform_role, sees_project(id, org_id), usage_of(org_id, org_id)"
        " FROM users ORDER BY email; ROLLBACK"
    )
    usage = "(1,2,512,712,1)"
    assert rows == [
        ["default member", "none", "t", usage],
        ["default organization_admin", "operator", "t", usage],
        ["other member", "none", "t", usage],
        ["other organization_admin", "observer", "t", usage],
    ]


def test_the_command_administers_a_team(stack, operator):
    org, email = unique("team"), unique("lead") + "@example.test"
    line = f"{PASSWORD}\r\n".encode()

    def run(token, *args, project="", **options):
        env = {"SPACE_API_TOKEN": token, "SPACE_PROJECT": project}
        return text(stack, *args, env=env, **options)

    root = operator.token
    run(root, "org", "create", org)
    run(root, "user", "create", "--org", org, "--role", "admin", email, input=line)
    quota = run(root, "quota", "set", "--org", org, "vcpus=8", "memory=4G").splitlines()
    assert quota[2].split() == ["vcpus", "0", "8"] and quota[3].split() == ["memory", "0", "4G"]

    lead = log_in(stack, email).expect(200)["token"]
    assert run(lead, "whoami") == f"{email}, admin in {org}"
    project = run(lead, "project", "create", "red")
    run(lead, "project", "add", "red", email)
    assert email in run(lead, "user", "ls", "--project", "red")
    run(lead, "quota", "set", "--project", "red", "sandboxes=0")
    refused = stack.cli(
        "create", env={"SPACE_API_TOKEN": lead, "SPACE_PROJECT": "red"}, check=False
    )
    assert b"the project over its quota of 0 sandboxes" in refused.stderr

    made = json.loads(
        run(lead, "key", "create", "ci", "--project", "red", "--expires", "1d", "--json")
    )
    assert made["api_key"]["project_id"] == project and made["api_key"]["expires_at"]
    assert run(made["secret"], "project", "ls", "-q") == project
    run(lead, "passwd", input=line + b"another long password\n")
    run(root, "user", "update", "--org", org, "--disable", email)
    assert "disabled" in run(root, "user", "ls", "--org", org)

    lines = run(root, "audit", "--org", org, "--since", "1h", "-f", "action=project", "--json")
    actions = [json.loads(line)["action"] for line in lines.splitlines()]
    assert actions == ["project.create", "project.add_member"]
    assert "user.update" in run(root, "audit", "--org", org).splitlines()[-1]
    assert run(root, "org", "rm", org) == org
