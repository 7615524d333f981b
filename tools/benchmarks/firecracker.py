"""A bare restore by Firecracker, without its jailer."""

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

PLACEHOLDER_DRIVES = ("volume_rw", "volume_ro")
LOAD = {
    "snapshot_path": "state",
    "mem_backend": {"backend_type": "File", "backend_path": "mapped-memory"},
    "track_dirty_pages": True,
    "resume_vm": True,
}


def _load_snapshot(firecracker: "subprocess.Popen[bytes]", socket_path: str) -> None:
    deadline = time.monotonic() + host.TIMEOUT_S
    with contextlib.closing(http.client.HTTPConnection("localhost")) as api:
        api.sock = socket.socket(socket.AF_UNIX)
        api.sock.settimeout(host.TIMEOUT_S)
        while api.sock.connect_ex(socket_path) != 0:
            if firecracker.poll() is not None or time.monotonic() > deadline:
                raise host.BenchError("Firecracker did not start")
            time.sleep(0.0001)
        api.request("PUT", "/snapshot/load", json.dumps(LOAD).encode())
        response = api.getresponse()
        if response.status != 204:
            raise host.BenchError(f"Firecracker refused the snapshot: {response.read()!r}")


def restore(_command: Sequence[str], jail: Path, settle: host.Settle) -> float:
    """The seconds from starting Firecracker to the agent's first reply."""
    with contextlib.ExitStack() as held:
        for name in PLACEHOLDER_DRIVES:
            (jail / name).write_bytes(bytes(1 << 20))
        held.enter_context(guest.unattached_tap("DATA"))
        held.enter_context(guest.unattached_tap("CONTROL"))
        # The jail's own path may be too long for a socket's address.
        jail_fd = os.open(jail, os.O_PATH)
        held.callback(os.close, jail_fd)
        settle()

        start = time.perf_counter()
        firecracker = subprocess.Popen(
            [jail.parent / "vmm/firecracker", "--api-sock", "vmm.sock", "--level", "Warning"],
            cwd=jail,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        held.callback(firecracker.wait)
        held.callback(firecracker.kill)
        _load_snapshot(firecracker, f"/proc/self/fd/{jail_fd}/vmm.sock")
        guest.ping()
        return time.perf_counter() - start
