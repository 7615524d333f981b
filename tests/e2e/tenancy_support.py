"""What the tests of tenants, quotas and the audit log share."""

import hashlib
import secrets
import uuid

from harness.api import Api

ADMIN = "/admin/api/v1"
PASSWORD = "a long enough password"


def org_path(tenant):
    return f"{ADMIN}/orgs/{tenant.org_id}"


def client(stack, token):
    return Api(stack.api_url, stack.data_plane_url, token)


def new_user(stack, org_id, role="member", platform_role="none"):
    """A logged-in client, with its `user_id`. Made in the database, like new_tenant()."""
    user, token = str(uuid.uuid4()), secrets.token_hex(32)
    stack.sql(
        "INSERT INTO users (id, org_id, email, role, platform_role, password_hash) VALUES"
        f" ('{user}', '{org_id}', '{user}@example.test', '{role}', '{platform_role}', '');"
        f"INSERT INTO login_tokens VALUES ('{hashlib.sha256(token.encode()).hexdigest()}',"
        f" '{user}', now() + interval '1 hour')"
    )
    api = client(stack, token)
    api.user_id = user
    return api


def new_key(stack, tenant, **fields):
    """A client with a new API key, and its `key_id`."""
    body = {"name": "test", "allowed_surfaces": ["native"], **fields}
    made = tenant.api.request("POST", f"{org_path(tenant)}/api-keys", body).expect(201)
    api = client(stack, made["secret"])
    api.key_id = made["api_key"]["id"]
    return api


def new_project(tenant, name):
    made = tenant.api.request("POST", f"{org_path(tenant)}/projects", {"name": name})
    return made.expect(201)["id"]


def log_in(stack, email, password=PASSWORD):
    body = {"email": email, "password": password}
    return stack.api.request("POST", "/auth/v1/sessions", body, token=None)


def listed(api, path, **options):
    return [item["id"] for item in api.request("GET", path, **options).expect(200)["data"]]


def audit_log(api, query=""):
    """Oldest first."""
    return api.request("GET", f"{ADMIN}/audit-events?order=asc&limit=1000&{query}").expect(200)[
        "data"
    ]
