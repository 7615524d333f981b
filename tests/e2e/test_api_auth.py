"""Logins, keys and attach tokens: each opens what it should, and nothing else."""

import re

import pytest

from api_support import (
    NO_UUID,
    SSE,
    attach,
    flat_error,
    nested_error,
    new_tenant,
    replica,
)


def log_in(api, password, email="root@local"):
    body = {"email": email, "password": password}
    return api.request("POST", "/auth/v1/sessions", body, token=None)


def test_a_login_lasts_until_its_logout(stack):
    login = log_in(stack.api, stack.password, " Root@Local ").expect(200)
    token = login["token"]
    assert re.fullmatch("[0-9a-f]{64}", token)
    assert login["user"]["role"] == "organization_admin"
    me = stack.api.request("GET", "/auth/v1/me", token=token).expect(200)
    assert me == {
        "user": login["user"],
        "org": login["org"],
        "substrate": stack.status()["runtime"],
    }

    assert stack.api.request("DELETE", "/auth/v1/session", token=token).status == 204
    flat_error(stack.api.request("GET", "/v1/sandboxes", token=token), 401, "unauthorized")


def test_an_expired_login_is_refused(stack):
    tenant = new_tenant(stack)
    user = tenant.api.request("GET", "/auth/v1/me").expect(200)["user"]["id"]
    stack.sql(f"UPDATE login_tokens SET expires_at = now() WHERE user_id = '{user}'")
    flat_error(tenant.api.request("GET", "/auth/v1/me"), 401, "unauthorized")


def test_guessing_is_throttled_and_reveals_no_account(stack, tmp_path):
    with replica(stack, tmp_path) as api:
        wrong = log_in(api, "password").expect(401)["error"]
        assert log_in(api, "password", "' OR ''='").expect(401)["error"] == wrong
        guesses = (log_in(api, "guess") for _ in range(40))
        refusal = next(response for response in guesses if response.status != 401)
        flat_error(refusal, 429, "rate_limited")
        assert int(refusal.headers["Retry-After"]) >= 1
        api.request("GET", "/v1/sandboxes").expect(200)


def test_keys_are_made_listed_confined_and_deleted(stack):
    tenant = new_tenant(stack)
    api, keys = tenant.api, f"/admin/api/v1/orgs/{tenant.org_id}/api-keys"
    native = api.request("POST", keys, {"name": "é", "allowed_surfaces": ["native"]}).expect(201)
    other = api.request("POST", keys, {"name": "b", "allowed_surfaces": ["ecw"]}).expect(201)
    assert api.request("GET", keys).expect(200) == [other["api_key"], native["api_key"]]

    api.request("GET", "/v1/sandboxes", token=native["secret"]).expect(200)
    flat_error(api.request("GET", "/v1/sandboxes", token=other["secret"]), 403, "forbidden")
    flat_error(api.request("GET", keys, token=native["secret"]), 403, "forbidden")

    stranger = stack.sql("SELECT id FROM users WHERE email = 'root@local'")[0][0]
    body = {"name": "c", "allowed_surfaces": ["native"], "user_id": stranger}
    flat_error(api.request("POST", keys, body), 404, "not_found")

    assert api.request("DELETE", f"{keys}/{native['api_key']['id']}").status == 204
    flat_error(api.request("GET", "/v1/sandboxes", token=native["secret"]), 401, "unauthorized")


def test_a_member_is_no_administrator(stack):
    member = new_tenant(stack, "member").api
    member.request("GET", "/v1/sandboxes").expect(200)
    flat_error(member.request("GET", "/admin/api/v1/nodes"), 403, "forbidden")


def test_neither_token_opens_the_others_routes(stack, sandbox):
    api = stack.api
    handle, other = api.command(sandbox, ["true"]), api.command(sandbox, ["true"])
    token = handle["attach"]["token"]

    paths = api.request("GET", "/openapi-full.json").expect(200)["paths"]
    guarded = [
        (method.upper(), re.sub(r"\{\w+\}", "x", path))
        for path, methods in paths.items()
        for method, operation in methods.items()
        if operation["security"] not in ([], [{"attach_token": []}])
    ]
    assert len(guarded) > 20
    for method, path in guarded:
        for credential in (None, token, token.removeprefix("dpt_")):
            flat_error(api.request(method, path, {}, token=credential), 401, "unauthorized")

    nested_error(attach(api, handle, token=None), 401, "unauthorized")
    nested_error(attach(api, handle, token=stack.token), 400, "invalid_request")
    nested_error(attach(api, handle, token="dpt_" + stack.token), 401, "unauthorized")
    nested_error(attach(api, handle, token=other["attach"]["token"]), 403, "forbidden")
    for key in ("token", "access_token", "data_plane_token"):
        nested_error(attach(api, handle, f"?{key}={token}"), 400, "invalid_request")

    # Nor does either listener serve the other's routes.
    flat_error(api.request("GET", handle["attach"]["events_url"], token=token), 404, "not_found")
    nested_error(api.request("GET", api.data_plane_url + "/v1/sandboxes"), 404, "not_found")
    # None of that has started the command.
    process = f"/v1/sandboxes/{sandbox}/processes/{handle['process_id']}"
    flat_error(api.request("GET", process), 404, "not_found")


def test_another_organizations_resources_look_like_missing_ones(stack, sandbox):
    handle = stack.api.command(sandbox, ["true"])
    assert attach(stack.api, handle).status == 200
    session = handle["session_id"]
    [[operation, org]] = stack.sql(
        f"SELECT id, org_id FROM operations WHERE sandbox_id = '{sandbox.removeprefix('sbx_')}'"
    )
    key = stack.sql(f"SELECT id FROM api_keys WHERE org_id = '{org}'")[0][0]
    stranger = new_tenant(stack)
    body = {"command": ["true"], "signal": 9}

    base = f"/v1/sandboxes/{sandbox}"
    for method, path in [
        ("GET", base),
        ("DELETE", base),
        ("GET", f"{base}/lifecycle-events"),
        ("POST", f"{base}/commands"),
        ("POST", f"{base}/process-sessions"),
        ("GET", f"{base}/processes"),
        ("GET", f"{base}/processes/{session}"),
        ("POST", f"{base}/processes/{session}:signal"),
        ("POST", f"{base}/processes/{session}:kill"),
        ("GET", f"{base}/sessions"),
        ("GET", f"{base}/sessions/{session}"),
        ("DELETE", f"{base}/sessions/{session}"),
        ("POST", f"{base}/sessions/{session}:renew"),
        ("GET", f"/v1/operations/op_{operation}"),
        ("GET", f"/v1/operations/op_{operation}/events"),
        ("GET", f"/admin/api/v1/orgs/{org}/api-keys"),
        ("POST", f"/admin/api/v1/orgs/{org}/api-keys"),
        ("DELETE", f"/admin/api/v1/orgs/{org}/api-keys/{key}"),
        ("DELETE", f"/admin/api/v1/orgs/{stranger.org_id}/api-keys/{key}"),
    ]:
        missing = re.sub(
            "[0-9a-f-]{36}", lambda id: id[0] if id[0] == stranger.org_id else NO_UUID, path
        )
        for headers in ({}, SSE):
            theirs = stranger.api.request(method, path, body, headers=headers)
            nobodys = stranger.api.request(method, missing, body, headers=headers)
            assert flat_error(theirs, 404, "not_found") == {}
            assert theirs.json["message"] == nobodys.json["message"]

    assert stranger.api.request("GET", "/v1/sandboxes").expect(200)["data"] == []
    assert stack.api.request("GET", base).expect(200)["state"] == "running"


@pytest.mark.parametrize("table, column", [("attach_tokens", "session_id"), ("sessions", "id")])
def test_what_has_expired_can_be_renewed(stack, sandbox, table, column):
    handle = stack.api.command(sandbox, ["true"])
    session = handle["session_id"]
    stack.sql(f"UPDATE {table} SET expires_at = now() WHERE {column} = '{session[5:]}'")
    nested_error(attach(stack.api, handle), 401, "unauthorized")

    path = f"/v1/sandboxes/{sandbox}/sessions/{session}:renew"
    first, second = (stack.api.request("POST", path).expect(200) for _ in range(2))
    assert attach(stack.api, first).status == attach(stack.api, second).status == 200


def test_secrets_are_neither_stored_nor_logged(stack, sandbox, tmp_path):
    with replica(stack, tmp_path, log_level="debug") as api:
        login = log_in(api, stack.password).expect(200)["token"]
        handle = api.command(sandbox, ["true"], env={"SECRET": "hunter2"})
        attach(api, handle, f"?token={handle['attach']['token']}")
        assert attach(api, handle).status == 200
    tables = ("users", "login_tokens", "api_keys", "attach_tokens", "sessions", "idempotency_keys")
    text = str([stack.sql(f"SELECT * FROM {table}") for table in tables])
    [log] = tmp_path.iterdir()
    assert "create_command" in log.read_text()
    for secret in (stack.password, stack.token, login, handle["attach"]["token"][4:], "hunter2"):
        assert secret not in text + log.read_text()
