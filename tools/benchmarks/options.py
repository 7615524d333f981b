"""What the command line tells each section."""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    build: Path
    runs: int | None  # None leaves it to the section.
    idle: int
    patience: int
    skipped: tuple[str, ...] = ()  # of containers.OPTIONAL


def whole_number(least: int, most: int = 999999) -> Callable[[str], int]:
    """An option's type."""

    def parse(text: str) -> int:
        fits = re.fullmatch(r"[0-9]+", text) and len(text) <= len(str(most))
        if not fits or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most}")
        return int(text)

    return parse
