"""What the command line tells each section."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    build: Path
    runs: int | None  # None leaves it to the section.
    idle: int
    patience: int
    skipped: tuple[str, ...] = ()  # of containers.OPTIONAL
