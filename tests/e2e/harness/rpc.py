"""Calls to a service's gRPC methods, by curl and protoc, with messages in protobuf's text form."""

import codecs
import json
import re
import struct
import subprocess
import uuid
from pathlib import Path
from urllib.parse import unquote

from harness.stack import COMMAND_TIMEOUT_S, REPO_DIR, Stack

REQUEST_TYPES = {
    **dict.fromkeys(("Inspect", "Pause", "Resume", "Discard"), "Change"),
    "Suspend": "Capture",
}


class RpcError(Exception):
    def __init__(self, code: str, message: str, reason: str = "") -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.reason = reason


def _protoc(action: str, message_type: str, data: bytes) -> bytes:
    package = message_type.partition(".")[0]
    command = ["protoc-c", f"-I{REPO_DIR}/protos", f"--{action}={message_type}", f"{package}.proto"]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def encode(message_type: str, text: str) -> bytes:
    return _protoc("encode", message_type, text.encode())


def decode(message_type: str, packed: bytes) -> str:
    return _protoc("decode", message_type, packed).decode()


def call(socket: Path, method: str, request_type: str, request: str) -> list[bytes]:
    """The replies, still packed. `method` is "package.Service/Method"."""
    packed = encode(request_type, request)
    result = subprocess.run(
        ["curl", "-sS", "--http2-prior-knowledge", "--unix-socket", socket, "--data-binary", "@-"]
        + ["-H", "content-type: application/grpc", "-H", "te: trailers", "-D", "/dev/stderr"]
        + [f"http://localhost/{method}"],
        input=struct.pack(">BI", 0, len(packed)) + packed,
        capture_output=True,
        timeout=COMMAND_TIMEOUT_S,
        check=False,
    )
    report = unquote(result.stderr.decode(errors="replace"))
    fields = dict(re.findall(r"^([a-z-]+): ?(.*?)\r?$", report, re.MULTILINE))
    if fields.get("grpc-status") != "0":
        raise RpcError(
            fields.get("space-error", "unavailable"), report, fields.get("space-reason", "")
        )

    replies, rest = [], result.stdout
    while rest:
        end = 5 + struct.unpack(">I", rest[1:5])[0]
        replies.append(rest[5:end])
        rest = rest[end:]
    return replies


class Node:
    """vm-manager and the store, as the scheduler sees them."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack

    def _call(self, method: str, request: str, request_type: str = "") -> list[bytes]:
        socket = self.stack.run_dir / "vm-manager/rpc.sock"
        request_type = f"node.{request_type or method}Request"
        return call(socket, f"node.VmManager/{method}", request_type, request)

    def change(self, method: str, sandbox_id: str, generation: int = 1, **fields: object) -> bytes:
        """Any call that changes a sandbox. `fields` are strings, numbers or booleans."""
        words = [f'sandbox_id: "{sandbox_id}" generation: {generation}']
        words += [f"{name}: {json.dumps(value)}" for name, value in fields.items()]
        return self._call(method, " ".join(words), REQUEST_TYPES.get(method, method))[0]

    def inspect(self, sandbox_id: str, generation: int = 1) -> str:
        """The state of its VM: "running", "paused", "failed" or "absent"."""
        reply = _protoc("decode", "node.Sandbox", self.change("Inspect", sandbox_id, generation))
        marks = {b"absent:": "absent", b"failure:": "failed", b"paused:": "paused"}
        return next((state for mark, state in marks.items() if mark in reply), "running")

    def stats(self, sandbox_id: str) -> dict[str, int]:
        """The fields of Usage and Traffic that are not zero."""
        (reply,) = self._call("ReadStats", f'sandbox_id: "{sandbox_id}"', "Stats")
        text = decode("node.Stats", reply)
        return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", text)}

    def shape_of(self, sandbox_id: str) -> str:
        columns = ("template_digest", "vcpus", "memory_mib", "disk_mib")
        query = f"SELECT {', '.join(columns)} FROM sandboxes WHERE id = '{sandbox_id}'"
        digest, vcpus, memory, disk = self.stack.sql(query)[0]
        return f'template_digest: "{digest}" vcpus: {vcpus} memory_mib: {memory} disk_mib: {disk}'

    def create(
        self,
        sandbox_id: str,
        generation: int,
        shape: str,
        snapshot: str = "",
        boot_disk: bool = False,
    ) -> None:
        self._call(
            "Create",
            f'sandbox_id: "{sandbox_id}" generation: {generation} shape {{ {shape} }} '
            f'hostname: "restored" snapshot_id: "{snapshot}" boot_disk: {json.dumps(boot_disk)}',
        )

    def delete(self, sandbox_id: str, generation: int) -> None:
        self._call("Delete", f'sandbox_id: "{sandbox_id}" generation: {generation}')

    def capture(self, sandbox_id: str, snapshot: str, full: bool = False) -> None:
        """With the generation of a sandbox that has only been created."""
        query = f"SELECT generation FROM sandboxes WHERE id = '{sandbox_id}'"
        self._call(
            "Capture",
            f'sandbox_id: "{sandbox_id}" generation: {self.stack.sql(query)[0][0]} '
            f'snapshot_id: "{snapshot}" full: {json.dumps(full)}',
        )

    def delete_snapshot(self, snapshot: str) -> None:
        socket = self.stack.run_dir / "store/rpc.sock"
        request = f'snapshot_id: "{snapshot}"'
        call(socket, "store.Store/DeleteSnapshot", "store.SnapshotRequest", request)

    def output(self, sandbox_id: str, script: str) -> str:
        """What a shell script prints as root, on both streams."""
        argv = " ".join(f"argv: {json.dumps(word)}" for word in ("sh", "-c", script))
        events = self._call(
            "Attach",
            f'sandbox_id: "{sandbox_id}" attach {{ process_id: "{uuid.uuid4()}" '
            f'command {{ {argv} user: "root" }} }}',
        )
        text = b"".join(_protoc("decode", "guest.ProcessEvent", event) for event in events[1:-1])
        chunks = re.findall(rb'^ *data: "(.*)"$', text, re.MULTILINE)
        return b"".join(codecs.escape_decode(chunk)[0] for chunk in chunks).decode()
