"""The outside world, as sandboxes see it in tests: a resolver, origins and a CA of our own.

They are in a network namespace one veth away from the tests' own, since the gateway never dials
the node's addresses. Neither namespace has a route to anywhere else.

    a.example.test      203.0.113.10   origins.a       the one that tests allow
    b.example.test      203.0.113.20   origins.b       the one that they do not
    a.front.test        203.0.113.30   origins.front   two names at one address, as on a CDN
    b.front.test

An origin speaks HTTP on port 80 and HTTPS on 443, greets and then echoes on TCP port 22, and
echoes on UDP ports 443 and 7777. It records all that arrives.
"""

import contextlib
import ctypes
import http.server
import ipaddress
import itertools
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import host

LINK = "to-origins"
NODE_ADDRESS = "203.0.113.1"
RESOLVER_ADDRESS = "203.0.113.53"
# The stacks' gateways may reach the first half of this private range.
NODE_PRIVATE_ADDRESS = "10.99.0.1"
LISTED_PRIVATE_ADDRESS, UNLISTED_PRIVATE_ADDRESS = "10.99.0.10", "10.99.0.200"

GREETING = b"SSH-2.0-fixture\r\n"
TYPE_A, TYPE_TXT, TYPE_AAAA, TYPE_HTTPS = 1, 16, 28, 65


def allow(*rules: str | dict[str, Any], **fields: Any) -> dict[str, Any]:
    """A network policy that denies all else. A string is a name, a wildcard or an address."""

    def expand(rule: str | dict[str, Any]) -> dict[str, Any]:
        if isinstance(rule, dict):
            return rule
        if rule[0].isdigit():
            return {"cidr" if "/" in rule else "ip": rule}
        return {"wildcard_domain" if rule[0] == "*" else "domain": rule}

    return {"egress": {"default_action": "deny", "allow": [*map(expand, rules)]}, **fields}


def _run(*argv: object) -> None:
    result = subprocess.run([*map(str, argv)], capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{argv}: {result.stderr}"


class Authority:
    """The CA that origins' certificates come from. Gateways trust it; guests do not."""

    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.file, self._key = directory / "ca.pem", directory / "ca.key"
        self._serials = itertools.count(1)
        self._make(self.file, self._key, "/CN=Test origins", "keyUsage=critical,keyCertSign")

    def _make(self, file: Path, key: Path, subject: str, extension: str, *more: object) -> None:
        kind = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-days", 7)
        files = ("-out", file, "-keyout", key)
        _run(
            "openssl", "req", "-x509", *kind, *files, "-subj", subject, "-addext", extension, *more
        )

    def issue(self, *names: str) -> tuple[Path, Path]:
        """The files of a certificate and its key. An address is written "IP:203.0.113.7"."""
        serial = next(self._serials)
        file, key = self.dir / f"{serial}.pem", self.dir / f"{serial}.key"
        alternatives = ",".join(name if ":" in name else f"DNS:{name}" for name in names)
        signed = ("-CA", self.file, "-CAkey", self._key, "-addext", "basicConstraints=CA:FALSE")
        self._make(file, key, "/CN=origin", f"subjectAltName={alternatives}", *signed)
        return file, key

    def context(self, *names: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(*names))
        return context

    @property
    def settings(self) -> dict[str, object]:
        """What a stack needs to use the origins."""
        return {
            "SPACE_GATEWAY_RESOLVER": f"{RESOLVER_ADDRESS}:53",
            "SPACE_GATEWAY_CA_FILE": self.file,
            "SPACE_GATEWAY_PRIVATE_CIDRS": "10.99.0.0/25",
        }


@dataclass
class Query:
    name: str
    type: int
    packet: bytes


class Resolver:
    """`records` maps a name to addresses, or to the bytes of TXT records. Every TTL is 0."""

    def __init__(self) -> None:
        self.records: dict[str, list[str | bytes]] = {}
        self.queries: list[Query] = []

    def names(self) -> set[str]:
        return {query.name for query in self.queries}

    def answer(self, packet: bytes) -> bytes:
        labels, end = [], 12
        while length := packet[end]:
            labels.append(packet[end + 1 : end + 1 + length].decode("latin-1"))
            end += 1 + length
        name, kind = ".".join(labels), struct.unpack_from("!H", packet, end + 1)[0]
        self.queries.append(Query(name, kind, packet))

        name = name.lower()
        known = self.records.get(name, self.records.get(f"*.{name.partition('.')[2]}"))
        answers = []
        for record in known or []:
            if isinstance(record, bytes):
                record_type, data = TYPE_TXT, bytes([len(record)]) + record
            else:
                data = ipaddress.ip_address(record).packed
                record_type = TYPE_A if len(data) == 4 else TYPE_AAAA
            if record_type == kind:
                answers.append(struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(data)) + data)
        header = struct.pack("!5H", 0x8183 if known is None else 0x8180, 1, len(answers), 0, 0)
        return packet[:2] + header + packet[12 : end + 5] + b"".join(answers)


@dataclass
class Request:
    method: str
    target: str
    host: str | None
    headers: list[tuple[str, str]]
    body: bytes
    tls: bool


class Handler(http.server.BaseHTTPRequestHandler):
    """What a route is given. `body` has been read."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    origin: "Origin"
    body: bytes

    def reply(self, body: bytes, status: int = 200, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"content_length": str(len(body)), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0] or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def _serve(self) -> None:
        tls = isinstance(self.connection, ssl.SSLSocket)
        headers = list(self.headers.items())
        request = Request(self.command, self.path, self.headers["host"], headers, b"", tls)
        self.origin.requests.append(request)
        request.body = self.body = self._read_body()
        for prefix, route in self.origin.routes.items():
            if self.path.startswith(prefix):
                route(self)
                return
        self.reply(f"{self.origin.label} {self.command} {self.path}\n".encode())

    def __getattr__(self, name: str) -> Callable[[], None]:
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, *_: object) -> None:
        pass


def _send_bytes(handler: Handler) -> None:
    """/bytes/N"""
    left = int(handler.path.rpartition("/")[2])
    handler.reply(b"", content_length=str(left))
    block = memoryview(bytes(range(256)) * 1024)
    while left:
        left -= handler.wfile.write(block[:left])


class Origin:
    """A request that no route takes is answered with "LABEL METHOD TARGET"."""

    def __init__(self, label: str, address: str, names: tuple[str, ...], tls: ssl.SSLContext):
        self.label, self.address, self.names, self.name = label, address, names, names[0]
        self.tls = tls
        self.routes: dict[str, Callable[[Handler], None]] = {"/bytes/": _send_bytes}
        self.connections: list[int] = []  # the port of each
        self.requests: list[Request] = []
        self.datagrams: list[bytes] = []

    def forget(self) -> None:
        for record in (self.connections, self.requests, self.datagrams):
            record.clear()

    def serve_http(self, peer: socket.socket) -> None:
        port = peer.getsockname()[1]
        self.connections.append(port)
        with self.tls.wrap_socket(peer, server_side=True) if port == 443 else peer as stream:
            type("Bound", (Handler,), {"origin": self})(stream, ("", 0), None)

    def serve_echo(self, peer: socket.socket) -> None:
        self.connections.append(peer.getsockname()[1])
        peer.sendall(GREETING)
        while data := peer.recv(65536):
            peer.sendall(data)

    def echo_datagram(self, data: bytes) -> bytes:
        self.datagrams.append(data)
        return data


class _TcpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024


class _Tcp6Server(_TcpServer):
    address_family = socket.AF_INET6


class _UdpServer(socketserver.UDPServer):
    max_packet_size = 65536


class Origins:
    def __init__(self, authority: Authority) -> None:
        self.authority = authority
        self._numbers = itertools.count(100)
        self._origins: list[Origin] = []

        with self._returning():
            host.enter_closed_network()
            self._namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        far = f"/proc/{os.getpid()}/fd/{self._namespace}"
        _run("ip", "link", "add", LINK, "type", "veth", "peer", "name", LINK, "netns", far)
        for address in (NODE_ADDRESS, NODE_PRIVATE_ADDRESS):
            _run("ip", "address", "add", f"{address}/24", "dev", LINK)
        _run("ip", "link", "set", LINK, "up")
        with self.inside():
            _run("ip", "link", "set", LINK, "up")

        self.resolver = Resolver()
        self.add_host(address=RESOLVER_ADDRESS)
        self.serve_udp(RESOLVER_ADDRESS, 53, self.resolver.answer)
        self.a = self.add_origin("A", "a.example.test", address="203.0.113.10")
        self.b = self.add_origin("B", "b.example.test", address="203.0.113.20")
        self.front = self.add_origin(
            "front", "a.front.test", "b.front.test", address="203.0.113.30"
        )

    @staticmethod
    def _enter(namespace: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, host.CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot enter a network namespace")

    @contextlib.contextmanager
    def _returning(self) -> Iterator[None]:
        with open("/proc/thread-self/ns/net", "rb") as home:
            try:
                yield
            finally:
                self._enter(home.fileno())

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Sockets that are made, and programs that are started, in here are among the origins."""
        with self._returning():
            self._enter(self._namespace)
            yield

    def add_host(self, *names: str, address: str | None = None) -> str:
        """Returns a new address that the names resolve to, for a server of the test's own."""
        address = address or f"203.0.113.{next(self._numbers)}"
        form = (f"{address}/64", "nodad") if ":" in address else (f"{address}/24",)
        with self.inside():
            _run("ip", "address", "replace", *form, "dev", LINK)
        self.resolver.records.update({name: [address] for name in names})
        return address

    def add_origin(self, label: str, *names: str, address: str | None = None) -> Origin:
        address = self.add_host(*names, address=address)
        origin = Origin(label, address, names, self.authority.context(*names, f"IP:{address}"))
        for port in (80, 443):
            self.serve_tcp(address, port, origin.serve_http)
        self.serve_tcp(address, 22, origin.serve_echo)
        for port in (443, 7777):
            self.serve_udp(address, port, origin.echo_datagram)
        self._origins.append(origin)
        return origin

    def _start(
        self, kind: Any, address: str, port: int, handle: Callable[[Any, Any], None]
    ) -> None:
        with self.inside():
            server = kind((address, port), lambda request, peer, _: handle(request, peer))
        threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()

    def serve_tcp(self, address: str, port: int, serve: Callable[[socket.socket], None]) -> None:
        """Calls `serve` in a thread for each connection. A peer that breaks off is no error."""

        def handle(peer: socket.socket, _: object) -> None:
            with contextlib.suppress(OSError):
                serve(peer)

        self._start(_Tcp6Server if ":" in address else _TcpServer, address, port, handle)

    def serve_udp(self, address: str, port: int, answer: Callable[[bytes], bytes]) -> None:
        def handle(request: tuple[bytes, socket.socket], peer: tuple[str, int]) -> None:
            request[1].sendto(answer(request[0]), peer)

        self._start(_UdpServer, address, port, handle)

    def forget(self) -> None:
        """Empties every record of what has arrived."""
        self.resolver.queries.clear()
        for origin in self._origins:
            origin.forget()

    def close(self) -> None:
        """Cuts the link. The servers' threads end with the test run."""
        _run("ip", "link", "delete", LINK)
        os.close(self._namespace)
