"""Firecracker by hand, without its jailer."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import guest, host

LOAD = {
    "snapshot_path": "state",
    "mem_backend": {"backend_type": "File", "backend_path": "mapped-memory"},
    "track_dirty_pages": True,
    "resume_vm": True,
}

# Without TZ, a glibc build reads /etc/localtime for its first log line, which a jail lacks. Its
# seccomp filter stops that at lseek(), and the handler, which logs, waits for ever for the logger.
ENVIRONMENT = {"TZ": "UTC0"}
CALL_TIMEOUT_S = 120


class Firecracker:
    """See bare.Vmm."""

    process: "subprocess.Popen[bytes]"

    def __init__(self, _command: Sequence[str], jail: Path, held: contextlib.ExitStack) -> None:
        self._jail, self._held = jail, held
        guest.make_unattached_tap("DATA")
        guest.make_unattached_tap("CONTROL")
        # The jail's own path may be too long for a socket's address.
        self._jail_fd = os.open(jail, os.O_PATH)
        held.callback(os.close, self._jail_fd)
        self._log = held.enter_context((jail / "log").open("wb"))
        self._api = held.enter_context(contextlib.closing(http.client.HTTPConnection("localhost")))

    def restore(self) -> None:
        self.process = subprocess.Popen(
            [self._jail.parent / "vmm/firecracker", "--api-sock", "vmm.sock", "--level", "Warning"],
            cwd=self._jail,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        self._held.callback(self.process.wait)
        self._held.callback(self.process.kill)
        self._connect()
        self._call("PUT", "/snapshot/load", LOAD)

    def pause(self) -> None:
        self._call("PATCH", "/vm", {"state": "Paused"})

    def resume(self) -> None:
        self._call("PATCH", "/vm", {"state": "Resumed"})

    def capture(self) -> None:
        body = {"snapshot_type": "Diff", "snapshot_path": "state", "mem_file_path": "memory"}
        self._call("PUT", "/snapshot/create", body)

    def _connect(self) -> None:
        deadline = time.monotonic() + CALL_TIMEOUT_S
        self._api.sock = socket.socket(socket.AF_UNIX)
        self._api.sock.settimeout(CALL_TIMEOUT_S)
        while self._api.sock.connect_ex(f"/proc/self/fd/{self._jail_fd}/vmm.sock") != 0:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.0001)

    def _call(self, method: str, path: str, body: object) -> None:
        try:
            self._api.request(method, path, json.dumps(body).encode())
            response = self._api.getresponse()
            reply = response.read()
        except OSError as error:
            raise self._failure(f"did not answer {method} {path}: {error}") from None
        if response.status != 204:
            raise self._failure(f"refused {method} {path}: {reply!r}")

    def _failure(self, what: str) -> host.BenchError:
        status = self.process.poll()
        state = "it still runs" if status is None else f"it has ended with {status}"
        output = (self._jail / "log").read_text(errors="replace")[-4000:]
        return host.BenchError(f"Firecracker {what}; {state}, and has printed:\n{output}")
