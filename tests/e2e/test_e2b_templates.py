"""E2B's catalogue of templates, tags and uploads. test_e2b_builds.py runs the builds."""

import json
import re

import pytest

from api_support import NO_UUID, administrator
from e2b_assets_support import SURFACES, new_team
from e2b_control_support import refusal
from templates_support import tag, variants
from tenancy_support import audit_log, new_key, new_project

HASH = "0123456789abcdef" * 4


@pytest.fixture
def team(stack):
    """With a template `app`, made in the native dialect."""
    with new_team(stack) as made:
        tag(made.api, "app", "seed").expect(200)
        yield made


def test_python_finds_and_tags_a_template(py, team):
    @team.drive(py).run
    async def _(sdk):
        names = ("app", "app:default", "base", "app:v1", "none")
        assert [await sdk.Template.exists(n) for n in names] == [True, True, True, False, False]
        assert await sdk.Template.alias_exists("app")

        given = await sdk.Template.assign_tags("app", ["v1", "stable"])
        assert given.tags == ["v1", "stable"]
        again = await sdk.Template.assign_tags(f"app:{given.build_id}", "v2")
        await sdk.Template.remove_tags("app", ["stable", "never-there"])
        tags = {t.tag: t.build_id for t in await sdk.Template.get_tags("app")}
        assert tags == dict.fromkeys(("default", "latest", "v1", "v2"), again.build_id)

        for target, why in (("app:v9", "404"), ("none", "404"), ("seed", "403"), ("a/b", "teams")):
            with sdk.raises(sdk.TemplateException, why):
                await sdk.Template.assign_tags(target, "x")
        with sdk.raises(sdk.TemplateException, "400.*tags"):
            await sdk.Template.assign_tags("app", "no spaces")

    assert set(variants(team.api, "app")) == {"app:latest", "app:v1", "app:v2"}
    assert len(audit_log(team.tenant.api, "action=template.untag")) == 1


def test_python_lists_and_deletes_templates(py_new, team):
    waiting = team.api.request("POST", "/v3/templates", {"name": "app:v2", "maxCpuCount": 4})
    waiting_id = waiting.expect(202)["buildID"]
    team.api.request("POST", "/v3/templates", {"name": "bare"}).expect(202)

    @team.drive(py_new).run
    async def _(sdk):
        pages = sdk.Template.list(limit=1)
        [app], [bare] = await pages.next_items(), await pages.next_items()
        assert not pages.has_next
        assert (app.template_id, app.build_status, app.build_count) == ("app", "ready", 2)
        assert (bare.build_status, bare.cpu_count, bare.memory_mb) == ("waiting", 2, 1024)
        assert not await sdk.Template.exists("bare")

        info = await sdk.Template.get_info("app")
        assert (info.public, info.default_build.build_id) == (False, app.build_id)
        assert (await sdk.Template.get_info("bare")).default_build is None
        assert (await sdk.Template.get_info("base")).is_default

        pages = sdk.Template.list_builds("app", limit=1)
        [newest], [oldest] = await pages.next_items(), await pages.next_items()
        assert (newest.build_id, newest.max_cpu_count, newest.tags) == (waiting_id, 4, [])
        assert oldest.tags == ["default", "latest"]
        for only in ({"tags": ["default", "x"]}, {"statuses": ["ready", "error"]}):
            assert await sdk.Template.list_builds("app", **only).next_items() == [oldest]

        assert [await sdk.Template.delete("app") for _ in range(2)] == [True, False]
        with sdk.raises(sdk.TemplateNotFoundException):
            await sdk.Template.get_info("app")
        with sdk.raises(sdk.TemplateNotFoundException):
            await sdk.Template.list_builds("app").next_items()

    assert team.api.request("GET", "/v1/templates/app").status == 404


def test_javascript_finds_and_tags_a_template(js, team):
    team.drive(js).run("""
        assert.equal(await Template.exists('app'), true)
        assert.equal(await Template.aliasExists('none'), false)
        const { buildId } = await Template.assignTags('app:default', ['v1', 'v2'])
        await Template.removeTags('app', 'v2')
        const tags = await Template.getTags('app')
        assert.deepEqual(tags.map((t) => t.tag), ['default', 'latest', 'v1'])
        assert.ok(tags.every((t) => t.buildId === buildId && t.createdAt.getFullYear() > 2020))
        await raises(TemplateError, /no such/, Template.assignTags('none', 'v1'))
        await raises(BuildError, /memoryMB/,
            Template.build(Template().fromBaseImage(), 'app', { memoryMB: 1 << 24 }))
    """)


@pytest.mark.slow
def test_a_snapshot_exists_and_is_deleted_as_a_template(py_one, team):
    @team.drive(py_one).run
    async def _(sdk):
        box = await sdk.Sandbox.create()
        made = await box.create_snapshot(name="saved")
        await box.kill()
        assert await sdk.Template.exists("saved")
        assert [await sdk.Template.delete(made.snapshot_id) for _ in range(2)] == [True, False]
        assert not await sdk.Template.exists("saved")


@pytest.mark.slow
def test_the_cli_lists_publishes_and_deletes(stack, e2b_cli, team):
    def listed():
        found = json.loads(e2b_cli.run("template", "list", "--format", "json").stdout)
        return {template["templateID"]: template["public"] for template in found}

    team.drive(e2b_cli)
    assert listed() == {"app": False}
    refused = e2b_cli.run("template", "publish", "app", "--yes", check=False)
    assert refused.returncode == 1 and "operator's login" in refused.stderr
    e2b_cli.run("template", "delete", "app", "--yes")
    assert "No templates" in e2b_cli.run("template", "list").stdout

    operator = administrator(stack)
    tag(operator, "for-all", "seed").expect(200)
    e2b_cli.env["E2B_API_KEY"] = f"e2b_{operator.token}"
    for verb, status in (("publish", 200), ("unpublish", 404)):
        e2b_cli.run("template", verb, "for-all", "--yes")
        assert listed()["for-all"] is (verb == "publish")
        assert team.api.request("GET", "/templates/aliases/for-all").status == status
    unowned = operator.request("PATCH", "/v2/templates/seed", {"public": False})
    assert "not the organization's own" in refusal(unowned, 403)
    e2b_cli.run("template", "delete", "for-all", "--yes")


def test_an_upload_url_is_for_one_hash_of_one_organization(stack, team):
    def offer(api):
        return api.request("GET", f"/templates/app/files/{HASH}").expect(201)

    def put(url):
        return team.api.request("PUT", url, body=b"a tar", token=None)

    first = offer(team.api)
    url = first["url"]
    assert not first["present"] and url.startswith(stack.api_url)
    for forged in (url.replace(HASH, HASH[::-1]), url.replace("expires=", "expires=9"), url[:-1]):
        assert "not for this upload" in refusal(put(forged), 401)
    assert "expired" in refusal(put(re.sub(r"expires=\d+", "expires=1000", url)), 401)
    assert put(url).status == 200
    assert offer(team.api)["present"]
    [event] = audit_log(team.tenant.api, "action=blob.upload")

    with new_team(stack) as other:
        assert not offer(other.api)["present"]
        build = other.api.request("POST", "/v3/templates", {"name": "app"}).expect(202)["buildID"]
        steps = [{"type": "COPY", "args": ["a", "/a"], "filesHash": HASH}]
        started = other.api.request("POST", f"/v2/templates/app/builds/{build}", {"steps": steps})
        assert "step 1 (COPY a /a) have not been uploaded" in refusal(started, 400)

    assert team.api.request("DELETE", f"/v1/blobs/{event['target_id']}").status == 204
    assert not offer(team.api)["present"]


def test_only_an_organizations_administrators_change_its_templates(stack, team):
    build = team.api.request("POST", "/v3/templates", {"name": "app"}).expect(202)["buildID"]
    status = f"/templates/app/builds/{build}/status"
    assert team.api.request("GET", status).expect(200)["status"] == "waiting"
    reads = ("/v2/templates/app", "/templates/app/tags", "/templates/app/builds")
    changes = (
        ("POST", f"/v2/templates/app/builds/{build}", {}),
        ("GET", status, None),
        ("POST", "/templates/tags", {"target": "app", "tags": ["x"]}),
        ("DELETE", "/templates/tags", {"name": "app", "tags": ["default"]}),
        ("PATCH", "/v2/templates/app", {"public": True}),
        ("DELETE", "/templates/app", None),
    )
    project = new_project(team.tenant, "apart")
    member = new_key(stack, team.tenant, allowed_surfaces=SURFACES, project_id=project)
    with new_team(stack) as other:
        assert other.api.request("GET", "/templates").expect(200) == []
        for path in (*reads, "/templates/aliases/app"):
            member.request("GET", path).expect(200)
            refusal(other.api.request("GET", path), 404)
        for change in changes:
            refusal(member.request(*change), 403)
            refusal(other.api.request(*change), 404)
    refusal(member.request("POST", "/v3/templates", {"name": "new"}), 403)
    refusal(member.request("GET", f"/templates/app/files/{HASH}"), 403)
    shared = member.request("GET", "/default-templates").expect(200)
    assert "seed" in [template["templateID"] for template in shared]


def test_a_build_that_cannot_be_run_is_refused_with_the_cause(team):
    for body, why in (
        ({}, "NAME or NAME:TAG"),
        ({"name": "team/app"}, "teams"),
        ({"name": "app", "teamID": "t"}, "teams"),
        ({"name": "app", "tags": [1]}, "`tags`"),
        ({"name": "app", "cpuCount": 0}, "cpuCount"),
        ({"name": "app", "memoryMB": 1024, "maxMemoryMB": 512}, "maxMemoryMB"),
        ({"name": "app", "minFreeDiskMb": -1}, "minFreeDiskMb"),
    ):
        assert why in refusal(team.api.request("POST", "/v3/templates", body), 400)

    build = team.api.request("POST", "/v3/templates", {"name": "app"}).expect(202)["buildID"]
    aws = {"type": "aws", "awsAccessKeyId": "a", "awsSecretAccessKey": "b", "awsRegion": "x/y"}
    for body, why in (
        ({"fromImage": "a", "fromTemplate": "b"}, "not both"),
        ({"steps": [{"type": "ONBUILD", "args": ["x"]}]}, "steps[0]: `type`"),
        ({"fromImageRegistry": aws}, "awsRegion"),
        ({"fromImageRegistry": {"type": "gcp"}}, "serviceAccountJson"),
        ({"startCmd": "x" * 40000}, "startCmd"),
    ):
        response = team.api.request("POST", f"/v2/templates/app/builds/{build}", body)
        assert why in refusal(response, 400)
    for missing in (NO_UUID, "nonsense"):
        refusal(team.api.request("GET", f"/templates/app/builds/{missing}/status"), 404)
