"""Names, tags, tenancy and pools' bookkeeping. The releases here are other names for `seed`."""

import pytest

from api_support import administrator, flat_error, new_tenant
from cli_support import text
from harness import eventually
from templates_support import create_error, pools_of, tag, variants
from tenancy_support import ADMIN, audit_log, new_key, new_project, new_user


def remove(api, path, **options):
    return api.request("DELETE", f"/v1/templates/{path}", **options)


def test_tags_and_releases_come_and_go(tenant):
    api = tenant.api
    digest = variants(api, "seed")["seed:latest"]["content_hash"]
    release = tag(api, "mine:v1", "seed").expect(200)
    assert (release["content_hash"], release["tags"], release["shared"]) == (digest, ["v1"], False)
    moved = api.request("PUT", f"{ADMIN}/template-releases/{release['id']}/tag", {"tag": "v2"})
    assert moved.expect(200)["tags"] == ["v1", "v2"]
    assert tag(api, "mine:v2", f"mine@sha256:{digest[:12]}").expect(200) == moved.json
    listed = api.request("GET", f"{ADMIN}/template-releases?template_name=mine").expect(200)
    assert listed["data"] == [moved.json]
    assert create_error(api, "mine")["reason"] == "template_release_not_found"

    assert [remove(api, f"mine/tags/{name}").status for name in ("v1", "v2", "v2")] == [
        204,
        204,
        404,
    ]
    assert list(variants(api, "mine")) == [f"mine@sha256:{digest}"]
    assert remove(api, f"mine/releases/{digest[:12]}").status == 204
    assert variants(api, "mine") == {}
    assert [remove(api, "mine", key=key).status for key in "aab"] == [204, 204, 404]
    flat_error(remove(api, "other", key="a"), 409, "idempotency_conflict")
    actions = [event["action"].removeprefix("template.") for event in audit_log(api)]
    assert actions == ["tag"] * 3 + ["untag"] * 2 + ["delete_release", "delete"]


def test_an_administrator_describes_a_template_before_it_has_a_release(tenant):
    api, path = tenant.api, f"{ADMIN}/templates"
    policy = {"egress": {"default_action": "allow"}}
    body = {"name": "mine", "description": "Ours; 'really' ☺", "network_policy": policy}
    made = api.request("POST", path, body).expect(201)
    assert made["network_policy"]["egress"]["default_action"] == "allow"
    flat_error(api.request("POST", path, body), 409, "conflict")
    assert made in api.request("GET", path).expect(200)["data"]
    assert (
        api.request("GET", "/v1/templates/mine").expect(200)["description"] == body["description"]
    )
    assert "description" not in api.request("PATCH", f"{path}/mine", {"description": ""}).expect(
        200
    )
    flat_error(api.request("PATCH", f"{path}/seed", {"description": "x"}), 403, "forbidden")
    assert api.request("DELETE", f"{path}/mine").status == 204
    flat_error(api.request("GET", f"{path}/mine"), 404, "not_found")


def test_a_template_is_its_organizations_unless_an_operator_shares_it(stack, tenant):
    stranger, operator = new_tenant(stack).api, administrator(stack)
    digest = tag(tenant.api, "private", "seed").expect(200)["content_hash"]
    assert b"private" not in stranger.request("GET", "/v1/templates").body
    for response in (
        stranger.request("GET", "/v1/templates/private"),
        stranger.request("GET", f"{ADMIN}/templates/private"),
        tag(stranger, "copy", f"private@sha256:{digest}"),
        remove(stranger, "private"),
    ):
        flat_error(response, 404, "not_found")
    assert "no template" in create_error(stranger, "private")["message"]

    confined = new_key(stack, tenant, project_id=new_project(tenant, "web"))
    for api in (new_user(stack, tenant.org_id), confined):
        assert list(variants(api, "private")) == ["private:latest"]
        flat_error(tag(api, "seed", "private"), 403, "forbidden")
        flat_error(remove(api, "private"), 403, "forbidden")
    tag(new_key(stack, tenant), "private:ci", "private").expect(200)

    flat_error(tag(tenant.api, "common", "seed", "?shared=true"), 403, "forbidden")
    for label in ("latest", "v1"):
        tag(operator, f"common:{label}", "seed", "?shared=true").expect(200)
    try:
        flat_error(remove(tenant.api, "common"), 403, "forbidden")
        tag(tenant.api, "common", "private").expect(200)
        for api, is_shared in ((tenant.api, False), (stranger, True)):
            found = {name: each["shared"] for name, each in variants(api, "common").items()}
            assert found == {"common:latest": is_shared, "common:v1": True}
    finally:
        assert remove(operator, "common?shared=true").status == 204
    for response in (
        remove(operator, "seed?shared=true"),
        tag(operator, "seed", "seed", "?shared=true"),
    ):
        assert flat_error(response, 409, "conflict") == {"reason": "template_builtin"}


def test_a_stock_template_that_is_missing_names_its_command(tenant):
    for name in ("code-runtime", "browser"):
        assert f"spaceport template install {name}" in create_error(tenant.api, name)["message"]
    assert tag(tenant.api, "base:v1", "base").expect(200)["template_name"] == "base"
    flat_error(tag(tenant.api, "other", "base"), 404, "not_found")
    assert "base" in create_error(tenant.api, "base")["message"]


POOL = {"template_name": "seed", "vcpu": 1, "memory_mib": 128, "target_ready_slots": 0}
POLICY = {"template_name": "seed", "vcpu": 1, "memory_mib": 128, "retain_releases": 1}
POLICY |= {"min_ready_slots": 0, "max_ready_slots": 0}


def test_bad_requests_name_their_fault(stack):
    operator = administrator(stack)
    pools, policies = f"{ADMIN}/warm-pools", f"{ADMIN}/warm-pool-policies"
    for path, body, status, word in [
        ("/v1/templates/a/tags/-x", {"source": "seed"}, 400, "tag"),
        ("/v1/templates/a/tags/x", {"source": "a/b"}, 400, "source"),
        ("/v1/templates/a/tags/x?shared=1", {"source": "seed"}, 400, "shared"),
        (pools, {**POOL, "vcpu": 0}, 400, "vcpu"),
        (pools, {**POOL, "target_ready_slots": 1001}, 400, "target_ready_slots"),
        (pools, {**POOL, "disk_mib": 1}, 400, "too small"),
        (pools, {**POOL, "content_hash": "0" * 12}, 404, "no release"),
        (pools, {**POOL, "target": 1}, 422, "target"),
        (policies, {**POLICY, "min_ready_slots": 1}, 400, "max_ready_slots"),
        (policies, {**POLICY, "template_name": "none"}, 404, "template"),
    ]:
        response = operator.request("PUT", path, body)
        assert (response.status, word in response.json["message"]) == (status, True), response


def test_a_template_stays_while_a_pool_or_a_policy_uses_it(stack, tenant):
    api, operator = tenant.api, administrator(stack)
    digest = tag(api, "mine", "seed").expect(200)["content_hash"]
    mine = {"template_name": "mine", "org_id": tenant.org_id}
    pool = operator.request("PUT", f"{ADMIN}/warm-pools", POOL | mine).expect(200)
    assert operator.request("PUT", f"{ADMIN}/warm-pools", POOL | mine).json["id"] == pool["id"]
    for path in ("mine", f"mine/releases/{digest}"):
        assert flat_error(remove(api, path), 409, "conflict") == {"reason": "template_in_use"}
    assert operator.request("DELETE", f"{ADMIN}/warm-pools/{pool['id']}").status == 204
    assert [each["enabled"] for each in pools_of(operator, tenant.org_id)] == [False]

    def put_policy(**fields):
        return operator.request("PUT", f"{ADMIN}/warm-pool-policies", POLICY | mine | fields)

    put_policy().expect(200)
    [pool] = eventually(lambda: pools_of(operator, tenant.org_id))
    assert (pool["managed_by"], pool["enabled"]) == ("policy", True)
    flat_error(remove(api, "mine"), 409, "conflict")
    sizes = (129, 130, 131, 132)
    statuses = [put_policy(memory_mib=size, retain_releases=16).status for size in sizes]
    for size in (128, *sizes):
        put_policy(memory_mib=size, enabled=False).expect(200)
    assert statuses == [200, 200, 200, 409]
    eventually(lambda: pools_of(operator, tenant.org_id) == [])
    assert remove(api, "mine").status == 204


def test_the_command_tags_lists_and_removes(stack, tenant):
    def cli(*args, api=tenant.api):
        return text(stack, *args, env={"SPACE_API_TOKEN": api.token})

    assert cli("template", "tag", "seed", "mine") == "mine:latest"
    cli("template", "tag", "mine", "mine:v1")
    assert cli("template", "ls", "-q", "mine").split() == ["mine:latest", "mine:v1"]
    rows = [line.split() for line in cli("template", "ls").splitlines()]
    assert {(row[0], row[-1]) for row in rows} >= {("mine", "organization"), ("seed", "shared")}
    cli("template", "rm", "mine:v1")
    assert '"mine:v1"' not in cli("template", "inspect", "mine")

    operator = administrator(stack)
    cli("pool", "set", "--org", tenant.org_id, "mine", "0-2", "-m", "128M", api=operator)
    eventually(lambda: "policy" in cli("pool", "ls", api=operator))
    with pytest.raises(AssertionError, match="an operator must disable"):
        cli("template", "rm", "mine")
    cli("pool", "set", "--org", tenant.org_id, "mine", "0", "-m", "128M", api=operator)
    cli("template", "rm", "-f", "mine", "mine")
    with pytest.raises(AssertionError, match="is not NAME"):
        cli("template", "rm", "../sandboxes")
