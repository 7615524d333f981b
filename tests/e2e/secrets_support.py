"""Secrets as the api's clients and a gateway see them. The gateway's part is played by gRPC."""

import codecs
import json
import re
import subprocess
import uuid
from dataclasses import dataclass

import grpc

from api_support import MISSING
from harness import eventually, rpc
from harness.waiting import SLOWNESS

HOST = "api.example.test"
SECRETS = "/v1/credentials"
REFERENCES = "/v1/credential-references"
ID = "credential_reference_id"


def marker():
    return f"marker-{uuid.uuid4().hex}"


def create(api, name, value="v", status=201, headers=None, **fields):
    """The new secret's id, or the error."""
    body = {"name": name, "value": value, "allowed_hosts": [HOST], **fields}
    reply = api.request("POST", SECRETS, body, headers=headers).expect(status)
    return reply[ID] if status == 201 else reply


def holder(api, **headers):
    """A sandbox to use secrets as. It has a row, and costs no VM."""
    reply = api.request("POST", "/v1/sandboxes", MISSING, headers=headers)
    return api.finish(reply)["target_id"]


@dataclass
class Grant:
    status: int
    reason: str
    values: list[str]
    valid_ms: int
    retry_after_s: int
    id: str

    @property
    def outcome(self):
        """The one value, or the status and the reason."""
        return (self.status, self.reason) if self.status else self.values[0]


class Gateway:
    def __init__(self, stack, socket=None):
        self.stack = stack
        self.socket = socket or stack.run_dir / "broker-gateway/rpc.sock"

    def send(self, method, packed):
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"unix:{self.socket}", options) as channel:
            return channel.unary_unary(f"/broker.Broker/{method}")(packed, timeout=30 * SLOWNESS)

    def call(self, method, request_type, request, reply_type="common.Empty"):
        reply = self.send(method, pack(request_type, request))
        return rpc.decode(reply_type, reply)

    def use(self, sandbox, *secrets, extra="", **fields):
        request = f"use {{ {describe(sandbox, *secrets, **fields)} }} {extra}"
        text = self.call("UseSecrets", "broker.UseRequest", request, "broker.Grant")

        def numbers(*names):
            return [int((re.findall(rf"^{n}: (\d+)", text, re.M) or [0])[0]) for n in names]

        status, *rest = numbers("status", "valid_ms", "retry_after_s")
        reason = "".join(strings(text, "reason"))
        return Grant(status, reason, strings(text, "values"), *rest, *strings(text, "id"))

    def get(self, sandbox, secret, **fields):
        return self.use(sandbox, secret, **fields).outcome

    def check(self, *uses):
        request = " ".join(f"uses {{ {use} }}" for use in uses)
        reply = self.call("CheckUses", "broker.UseList", request, "broker.UseVerdicts")
        return strings(reply, "reasons")

    def wait(self):
        def answers():
            try:
                return self.send("CheckUses", b"") == b""
            except grpc.RpcError:
                return False

        eventually(answers)


def pack(message_type, text):
    return rpc.encode(message_type, text)


def strings(text, field):
    found = re.findall(rf'^{field}: "(.*)"$', text, re.M)
    return [codecs.escape_decode(item)[0].decode() for item in found]


def describe(sandbox, *secrets, host=HOST, path="/"):
    """A broker.Use. Each secret is an id or a name."""
    names = " ".join(
        f'secrets {{ {"id" if re.fullmatch("[0-9a-f-]{36}", s) else "name"}: "{s}" }}'
        for s in secrets
    )
    return (
        f'sandbox_id: "{sandbox.removeprefix("sbx_")}" {names} host: "{host}" port: 443'
        f' method: "GET" path: "{path}" rule: "r"'
    )


def audit(stack, secret):
    """The events about a secret, oldest first."""
    query = f"SELECT to_json(e) FROM audit_events e WHERE target_id = '{secret}' ORDER BY sequence"
    return [json.loads(row[0]) for row in stack.sql(query)]


def files_with(stack, text):
    """Those of the database and the logs that hold the text."""
    command = ["grep", "-rlsF", "-e", text, stack.dir / "postgres", stack.dir / "logs"]
    return subprocess.run(command, capture_output=True, check=False).stdout.split()
