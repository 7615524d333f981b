"""Secrets, credential rules and an origin that repeats what it is sent."""

import contextlib
import errno
import functools
import gzip
import os
import secrets
import signal
import time
from dataclasses import dataclass

from fault_support import stopped
from harness import eventually
from harness.origins import allow
from harness.vms import bare

HOST = "api.inject.test"


@dataclass
class Secret:
    id: str
    name: str
    value: str

    @property
    def stars(self):
        return "*" * len(self.value)


def new_value():
    return f"marker-{secrets.token_hex(16)}"


def store(api, hosts=(HOST,), **fields):
    name, value = f"secret-{secrets.token_hex(4)}", new_value()
    body = {"name": name, "value": value, "allowed_hosts": list(hosts), **fields}
    made = api.request("POST", "/v1/credentials", body).expect(201)
    return Secret(made["credential_reference_id"], name, value)


def rotate(api, secret):
    secret.value = new_value()
    path = f"/v1/credentials/{secret.id}:rotate"
    api.request("POST", path, {"value": secret.value}).expect(200)


def revoke(api, secret):
    response = api.request("DELETE", f"/v1/credentials/{secret.id}")
    assert response.status == 204, response


def rule(secret, path=None, methods=None, host=HOST, **binding):
    """A bearer token, unless `binding` says otherwise."""
    header = {"header_name": "authorization", "secret_name": secret.name, "format": "bearer"}
    return {
        "rule_id": f"{host}{path or ''}",
        "destination": {"exact_host": host, "path_prefix": path},
        "credential_header_bindings": [{**header, **binding}],
        "supported_http_methods": methods,
    }


def injecting(*rules, **fields):
    policy = allow("*.inject.test", "b.example.test", **fields)
    return {**policy, "network_credential_rules": list(rules)}


def set_policy(api, sandbox, policy):
    api.act(sandbox, "update", {"network_policy": {"mode": "set", "policy": policy}})


def received(origin, name="authorization"):
    """For each request so far, all its fields of that name in one text."""
    return [
        ", ".join(value for key, value in request.headers if key.lower() == name)
        for request in origin.requests
    ]


def audited(stack, sandbox, action):
    """The number of rows, and the sum of their counts."""
    ((rows, total),) = stack.sql(
        "SELECT count(*), coalesce(sum(count), 0) FROM audit_events "
        f"WHERE sandbox_id = '{bare(sandbox)}' AND action = 'credential.{action}'"
    )
    return int(rows), int(total)


@contextlib.contextmanager
def without(stack, service):
    """Kills a service, and keeps it from being restarted meanwhile."""
    pid = stack.pid(service)
    try:
        with stopped(stack, "supervisor"):
            os.kill(pid, signal.SIGKILL)
            yield
    finally:
        eventually(lambda: stack.pid(service) != pid)
        stack.wait_ready()


@functools.cache
def echo_origin(origins):
    origin = origins.add_origin("API", HOST, "other.inject.test")

    def token(handler):
        return handler.headers.get("authorization", "none")

    def whole(handler):
        handler.reply(f"[{token(handler)}]".encode(), x_echo=token(handler))

    def split(handler):
        handler.send_response(200, token(handler))
        handler.send_header("transfer-encoding", "chunked")
        handler.end_headers()
        for byte in f"[{token(handler)}]".encode():
            handler.wfile.write(b"1\r\n%c\r\n" % byte)
            time.sleep(0.001)
        handler.wfile.write(f"0\r\nx-echo: {token(handler)}\r\n\r\n".encode())

    def endless(handler):
        handler.reply(b"data: 1\n\n", content_length="1000")
        handler.rfile.read(1)

    def websocket(handler):
        handler.send_response(101)
        handler.send_header("connection", "upgrade")
        handler.send_header("upgrade", "websocket")
        handler.end_headers()
        first, rest = token(handler)[:20].encode(), token(handler)[20:].encode()
        handler.wfile.write(bytes([0x01, len(first)]) + first + bytes([0x80, len(rest)]) + rest)
        handler.rfile.read(1)

    origin.routes.update(
        {
            "/whole": whole,
            "/split": split,
            "/endless": endless,
            "/socket": websocket,
            "/gzip": lambda h: h.reply(gzip.compress(token(h).encode()), content_encoding="gzip"),
            "/away": lambda h: h.reply(b"", 302, location="https://b.example.test/landed"),
        }
    )
    return origin


def file_holds(path, *needles):
    """Those of the needles that are in a file, which may be large and sparse."""
    found = set()
    with open(path, "rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO
                return found
            end = file.seek(start, os.SEEK_HOLE)
            for offset in range(start, end, 1 << 24):
                block = os.pread(file.fileno(), min(end - offset, (1 << 24) + 256), offset)
                found.update(needle for needle in needles if needle in block)
