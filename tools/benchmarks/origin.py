"""An HTTPS server and a resolver for the proxies to reach, in a namespace one veth away."""

import contextlib
import os
import signal
import socket
import socketserver
import struct
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from benchmarks import host

NAME, ADDRESS, NODE_ADDRESS = "origin.example.test", "203.0.113.10", "203.0.113.1"
FILE_BYTES = {"small": 1024, "large": 256 << 20}
# The same files are under /private, for requests that have this.
TOKEN = "bench-5f0c9a7e41d2b8366e1fa0c4d97b2e58"

# The cipher and the curve are fixed, so that the origin's own cost does not depend on its client.
NGINX_CONFIG = """
daemon off;
master_process off;
pid {dir}/nginx.pid;
events {{ worker_connections 1000; }}
http {{
    access_log off;
    keepalive_requests 100000000;
    output_buffers 2 256k;
    server {{
        listen 443 ssl http2 backlog=1000;
        ssl_protocols TLSv1.3;
        ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
        ssl_ecdh_curve X25519;
        ssl_certificate {dir}/origin.pem;
        ssl_certificate_key {dir}/origin.key;
        root {dir};
        location /private/ {{
            if ($http_authorization != "Bearer {token}") {{ return 401; }}
            alias {dir}/;
        }}
    }}
}}
"""


def make_certificate(stem: Path, name: str) -> Path:
    """One that signs itself and may sign others. Its key is beside it."""
    kind = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-days", 2)
    subject = ("-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}")
    files = ("-out", f"{stem}.pem", "-keyout", f"{stem}.key")
    host.run("openssl", "req", "-x509", *kind, *subject, *files)
    return Path(f"{stem}.pem")


@contextlib.contextmanager
def linked(name: str, near: str, far: str) -> Iterator[host.Network]:
    """A new namespace, whose default route is a veth to this one."""
    with contextlib.closing(host.Network()) as network:
        with network.entered():
            home = f"/proc/{os.getpid()}/fd/{network.outer_fd}"
            host.run("ip", "link", "add", "eth0", "type", "veth", "peer", name, "netns", home)
            host.run("ip", "address", "add", f"{far}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
            host.run("ip", "route", "add", "default", "via", near)
        try:
            host.run("ip", "address", "add", f"{near}/24", "dev", name)
            host.run("ip", "link", "set", name, "up")
            yield network
        finally:
            host.run("ip", "link", "delete", name)


@contextlib.contextmanager
def listening(log: Path, *argv: object) -> Iterator[int]:
    """Runs a server in the current namespace, and gives its pid once it listens on port 443."""
    with log.open("wb") as output:
        words = [str(word) for word in argv]
        server = subprocess.Popen(words, stdout=output, stderr=output, start_new_session=True)

    def listens() -> bool:
        if server.poll() is not None:
            raise host.BenchError(f"{argv[0]} has ended:\n{log.read_text()[-2000:]}")
        return bool(host.run("ss", "-Hltn", "sport = :443"))

    try:
        host.wait_until(listens, f"{argv[0]} to listen")
        yield server.pid
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


class _Resolver(socketserver.BaseRequestHandler):
    """Every name has the origin's address, for an hour."""

    def handle(self) -> None:
        query, peer = self.request
        question = query[12 : query.index(0, 12) + 5]
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 3600, 4) + socket.inet_aton(ADDRESS)
        answers = [record] if question.endswith(b"\0\1\0\1") else []
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(answers), 0, 0)
        peer.sendto(b"".join([header, question, *answers]), self.client_address)


def pid(directory: Path) -> int:
    return int((directory / "nginx.pid").read_text())


@contextlib.contextmanager
def running(directory: Path) -> Iterator[Path]:
    """Gives the origin's certificate."""
    certificate = make_certificate(directory / "origin", NAME)
    for name, size in FILE_BYTES.items():
        with (directory / name).open("wb") as file:
            file.truncate(size)
    config = directory / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(dir=directory, token=TOKEN))
    with contextlib.ExitStack() as cleanup:
        with cleanup.enter_context(linked("to-origin", NODE_ADDRESS, ADDRESS)).entered():
            log = directory / "nginx.log"
            cleanup.enter_context(listening(log, "nginx", "-e", "stderr", "-c", config))
            resolver = cleanup.enter_context(socketserver.UDPServer((ADDRESS, 53), _Resolver))
        threading.Thread(target=resolver.serve_forever, daemon=True).start()
        cleanup.callback(resolver.shutdown)
        yield certificate
