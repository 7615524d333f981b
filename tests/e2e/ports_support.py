"""What the tests of ports and preview links share: a server in a guest, and clients for it."""

import contextlib
import http.client
import json
import socket
from pathlib import Path
from urllib.parse import urlsplit

import websockets.sync.client

from harness import eventually
from harness.api import Response
from harness.waiting import SLOWNESS

TIMEOUT_S = 120 * SLOWNESS
# The ports of ports_server.py, and one that it leaves alone.
WEB, WEB_V6, WEB_ETH0, ECHO, UNUSED = 8000, 8001, 8002, 8003, 8009


def start_server(api, sandbox):
    source = Path(__file__).with_name("ports_server.py").read_text()
    result = api.run(sandbox, ["python3", "-S", "-c", source])
    assert result.exit_code == 0, result


@contextlib.contextmanager
def served_sandbox(stack, **fields):
    sandbox = stack.api.create(**fields)
    try:
        start_server(stack.api, sandbox)
        yield sandbox
    finally:
        stack.api.delete(sandbox)


class Door:
    """A way to a port through the data plane. Only the Host header names a preview link."""

    def __init__(self, api, prefix="", headers=None, record=None):
        self.address = urlsplit(api.data_plane_url)
        self.prefix, self.record = prefix, record
        self.headers = {"Host": self.address.netloc, **(headers or {})}

    def _headers(self, extra):
        return {k: v for k, v in {**self.headers, **(extra or {})}.items() if v is not None}

    def connection(self):
        return http.client.HTTPConnection(self.address.netloc, timeout=TIMEOUT_S)

    @contextlib.contextmanager
    def open(self, path, method="GET", body=None, headers=None):
        with contextlib.closing(self.connection()) as connection:
            connection.request(method, self.prefix + path, body, self._headers(headers))
            with connection.getresponse() as response:
                yield response

    def request(self, path, method="GET", body=None, headers=None):
        with self.open(path, method, body, headers) as response:
            return Response(response.status, response.headers, response.read())

    def seen(self, path="/echo", **options):
        """The request as the server in the guest got it, with its headers' names in lower case."""
        return self.request(path, **options).expect(200)

    def socket(self):
        return socket.create_connection((self.address.hostname, self.address.port), TIMEOUT_S)

    def send_head(self, path, method="GET", headers=None):
        lines = [f"{method} {self.prefix}{path} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in self._headers(headers).items()]
        peer = self.socket()
        peer.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
        return peer

    def websocket(self, path, headers=None, **options):
        sent = self._headers(headers)
        return websockets.sync.client.connect(
            f"ws://{sent.pop('Host')}{self.prefix}{path}",
            sock=self.socket(),
            additional_headers=sent,
            open_timeout=TIMEOUT_S,
            max_size=None,
            ping_interval=None,
            **options,
        )


def session_door(api, sandbox, port=WEB, protocol="http", **fields):
    route = "protocol-sessions" if protocol == "cdp" else "port-sessions"
    body = {"port": port, "protocol": protocol, **fields}
    session = api.request("POST", f"/v1/sandboxes/{sandbox}/{route}", body).expect(201)
    url, token = session["attach"]["url"], session["attach"]["token"]
    prefix = url.removesuffix("/proxy") if protocol == "tcp" else url
    return Door(api, prefix, {"Authorization": f"Bearer {token}"}, session)


def new_link(api, sandbox, port=WEB, **fields):
    body = {"port": port, **fields}
    return api.request("POST", f"/v1/sandboxes/{sandbox}/previews", body).expect(201)


def link_door(api, link):
    """A visitor who has no token."""
    return Door(api, headers={"Host": urlsplit(link["origin"]).netloc}, record=link)


def browser_door(api, link):
    """A browser that has opened the link."""
    door = link_door(api, link)
    opened = door.request("/?" + urlsplit(link["url"]).query, headers={"Accept": "text/html"})
    assert opened.status == 303, opened
    door.headers["Cookie"] = opened.headers["Set-Cookie"].split(";")[0]
    return door


def revoke_link(api, link):
    path = f"/v1/sandboxes/{link['sandbox_id']}/previews/{link['id']}"
    return api.request("DELETE", path).expect(200)


def event(websocket):
    return json.loads(websocket.recv(TIMEOUT_S))


def read_to_end(peer):
    data = bytearray()
    while piece := peer.recv(1 << 20):
        data += piece
    return bytes(data)


def wait_until_no_connection(stack):
    eventually(lambda: "\nspace_api_port_connections 0\n" in stack.metrics("api"))
