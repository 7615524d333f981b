"""The egress gateway: interception against Squid, a decision's cost, and an idle sandbox's memory.

h2load takes the place of a paused guest in its slot, so no VM is in the path. The same h2load and
the same nginx are used for both proxies, in alternate samples, and with no proxy as the ceiling.
"""

import contextlib
import json
import re
import resource
import socket
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import host, origin, report, slot, squid, stack
from benchmarks.host import BenchError, say
from benchmarks.options import Options

PROGRAMS = {
    "squid": "squid-openssl",
    "nginx": "nginx-light",
    "h2load": "nghttp2-client",
    "openssl": "openssl",
}
RUNS, PORT, IDLE_SANDBOXES = 7, 7380, 20
RATIO_LEAST, DECISION_RATIO_MOST, IDLE_KIB_MOST = 1.5, 2.0, 256
WAYS = {"direct": "direct", "gateway": "gateway", "squid": "Squid"}
POLICY = {"egress": {"default_action": "deny", "allow": [{"domain": origin.NAME}]}}


@dataclass(frozen=True)
class Load:
    title: str
    file: str
    requests: int
    connections: int
    streams: int = 0  # at once, on HTTP/2, which Squid does not speak
    header: str = ""


LOADS = {
    "requests": Load("Requests/s, 16 connections kept alive", "small", 20000, 16),
    "connections": Load("Requests/s, a new connection each", "small", 200, 200),
    "bulk": Load("MiB/s, one download", "large", 2, 1),
    "http2_requests": Load("Requests/s, HTTP/2, 16 streams", "small", 20000, 1, 16),
    "http2_bulk": Load("MiB/s, HTTP/2, one download", "large", 2, 1, 1),
}


@dataclass(frozen=True)
class Sample:
    """A unit is a request, or a MiB of a download."""

    per_second: float
    cpu_us: Mapping[str, float]  # for a unit, by party


@dataclass(frozen=True)
class Proxy:
    clients: host.Network
    pid: int | None  # None if the clients reach the origin directly
    origin_pid: int
    least_answered: float = 1  # the share of requests

    def check_that_it_intercepts(self, origin_certificate: Path) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with self.clients.entered():
            peer = socket.create_connection((origin.ADDRESS, 443), host.TIMEOUT_S)
        with context.wrap_socket(peer, server_hostname=origin.NAME) as secured:
            if secured.getpeercert(True) == ssl.PEM_cert_to_DER_cert(
                origin_certificate.read_text()
            ):
                raise BenchError("a proxy passed TLS through instead of terminating it")

    def _cpu_seconds(self) -> dict[str, float]:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {
            "client": ended.ru_utime + ended.ru_stime,
            "proxy": host.cpu_seconds([self.pid] if self.pid else []),
            "origin": host.cpu_seconds([self.origin_pid]),
        }

    def sample(self, load: Load) -> Sample:
        version = ("-m", load.streams) if load.streams else ("--h1",)
        amounts = ("-n", load.requests, "-c", load.connections)
        target = (f"--connect-to={origin.ADDRESS}:443", f"https://{origin.NAME}/{load.file}")
        header = ("-H", load.header) if load.header else ()
        file = load.file.rpartition("/")[2]
        before = self._cpu_seconds()
        with self.clients.entered():
            output = host.run("h2load", *version, *amounts, *header, *target)
        after = self._cpu_seconds()
        took = re.search(r"^finished in ([0-9.]+)(s|ms|us),", output, re.MULTILINE)
        answered = re.search(r"^status codes: (\d+) 2xx", output, re.MULTILINE)
        count = int(answered[1]) if answered else 0
        size = count * origin.FILE_BYTES[file]
        if (
            not took
            or count < self.least_answered * load.requests
            or f"({size}) data" not in output
        ):
            raise BenchError(f"requests went unanswered:\n{output[-1000:]}")
        seconds = float(took[1]) / {"s": 1, "ms": 1e3, "us": 1e6}[took[2]]
        units = size >> 20 if file == "large" else count
        cpu_us = {party: 1e6 * (after[party] - before[party]) / units for party in after}
        return Sample(units / seconds, cpu_us)


def _paused_sandbox(ours: stack.Stack) -> str:
    sandbox = ours.client.create(network_policy=POLICY)
    ours.client.act(sandbox, "pause")
    return sandbox


@contextlib.contextmanager
def running(
    options: Options, work_dir: Path, certificate: Path
) -> Iterator[tuple[stack.Stack, str, Proxy]]:
    """A stack, a paused sandbox, and its gateway as seen from that sandbox's slot."""
    settings = {
        "SPACE_GATEWAY_RESOLVER": f"{origin.ADDRESS}:53",
        "SPACE_GATEWAY_CA_FILE": str(certificate),
    }
    with (
        stack.running(options.build, work_dir / "stack", PORT, 0, settings) as ours,
        contextlib.closing(host.Network()) as clients,
    ):
        sandbox = _paused_sandbox(ours)
        slot.take_over(slot.in_use(ours.run_dir), clients)
        yield ours, sandbox, Proxy(clients, ours.services()["gateway"][0], origin.pid(work_dir))


def _idle_kib(ours: stack.Stack) -> float:
    """Before any load, whose freed memory would hide the growth."""
    pid = ours.services()["gateway"][0]

    def anonymous_kib() -> int:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(rollup.partition("\nAnonymous:")[2].split()[0])

    before = anonymous_kib()
    sandboxes = [_paused_sandbox(ours) for _ in range(IDLE_SANDBOXES)]
    growth = anonymous_kib() - before
    for sandbox in sandboxes:
        ours.client.delete(sandbox)
    return growth / IDLE_SANDBOXES


def _compare(load: Load, proxies: Mapping[str, Proxy], runs: int, patience: int) -> dict[str, Any]:
    samples: dict[str, list[Sample]] = {
        name: [] for name in proxies if name != "squid" or not load.streams
    }
    noisy = 0
    for _ in range(runs):
        for name, taken in samples.items():
            noisy += not host.wait_for_quiet(patience)
            taken.append(proxies[name].sample(load))
    figures: dict[str, Any] = {"noisy_samples": noisy}
    for name, taken in samples.items():
        rates = [sample.per_second for sample in taken]
        cpu_us = {
            party: report.percentile([sample.cpu_us[party] for sample in taken], 50)
            for party in taken[0].cpu_us
        }
        figures[name] = {
            "per_second": report.percentile(rates, 50),
            "cpu_us": cpu_us,
            "samples": rates,
        }
        if cpu_us["proxy"]:
            figures[name]["per_cpu_second"] = 1e6 / cpu_us["proxy"]
    if "squid" in figures:
        figures["ratio"] = figures["gateway"]["per_second"] / figures["squid"]["per_second"]
    return figures


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    runs = options.runs or RUNS
    results: dict[str, Any] = {"squid_version": squid.version(), "runs": runs}
    results["decisions"] = json.loads(host.run(options.build / "bench/bench_policy"))
    with contextlib.ExitStack() as cleanup:
        certificate = cleanup.enter_context(origin.running(work_dir))
        clients, pid = cleanup.enter_context(squid.running(certificate, work_dir / "squid.log"))
        # Now and then Squid closes a connection, and h2load gives up on that one's requests.
        baseline = Proxy(clients, pid, origin.pid(work_dir), least_answered=0.8)
        ours, _, gateway = cleanup.enter_context(running(options, work_dir, certificate))
        say("idle sandboxes")
        results["idle_sandbox_kib"] = _idle_kib(ours)

        proxies = {"gateway": gateway, "squid": baseline}
        for proxy in proxies.values():
            proxy.check_that_it_intercepts(certificate)
        node = cleanup.enter_context(contextlib.closing(host.Network(Path("/proc/self/ns/net"))))
        proxies["direct"] = Proxy(node, None, gateway.origin_pid)
        results["loads"] = {}
        for name, load in LOADS.items():
            say(load.title)
            results["loads"][name] = _compare(load, proxies, runs, options.patience)
    return results


def render(results: Mapping[str, Any]) -> str:
    noisy = sum(figures["noisy_samples"] for figures in results["loads"].values())
    baseline = f"against Squid {results['squid_version']}"
    lines = report.heading({"runtime": baseline, "runs": results["runs"], "noisy_samples": noisy})
    lines.append(report.row("Medians", [*WAYS.values(), "ratio"]))
    for name, figures in results["loads"].items():
        cells = [f"{figures[way]['per_second']:.0f}" if way in figures else "" for way in WAYS]
        note = ""
        if "ratio" in figures:
            cells.append(f"{figures['ratio']:.2f}")
            note = f"{RATIO_LEAST}: {report.verdict(figures['ratio'] >= RATIO_LEAST)}"
        lines.append(report.row(LOADS[name].title, cells, note))

    lines += [
        "",
        report.row("Microseconds of CPU for a request or a MiB", ["client", "proxy", "origin"]),
    ]
    for name, figures in results["loads"].items():
        for way, title in WAYS.items():
            if way in figures:
                cells = [f"{spent:.0f}" for spent in figures[way]["cpu_us"].values()]
                lines.append(report.row(f"{name}, {title}", cells))
    lines.append("")

    decisions, idle_kib = results["decisions"], results["idle_sandbox_kib"]
    cells = [f"{decisions[key]:g}" for key in ("ns_10000_rules", "ns_10_rules", "ratio")]
    note = f"{DECISION_RATIO_MOST}: {report.verdict(decisions['ratio'] <= DECISION_RATIO_MOST)}"
    lines.append(report.row("Nanoseconds a decision, 10,000 rules and 10", cells, note))
    note = f"{IDLE_KIB_MOST}: {report.verdict(idle_kib < IDLE_KIB_MOST)}"
    lines.append(report.row("KiB of the gateway for an idle sandbox", [f"{idle_kib:.0f}"], note))
    return "\n".join(lines)
