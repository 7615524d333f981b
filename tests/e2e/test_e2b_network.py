"""E2B's `network` and secrets, judged by what the origins record.

Every address here is a fixture's, in namespaces that have no route out.
"""

import json
import secrets

import pytest

import http2_support as http2
from e2b_control_support import native_id
from e2b_edge_support import created, curl, try_create
from harness import UNITS, eventually
from injection_support import HOST, echo_origin, new_value, received, store
from tenancy_support import new_key, new_project, new_user, org_path

A, B = "a.example.test", "b.example.test"
ALL = "0.0.0.0/0"
OTHER_HOST = "other.inject.test"


@pytest.fixture
def reached(stack, origins):
    """Which of A, B and B's address a sandbox gets to."""

    def probe(sandbox_id):
        origins.forget()
        urls = (f"https://{A}/a", f"http://{B}/b", f"http://{origins.b.address}/address")
        curl(stack.api, sandbox_id, *urls)
        return [request.target[1:] for request in origins.a.requests + origins.b.requests]

    return probe


def headers_for(host, **headers):
    return {host: [{"transform": {"headers": headers}}]}


def rule_secrets(stack):
    return stack.sql("SELECT name FROM credentials WHERE is_rule_secret(name)")


def test_deny_all_with_one_domain_reaches_that_domain_alone(py, reached, origins):
    def looked_up():
        return origins.resolver.names()

    @py.run
    async def _(sdk):
        box = await sdk.Sandbox.create("seed", network={"allow_out": [A], "deny_out": [ALL]})
        try:
            assert reached(box.sandbox_id) == ["a"]
            assert looked_up() == {A}
            shown = (await box.get_info()).network
            assert (shown["allow_out"], shown["deny_out"]) == ([A], [ALL])
            if sdk.is_new:
                await box.update_network({"allow_internet_access": False})
                assert (await box.get_info()).allow_internet_access is False
                await sdk.Sandbox.update_network(
                    box.sandbox_id, {"allow_out": [B], "deny_out": lambda ctx: [ctx.all_traffic]}
                )
                assert reached(box.sandbox_id) == ["b"]
        finally:
            await box.kill()


def test_the_npm_package(js, reached, origins):
    origin = echo_origin(origins)
    js.run(
        """
        const made = await Secret.create('Npm-Key', 'first', { metadata: { team: 'a' } })
        assert.deepEqual([made.name, made.version, made.metadata], ['npm-key', 1, { team: 'a' }])
        assert.equal((await Secret.update(made.secretId, value)).version, 2)
        assert.equal((await Secret.getInfo('npm-key')).secretId, made.secretId)
        assert.ok((await Secret.list().nextItems()).some((each) => each.name === 'npm-key'))

        const network = { allowOut: [A], denyOut: [ALL_TRAFFIC] }
        const box = await Sandbox.create('seed', { network })
        try {
          assert.deepEqual(await reached(box.sandboxId), ['a'])
          await box.updateNetwork({ allowInternetAccess: false })
          const headers = { Authorization: `Bearer ${Secret.fill('Npm-Key')}` }
          const rules = { [HOST]: [{ transform: { headers } }] }
          await Sandbox.updateNetwork(box.sandboxId, { rules })
          assert.deepEqual(await authorizations(box.sandboxId), [`Bearer ${value}`])
          const egressProxy = { address: 'proxy.example.test:1080' }
          await raises(Error, /egressProxy/, box.updateNetwork({ egressProxy }))
        } finally {
          await box.kill()
        }
        assert.equal(await Secret.destroy('npm-key'), true)
        assert.equal(await Secret.exists('npm-key'), false)
        await raises(SecretNotFoundError, /npm-key/, Secret.getInfo('npm-key'))
        """,
        A=A,
        HOST=HOST,
        value=new_value(),
        reached=reached,
        authorizations=lambda box: curl(js.stack.api, box, f"https://{HOST}/") and received(origin),
    )


def test_secrets_are_kept_listed_and_destroyed(py_new, stack, tenant):
    py_new.env["E2B_API_KEY"] = "e2b_" + new_key(stack, tenant, allowed_surfaces=["ecw"]).token

    @py_new.run
    async def _(sdk):
        first = await sdk.Secret.create("Model-Key", "one", {"team": "a"})
        assert (first.name, first.version, first.metadata) == ("model-key", 1, {"team": "a"})
        assert sdk.Secret.fill(first) == "${e2b.secrets.model-key}"
        with sdk.raises(sdk.SecretException, "already has"):
            await sdk.Secret.create("model-key", "two")
        with sdk.raises(sdk.SecretException, "line break"):
            await sdk.Secret.create("broken", "a\nb")
        with sdk.raises(sdk.SecretException, "sec_"):
            await sdk.Secret.create("sec_1", "a")

        updated = await sdk.Secret.update("MODEL-KEY", "two")
        assert (updated.version, updated.metadata, updated.placeholder) == (2, {"team": "a"}, None)
        assert (await sdk.Secret.update(first.secret_id, "three", {})).metadata == {}

        hidden = await sdk.Secret.create("hidden", "one", randomized_placeholder=True)
        assert hidden.placeholder.startswith("${e2b.secrets.v2.")
        assert (await sdk.Secret.get_info("hidden")).placeholder == hidden.placeholder
        assert (await sdk.Secret.get_info("hidden", include_placeholder=False)).placeholder is None

        pages = sdk.Secret.list(limit=1)
        names = []
        while pages.has_next:
            names += [secret.name for secret in await pages.next_items()]
        assert sorted(names) == ["hidden", "model-key"]

        assert await sdk.Secret.destroy(first.secret_id)
        assert not await sdk.Secret.destroy(first.secret_id)
        assert not await sdk.Secret.exists("model-key")
        with sdk.raises(sdk.SecretNotFoundException, "model-key"):
            await sdk.Secret.update("model-key", "four")


def test_secrets_keep_to_their_scopes(stack, tenant):
    body = {"name": "shared", "value": new_value(), "randomizedPlaceholder": True}
    made = tenant.api.request("POST", "/secrets", body).expect(201)
    path = f"/secrets/{made['secretID']}"
    assert "shared" in tenant.api.request("GET", "/v1/credentials").body.decode()

    member = new_user(stack, tenant.org_id)
    assert "placeholder" not in member.request("GET", path).expect(200)
    member.request("GET", f"{path}?includePlaceholder=true").expect(403)
    member.request("POST", path, {"value": "mine"}).expect(403)
    member.request("DELETE", path).expect(403)

    for method in ("GET", "POST", "DELETE"):
        stack.api.request(method, path, {"value": "mine"}).expect(404)
    rules = headers_for(HOST, authorization=made["placeholder"])
    assert "no secret has" in try_create(stack.api, network={"rules": rules}).expect(400)["message"]

    narrow = store(stack.api, hosts=[A])
    rules = headers_for(HOST, authorization=f"${{e2b.secrets.{narrow.name}}}")
    refused = try_create(stack.api, network={"rules": rules}).expect(400)
    assert "allowed_hosts" in refused["message"]


def test_a_create_that_is_refused_leaves_no_secret(stack):
    rules = headers_for(HOST, authorization=new_value())
    assert try_create(stack.api, templateID="missing", network={"rules": rules}).status in (
        400,
        404,
    )
    rules = headers_for(HOST, good=new_value(), bad="a\nb")
    assert "line break" in try_create(stack.api, network={"rules": rules}).expect(400)["message"]
    proxy = {"egressProxy": {"address": "proxy.example.test:1080"}}
    assert "egressProxy" in try_create(stack.api, network=proxy).expect(400)["message"]
    eventually(lambda: rule_secrets(stack) == [])


def test_header_rules_are_secrets_that_follow_forks(stack, origins):
    api, origin, value = stack.api, echo_origin(origins), new_value()
    rules = headers_for(HOST, Authorization=f"Bearer {value}", x_version="2")
    with created(api, network={"rules": rules}) as made:
        parent = made["sandboxID"]
        (reply,) = curl(api, parent, f"https://{HOST}/whole -H 'authorization: mine'")
        assert (received(origin), received(origin, "x_version")) == ([f"Bearer {value}"], ["2"])
        assert reply == f"[{'*' * len(f'Bearer {value}')}]200"

        shown = [
            api.request("GET", path).body.decode()
            for path in (
                f"/sandboxes/{parent}",
                f"/v1/sandboxes/{native_id(parent)}/network-policy",
                "/secrets",
                "/v1/credentials",
            )
        ]
        stored = [
            str(stack.sql(f"SELECT t::text FROM {table} t"))
            for table in ("sandboxes", "operations", "credentials", "audit_events")
        ]
        assert not any(value in text for text in [*shown, *stored, *map(stack.log, UNITS)])
        assert "header:" not in shown[2] + shown[3]

        (forked,) = api.request("POST", f"/sandboxes/{parent}/fork", {"timeout": 600}).expect(201)
        child = forked["sandbox"]["sandboxID"]
    try:
        # What was shown can be sent back.
        again = {"rules": json.loads(shown[0])["network"]["rules"]}
        assert api.request("PUT", f"/sandboxes/{child}/network", again).status == 204
        origin.forget()
        curl(api, child, f"https://{HOST}/")
        assert received(origin) == [f"Bearer {value}"]

        fewer = {"rules": headers_for(HOST, x_version="3")}
        assert api.request("PUT", f"/sandboxes/{child}/network", fewer).status == 204
        assert len(rule_secrets(stack)) == 1
    finally:
        api.request("DELETE", f"/sandboxes/{child}")
    eventually(lambda: rule_secrets(stack) == [])


@pytest.mark.slow
def test_placeholders_wildcards_and_randomized_ones(stack, origins):
    api, origin = stack.api, echo_origin(origins)

    def secret(**fields):
        body = {"name": secrets.token_hex(4), "value": new_value(), **fields}
        return {**api.request("POST", "/secrets", body).expect(201), **body}

    user, password, hidden = secret(), secret(), secret(randomizedPlaceholder=True)
    asked = f"Bearer {hidden['placeholder']}"
    rules = {
        **headers_for(
            "*.inject.test", authorization=f"u={user['placeholder']}; p={password['placeholder']};"
        ),
        **headers_for(HOST, authorization=asked),
        **headers_for(A, authorization=f"${{e2b.secrets.{hidden['name']}}}"),
    }
    with created(api, network={"rules": rules}) as made:
        replies = curl(
            api,
            made["sandboxID"],
            f"https://{OTHER_HOST}/whole",
            f"https://{HOST}/ -H 'authorization: {asked}'",
            f"https://{HOST}/ -H 'authorization: Bearer guess'",
            f"https://{HOST}/",
            f"https://{A}/",
        )
        assert received(origin) == [
            f"u={user['value']}; p={password['value']};",
            f"Bearer {hidden['value']}",
            "",
            "",
        ]
        stars = "*" * len(user["value"])
        assert replies[0] == f"[u={stars}; p={stars};]200"
        assert replies[4].endswith("403") and not origins.a.requests
        details = api.request("GET", f"/sandboxes/{made['sandboxID']}").body.decode()
        assert hidden["placeholder"] not in details


def test_header_rules_over_http2_mask_a_value_under_any_header(stack, origins):
    class Echo(http2.Origin):
        def _answer(self, peer, number, unsent):
            peer.h2.send_headers(number, [(":status", "200")])
            agent = peer.streams[number].head["user-agent"]
            peer.h2.send_data(number, f"[{agent}]".encode(), end_stream=True)
            return True

    api, value = stack.api, new_value()
    origin = Echo(origins, "rules.inject.test", "asked.inject.test")
    body = {"name": secrets.token_hex(4), "value": new_value(), "randomizedPlaceholder": True}
    asked = api.request("POST", "/secrets", body).expect(201)["placeholder"]
    rules = {
        **headers_for(origin.name, authorization=value, **{"User-Agent": "an agent's name"}),
        **headers_for("*.inject.test", authorization=f"{asked} and {asked}"),
    }
    with created(api, network={"rules": rules}) as made:
        sandbox, other = made["sandboxID"], "https://asked.inject.test/ -A mine"
        assert curl(
            api,
            sandbox,
            f"https://{origin.name}/ -H 'authorization: mine'",
            f"{other} -H 'authorization: {asked} and {asked}'",
            f"{other} -H 'authorization: guess'",
        ) == ["[an agent's name]200", "[mine]200", "[mine]200"]
        sent = [stream.head.get("authorization") for stream in origin.streams]
        assert sent == [value, f"{body['value']} and {body['value']}", None]

        shown = api.request("GET", f"/sandboxes/{sandbox}").expect(200)["network"]["rules"]
        placeholder = shown[origin.name][0]["transform"]["headers"]["authorization"]
        moved = {"rules": headers_for(origin.name, **{"user-agent": placeholder})}
        assert api.request("PUT", f"/sandboxes/{sandbox}/network", moved).status == 204
        assert curl(api, sandbox, f"https://{origin.name}/") == [f"[{'*' * len(value)}]200"]
    eventually(lambda: rule_secrets(stack) == [])


@pytest.mark.slow
def test_an_allow_beats_a_deny_but_not_the_organization_s(stack, tenant, origins):
    api = tenant.api

    def reaches(sandbox_id):
        replies = curl(api, sandbox_id, f"http://{A}/", f"http://{B}/", "http://a.front.test/")
        return [reply.endswith("200") for reply in replies]

    with created(api) as made:
        sandbox = made["sandboxID"]
        assert reaches(sandbox) == [True, True, True]
        update = {"denyOut": ["203.0.113.0/24"], "allowOut": [A, origins.b.address]}
        assert api.request("PUT", f"/sandboxes/{sandbox}/network", update).status == 204
        assert reaches(sandbox) == [True, True, False]

        denies = {"rules": [{"ip": origins.a.address}]}
        api.request("PUT", f"{org_path(tenant)}/egress-deny", denies).expect(200)
        assert reaches(sandbox) == [False, True, False]

        assert api.request("POST", f"/sandboxes/{sandbox}/pause").status == 204
        api.request("PUT", f"/sandboxes/{sandbox}/network", {}).expect(409)


@pytest.mark.slow
def test_a_rule_s_secret_serves_no_other_project(stack, tenant, origins):
    origin = echo_origin(origins)
    surfaces = {"allowed_surfaces": ["native", "ecw"]}
    ours, theirs = (
        new_key(stack, tenant, project_id=new_project(tenant, name), **surfaces) for name in "ab"
    )
    with created(ours, network={"rules": headers_for(HOST, authorization=new_value())}) as made:
        network = ours.request("GET", f"/sandboxes/{made['sandboxID']}").expect(200)["network"]
        with created(theirs, network=network) as other:
            (reply,) = curl(theirs, other["sandboxID"], f"https://{HOST}/")
    assert reply.endswith("403") and not origin.requests
