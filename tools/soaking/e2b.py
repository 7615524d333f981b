"""E2B's dialect. What it lacks, such as a rollback, goes the native way."""

import base64
import json
import struct
import uuid
from typing import Any

from harness.api import Response, send
from soaking.native import MOUNT, ORIGIN, Native, lacks_room
from soaking.patience import Away, Breach, Full, expect

# No deadline falls due.
TIMEOUT = {"timeout": 86400}
NETWORK = {"allowOut": [ORIGIN], "denyOut": ["0.0.0.0/0"]}


def _bare(native_id: str) -> str:
    return uuid.UUID(native_id[-36:]).hex


def _path(sandbox: str) -> str:
    return f"/sandboxes/{_bare(sandbox)}"


def _native_id(handle: Any) -> str:
    return f"sbx_{uuid.UUID(handle['sandboxID'])}"


class E2b(Native):
    name = "E2B"

    def is_away(self, response: Response) -> bool:
        """Its clients repeat what gets 503, so a request that may have taken effect gets 500."""
        return response.status in (500, 503)

    def _post(self, path: str, body: Any, done_if: int | None = None) -> Response:
        return self.patience.with_room(path, lambda: self.call("POST", path, body, done_if=done_if))

    def _access(self, sandbox: str) -> dict[str, str]:
        token = self.get(_path(sandbox))["envdAccessToken"]
        return {"e2b-sandbox-id": _bare(sandbox), "x-access-token": token}

    def create(self, template: str = "seed", snapshot: str = "", volume: str = "") -> str:
        body = {
            **TIMEOUT,
            "templateID": _bare(snapshot) if snapshot else template,
            "network": NETWORK,
        }
        if volume:
            name = self.get(f"/volumes/{volume}")["name"]
            body["volumeMounts"] = [{"name": name, "path": MOUNT}]
        return _native_id(self._post("/v2/sandboxes", body).json)

    def delete(self, sandbox: str) -> None:
        self.call("DELETE", _path(sandbox), done_if=404)

    def suspend(self, sandbox: str, keep_memory: bool, durable: bool) -> None:
        def settled() -> str | None:
            state = self.state(sandbox)
            return None if state in ("suspending", "stopping") else state

        # One that was cut off counts as paused while it is under way, and may yet be refused.
        while self._post(f"{_path(sandbox)}/pause", {"memory": keep_memory}, 409).status == 409:
            if self.patience.until(f"the pause of {sandbox}", settled) != "running":
                return

    def wake(self, sandbox: str, has_memory: bool) -> None:
        self._post(f"/v2{_path(sandbox)}/connect", TIMEOUT)

    def fork(self, sandbox: str, count: int) -> list[str]:
        path = f"{_path(sandbox)}/fork"

        def attempt(key: str) -> list[str]:
            results = self.call("POST", path, {**TIMEOUT, "count": count}, key=key).json
            for error in (result["error"] for result in results if "error" in result):
                raise Full(error) if lacks_room(error["message"], error["code"]) else Away(error)
            return [_native_id(result["sandbox"]) for result in results]

        def under_one_key() -> list[str]:
            key = str(uuid.uuid4())
            return self.patience.insist(path, lambda: attempt(key))

        return self.patience.with_room(path, under_one_key)

    def snapshot(self, sandbox: str, durable: bool) -> str:
        made = self._post(f"{_path(sandbox)}/snapshots", {}).json
        return f"snap_{uuid.UUID(made['snapshotID'].partition(':')[0])}"

    def delete_snapshot(self, snapshot: str) -> None:
        self.call("DELETE", f"/templates/{_bare(snapshot)}", done_if=404)

    def run(self, sandbox: str, script: str) -> bytes:
        """No stream can be resumed, so a script whose stream is cut runs again."""
        start = {"process": {"cmd": "/bin/sh", "args": ["-ec", script]}, "stdin": False}
        message = json.dumps(start).encode()
        body = struct.pack(">BI", 0, len(message)) + message
        headers = {**self._access(sandbox), "content-type": "application/connect+json"}
        what = f"`{script}` in {sandbox}"

        def attempt() -> bytes:
            with send("POST", self.api.url, "/process.Process/Start", headers, body) as response:
                frames = response.read()
            if response.status != 200:
                refusal = f"{what}: {response.status} {frames!r}"
                raise Away(refusal) if response.status == 503 else Breach(refusal)
            output, exit_code, at = {"stdout": b"", "stderr": b""}, None, 0
            while at < len(frames):
                end = at + 5 + struct.unpack_from(">I", frames, at + 1)[0]
                frame, at = json.loads(frames[at + 5 : end]), end
                if error := frame.get("error"):
                    raise (Away if error["code"] == "unavailable" else Breach)(f"{what}: {error}")
                event = frame.get("event", {})
                for name, data in event.get("data", {}).items():
                    output[name] += base64.b64decode(data)
                if "end" in event:
                    exit_code = event["end"].get("exitCode", 0)
            expect((exit_code, output["stderr"]), (0, b""), what)
            return output["stdout"]

        return self.patience.insist(what, attempt)

    def write(self, sandbox: str, path: str, data: bytes) -> None:
        self.call("POST", f"/files?path={path}", data, headers=self._access(sandbox))

    def read(self, sandbox: str, path: str) -> bytes:
        return self.call("GET", f"/files?path={path}", headers=self._access(sandbox)).body

    def create_volume(self, name: str) -> str:
        self.call("POST", "/volumes", {"name": name}, done_if=409)
        found = self.get(f"/v1/volumes?name={name}")["volumes"]
        expect(len(found), 1, f"the volumes named {name}")
        return str(found[0]["volume_id"])

    def read_volume(self, volume: str, path: str) -> bytes:
        token = {"authorization": f"Bearer {self.get(f'/volumes/{volume}')['token']}"}
        route = f"/volumecontent/{volume}/file?path={path}"
        return self.patience.with_room(route, lambda: self.call("GET", route, headers=token)).body

    def delete_volume(self, volume: str) -> None:
        self.call("DELETE", f"/volumes/{volume}", done_if=404)

    def create_secret(self, name: str, value: str) -> None:
        self.call("POST", "/secrets", {"name": name, "value": value}, done_if=409)

    def rotate_secret(self, name: str, value: str) -> None:
        self.call("POST", f"/secrets/{name}", {"value": value})

    def revoke_secret(self, name: str) -> None:
        self.call("DELETE", f"/secrets/{name}", done_if=404)

    def inject(self, sandbox: str, secret: str | None) -> None:
        # A plain value becomes a secret too, which has to go with the rule.
        headers = {"Authorization": f"Bearer ${{e2b.secrets.{secret}}}", "X-Soak": "a plain value"}
        rules = {ORIGIN: [{"transform": {"headers": headers}}]} if secret else {}
        self.call("PUT", f"{_path(sandbox)}/network", {**NETWORK, "rules": rules})
