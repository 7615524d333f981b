"""What end-to-end tests use to run a real stack and talk to it."""

from harness.api import Api, Event, EventStream, Response, Result
from harness.stack import (
    BIN_DIR,
    BUILD_DIR,
    REPO_DIR,
    RUNTIME,
    SERVICES,
    UNITS,
    VMM,
    Stack,
    free_port,
)
from harness.waiting import eventually

__all__ = [
    "BIN_DIR",
    "BUILD_DIR",
    "REPO_DIR",
    "RUNTIME",
    "SERVICES",
    "UNITS",
    "VMM",
    "Api",
    "Event",
    "EventStream",
    "Response",
    "Result",
    "Stack",
    "eventually",
    "free_port",
]
