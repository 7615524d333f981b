"""Samples in, figures out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

PERCENTILES = (50, 90, 99)

TITLES = {
    "runc_run": "runc run",
    "pool_create": "create from the pool",
    "pool_create_exec": "create through the first exit",
    "bare_restore": "bare restore",
    "cold_create": "create with an empty pool",
}
# The baseline of each of ours, and the most that the ratio of their medians should be.
TARGETS = {
    "pool_create": ("runc_run", 0.3),
    "pool_create_exec": ("runc_run", 1.5),
    "cold_create": ("bare_restore", 1.3),
}
IDLE_TARGETS = {"pss_mib": 120, "cpu_percent": 1}


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def summarize(
    seconds: Mapping[str, Sequence[float]], services: Mapping[str, Mapping[str, float]]
) -> dict[str, Any]:
    times = {
        name: {f"p{percent}": 1000 * percentile(seconds[name], percent) for percent in PERCENTILES}
        for name in TITLES
    }
    ratios = {}
    for name, (baseline, target) in TARGETS.items():
        ratio = {key: value / times[baseline][key] for key, value in times[name].items()}
        ratios[name] = {
            **ratio,
            "baseline": baseline,
            "target": target,
            "met": ratio["p50"] <= target,
        }
    idle = {key: sum(usage[key] for usage in services.values()) for key in IDLE_TARGETS}
    met = all(idle[key] < target for key, target in IDLE_TARGETS.items())
    return {
        "times_ms": times,
        "ratios": ratios,
        "idle": {**idle, "services": services, "target": IDLE_TARGETS, "met": met},
        "samples_ms": {name: [1000 * value for value in seconds[name]] for name in TITLES},
    }


def _row(title: str, cells: Sequence[str], note: str = "") -> str:
    return f"{title:<46}{''.join(f'{cell:>9}' for cell in cells)}   {note}".rstrip()


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def render(report: Mapping[str, Any]) -> str:
    keys = [f"p{percent}" for percent in PERCENTILES]
    lines = [f"{report['runtime']} on {report['host']}; {report['runs']} runs", ""]

    lines.append(_row("Milliseconds", keys))
    for name, times in report["times_ms"].items():
        lines.append(_row(TITLES[name], [f"{times[key]:.1f}" for key in keys]))

    lines += ["", _row("Ratios", keys, "target for p50")]
    for name, ratio in report["ratios"].items():
        title = f"{TITLES[name]} / {TITLES[ratio['baseline']]}"
        note = f"{ratio['target']}: {_verdict(ratio['met'])}"
        lines.append(_row(title, [f"{ratio[key]:.2f}" for key in keys], note))

    idle = report["idle"]
    lines += ["", _row("Idle", ["PSS MiB", "% core"], "target")]
    for name, usage in [*idle["services"].items(), ("total", idle)]:
        note = "{pss_mib} and {cpu_percent}: ".format(**IDLE_TARGETS) + _verdict(idle["met"])
        cells = [f"{usage['pss_mib']:.1f}", f"{usage['cpu_percent']:.2f}"]
        lines.append(_row(name, cells, note if usage is idle else ""))

    if report["noisy_samples"]:
        lines += ["", f"The machine was busy before {report['noisy_samples']} of the samples."]
    return "\n".join(lines)
