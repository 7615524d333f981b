"""Reads the data of a chart back from a matplotlib figure, in the shapes that the SDKs parse."""

import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from matplotlib import dates
from matplotlib.category import StrCategoryFormatter
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge

Chart = dict[str, Any]

# "Time (s)" or "Time [s]".
UNIT = re.compile(r"\s\((.+)\)\s*$|\[(.+)\]\s*$")


def _label(artist: Any, fallback: str) -> str:
    """matplotlib's own labels begin with an underscore."""
    label = str(artist.get_label() or "")
    return fallback if not label or label.startswith("_") else label


def _titles(axes: Any) -> Chart:
    chart: Chart = {}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        label = axis.get_label_text()
        unit = UNIT.search(label)
        chart[f"{name}_label"] = label or None
        chart[f"{name}_unit"] = unit and (unit[1] or unit[2])
    return chart


def _tick_labels(axis: Any) -> list[str]:
    return list(axis.get_major_formatter().format_ticks(axis.get_majorticklocs()))


def _namer(axis: Any) -> Any:
    """Gives the label of the tick that is nearest to a position, if the ticks are names."""
    ticks = list(zip(axis.get_majorticklocs(), _tick_labels(axis), strict=True))
    is_named = "Fixed" in type(axis.get_major_locator()).__name__ or _scale(axis) == "categorical"

    def name(position: float) -> str:
        if is_named and ticks:
            return str(min(ticks, key=lambda tick: abs(tick[0] - position))[1])
        return str(_value(axis, position)) if _scale(axis) == "datetime" else f"{position:g}"

    return name


def _scale(axis: Any) -> str:
    converter = type(axis.get_converter()).__name__
    if "Date" in converter or "Period" in converter:
        return "datetime"
    if isinstance(axis.get_major_formatter(), StrCategoryFormatter) or "Category" in converter:
        return "categorical"
    return str(axis.get_scale())


def _value(axis: Any, position: float) -> float | str:
    """What was plotted at a position."""
    scale = _scale(axis)
    if not math.isfinite(position):
        return math.nan
    if scale == "datetime" and (frequency := getattr(axis, "freq", None)):
        # pandas counts a regular series in periods, not in days.
        period = sys.modules["pandas"].Period(ordinal=int(position), freq=frequency)
        return str(period.to_timestamp().isoformat())
    if scale == "datetime":
        return str(dates.num2date(position).replace(tzinfo=None).isoformat())
    if scale == "categorical" and (names := getattr(axis.units, "_mapping", None)):
        return next((name for name, at in names.items() if at == position), float(position))
    return float(position)


def _points(axes: Any, kind: str, series: list[tuple[Any, Any]]) -> Chart:
    def values(axis: Any, positions: Any) -> list[Any]:
        if _scale(axis) in ("datetime", "categorical"):
            return [_value(axis, position) for position in positions]
        return list(positions.tolist())

    chart = {"type": kind, **_titles(axes)}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        chart[f"{name}_scale"] = _scale(axis)
        chart[f"{name}_ticks"] = [_value(axis, tick) for tick in axis.get_majorticklocs()]
        chart[f"{name}_tick_labels"] = _tick_labels(axis)
    chart["elements"] = [
        {
            "label": _label(artist, f"{'Line' if kind == 'line' else 'Group'} {index}"),
            "points": list(
                zip(values(axes.xaxis, xy[:, 0]), values(axes.yaxis, xy[:, 1]), strict=True)
            ),
        }
        for index, (artist, xy) in enumerate(series)
    ]
    return chart


def _data_lines(axes: Any) -> list[Any]:
    """Without rules across the axes, and without the empty lines that only feed a legend."""
    return [
        line
        for line in axes.lines
        if len(line.get_xydata()) and line.get_transform() == axes.transData
    ]


def _lines(axes: Any) -> Chart | None:
    lines = _data_lines(axes)
    if all(line.get_linestyle() == "None" for line in lines):
        return None
    return _points(axes, "line", [(line, line.get_xydata()) for line in lines])


def _scatter(axes: Any) -> Chart | None:
    clouds = [cloud for cloud in axes.collections if isinstance(cloud, PathCollection)]
    series: list[tuple[Any, Any]] = [(cloud, cloud.get_offsets()) for cloud in clouds]
    series = [(cloud, offsets) for cloud, offsets in series if len(offsets)]
    series += [(line, line.get_xydata()) for line in _data_lines(axes)]
    return _points(axes, "scatter", series) if series else None


def _bars(axes: Any) -> Chart | None:
    groups = [group for group in axes.containers if isinstance(group, BarContainer)]
    elements = []
    for index, group in enumerate(groups):
        is_upright = group.orientation != "horizontal"
        name = _namer(axes.xaxis if is_upright else axes.yaxis)
        for bar in group:
            x, y = bar.get_center()
            elements.append(
                {
                    "label": name(x if is_upright else y),
                    "group": _label(group, f"Group {index}"),
                    "value": bar.get_height() if is_upright else bar.get_width(),
                }
            )
    return {"type": "bar", **_titles(axes), "elements": elements} if elements else None


def _pie(axes: Any) -> Chart | None:
    elements = [
        {"label": _label(wedge, ""), "angle": abs(wedge.theta2 - wedge.theta1), "radius": wedge.r}
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def _boxes_along(axes: Any, across: int) -> Iterator[Chart]:
    """A box plot leaves only lines: a closed box, two whiskers from it, a median and fliers."""

    def oriented(vertices: Any) -> list[tuple[float, float]]:
        return [(point[across], point[1 - across]) for point in vertices.tolist()]

    lines = [(line, oriented(line.get_xydata())) for line in _data_lines(axes)]
    strokes = [points for _, points in lines if len(points) == 2]
    outlines = [points for _, points in lines if len(points) in (5, 11)]
    patches = [patch for patch in axes.patches if isinstance(patch, PathPatch)]
    outlines += [oriented(patch.get_path().vertices)[:-1] for patch in patches]
    name = _namer(axes.yaxis if across else axes.xaxis)
    for outline in (points for points in outlines if len(points) > 4 and points[0] == points[-1]):
        left, right = min(at for at, _ in outline), max(at for at, _ in outline)
        middle = (left + right) / 2
        low, high = outline[0][1], outline[len(outline) // 2][1]
        whiskers, bars = [], []
        for (at, start), (other, end) in strokes:
            if math.isclose((at + other) / 2, middle, abs_tol=1e-9):
                if at == other and start in (low, high):
                    whiskers.append(end)
                elif at != other and start == end:
                    bars.append(start)
        if len(whiskers) < 2 or not bars:
            continue
        # The caps are drawn first, and a line for the mean after the median.
        median = bars[2] if len(bars) > 2 else bars[0]
        marks = [
            value
            for line, points in lines
            if line.get_linestyle() == "None" and line.get_marker() != "^"
            for at, value in points
            if left <= at <= right
        ]
        yield {
            "label": name(middle),
            "min": whiskers[0],
            "first_quartile": low,
            "median": median,
            "third_quartile": high,
            "max": whiskers[1],
            "outliers": [value for value in marks if not whiskers[0] <= value <= whiskers[1]],
        }


def _boxes(axes: Any) -> Chart | None:
    elements = list(_boxes_along(axes, 0)) or list(_boxes_along(axes, 1))
    return {"type": "box_and_whisker", **_titles(axes), "elements": elements} if elements else None


def _describe_axes(axes: Any) -> Chart:
    readers = (_pie, _bars, _boxes, _lines, _scatter) if axes.name != "3d" else ()
    charts = (reader(axes) for reader in readers)
    chart = next(filter(None, charts), {"type": "unknown", "elements": []})
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right")
    return {**chart, "title": title or None}


def describe(figure: Any) -> Chart:
    charts = [
        _describe_axes(axes)
        for axes in figure.axes
        if axes.get_label() != "<colorbar>" and axes.has_data()
    ]
    title = figure.get_suptitle() or None
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}
