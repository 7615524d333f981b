"""Network policies, their defaults and their explanations, as the API keeps and shows them."""

import json
import ssl

import pytest

from api_support import (
    MISSING,
    administrator,
    flat_error,
    follow,
    new_tenant,
    record_egress,
    replica,
)
from harness import eventually

ADMIN = "/admin/api/v1"
INHERIT = {"network_policy": {"mode": "inherit_template_default"}}


def allowing(*rules):
    return {"version": "v1", "egress": {"default_action": "deny", "allow": [*rules], "deny": []}}


def set_policy(policy):
    return {"network_policy": {"mode": "set", "policy": policy}}


def without_vm(api, headers=None, **fields):
    """A sandbox that has failed, which can still be asked about its rules."""
    response = api.request("POST", "/v1/sandboxes", {**MISSING, **fields}, headers=headers)
    return api.finish(response)["target_id"]


def check(api, sandbox, url):
    return api.request("POST", f"/v1/sandboxes/{sandbox}/egress-check", {"url": url}).expect(200)


def gateways_reason(api, sandbox, name):
    """Why the gateway refused to look up a name that no rule allows."""
    path = f"/v1/sandboxes/{sandbox}/egress-events"
    api.run(sandbox, ["getent", "ahostsv4", name])
    return eventually(
        lambda: [e["reason"] for e in api.request("GET", path).json["data"] if e["host"] == name]
    )[0]


def test_a_policy_is_stored_in_one_form_and_has_an_etag(tenant):
    api = tenant.api
    sandbox = without_vm(api)
    path = f"/v1/sandboxes/{sandbox}/network-policy"
    flat_error(api.request("GET", path), 404, "not_found")
    tags = []
    for name in ("A.Example.Test.", "a.example.test", "b.example.test"):
        api.act(sandbox, "update", set_policy(allowing({"domain": name})))
        response = api.request("GET", path)
        assert response.expect(200) == allowing({"domain": name.lower().rstrip(".")})
        tags.append(response.headers["ETag"])
    assert tags[0] == tags[1] != tags[2]
    api.act(sandbox, "update", INHERIT)
    flat_error(api.request("GET", path), 404, "not_found")


@pytest.mark.parametrize(
    "policy, place, details",
    [
        (allowing({"ip": "192.0.2.1"}, {"cidr": "192.0.2.0/33"}), "egress.allow[1].cidr", {}),
        ({"egress": {"default_action": "deny", "alow": []}}, "alow", {}),
        ({**allowing(), "network_credential_rules": [{}]}, "network_credential_rules[0]", {}),
    ],
)
def test_a_bad_policy_is_refused_with_its_place(tenant, policy, place, details):
    api = tenant.api
    for response in (
        api.request("POST", "/v1/sandboxes", {**MISSING, "network_policy": policy}),
        api.submit(without_vm(api), "update", set_policy(policy)),
        api.request("PATCH", f"{ADMIN}/templates/seed", {"network_policy": policy}),
    ):
        assert flat_error(response, 400, "invalid_request") == {
            "field": "network_policy",
            **details,
        }
        assert place in response.json["message"]


def test_the_largest_policy_reaches_a_running_sandbox(stack, sandbox):
    rules = [{"domain": f"host-{n}.example.test", "ports": [443]} for n in range(10000)]
    stack.api.act(sandbox, "update", set_policy(allowing(*rules)))
    verdict = check(stack.api, sandbox, "https://host-9999.example.test")
    assert verdict["allowed"] and verdict["rule"].startswith("egress.allow[9999]")
    response = stack.api.submit(sandbox, "update", set_policy(allowing(*rules, rules[0])))
    flat_error(response, 400, "invalid_request")


@pytest.mark.slow
def test_the_largest_denies_reach_a_sandbox_with_the_largest_policy(tenant):
    def rules(length):
        name = ".".join(["x" * 39] * (length // 40))
        return [{"domain": f"{n}.{name}.test"} for n in range(10000)]

    api, path = tenant.api, f"{ADMIN}/orgs/{tenant.org_id}/egress-deny"
    sandbox = api.create(network_policy=allowing(*rules(160)))
    response = api.request("PUT", path, {"rules": rules(120)})
    assert flat_error(response, 400, "invalid_request") == {"field": "rules"}
    [update] = api.request("PUT", path, {"rules": rules(80)}).expect(200)["operation_ids"]
    assert api.wait(update)["state"] == "succeeded"
    assert gateways_reason(api, sandbox, rules(80)[-1]["domain"]) == "tenant_denied"


def test_a_check_names_the_deciding_rule(tenant):
    api = tenant.api
    policy = allowing({"wildcard_domain": "*.example.test"}, {"ip": "192.0.2.1", "ports": [7]})
    policy["egress"]["deny"] = [{"domain": "b.example.test"}]
    sandbox = without_vm(api, network_policy=policy)
    for url, reason, rule in [
        ("https://A.example.test/x", "allowed", "egress.allow[0]"),
        ("dns://a.example.test", "allowed", "egress.allow[0]"),
        ("udp://192.0.2.1:7", "allowed", "egress.allow[1]"),
        ("ssh://a.example.test", "unknown_protocol", "egress.allow[0]"),
        ("https://a.example.test@b.example.test", "denied", "egress.deny[0]"),
        ("udp://a.example.test:7", "default_deny", "egress.default_action"),
        ("http://example.test", "default_deny", "egress.default_action"),
        ("http://10.0.0.1", "private_address", "platform"),
    ]:
        verdict = check(api, sandbox, url)
        assert (verdict["allowed"], verdict["reason"]) == (reason == "allowed", reason), url
        assert verdict["rule"].startswith(rule) and verdict["message"], url
        assert verdict["intercepted"] == url.startswith("https://A"), url
    response = api.request("POST", f"/v1/sandboxes/{sandbox}/egress-check", {"url": "a b"})
    assert flat_error(response, 400, "invalid_request") == {"field": "url"}


def test_template_defaults_and_tenant_denies_reach_running_sandboxes(stack, tenant):
    api, template = tenant.api, f"{ADMIN}/templates/seed"
    follower, own = api.create(), api.create(network_policy=allowing())
    default = allowing()
    default["egress"]["deny"] = [{"wildcard_domain": "*.template.test"}]

    def change(method, path, body):
        reply = api.request(method, path, body).expect(200)
        updates = [api.wait(id) for id in reply["operation_ids"]]
        assert all(update["state"] == "succeeded" for update in updates)
        return sorted(update["target_id"] for update in updates)

    defaults = {"network_policy": default, "default_auto_lifecycle": {}}
    assert change("PATCH", template, defaults) == [follower]
    assert api.request("GET", template).expect(200) == {"name": "seed", **defaults}
    assert api.request("GET", f"/v1/sandboxes/{follower}/network-policy").expect(200) == default
    assert gateways_reason(api, follower, "a.template.test") == "denied"
    assert gateways_reason(api, own, "a.template.test") == "default_deny"
    assert api.get(follower)["idle_timeout"] == "21600s"
    assert api.get(without_vm(api, template="seed:none"))["auto_lifecycle"]["stages"] == []
    assert change("PATCH", template, {"default_auto_lifecycle": None}) == []
    assert api.request("GET", template).expect(200)["network_policy"] == default

    denies, rules = f"{ADMIN}/orgs/{tenant.org_id}/egress-deny", [{"domain": "a.tenant.test"}]
    api.act(own, "update", set_policy(allowing(*rules)))
    assert change("PUT", denies, {"rules": rules}) == [follower, own]
    assert api.request("GET", denies).expect(200) == {"rules": rules}
    assert check(api, own, "https://a.tenant.test")["reason"] == "tenant_denied"
    assert gateways_reason(api, own, "a.tenant.test") == "tenant_denied"

    other = new_tenant(stack).api
    assert other.request("GET", template).expect(200)["network_policy"] is None
    flat_error(other.request("PUT", denies, {"rules": []}), 404, "not_found")
    flat_error(other.request("PATCH", f"{ADMIN}/templates/none", {}), 404, "not_found")


def test_a_change_says_whether_it_is_in_force(stack, tenant, tmp_path):
    sandbox = tenant.api.create()
    path, body = f"{ADMIN}/orgs/{tenant.org_id}/egress-deny", {"rules": []}
    stack.sql(
        "INSERT INTO operations (id, org_id, sandbox_id, verb, held_until) VALUES "
        f"(uuid7(), '{tenant.org_id}', '{sandbox[4:]}', 'wake', 'infinity')"
    )
    assert tenant.api.request("PUT", path, body).expect(200)["applied"] is False
    stack.sql(f"UPDATE operations SET held_until = NULL WHERE sandbox_id = '{sandbox[4:]}'")
    with replica(stack, tmp_path, api_hold_ms=60000) as api:
        reply = api.request("PUT", path, body, token=tenant.api.token).expect(200)
    [update] = reply["operation_ids"]
    assert reply["applied"] is True
    assert tenant.api.request("GET", f"/v1/operations/{update}").json["state"] == "succeeded"


def test_profiles_are_chosen_at_create_and_missed_when_they_go(stack, tenant, tmp_path):
    profiles = {
        name: {"default": name == "usual", "allow": [{"domain": f"{name}.example.test"}]}
        for name in ("usual", "extra")
    }
    with replica(stack, tmp_path, egress_profiles=json.dumps(profiles)) as api:
        api.token = tenant.api.token

        def post(header):
            headers = {"X-Space-Egress-Profiles": header}
            return api.request("POST", "/v1/sandboxes", MISSING, headers=headers, key="k")

        assert api.get(without_vm(api))["egress_profiles"] == ["usual"]
        for bad in ("", "extra", "+none", "+extra -extra"):
            flat_error(post(bad), 400, "invalid_request")
        sandbox = api.finish(post("+extra -usual"))["target_id"]
        assert post("-usual +extra").expect(202)["sandbox_id"] == sandbox
        flat_error(post("+extra"), 409, "idempotency_conflict")
        allowed = [check(api, sandbox, f"https://{n}.example.test")["allowed"] for n in profiles]
        assert allowed == [False, True]

    for verb, body in [("fork", None), ("update", INHERIT)]:
        details = flat_error(tenant.api.submit(sandbox, verb, body), 503, "service_unavailable")
        assert details == {"reason": "egress_profile_missing"}


def test_events_are_paged_and_followed_and_suggest_a_policy(stack, tenant):
    api = tenant.api
    sandbox = without_vm(api)
    base = f"/v1/sandboxes/{sandbox}"
    record_egress(stack, sandbox, ("dns", "a.example.test", 0), ("dns", "intranet", 0))
    first = api.request("GET", f"{base}/egress-events?limit=1").expect(200)
    second = api.request("GET", f"{base}/egress-events?cursor={first['next_cursor']}").expect(200)
    assert [event["sequence"] for event in first["data"] + second["data"]] == [1, 2]

    with follow(api, f"{base}/egress-events", Last_Event_ID=1) as events:
        assert next(events).data == second["data"][0]
        record_egress(stack, sandbox, ("tcp", "b.example.test", 22), ("udp", "192.0.2.1", 7))
        record_egress(stack, sandbox, ("https", "c.example.test", 443), reason="host_mismatch")
        assert [next(events).id for _ in range(3)] == ["3", "4", "5"]

        suggestion = api.request("GET", f"{base}/egress-suggestion").expect(200)
        assert suggestion["policy"] == allowing(
            {"ip": "192.0.2.1", "protocol": "udp", "ports": [7]},
            {"domain": "a.example.test"},
            {"domain": "b.example.test", "ports": [22]},
        )
        assert [item["host"] for item in suggestion["left_out"]] == ["intranet"]
        api.act(sandbox, "update", set_policy(suggestion["policy"]))
        assert check(api, sandbox, "ssh://b.example.test")["allowed"]
        api.delete(sandbox)
        assert list(events) == []


def test_only_the_operator_rotates_the_ca_and_a_retry_rotates_once(stack, tenant):
    path, operator = f"{ADMIN}/egress/ca:rotate", administrator(stack)
    before = tenant.api.request("GET", "/v1/egress/ca").expect(200)["certificates"]
    flat_error(tenant.api.request("POST", path), 403, "forbidden")
    after = operator.request("POST", path, key=tenant.org_id).expect(200)["certificates"]
    assert after[-2] == before[-1] and after[-1] not in before
    assert operator.request("POST", path, key=tenant.org_id).expect(200)["certificates"] == after

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata="".join(after))
    assert len(context.get_ca_certs()) == len(after)
