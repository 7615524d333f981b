"""The native API, over one kept-alive connection."""

import base64
import http.client
import json
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from benchmarks.host import TIMEOUT_S, BenchError


class Client:
    def __init__(self, url: str, token: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_S)
        self._token = token

    def close(self) -> None:
        self._connection.close()

    def reconnect(self) -> None:
        """Ahead of a sample, so that it meets a connection that is open and has been used."""
        self._connection.close()
        self._send("GET", "/v1/sandboxes?limit=1").read()

    def create(self, **fields: object) -> str:
        """Returns the id of a sandbox once it is running."""
        body = {"template": "seed", **fields}
        return str(self._operate("POST", "/v1/sandboxes", body)["sandbox_id"])

    def act(self, sandbox_id: str, verb: str, **body: object) -> None:
        self._operate("POST", f"/v1/sandboxes/{sandbox_id}:{verb}", body)

    def update(self, sandbox_id: str, **body: object) -> None:
        self._operate("PATCH", f"/v1/sandboxes/{sandbox_id}", body)

    def fork(self, sandbox_id: str, count: int) -> list[str]:
        path = f"/v1/sandboxes/{sandbox_id}:fork"
        return list(self._operate("POST", path, {"count": count})["sandbox_ids"])

    def snapshot(self, sandbox_id: str) -> str:
        """Returns the snapshot's path once it is ready on the node."""
        accepted = self._operate("POST", f"/v1/sandboxes/{sandbox_id}/snapshots", {})
        return f"/v1/snapshots/{accepted['snapshot_id']}"

    def get(self, path: str) -> Any:
        return json.load(self._send("GET", path))

    def post(self, path: str, body: object) -> Any:
        return json.load(self._send("POST", path, body))

    def delete(self, sandbox_id: str) -> None:
        self._operate("DELETE", f"/v1/sandboxes/{sandbox_id}")

    def run(self, sandbox_id: str, command: Sequence[str]) -> tuple[bytes, float]:
        """The output of a command that must succeed, and the perf_counter() of its exit event."""
        path = f"/v1/sandboxes/{sandbox_id}/commands"
        stream = self._send("POST", path, {"command": command}, accept="text/event-stream")
        output = b""
        for line in stream:
            if not line.startswith(b"data:"):
                continue
            event = json.loads(line.removeprefix(b"data:"))
            if event["type"] == "stdout":
                output += base64.b64decode(event["data_base64"])
            elif event["type"] == "process_exited":
                exited = time.perf_counter()
                stream.read()
                if event["exit_code"] != 0:
                    raise BenchError(f"the command failed: {event}")
                return output, exited
        raise BenchError("the stream ended before the command did")

    def request(
        self, method: str, path: str, payload: bytes | None, headers: Mapping[str, str]
    ) -> http.client.HTTPResponse:
        """With these headers alone. It must succeed."""
        self._connection.request(method, path, payload, headers)
        response = self._connection.getresponse()
        if response.status >= 300:
            raise BenchError(f"{method} {path}: {response.status} {response.read()[:500]!r}")
        return response

    def _operate(self, method: str, path: str, body: object = None) -> Any:
        """The reply that accepted the operation, once that has succeeded."""
        accepted = json.load(self._send(method, path, body))
        operation: Any = accepted.get("operation")
        deadline = time.monotonic() + TIMEOUT_S
        while not operation or operation["state"] in ("queued", "running"):
            if time.monotonic() > deadline:
                raise BenchError(f"{method} {path} did not end")
            time.sleep(0.002)
            operation = json.load(self._send("GET", f"/v1/operations/{accepted['operation_id']}"))
        if operation["state"] != "succeeded":
            raise BenchError(f"{method} {path} failed: {operation.get('terminal_error')}")
        return accepted

    def _send(
        self, method: str, path: str, body: object = None, accept: str = "application/json"
    ) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {self._token}", "Accept": accept}
        if method != "GET":
            headers["Idempotency-Key"] = str(uuid.uuid4())
        if body is not None:
            headers["Content-Type"] = "application/json"
        payload = None if body is None else json.dumps(body).encode()
        return self.request(method, path, payload, headers)
