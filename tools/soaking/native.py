"""The native API, as a client that repeats what got no answer would use it.

A sandbox or snapshot goes by its native id in both dialects.
"""

import base64
import uuid
from collections.abc import Mapping
from typing import Any

from harness.api import FINAL_STATES, Api, EventStream, Response, action_route, send
from harness.origins import allow
from soaking.patience import Away, Breach, Full, Patience, expect

ORIGIN = "a.example.test"
MOUNT = "/data"
# Enough faults in a row fail a build, as docs/builds.md says.
BUILD_ATTEMPTS = 5


def lacks_room(text: str, status: int | None = None) -> bool:
    """Also by its words, since a build's error and that of a fork's child have no reason."""
    signs = ("not enough ", "disk_full", "the node's disk is full")
    return status == 507 or any(sign in text for sign in signs)


class Native:
    name = "native"

    def __init__(self, api: Api, patience: Patience) -> None:
        self.api, self.patience = api, patience

    def is_away(self, response: Response) -> bool:
        return response.status == 503

    def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        done_if: int | None = None,
        headers: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> Response:
        """It must succeed. A repeat may instead get `done_if`, since the first try took effect."""
        key, tries = key or str(uuid.uuid4()), 0
        sent = {"content-type": "application/octet-stream"} if isinstance(body, bytes) else {}
        content: dict[str, Any] = {"body" if sent else "json": body}

        def attempt() -> Response:
            nonlocal tries
            tries += 1
            response = self.api.request(
                method, path, headers={**sent, **(headers or {})}, key=key, **content
            )
            if response.status < 300 or (tries > 1 and response.status == done_if):
                return response
            if lacks_room(response.body.decode(errors="replace"), response.status):
                raise Full(response)
            if self.is_away(response):
                raise Away(response)
            raise Breach(f"{method} {path}: {response}")

        return self.patience.insist(f"{method} {path}", attempt)

    def get(self, path: str) -> Any:
        return self.call("GET", path).json

    def state(self, sandbox: str) -> str:
        def attempt() -> str:
            response = self.api.request("GET", f"/v1/sandboxes/{sandbox}")
            if response.status == 503:
                raise Away(response)
            return "deleted" if response.status == 404 else str(response.expect(200)["state"])

        return self.patience.insist(f"the state of {sandbox}", attempt)

    def operate(self, method: str, path: str, body: Any = None) -> Any:
        """The record of an operation that has succeeded, after as many refusals as it takes."""
        return self.patience.with_room(
            f"{method} {path}", lambda: self.operate_once(method, path, body)
        )

    def operate_once(self, method: str, path: str, body: Any = None) -> Any:
        accepted = self.call(method, path, body).json

        def final() -> Any:
            record = self.get(f"/v1/operations/{accepted['operation_id']}")
            return record["state"] in FINAL_STATES and record

        what = f"{method} {path}, which is {accepted['operation_id']}"
        record = accepted.get("operation") or self.patience.until(what, final)
        if record["state"] == "succeeded":
            return record
        if record["terminal_error_code"] != "capacity_unavailable":
            raise Breach(f"{what}, is {record['state']}: {record['terminal_error']}")
        if path == "/v1/sandboxes":
            self.act(record["target_id"], "delete")
        raise Full(record["terminal_error"])

    def act(self, sandbox: str, verb: str, body: Any = None) -> Any:
        return self.operate(*action_route(sandbox, verb), body)

    def create(self, template: str = "seed", snapshot: str = "", volume: str = "") -> str:
        body = {
            **({"snapshot_id": snapshot} if snapshot else {"template": template}),
            "network_policy": allow(ORIGIN),
            "volume_mounts": [{"volume_id": volume, "mount": MOUNT}] if volume else None,
        }
        return str(self.operate("POST", "/v1/sandboxes", body)["target_id"])

    def delete(self, sandbox: str) -> None:
        self.act(sandbox, "delete")

    def suspend(self, sandbox: str, keep_memory: bool, durable: bool) -> None:
        self.act(sandbox, *(("suspend", {"durable": durable}) if keep_memory else ("stop", None)))

    def wake(self, sandbox: str, has_memory: bool) -> None:
        self.act(sandbox, "wake" if has_memory else "start")

    def fork(self, sandbox: str, count: int) -> list[str]:
        results = self.act(sandbox, "fork", {"count": count})["result"]["results"]
        return [child["sandbox_id"] for child in results]

    def snapshot(self, sandbox: str, durable: bool) -> str:
        return str(self.act(sandbox, "snapshot", {"durable": durable})["result"]["snapshot_id"])

    def delete_snapshot(self, snapshot: str) -> None:
        self.call("DELETE", f"/v1/snapshots/{snapshot}", done_if=404)

    def run(self, sandbox: str, script: str) -> bytes:
        """The output of a script that must succeed. It runs once, even if its stream is cut."""
        body = {"command": ["sh", "-ec", script]}
        handle = self.call("POST", f"/v1/sandboxes/{sandbox}/commands", body).json
        headers = {"authorization": f"Bearer {handle['attach']['token']}"}
        output = {"stdout": b"", "stderr": b""}
        what = f"`{script}` in {sandbox}"

        def follow() -> Any:
            url = self.api.data_plane_url
            with send("GET", url, handle["attach"]["events_url"], headers) as response:
                if response.status != 200:
                    refusal = f"{what}: {response.status} {response.read()!r}"
                    raise Away(refusal) if response.status == 503 else Breach(refusal)
                for event in EventStream(response):
                    if event.type in output:
                        output[event.type] += base64.b64decode(event.data["data_base64"])
                        headers["last-event-id"] = str(event.id)
                    elif event.type == "process_exited":
                        return event.data["exit_code"]
                    elif event.type == "resync_required" or (
                        event.type == "error" and not event.data.get("retryable")
                    ):
                        raise Breach(f"{what}: {event.data}")
            raise Away("the stream was cut")

        expect((self.patience.insist(what, follow), output["stderr"]), (0, b""), what)
        return output["stdout"]

    def write(self, sandbox: str, path: str, data: bytes) -> None:
        self.call("PUT", f"/v1/sandboxes/{sandbox}/files?path={path}", data)

    def read(self, sandbox: str, path: str) -> bytes:
        return self.call("GET", f"/v1/sandboxes/{sandbox}/files?path={path}").body

    def create_volume(self, name: str) -> str:
        made = self.call("POST", "/v1/volumes", {"name": name, "size_mib": 64})
        return str(made.json["target_id"])

    def read_volume(self, volume: str, path: str) -> bytes:
        route = f"/v1/volumes/{volume}/files?path={path}"
        return self.patience.with_room(route, lambda: self.call("GET", route)).body

    def delete_volume(self, volume: str) -> None:
        self.call("DELETE", f"/v1/volumes/{volume}")

    def create_secret(self, name: str, value: str) -> None:
        body = {"name": name, "value": value, "allowed_hosts": [ORIGIN]}
        self.call("POST", "/v1/credentials", body, done_if=409)

    def rotate_secret(self, name: str, value: str) -> None:
        self.call("POST", f"{self._secret(name)}:rotate", {"value": value})

    def revoke_secret(self, name: str) -> None:
        self.call("DELETE", self._secret(name))

    def inject(self, sandbox: str, secret: str | None) -> None:
        """Has its requests to the origin carry the secret as a bearer token, or none."""
        binding = {"header_name": "authorization", "secret_name": secret, "format": "bearer"}
        rule = {
            "rule_id": "soak",
            "destination": {"exact_host": ORIGIN},
            "credential_header_bindings": [binding],
        }
        policy = allow(ORIGIN, network_credential_rules=[rule] if secret else [])
        self.act(sandbox, "update", {"network_policy": {"mode": "set", "policy": policy}})

    def build(self, template: str, file_name: str, data: bytes) -> None:
        """A template that is `seed` with one more file."""
        blob = self.call("POST", "/v1/blobs", data).json["sha256"]
        step = {"copy": {"blob_sha256": blob, "dest": file_name}}
        body = {
            "recipe": {"origin": {"from_template": {"base": "seed"}}, "steps": [step]},
            # That of the warm pool, so that the step needs no base snapshot of its own.
            "build_config": {"memory_bytes": 512 << 20},
        }
        path = f"/v1/templates/{template}/builds"

        def is_worn_out(job: str, ended: Any) -> bool:
            restarts = self.call("GET", f"{job}/logs?limit=1000").body.count(b"starts again")
            return ended["error_reason"] == "interrupted" or restarts >= BUILD_ATTEMPTS - 1

        def attempt() -> None:
            job = f"{path}/{self.call('POST', path, body).json['job_id']}"
            self.patience.until(job, lambda: self.get(job)["completed_at"])
            ended = self.get(job)
            if ended["error"] and (lacks_room(ended["error"]) or is_worn_out(job, ended)):
                raise Full(ended["error"])
            expect((ended["state"], ended["error"]), ("succeeded", None), job)

        self.patience.with_room(path, attempt)

    def _secret(self, name: str) -> str:
        found = self.get(f"/v1/credentials?name={name}")["data"]
        expect(len(found), 1, f"the secrets named {name}")
        return f"/v1/credentials/{found[0]['credential_reference_id']}"
