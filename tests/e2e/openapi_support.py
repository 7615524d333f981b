"""What the requests of test_openapi.py act on: real things, made as operations ask for them."""

import functools
import re
import uuid

from api_support import MISSING, SSE, administrator, new_tenant
from harness.api import Api
from tenancy_support import ADMIN, PASSWORD, new_user

PORT = 8000
# In the guest, it answers any request with an empty page.
SERVER = f"""
import socket
listener = socket.create_server(("127.0.0.1", {PORT}))
print(flush=True)
while True:
    with listener.accept()[0] as peer:
        peer.recv(65536)
        peer.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Type: text/plain\\r\\n")
        peer.sendall(b"Content-Length: 0\\r\\nConnection: close\\r\\n\\r\\n")
"""
LOCATOR = "secret/data/fixture"
POLICY = {"egress": {"default_action": "deny", "allow": [{"domain": "a.example.test"}]}}
# It fails at once, and costs no VM.
RECIPE = {"recipe": {"origin": {"from_template": {"base": MISSING["template"]}}}}
FILE = {"path": "/tmp/a", "data_base64": "YQ=="}
POOL = {"template_name": "seed", "vcpu": 1, "memory_mib": 128, "enabled": False}
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def unique():
    return f"n{uuid.uuid4().hex}"


def example_body(name, password):
    """One that the schema of this name allows, and that succeeds."""
    return {
        "ChangePassword": {"current_password": password, "new_password": password},
        "CreateApiKey": {"name": "a", "allowed_surfaces": ["native"]},
        "CreateBuild": RECIPE,
        "CreateCommand": {"command": ["true"]},
        "CreateCredential": {"name": unique(), "value": "v", "allowed_hosts": ["a.example.test"]},
        "CreateCredentialReference": {"provider": "vault", "request_id": unique(), "path": LOCATOR},
        "CreateFileWatch": {"path": "/tmp"},
        "CreatePortSession": {"port": PORT, "protocol": "http"},
        "CreatePreview": {"port": PORT},
        "CreateProtocolSession": {"port": PORT, "protocol": "cdp"},
        "CreateSandbox": MISSING,
        "CreateTemplate": {"name": unique()},
        "CreateUser": {"email": f"{unique()}@example.test", "password": PASSWORD},
        "CreateVolume": {"size_mib": 16},
        "Credentials": {"email": "root@local", "password": password},
        "EgressCheck": {"url": "https://a.example.test"},
        "ListFiles": {"path": "/tmp"},
        "MakeDirectory": {"path": "/tmp/made"},
        "PutWarmPool": {**POOL, "target_ready_slots": 0},
        "PutWarmPoolPolicy": dict(POOL, min_ready_slots=0, max_ready_slots=0, retain_releases=1),
        "ReadFile": {"path": FILE["path"], "length": 1},
        "RemoveFile": {"path": "/tmp/made"},
        "RenameFile": {"old_path": FILE["path"], "new_path": FILE["path"]},
        "Rollback": {"snapshot_name": "@last"},
        "RotateCredential": {"value": "w"},
        "SetEgressDeny": {"rules": [{"domain": "b.example.test"}]},
        "SetTimeout": {"timeout": "1h"},
        "Signal": {"signal": 18},
        "StatFile": {"path": FILE["path"]},
        "TagRelease": {"tag": "v1"},
        "TagSource": {"source": "seed"},
        "TenantName": {"name": unique()},
        "WriteFile": FILE,
        "WriteFiles": {"entries": [FILE]},
    }.get(name, {})


class World:
    """A method is named after a parameter of a path, and makes a new thing for it."""

    def __init__(self, stack):
        self.stack = stack
        self.api: Api = administrator(stack)
        # It is made once, unless an operation is to use it up.
        self.standing = functools.cache(lambda name: getattr(self, name)())

    def make(self, path, schema, body=None):
        ids = {name: self.standing(name) for name in re.findall(r"\{(\w+)\}", path)}
        method = "PUT" if schema in ("PutWarmPool", "TagSource") else "POST"
        body = body or example_body(schema, self.stack.password)
        response = self.api.request(method, path.format(**ids), body)
        assert response.status < 300, response
        return response.json

    def target(self, operation):
        """The parameters of the operation's path, and the token that opens it."""
        path, method = operation.path, operation.method.upper()
        names = re.findall(r"\{(\w+)\}", path)
        if path.startswith("/v1/sessions/"):
            return self._data_plane_target(path)
        if path.startswith("/v1/volumes/{volume_id}/files"):
            self.standing("volume_file")
        if path == "/auth/v1/session":
            return {}, new_tenant(self.stack).api.token
        ids = {}
        if method == "DELETE" or (method == "POST" and "process_id" in names):
            last = names.pop() if names else None
            maker = "reference" if "credential-references" in path else last
            maker = "idle_sandbox" if last == "sandbox_id" else maker
            ids = {last: getattr(self, maker)()} if last else {}
        elif names == ["sandbox_id"] and self._acts_on_the_vm(operation):
            ids = {names.pop(): self.standing("idle_sandbox")}
        return {**ids, **{name: self.standing(name) for name in names}}, self.api.token

    @staticmethod
    def _acts_on_the_vm(operation):
        return "202" in operation.definition.raw["responses"] or "set_timeout" in operation.path

    def _data_plane_target(self, path):
        sandbox = self.standing("sandbox_id")
        if "proxy" in path:
            self.standing("server")
            made = self.make("/v1/sandboxes/{sandbox_id}/port-sessions", "CreatePortSession")
            return {"session_id": made["id"], "rest": "page"}, made["attach"]["token"]
        made = self.api.command(sandbox, ["sh", "-c", "cat >/dev/null"], stdin=True)
        return {"session_id": made["session_id"]}, made["attach"]["token"]

    def idle_sandbox(self):
        """It has failed. An action on it is checked, stored and run, but costs no VM."""
        return self.api.finish(self.api.request("POST", "/v1/sandboxes", MISSING))["target_id"]

    def sandbox_id(self):
        sandbox = self.api.create(network_policy=POLICY)
        self.api.request("POST", f"/v1/sandboxes/{sandbox}/files:write", FILE).expect(200)
        return sandbox

    def _start(self, *argv):
        handle = self.api.command(self.standing("sandbox_id"), argv)
        with self.api.events(handle) as events:
            next(event for event in events if event.type == "stdout")
        return handle["process_id"]

    def server(self):
        return self._start("python3", "-Sc", SERVER)

    def process_id(self):
        return self._start("sh", "-c", "echo; exec sleep 3600")

    def session_id(self):
        return self.make("/v1/sandboxes/{sandbox_id}/process-sessions", "CreateCommand")["id"]

    def snapshot_id(self):
        return self.api.snapshot(self.standing("sandbox_id"))

    def operation_id(self):
        return self.api.attempt(self.standing("idle_sandbox"), "pause")["id"]

    def preview_id(self):
        return self.make("/v1/sandboxes/{sandbox_id}/previews", "CreatePreview")["id"]

    def port(self):
        return PORT + 1

    def volume_id(self):
        made = self.make("/v1/volumes", "CreateVolume")
        assert self.api.wait(made["id"])["state"] == "succeeded"
        return made["target_id"]

    def volume_file(self):
        return self.make("/v1/volumes/{volume_id}/files:write", None, {**FILE, "parents": True})

    def volume_snapshot_id(self):
        return self.make("/v1/volumes/{volume_id}/snapshots", "CreateVolumeSnapshot")["id"]

    def template_name(self):
        name = unique()
        self.make(f"/v1/templates/{name}/tags/latest", "TagSource")
        return name

    def _release(self, tag):
        return self.make(f"/v1/templates/{{template_name}}/tags/{tag}", "TagSource")

    def tag(self):
        self._release(tag := unique())
        return tag

    def digest(self):
        return self._release("latest")["content_hash"]

    def release_id(self):
        return self._release("latest")["id"]

    def job_id(self):
        job = self.make("/v1/templates/{template_name}/builds", "CreateBuild")
        path = "/v1/templates/{template_name}/builds/{job_id}/logs".format(**job)
        self.api.request("GET", path, headers=SSE)  # it ends with the build
        return job["job_id"]

    def sha256(self):
        return self.api.request("POST", "/v1/blobs", body=unique()).expect(201)["sha256"]

    def pool_id(self):
        return self.make(f"{ADMIN}/warm-pools", "PutWarmPool")["id"]

    def credential_id(self):
        return self.make("/v1/credentials", "CreateCredential")["credential_reference_id"]

    def reference(self):
        made = self.make("/v1/credential-references", "CreateCredentialReference")
        return made["credential_reference_id"]

    def node_id(self):
        return self.api.request("GET", f"{ADMIN}/nodes").expect(200)["data"][0]["id"]

    def org_id(self):
        """Not the operator's own, whose quota would soon bar all else."""
        return self.make(f"{ADMIN}/orgs", "TenantName")["id"]

    def project_id(self):
        return self.make(f"{ADMIN}/orgs/{{org_id}}/projects", "TenantName")["id"]

    def user_id(self):
        return new_user(self.stack, self.standing("org_id")).user_id

    def key_id(self):
        return self.make(f"{ADMIN}/orgs/{{org_id}}/api-keys", "CreateApiKey")["api_key"]["id"]
