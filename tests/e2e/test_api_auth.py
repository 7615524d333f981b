"""Logins, keys and attach tokens: each opens what it should, and nothing else."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from api_support import (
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


def test_guessing_is_throttled_over_all_replicas_and_reveals_no_account(stack, tmp_path):
    wrong = log_in(stack.api, "password").expect(401)["error"]
    assert log_in(stack.api, "password", "' OR ''='").expect(401)["error"] == wrong

    with replica(stack, tmp_path) as other, ThreadPoolExecutor(8) as pool:
        try:
            # Time pays off a debt, so this one is set: two guesses are left, however slow they are.
            stack.sql("DELETE FROM login_debts")
            log_in(stack.api, "guess").expect(401)
            stack.sql(
                "UPDATE login_debts SET paid_off_at = now() + interval '48 s' WHERE key_hash ="
                " encode(sha256('127.0.0.1 root@local'), 'hex')"
            )
            start = time.monotonic()
            guesses = list(pool.map(lambda api: log_in(api, "guess"), [stack.api, other] * 4))
            earned = (time.monotonic() - start + 1) // 6
            refusals = [guess for guess in guesses if guess.status != 401]
            assert 2 <= len(guesses) - len(refusals) <= 2 + earned
            for refusal in refusals:
                flat_error(refusal, 429, "rate_limited")
                assert int(refusal.headers["Retry-After"]) >= 1

            stack.sql(
                "UPDATE login_debts SET paid_off_at = now() + interval '1 h' WHERE key_hash ="
                " encode(sha256('127.0.0.1 root@local'), 'hex')"
            )
            flat_error(log_in(other, stack.password), 429, "rate_limited")
            log_in(other, "guess", "someone@example.test").expect(401)
            other.request("GET", "/v1/sandboxes").expect(200)
        finally:
            stack.sql("DELETE FROM login_debts")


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


def test_neither_token_opens_the_others_routes(stack, sandbox):
    api = stack.api
    handle, other = api.command(sandbox, ["true"]), api.command(sandbox, ["true"])
    token = handle["attach"]["token"]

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
