"""Waiting for what happens in the background."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Timeouts only bound a wait. In the KVM lab everything takes many times as long.
SLOWNESS = 6 if os.environ.get("SPACE_TEST_LAB") else 1


def eventually(predicate: Callable[[], T | None], timeout: float = 30) -> T:
    """Returns the predicate's first true result. A service that is away counts as "not yet"."""
    deadline = time.monotonic() + timeout * SLOWNESS
    pause = 0.01
    while True:
        last: object
        try:
            last = result = predicate()
            if result:
                return result
        except ConnectionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"still {last!r} after {timeout * SLOWNESS} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
