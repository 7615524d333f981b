"""Files and ports, in and out, against a raw TCP copy over the same link.

The raw copy runs from the sandbox's network slot straight to a server in the guest, on the control
link. It does the same work there: writes or reads a file, or for a port nothing. One client serves
all, and the two take turns.
"""

import contextlib
import http.client
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks import host, report, slot, workload
from benchmarks.guest import LINK
from benchmarks.host import BenchError, say
from benchmarks.options import Options

PROGRAMS = {"nft": "nftables"}
RUNS, SIZE_MIB, PORT, RATIO_LEAST = 5, 128, 7001, 0.7
MIB = 1 << 20
LOADS = {
    "file_in": ("A file, into the guest", "PUT", "file"),
    "file_out": ("A file, out of the guest", "GET", "file"),
    "port_in": ("A port, into the guest", "PUT", "port"),
    "port_out": ("A port, out of the guest", "GET", "port"),
}


@dataclass(frozen=True)
class Route:
    url: str
    token: str = ""
    network: host.Network | None = None

    def mib_per_second(self, method: str) -> float:
        url, piece = urlsplit(self.url), bytearray(MIB)
        headers = {"Authorization": f"Bearer {self.token}"}
        body = None
        if method == "PUT":
            headers["Content-Length"] = str(SIZE_MIB * MIB)
            body = [bytes(range(256)) * (MIB // 256)] * SIZE_MIB
        start = time.perf_counter()
        with contextlib.closing(http.client.HTTPConnection(url.netloc)) as peer:
            with self.network.entered() if self.network else contextlib.nullcontext():
                peer.sock = socket.create_connection((peer.host, peer.port), host.TIMEOUT_S)
            peer.request(method, self.url.partition(url.netloc)[2], body, headers)
            response, size = peer.getresponse(), 0
            while got := response.readinto(piece):
                size += got
        seconds = time.perf_counter() - start
        if response.status != 200 or (method == "GET" and size != SIZE_MIB * MIB):
            raise BenchError(f"{method} {self.url}: {response.status} {piece[: min(size, 300)]!r}")
        return SIZE_MIB / seconds


def _admit_replies(namespace: Path) -> None:
    """A slot lets only the agent's port answer."""
    rule = (
        f"insert rule inet slot from_guest iifname {LINK['CONTROL_TAP']} tcp sport {PORT} "
        "tcp flags & (syn | ack) != syn accept"
    )
    host.run("nsenter", f"--net={namespace}", "nft", rule)


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    runs = options.runs or RUNS
    results: dict[str, Any] = {"runs": runs, "size_mib": SIZE_MIB, "noisy_samples": 0, "loads": {}}
    with contextlib.ExitStack() as cleanup:
        stack = cleanup.enter_context(workload.running_stack(options, work_dir))
        client, access = stack.client, stack.access
        sandbox = client.create()
        server = Path(__file__).with_name("transfer_server.py").read_text()
        arguments = (LINK["CONTROL_PORT"], str(PORT), str(SIZE_MIB * MIB))
        client.run(sandbox, ("sudo", "python3", "-c", server, *arguments))
        namespace = slot.in_use(stack.run_dir)
        _admit_replies(namespace)
        network = cleanup.enter_context(contextlib.closing(host.Network(namespace)))

        for name, (title, method, kind) in LOADS.items():
            say(title)
            client.reconnect()
            path = f"/v1/sandboxes/{sandbox}"
            ours = Route(f"{access['api_url']}{path}/files?path=/tmp/ours", access["token"])
            if kind == "port":
                body = {"port": PORT, "protocol": "http"}
                attach = client.post(f"{path}/port-sessions", body)["attach"]
                url = access["data_plane_url"] + urlsplit(attach["url"]).path
                ours = Route(f"{url}/port", attach["token"])
            raw = Route(f"http://{LINK['CONTROL_GUEST_IP']}:{PORT}/{kind}", network=network)

            samples: dict[str, list[float]] = {"ours": [], "raw": []}
            for _ in range(runs):
                for side, route in (("ours", ours), ("raw", raw)):
                    if name == "file_in":
                        client.reconnect()
                        client.run(sandbox, ("sudo", "sh", "-c", f"rm -f /tmp/{side}; sync"))
                    results["noisy_samples"] += not host.wait_for_quiet(options.patience)
                    samples[side].append(route.mib_per_second(method))
            rates = {side: report.percentile(taken, 50) for side, taken in samples.items()}
            ratio = rates["ours"] / rates["raw"]
            results["loads"][name] = {"mib_per_second": rates, "ratio": ratio, "samples": samples}
    return {"runtime": stack.runtime, **results}


def render(results: Mapping[str, Any]) -> str:
    lines = report.heading(results)
    lines.append(report.row(f"MiB/s, medians, {results['size_mib']} MiB", ["ours", "raw", "ratio"]))
    for name, load in results["loads"].items():
        cells = [
            *(f"{rate:.0f}" for rate in load["mib_per_second"].values()),
            f"{load['ratio']:.2f}",
        ]
        note = f"{RATIO_LEAST}: {report.verdict(load['ratio'] >= RATIO_LEAST)}"
        lines.append(report.row(LOADS[name][0], cells, note))
    return "\n".join(lines)
