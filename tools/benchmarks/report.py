"""Samples in, figures out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

PERCENTILES = (50, 90, 99)

# The baseline of each of ours, and the most that the ratio of their medians should be.
Targets = Mapping[str, tuple[str, float]]


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def compare(
    seconds: Mapping[str, Sequence[float]], titles: Mapping[str, str], targets: Targets
) -> dict[str, Any]:
    times = {
        name: {f"p{percent}": 1000 * percentile(seconds[name], percent) for percent in PERCENTILES}
        for name in titles
    }
    ratios = {}
    for name, (baseline, target) in targets.items():
        ratio = {key: value / times[baseline][key] for key, value in times[name].items()}
        ratios[name] = {
            **ratio,
            "baseline": baseline,
            "target": target,
            "met": ratio["p50"] <= target,
        }
    samples = {name: [1000 * value for value in seconds[name]] for name in titles}
    return {"times_ms": times, "ratios": ratios, "samples_ms": samples}


def row(title: str, cells: Sequence[str], note: str = "") -> str:
    return f"{title:<46}{''.join(f'{cell:>9}' for cell in cells)}   {note}".rstrip()


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def heading(results: Mapping[str, Any]) -> list[str]:
    noisy = results["noisy_samples"]
    note = f"; the machine was busy before {noisy} of the samples" if noisy else ""
    return [f"{results['runtime']}, {results['runs']} runs{note}", ""]


def comparison(results: Mapping[str, Any], titles: Mapping[str, str]) -> list[str]:
    """The lines for what compare() gave."""
    keys = [f"p{percent}" for percent in PERCENTILES]
    lines = [row("Milliseconds", keys)]
    for name, times in results["times_ms"].items():
        lines.append(row(titles[name], [f"{times[key]:.1f}" for key in keys]))

    if results["ratios"]:
        lines += ["", row("Ratios", keys, "target for p50")]
    for name, ratio in results["ratios"].items():
        title = f"{titles[name]} / {titles[ratio['baseline']]}"
        note = f"{ratio['target']}: {verdict(ratio['met'])}"
        lines.append(row(title, [f"{ratio[key]:.2f}" for key in keys], note))
    return lines


def plain(results: Mapping[str, Any], titles: Mapping[str, str]) -> str:
    """For a section that has nothing else to show."""
    return "\n".join([*heading(results), *comparison(results, titles)])
