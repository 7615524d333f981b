"""E2B's in-sandbox API on the wire, for what no SDK can send or show."""

import base64
import contextlib
import http.client
import json
import struct
from urllib.parse import urlencode, urlsplit

from harness.waiting import SLOWNESS

STREAM_TYPE = "application/connect+json"


def frame(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def shell(text, **fields):
    return {"process": {"cmd": "/bin/sh", "args": ["-c", text]}, "stdin": False, **fields}


def data_of(messages, name="stdout"):
    """The pieces of one kind of output."""
    events = (message.get("event", {}).get("data", {}) for message in messages)
    return [base64.b64decode(data[name]) for data in events if name in data]


class Envd:
    """One sandbox's."""

    def __init__(self, stack, native_id):
        self.api = stack.api
        self.native_id = native_id
        self.id = native_id.removeprefix("sbx_").replace("-", "")
        self.token = self.control("connect", {"timeout": 3600}).json["envdAccessToken"]
        self.headers = {"E2b-Sandbox-Id": self.id, "X-Access-Token": self.token}

    def control(self, verb, body):
        response = self.api.request("POST", f"/sandboxes/{self.id}/{verb}", body)
        assert response.status < 300, response
        return response

    def request(self, method, path, json=None, body=None, headers=None):
        headers = {**self.headers, **(headers or {})}
        return self.api.request(method, path, json, body, headers, token=None, key=None)

    def process(self, method, message, **options):
        return self.request("POST", f"/process.Process/{method}", message, **options)

    def filesystem(self, method, message, **options):
        return self.request("POST", f"/filesystem.Filesystem/{method}", message, **options)

    def upload(self, body, headers=None, **query):
        headers = {"Content-Type": "application/octet-stream", **(headers or {})}
        return self.request("POST", f"/files?{urlencode(query)}", body=body, headers=headers)

    def download(self, path, headers=None):
        return self.request("GET", f"/files?{urlencode({'path': path})}", headers=headers)

    @contextlib.contextmanager
    def stream(self, method, message, headers=None):
        """Its messages, the last of which is the end frame's. Bytes are sent as they are."""
        service = "filesystem.Filesystem" if method == "WatchDir" else "process.Process"
        body = message if isinstance(message, bytes) else frame(message)
        headers = {**self.headers, "Content-Type": STREAM_TYPE, **(headers or {})}
        address = urlsplit(self.api.url).netloc
        connection = http.client.HTTPConnection(address, timeout=120 * SLOWNESS)
        with contextlib.closing(connection):
            connection.request("POST", f"/{service}/{method}", body, headers)
            with connection.getresponse() as response:
                assert response.status == 200, response.read()
                assert response.headers["Content-Type"] == STREAM_TYPE
                yield _messages(response)

    def call(self, method, message, headers=None):
        with self.stream(method, message, headers) as messages:
            return list(messages)

    def run(self, text):
        *messages, exited, end = self.call("Start", shell(text))
        assert (exited["event"]["end"]["exitCode"], end) == (0, {}), data_of(messages, "stderr")
        return b"".join(data_of(messages))


def _messages(response):
    flags = 0
    while flags == 0:
        flags, length = struct.unpack(">BI", response.read(5))
        yield json.loads(response.read(length))
    assert flags == 2 and response.read() == b""


@contextlib.contextmanager
def running_envd(stack, **fields):
    """Of a sandbox that the native API has made."""
    native_id = stack.api.create(**fields)
    try:
        yield Envd(stack, native_id)
    finally:
        stack.api.delete(native_id)
