"""Adds to IPython's representations of a value those that a program can read."""

import contextlib
import datetime
import decimal
import importlib
import io
import math
import sys
from typing import Any

from .events import CHART_TYPE, DATA_TYPE

MAX_VALUES = 1_000_000


class TooLarge(Exception):
    pass


def _is_a(value: object, module: str, name: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Converter:
    """To what JSON can hold. What has no counterpart there becomes its text."""

    def __init__(self) -> None:
        self._left = MAX_VALUES

    def __call__(self, value: Any) -> Any:
        self._left -= 1
        if self._left < 0:
            raise TooLarge
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        if isinstance(value, int):
            # A Python client refuses to parse an integer of thousands of digits.
            return value if value.bit_length() < 4096 else hex(value)
        if isinstance(value, float | decimal.Decimal):
            return float(value) if math.isfinite(value) else None
        if isinstance(value, dict):
            return {self(str(key)): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self(item) for item in value]
        if value is None or type(value).__name__ in ("NAType", "NaTType"):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if _is_a(value, "numpy", "datetime64"):
            return str(value)
        if _is_a(value, "numpy", "generic") or _is_a(value, "numpy", "ndarray"):
            if value.size > self._left:
                raise TooLarge
            return self(value.tolist())
        return self(str(value))


def _additions(value: Any) -> dict[str, Any]:
    convert = Converter()
    if type(value) is str:
        return {"text/plain": convert(value)}
    if isinstance(value, dict | list):
        return {"application/json": convert(value)}
    if _is_a(value, "pandas", "DataFrame") and value.size <= MAX_VALUES:
        return {DATA_TYPE: convert({name: column.tolist() for name, column in value.items()})}
    if _is_a(value, "matplotlib.figure", "Figure"):
        from .charts import describe

        return {CHART_TYPE: convert(describe(value))}
    return {}


def install(shell: Any) -> None:
    original = shell.display_formatter.format

    def format(value: Any, *args: Any, **options: Any) -> Any:
        bundle, metadata = original(value, *args, **options)
        # A value that is too large, contains itself or will not be read is still shown.
        with contextlib.suppress(Exception):
            for kind, addition in _additions(value).items() if bundle else ():
                if kind == "text/plain" or kind not in bundle:
                    bundle[kind] = addition
        return bundle, metadata

    shell.display_formatter.format = format


def warm_up() -> None:
    """Loads what tables and charts need, and leaves no name behind."""
    from matplotlib import pyplot

    frame = importlib.import_module("pandas").DataFrame({"a": [1, 2]})
    figure = frame.plot(title="a").figure
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")
    frame.to_html()
    _additions(figure)
    pyplot.close(figure)
