"""A real S3 server, SeaweedFS, and a relay before it that can be cut or slowed."""

import contextlib
import itertools
import json
import secrets
import shutil
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

from harness.stack import COMMAND_TIMEOUT_S, REPO_DIR, free_port
from harness.waiting import eventually

WEED = shutil.which("weed", path=REPO_DIR / "build-seaweedfs/bin") or shutil.which("weed")
ACCESS_KEY_ID = "spaceport-test"
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _choose_rpc_ports() -> dict[Path, int]:
    """For its master, volume server, filer and S3 server. It has each also listen on a socket in
    /tmp that is named after the port, and calls it there. So unlike other ports these must not be
    in use in any network namespace, or two servers would take each other's parts for their own."""
    for _ in range(100):
        first = 30000 + 4 * secrets.randbelow(690)
        parts = enumerate(("master", "volume", "filer", "s3"), first)
        ports = {Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock"): port for port, part in parts}
        if not any(path.exists() for path in ports):
            return ports
    raise AssertionError("/tmp is full of SeaweedFS's sockets")


class Seaweed:
    """It checks signatures. With a certificate and its key, it serves TLS on `tls_port` too."""

    def __init__(self, directory: Path, tls: tuple[Path, Path], bind: str = "127.0.0.1") -> None:
        self.secret = f"{secrets.token_hex(16)}/+:"
        self.port, self.tls_port = free_port(), free_port()
        self.filer_port, self._master_port = free_port(), free_port()
        self._sockets = _choose_rpc_ports()
        self._master_rpc_port, volume_rpc_port, filer_rpc_port, s3_rpc_port = self._sockets.values()
        self._buckets = itertools.count()
        credentials = [{"accessKey": ACCESS_KEY_ID, "secretKey": self.secret}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": bind,
            "master.port": self._master_port,
            "master.port.grpc": self._master_rpc_port,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.port": free_port(),
            "volume.port.grpc": volume_rpc_port,
            "volume.max": 200,
            "volume.minFreeSpace": "100MiB",
            "volume.preStopSeconds": 0,
            "filer.port": self.filer_port,
            "filer.port.grpc": filer_rpc_port,
            "filer.localSocket": directory / "filer.sock",
            "s3": "true",
            "s3.config": directory / "s3.json",
            "s3.domainName": "localhost",
            "s3.port": self.port,
            "s3.port.https": self.tls_port,
            "s3.port.grpc": s3_rpc_port,
            "s3.port.iceberg": 0,
            "s3.cert.file": tls[0],
            "s3.key.file": tls[1],
            "s3.localSocket": directory / "s3.sock",
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        with (directory / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [str(WEED), "-logtostderr", "server", *flags], cwd=directory, stdout=log, stderr=log
            )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for path in self._sockets:
            path.unlink(missing_ok=True)

    def shell(self, *commands: str) -> str:
        master = f"-master=127.0.0.1:{self._master_port}.{self._master_rpc_port}"
        return subprocess.run(
            [str(WEED), "-logtostderr", "shell", master],
            input="".join(f"{command}\n" for command in commands),
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_S,
            check=True,
        ).stdout

    def new_bucket(self) -> "Bucket":
        bucket = Bucket(self, f"bucket{next(self._buckets)}")

        def usable() -> bool:
            assert self._process.poll() is None, "SeaweedFS has ended"
            with contextlib.suppress(subprocess.CalledProcessError):
                bucket.curl("", "-X", "PUT")
            with contextlib.suppress(subprocess.CalledProcessError):
                bucket.curl("/probe", "-X", "PUT", "--data-binary", "x" * 4096)
                return True
            return False

        eventually(usable, 120)
        return bucket


class Bucket:
    """Objects are read and changed behind S3's back, through SeaweedFS's own interface. Keys are
    those below `prefix`."""

    prefix = "Some.folder/node_1"

    def __init__(self, server: Seaweed, name: str) -> None:
        self.server = server
        self.name = name

    def settings(self, port: int | None = None) -> dict[str, object]:
        return {
            "SPACE_S3_ENDPOINT": f"http://127.0.0.1:{port or self.server.port}",
            "SPACE_S3_BUCKET": self.name,
            "SPACE_S3_PREFIX": self.prefix,
            "SPACE_S3_ACCESS_KEY_ID": ACCESS_KEY_ID,
            "SPACE_S3_SECRET_ACCESS_KEY": self.server.secret,
        }

    def curl(self, path: str, *arguments: str) -> None:
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3"]
        signing += ["--user", f"{ACCESS_KEY_ID}:{self.server.secret}"]
        signing += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        url = f"http://127.0.0.1:{self.server.port}/{self.name}{path}"
        command = ["curl", "-fsS", "--noproxy", "*", *signing, *arguments, url]
        subprocess.run(command, capture_output=True, timeout=COMMAND_TIMEOUT_S, check=True)

    def _filer(self, method: str, path: str, data: bytes | None = None) -> bytes:
        url = f"http://127.0.0.1:{self.server.filer_port}/buckets/{self.name}/{self.prefix}/{path}"
        headers = {"Accept": "application/json", "Content-Type": "application/octet-stream"}
        request = urllib.request.Request(url, data, headers, method=method)
        with _opener.open(request, timeout=COMMAND_TIMEOUT_S) as response:
            return bytes(response.read())

    def read(self, key: str) -> bytes:
        return self._filer("GET", key)

    def write(self, key: str, data: bytes) -> None:
        self._filer("PUT", key, data)

    def keys(self, folder: str) -> dict[str, int]:
        """The size of every object below the folder."""
        try:
            entries = json.loads(self._filer("GET", f"{folder}/?limit=100000"))["Entries"]
        except urllib.error.HTTPError as error:
            assert error.code == 404, error
            return {}
        found: dict[str, int] = {}
        for entry in entries or []:
            key = f"{folder}/{entry['FullPath'].rpartition('/')[2]}"
            is_folder = entry["Mode"] >> 31
            found.update(self.keys(key) if is_folder else {key: entry["FileSize"]})
        return found

    def set_quota(self, mib: int) -> None:
        """A bucket that is over its quota takes no more writes."""
        self.server.shell(
            f"s3.bucket.quota -name={self.name} -op=set -sizeMB={mib}",
            "s3.bucket.quota.enforce -apply",
        )


class Relay:
    """Passes connections on to a local port, no faster than `bytes_per_s` each if that is set. At 0
    they stall. While `drops_bodies_to` is set, a PUT to a path with that text ends at its head."""

    def __init__(self, target_port: int) -> None:
        self.port = free_port()
        self.bytes_per_s: int | None = None
        self.drops_bodies_to: bytes | None = None
        self.dropped_count = 0
        self._target_port = target_port
        self._sockets: set[socket.socket] = set()
        self.open()

    def open(self) -> None:
        listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets.add(listener)
        self._acceptor = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Cuts every connection, and refuses new ones."""
        self._cut(*self._sockets)
        self._acceptor.join()
        self._cut(*self._sockets)

    @property
    def is_in_use(self) -> bool:
        """Whether it has more than its listener."""
        return len(self._sockets) > 1

    def _cut(self, *sockets: socket.socket) -> None:
        """Each is closed by the thread that reads it, lest that one read another's descriptor."""
        for each in sockets:
            self._sockets.discard(each)
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._sockets.update((client, server))
                threading.Thread(target=self._join, args=(client, server), daemon=True).start()

    def _join(self, client: socket.socket, server: socket.socket) -> None:
        with client, server:
            replies = threading.Thread(target=self._pump, args=(server, client), daemon=True)
            replies.start()
            self._pump(client, server)
            replies.join()
            self._cut(client, server)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        try:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16 if self.bytes_per_s else 1 << 20):
                while (rate := self.bytes_per_s) == 0 and source in self._sockets:
                    time.sleep(0.05)
                if rate:
                    time.sleep(len(data) / rate)
                path = self.drops_bodies_to
                if path and data.startswith(b"PUT ") and path in data.partition(b"\r\n")[0]:
                    sink.sendall(b"".join(data.partition(b"\r\n\r\n")[:2]))
                    self.dropped_count += 1
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            self._cut(source, sink)
