"""A client of the native API that hides nothing: no retries, and errors come back as responses."""

import base64
import http.client
import json as jsonlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

from harness.waiting import SLOWNESS, eventually

TIMEOUT_S = 120
FINAL_STATES = ("succeeded", "failed", "canceled", "expired")

# Stands for an argument that was left out, where None has a meaning of its own.
DEFAULT: Any = object()


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return jsonlib.loads(self.body)

    def expect(self, status: int) -> Any:
        """The JSON of a response that must have this status."""
        assert self.status == status, f"{self.status} instead of {status}: {self.body[:1000]!r}"
        return self.json

    def __repr__(self) -> str:
        return f"Response({self.status}, {self.body[:1000]!r})"


@dataclass
class Event:
    type: str
    id: str | None
    data: Any


@dataclass
class Result:
    stdout: bytes
    stderr: bytes
    exit_code: int
    status: str
    exited: dict[str, Any]
    events: list[Event]

    def __repr__(self) -> str:
        return (
            f"Result({self.status} {self.exit_code}, {self.stdout[:500]!r}, {self.stderr[:500]!r})"
        )


class EventStream:
    """Server-sent events, read from the socket only as they are asked for."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        self.response = response

    def __iter__(self) -> "EventStream":
        return self

    def __next__(self) -> Event:
        fields: dict[str, str] = {}
        while line := self._read_line():
            name, _, value = line.decode().rstrip("\r\n").partition(":")
            if name:
                fields[name] = value.removeprefix(" ")
            elif not line.strip() and "data" in fields:
                data = jsonlib.loads(fields["data"])
                return Event(fields.get("event", "message"), fields.get("id"), data)
        self.close()
        raise StopIteration

    def _read_line(self) -> bytes:
        """A stream that was cut off just ends; its reader misses the final event."""
        try:
            return self.response.readline()
        except (http.client.IncompleteRead, ConnectionResetError):
            return b""

    def close(self) -> None:
        self.response.close()

    def __enter__(self) -> "EventStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def send(
    method: str, base: str, path: str, headers: Mapping[str, str], body: bytes | None = None
) -> http.client.HTTPResponse:
    """The response keeps the socket open until it is closed itself."""
    connection = http.client.HTTPConnection(urlsplit(base).netloc, timeout=TIMEOUT_S * SLOWNESS)
    try:
        try:
            connection.request(method, path, body, dict(headers))
        except (BrokenPipeError, ConnectionResetError):
            pass  # The server may have refused the request before its end.
        return connection.getresponse()
    finally:
        if connection.sock:
            connection.sock.close()


def action_route(sandbox_id: str, verb: str) -> tuple[str, str]:
    """The method and path. The verb "update" is a PATCH, and "snapshot" takes one."""
    method, suffix = {
        "update": ("PATCH", ""),
        "delete": ("DELETE", ""),
        "snapshot": ("POST", "/snapshots"),
    }.get(verb, ("POST", f":{verb}"))
    return method, f"/v1/sandboxes/{sandbox_id}{suffix}"


class Api:
    def __init__(self, url: str, data_plane_url: str, token: str) -> None:
        self.url = url
        self.data_plane_url = data_plane_url
        self.token = token

    def request(
        self,
        method: str,
        path: str,
        json: Any = None,
        body: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        token: str | None = DEFAULT,
        key: str | None = DEFAULT,
    ) -> Response:
        """`path` may be a whole URL. None for `token` or `key` leaves that header out."""
        if json is not None:
            body = jsonlib.dumps(json)
        if token is DEFAULT:
            token = self.token
        if key is DEFAULT:
            key = str(uuid.uuid4()) if method in ("POST", "PATCH", "DELETE") else None

        sent = {}
        if body is not None:
            sent["content-type"] = "application/json"
        if token is not None:
            sent["authorization"] = f"Bearer {token}"
        if key is not None:
            sent["idempotency-key"] = key
        sent.update({name.lower(): value for name, value in (headers or {}).items()})

        base = self.url
        if path.startswith("http://"):
            base = f"http://{urlsplit(path).netloc}"
            path = path.removeprefix(base)
        payload = body.encode() if isinstance(body, str) else body
        with send(method, base, path, sent, payload) as response:
            return Response(response.status, response.headers, response.read())

    def wait(self, operation_id: str, timeout: float = TIMEOUT_S) -> dict[str, Any]:
        """The operation's final record, whether it succeeded or not. Outlasts a restart."""

        def final() -> dict[str, Any] | None:
            response = self.request("GET", f"/v1/operations/{operation_id}")
            if response.status == 503:
                return None
            record: dict[str, Any] = response.expect(200)
            return record if record["state"] in FINAL_STATES else None

        return eventually(final, timeout)

    def finish(self, response: Response) -> dict[str, Any]:
        """The final record of the operation that a 202 names."""
        accepted = response.expect(202)
        return accepted.get("operation") or self.wait(accepted["operation_id"])

    def _succeed(self, response: Response) -> dict[str, Any]:
        record = self.finish(response)
        assert record["state"] == "succeeded", record
        return record

    def create(self, **fields: Any) -> str:
        """The id of a new, running sandbox: of `seed`, unless a template or snapshot is named."""
        body = fields if "snapshot_id" in fields else {"template": "seed", **fields}
        return str(self._succeed(self.request("POST", "/v1/sandboxes", body))["target_id"])

    def get(self, sandbox_id: str) -> dict[str, Any]:
        return dict(self.request("GET", f"/v1/sandboxes/{sandbox_id}").expect(200))

    def submit(self, sandbox_id: str, verb: str, body: Any = None, **options: Any) -> Response:
        """Asks for an action."""
        return self.request(*action_route(sandbox_id, verb), body, **options)

    def attempt(self, sandbox_id: str, verb: str, body: Any = None) -> dict[str, Any]:
        """The action's final record, whether it succeeded or not."""
        return self.finish(self.submit(sandbox_id, verb, body))

    def act(self, sandbox_id: str, verb: str, body: Any = None) -> dict[str, Any]:
        """The final record of an action that must succeed."""
        return self._succeed(self.submit(sandbox_id, verb, body))

    def fork(self, sandbox_id: str, count: int = 1) -> list[str]:
        """The ids of the running children."""
        results = self.act(sandbox_id, "fork", {"count": count})["result"]["results"]
        return [child["sandbox_id"] for child in results]

    def snapshot(self, sandbox_id: str, **fields: Any) -> str:
        """The id of a new snapshot that is ready."""
        return str(self.act(sandbox_id, "snapshot", fields)["result"]["snapshot_id"])

    def attach(self, sandbox_id: str, process_id: str) -> dict[str, Any]:
        """A handle on a process that exists, such as one that a fork's child has inherited."""
        path = f"/v1/sandboxes/{sandbox_id}/processes/{process_id}:attach"
        return dict(self.request("POST", path).expect(201))

    def delete(self, sandbox_id: str) -> None:
        """Waits until the sandbox is gone, which it may be already."""
        response = self.request("DELETE", f"/v1/sandboxes/{sandbox_id}")
        if response.status != 404:
            self._succeed(response)

    def command(self, sandbox_id: str, argv: Sequence[str], **fields: Any) -> dict[str, Any]:
        """The handle of a command, which starts when its events are first read."""
        path = f"/v1/sandboxes/{sandbox_id}/commands"
        return dict(self.request("POST", path, {"command": list(argv), **fields}).expect(201))

    def events(
        self, handle: Mapping[str, Any], last_event_id: int | str | None = None
    ) -> EventStream:
        url = urljoin(self.data_plane_url, handle["attach"]["events_url"])
        headers = {"authorization": f"Bearer {handle['attach']['token']}"}
        if last_event_id is not None:
            headers["last-event-id"] = str(last_event_id)
        response = send("GET", url, urlsplit(url).path, headers)
        if response.status != 200:
            with response:
                raise AssertionError(f"cannot attach: {response.status} {response.read()!r}")
        return EventStream(response)

    def run(self, sandbox_id: str, command: str | Sequence[str], **fields: Any) -> Result:
        """Runs an argument list, or a string with `sh -c`, to its end."""
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        with self.events(self.command(sandbox_id, argv, **fields)) as stream:
            events = list(stream)

        def output(kind: str) -> bytes:
            chunks = (event.data["data_base64"] for event in events if event.type == kind)
            return b"".join(map(base64.b64decode, chunks))

        exits = [event.data for event in events if event.type == "process_exited"]
        assert len(exits) == 1, (
            f"{len(exits)} exits in a stream that ends {repr(events[-3:])[-999:]}"
        )
        exited = exits[0]
        return Result(
            output("stdout"),
            output("stderr"),
            exited["exit_code"],
            exited["status"],
            exited,
            events,
        )
