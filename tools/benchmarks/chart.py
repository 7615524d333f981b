"""Draws the main ratios of the JSON reports against their targets, as SVG.

The axis is logarithmic, and each bar starts at 1. The picture has its own background, so it can be
read on a page whose theme is not the browser's.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from benchmarks import gateway
from benchmarks.host import BenchError

WIDTH, MARGIN, ROW, TOP = 820, 16, 24, 62
AXIS_LEFT, AXIS_RIGHT, VALUE_X, TARGET_X = 350, 640, 690, 702

STYLE = """
svg { font: 13px system-ui, sans-serif }
.page { fill: #ffffff } text { fill: #1f2328 } .faint { fill: #59636e }
.grid { stroke: #d1d9e0 } .target { stroke: #1f2328; stroke-width: 2 }
.met { fill: #0969da } .missed { fill: #bc4c00 } .shown { fill: #8c959f }
.head { font-weight: 600 }
@media (prefers-color-scheme: dark) {
  .page { fill: #0d1117 } text { fill: #f0f6fc } .faint { fill: #9198a1 }
  .grid { stroke: #3d444d } .target { stroke: #f0f6fc }
  .met { fill: #4493f8 } .missed { fill: #f0883e } .shown { fill: #656c76 }
}
"""

# By section, the title of each of its ratios of times.
TIMES = {
    "create": {
        "pool_create": "Create from the pool / runc run",
        "pool_create_exec": "Create through the first exit / runc run",
        "cold_create": "Create with an empty pool / bare restore",
    },
    "lifecycle": {
        "suspend": "Suspend / the bare steps",
        "wake": "Wake / the bare steps",
        "fork": "Fork / the bare steps",
    },
    "command": {"command": "A command / straight to the agent"},
    "loaded": {
        "create": "Create, on a loaded stack / an empty one",
        "command": "A command, on a loaded stack / an empty one",
    },
}
BESIDE = {"runsc_run": "runsc run", "docker_run": "docker run"}
GATEWAY = {
    "requests": "The gateway's requests / Squid's",
    "connections": "Its new connections / Squid's",
    "bulk": "Its download / Squid's",
}


@dataclass(frozen=True)
class Bar:
    title: str
    ratio: float
    target: float | None = None
    is_rate: bool = False

    @property
    def verdict(self) -> str:
        if self.target is None:
            return "shown"
        met = self.ratio >= self.target if self.is_rate else self.ratio <= self.target
        return "met" if met else "missed"


def _bars(report: Mapping[str, Any]) -> Iterator[Bar]:
    for section, titles in TIMES.items():
        figures = report if section == "create" else report.get(section, {})
        for name, title in titles.items() if "ratios" in figures else ():
            ratio = figures["ratios"][name]
            yield Bar(title, ratio["p50"], ratio["target"])
            if name == "pool_create":
                yield Bar(
                    "Its p90 / its p50", report["spread"]["ratio"], report["spread"]["target"]
                )
            elif name == "pool_create_exec":
                for other, beside in report["beside"].items():
                    yield Bar(f"The same / {BESIDE[other]}", beside)
    if "burst" in report:
        rate = report["burst"]["rate"]
        yield Bar("50 creates at once / bare restores", rate["ratio"], rate["least"], True)
    for name, title in GATEWAY.items() if "gateway" in report else ():
        yield Bar(title, report["gateway"]["loads"][name]["ratio"], gateway.RATIO_LEAST, True)


def _text(x: float, y: float, text: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(text)}</text>'


def _upright(x: float, top: float, bottom: float, style: str) -> str:
    return f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{top}" y2="{bottom}" class="{style}"/>'


class Axis:
    """From one power of two to another."""

    def __init__(self, bars: Sequence[Bar]) -> None:
        powers = [math.log2(value) for bar in bars for value in (bar.ratio, bar.target or 1)]
        self.powers = range(min(math.floor(min(powers)), -1), max(math.ceil(max(powers)), 1) + 1)

    def x(self, ratio: float) -> float:
        share = (math.log2(ratio) - self.powers[0]) / (len(self.powers) - 1)
        return AXIS_LEFT + share * (AXIS_RIGHT - AXIS_LEFT)

    def draw(self, top: float, bottom: float) -> Iterator[str]:
        for power in self.powers:
            x = self.x(2.0**power)
            yield _upright(x, top + 2, bottom, "grid")
            label = f"1/{2**-power}" if power < 0 else f"{2**power}"
            yield _text(x, top - 4, label, "faint", "middle")


def _row(bar: Bar, top: float, axis: Axis) -> Iterator[str]:
    line = top + ROW - 7
    left, right = sorted((axis.x(1), axis.x(bar.ratio)))
    yield _text(MARGIN, line, bar.title)
    size = f'width="{max(right - left, 1.5):.1f}" height="12"'
    yield f'<rect x="{left:.1f}" y="{top + 6}" {size} class="{bar.verdict}"/>'
    yield _text(VALUE_X, line, f"{bar.ratio:.2f}", "head", "end")
    if bar.target is not None:
        yield _upright(axis.x(bar.target), top + 3, top + ROW - 3, "target")
        note = f"{'≥' if bar.is_rate else '≤'} {bar.target:g}, {bar.verdict}"
        yield _text(TARGET_X, line, note, "missed" if bar.verdict == "missed" else "faint")


def draw(report: Mapping[str, Any]) -> str:
    bars = list(_bars(report))
    if not bars:
        raise BenchError("the reports have none of the sections that the chart shows")
    axis, top, parts = Axis(bars), TOP, []
    for is_rate, heading in ((False, "Times: left is better"), (True, "Rates: right is better")):
        group = [bar for bar in bars if bar.is_rate == is_rate]
        if group:
            top += ROW
            parts += [
                _text(MARGIN, top - 4, heading, "head"),
                *axis.draw(top, top + ROW * len(group)),
            ]
            for bar in group:
                parts += _row(bar, top, axis)
                top += ROW
            top += MARGIN

    sections = [report, *(value for value in report.values() if isinstance(value, dict))]
    runtimes = {each["runtime"] for each in sections if "ratios" in each and "runtime" in each}
    runtimes.discard("simulated nodes")
    note = " (software emulation, not Firecracker)" if "qemu-emulated" in runtimes else ""
    title = "Spaceport against its baselines: ratios of medians, with a mark at each target"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
            f'viewBox="0 0 {WIDTH} {top}" role="img">',
            f"<title>{title}</title>",
            f"<style>{STYLE}</style>",
            f'<rect width="{WIDTH}" height="{top}" rx="6" class="page"/>',
            _text(MARGIN, 26, title, "head"),
            _text(MARGIN, 46, "; ".join([report["host"], *sorted(runtimes)]) + note, "faint"),
            *parts,
            "</svg>",
        ]
    )


def draw_files(paths: Sequence[Path]) -> str:
    """A later report's section replaces an earlier one's."""
    merged: dict[str, Any] = {}
    try:
        for path in paths:
            merged.update(json.loads(path.read_bytes()))
        return draw(merged)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BenchError(f"that is not what this tools/bench --json prints: {error!r}") from None
