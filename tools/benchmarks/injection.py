"""What a request costs with a secret injected, against the same request only intercepted.

The set-up is that of the section `gateway`. The origin answers only requests that have the token.
For the baseline h2load sends it itself, and the policy has no credential rule.

The target is judged under load and one request at a time. Each use gets its audit row in both.
"""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import gateway, origin, report, stack
from benchmarks.gateway import Load
from benchmarks.host import say, wait_for_quiet
from benchmarks.options import Options

PROGRAMS = {name: package for name, package in gateway.PROGRAMS.items() if name != "squid"}
RUNS, RATIO_MOST = 5, 1.15
WARM_UP_REQUESTS = 200
RULE = {
    "rule_id": "bench",
    "destination": {"exact_host": origin.NAME, "path_prefix": "/private"},
    "credential_header_bindings": [
        {"header_name": "authorization", "secret_name": "bench", "format": "bearer"}
    ],
}
POLICIES = {
    "intercepted": gateway.POLICY,
    "injected": {**gateway.POLICY, "network_credential_rules": [RULE]},
}

JUDGED = ("requests", "serial")
LOADS = {
    "requests": Load("Microseconds a request, 16 at once", "private/small", 50000, 16),
    "http2_requests": Load("The same, HTTP/2, 16 streams", "private/small", 50000, 1, 16),
    "serial": Load("The same, one at a time", "private/small", 5000, 1),
    "connections": Load("A new connection each", "private/small", 200, 200),
    "bulk": Load("Microseconds a MiB, one download", "private/large", 2, 1),
}


def _compare(
    key: str, ours: stack.Stack, sandbox: str, proxy: gateway.Proxy, options: Options
) -> dict[str, Any]:
    load = LOADS[key]
    own_token = dataclasses.replace(load, header=f"authorization: Bearer {origin.TOKEN}")
    samples: dict[str, list[float]] = {name: [] for name in POLICIES}
    noisy = 0
    for _ in range(options.runs or RUNS):
        for name, policy in POLICIES.items():
            ours.client.update(sandbox, network_policy={"mode": "set", "policy": policy})
            noisy += not wait_for_quiet(options.patience)
            sent = load if name == "injected" else own_token
            if load.requests > WARM_UP_REQUESTS:
                proxy.sample(dataclasses.replace(sent, requests=WARM_UP_REQUESTS))
            samples[name].append(1e6 / proxy.sample(sent).per_second)
    medians = {name: report.percentile(taken, 50) for name, taken in samples.items()}
    ratio = medians["injected"] / medians["intercepted"]
    return {"medians_us": medians, "samples_us": samples, "ratio": ratio, "noisy_samples": noisy}


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    loads = {}
    with contextlib.ExitStack() as cleanup:
        certificate = cleanup.enter_context(origin.running(work_dir))
        ours, sandbox, proxy = cleanup.enter_context(
            gateway.running(options, work_dir, certificate)
        )
        proxy.check_that_it_intercepts(certificate)
        secret = {"name": "bench", "value": origin.TOKEN, "allowed_hosts": [origin.NAME]}
        ours.client.post("/v1/credentials", secret)
        for name, load in LOADS.items():
            say(load.title)
            loads[name] = _compare(name, ours, sandbox, proxy, options)
    return {"runs": options.runs or RUNS, "loads": loads}


def render(results: Mapping[str, Any]) -> str:
    noisy = sum(figures["noisy_samples"] for figures in results["loads"].values())
    lines = report.heading(
        {"runtime": "against interception alone", "runs": results["runs"], "noisy_samples": noisy}
    )
    lines.append(report.row("Medians", ["injected", "without", "ratio"]))
    for name, figures in results["loads"].items():
        cells = [f"{figures['medians_us'][kind]:.1f}" for kind in ("injected", "intercepted")]
        note = f"{RATIO_MOST}: {report.verdict(figures['ratio'] <= RATIO_MOST)}"
        cells.append(f"{figures['ratio']:.2f}")
        lines.append(report.row(LOADS[name].title, cells, note if name in JUDGED else ""))
    return "\n".join(lines)
