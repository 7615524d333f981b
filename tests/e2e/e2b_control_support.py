"""E2B's control plane over plain HTTP, for what no SDK shows."""

import uuid
from datetime import UTC, datetime

from tenancy_support import new_key


def native_id(sandbox_id):
    return f"sbx_{uuid.UUID(sandbox_id)}"


def e2b_id(sandbox_id):
    return uuid.UUID(sandbox_id.removeprefix("sbx_")).hex


def seconds_until(instant):
    return (datetime.fromisoformat(instant) - datetime.now(UTC)).total_seconds()


class Control:
    """A new key of the tenant's; `native` has it too."""

    def __init__(self, stack, tenant, **fields):
        self.native = new_key(stack, tenant, **{"allowed_surfaces": ["native", "ecw"], **fields})
        self.key = f"e2b_{self.native.token}"

    def request(self, method, path, body=None, **headers):
        headers = {"x-api-key": self.key, **headers}
        return self.native.request(method, path, body, headers=headers, token=None, key=None)

    def create(self, **fields):
        return self.request("POST", "/v2/sandboxes", {"templateID": "base", **fields}).expect(201)

    def get(self, sandbox_id):
        return self.request("GET", f"/sandboxes/{sandbox_id}")

    def post(self, sandbox_id, verb, **fields):
        return self.request("POST", f"/sandboxes/{sandbox_id}/{verb}", fields)

    def ids(self, query=""):
        listed = self.request("GET", f"/v2/sandboxes?{query}").expect(200)
        return [item["sandboxID"] for item in listed]


def refusal(response, status):
    """The message of an error in E2B's shape."""
    error = response.expect(status)
    assert error["code"] == status
    return error["message"]
