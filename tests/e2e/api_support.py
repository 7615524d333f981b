"""What the test_api_* files share: error shapes, a second organization, a second api process."""

import contextlib
import hashlib
import http.client
import json
import re
import secrets
import socket
import subprocess
import uuid
from dataclasses import dataclass
from urllib.parse import urlsplit

from harness import BIN_DIR, eventually
from harness.api import Api, EventStream
from harness.stack import SANITIZER_REPORT, free_port
from harness.waiting import SLOWNESS

NO_UUID = "00000000-0000-7000-8000-000000000000"
SSE = {"Accept": "text/event-stream"}
SEED = {"template": "seed"}
# Accepted like any create, but its operation fails at once and costs no VM.
MISSING = {"template": "no-such-template"}


def flat_error(response, status, code):
    """Checks the management API's error shape, and returns its details as a dict."""
    error = response.expect(status)
    assert set(error) - {"error"} == {"code", "message", "request_id", "retryable", "details"}
    assert error["code"] == code and error["message"], error
    assert error["request_id"] == response.headers["x-request-id"]
    assert error["retryable"] is (code in ("rate_limited", "service_unavailable"))
    return {detail["key"]: detail["value"] for detail in error["details"]}


def nested_error(response, status, code):
    """The same for the data plane."""
    assert list(response.expect(status)) == ["error"]
    error = response.json["error"]
    assert set(error) - {"details"} == {"code", "message", "retryable"}
    assert error["code"] == code and error.get("details") != [], error
    assert error["retryable"] is (status in (429, 503))
    return {detail["key"]: detail["value"] for detail in error.get("details", [])}


def attach(api, handle, query="", **options):
    """Reads a command's whole stream as one response, which may be an error."""
    options.setdefault("token", handle["attach"]["token"])
    url = api.data_plane_url + handle["attach"]["events_url"] + query
    return api.request("GET", url, **options)


def sse_fields(response, name):
    return re.findall(rf"^{name}: (.*)$", response.body.decode(), re.MULTILINE)


def connect(url, data=b""):
    address = urlsplit(url)
    peer = socket.create_connection((address.hostname, address.port), timeout=60)
    peer.sendall(data)
    return peer


@contextlib.contextmanager
def follow(api, path, **headers):
    """The events of a stream on the management API, as they come."""
    connection = http.client.HTTPConnection(urlsplit(api.url).netloc, timeout=60 * SLOWNESS)
    with contextlib.closing(connection):
        sent = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        connection.request(
            "GET", path, headers={"Authorization": f"Bearer {api.token}", **SSE, **sent}
        )
        response = connection.getresponse()
        assert response.status == 200, response.read()
        with EventStream(response) as events:
            yield events


def record_egress(stack, sandbox, *attempts, reason="default_deny"):
    """Records denials of (protocol, host, port), and announces them, as the broker does."""
    blank = {"at": "2030-01-01T00:00:00Z", "allowed": False, "reason": reason, "count": 1}
    blank.update(dict.fromkeys(("rule", "message", "method", "path"), ""))
    events = [{**blank, "protocol": a, "host": b, "port": c} for a, b, c in attempts]
    id = sandbox.removeprefix("sbx_")
    stack.sql(f"SELECT record_egress_events('{id}', uuid7(), $j${json.dumps(events)}$j$, 5000)")
    stack.redis("PUBLISH", "spaceport:changes", id)


def administrator(stack):
    """A client that is logged in as the operator."""
    login = {"email": "root@local", "password": stack.password}
    token = stack.api.request("POST", "/auth/v1/sessions", login).expect(200)["token"]
    return Api(stack.api_url, stack.data_plane_url, token)


@dataclass
class Tenant:
    org_id: str
    api: Api  # with its user's login token


def new_tenant(stack, role="organization_admin"):
    """Made in the database, which spares hashing a password twice."""
    org, user, token = uuid.uuid4(), uuid.uuid4(), secrets.token_hex(32)
    stack.sql(
        f"INSERT INTO orgs VALUES ('{org}', '{org}');"
        f"INSERT INTO users VALUES ('{user}', '{org}', '{user}@example.test', '{role}', '');"
        f"INSERT INTO login_tokens VALUES ('{hashlib.sha256(token.encode()).hexdigest()}',"
        f" '{user}', now() + interval '1 hour')"
    )
    return Tenant(str(org), Api(stack.api_url, stack.data_plane_url, token))


@contextlib.contextmanager
def tenant_with_cleanup(stack):
    tenant = new_tenant(stack)
    yield tenant
    for sandbox in tenant.api.request("GET", "/v1/sandboxes?limit=1000").expect(200)["data"]:
        tenant.api.delete(sandbox["id"])
    for snapshot in tenant.api.request("GET", "/v1/snapshots?limit=1000").expect(200)["data"]:
        tenant.api.request("DELETE", f"/v1/snapshots/{snapshot['id']}")
    stack.sql(
        f"DELETE FROM volumes WHERE org_id = '{tenant.org_id}';"
        f"DELETE FROM volume_snapshots WHERE org_id = '{tenant.org_id}';"
        f"SELECT dismiss_helper(id) FROM sandboxes WHERE org_id = '{tenant.org_id}'"
        " AND helper_of IS NOT NULL AND state <> 'deleted'"
    )
    left = f"SELECT id FROM sandboxes WHERE org_id = '{tenant.org_id}' AND helper_of IS NOT NULL"
    eventually(lambda: not stack.sql(f"{left} AND state <> 'deleted'"))


@contextlib.contextmanager
def replica(stack, log_dir, ready=True, **settings):
    """A client of one more api process on the stack's databases, with settings of its own."""
    env = stack.settings_of("api")
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    env["SPACE_API_ADDRESS"], env["SPACE_DATA_PLANE_ADDRESS"] = addresses
    env["SPACE_METRICS_ADDRESS"] = env["SPACE_API_TLS_ADDRESS"] = ""
    env.update({f"SPACE_{name.upper()}": str(value) for name, value in settings.items()})

    log_path = log_dir / f"replica-{addresses[0]}.log"
    with log_path.open("w") as log:
        process = subprocess.Popen([BIN_DIR / "spaceport-api"], env=env, stderr=log)
    api = Api(*(f"http://{address}" for address in addresses), stack.token)
    api.process = process
    try:
        probe = api.data_plane_url + ("/readyz" if ready else "/healthz")
        eventually(lambda: api.request("GET", probe).status == 200)
        yield api
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()
    text = log_path.read_text()
    assert process.returncode == 0 and not SANITIZER_REPORT.search(text), text[-8000:]
