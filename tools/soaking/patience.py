"""Trying again while the stack is harmed, but not for ever."""

import collections
import http.client
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Breach(Exception):
    """The stack has broken a promise."""


class Away(Exception):
    """No verdict yet. The same request may be sent again."""


class Full(Exception):
    """Refused for lack of memory or disk, with no effect. It takes a new request."""


class Stopped(Exception):
    """The run is over, for a reason that another thread reports."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Breach(f"{what}: {repr(found)[:1500]} instead of {repr(wanted)[:1500]}")


class Patience:
    """Shared by all threads. What takes longer than `limit_s` is stuck."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s = limit_s
        self.stop = threading.Event()
        self.setbacks: collections.Counter[str] = collections.Counter()

    def sleep(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Stopped

    def insist(self, what: str, attempt: Callable[[], T]) -> T:
        """Repeats an attempt until it has an answer."""
        return self._repeat(what, attempt, (Away, OSError, http.client.HTTPException), "no answer")

    def with_room(self, what: str, attempt: Callable[[], T]) -> T:
        """Repeats an attempt until the node has room for it."""
        return self._repeat(what, attempt, (Full,), "no room")

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        """The first true result."""

        def attempt() -> T:
            if found := look():
                return found
            raise Away("not yet")

        return self._repeat(what, attempt, (Away, ConnectionError), None)

    def _repeat(
        self,
        what: str,
        attempt: Callable[[], T],
        excuses: tuple[type[Exception], ...],
        setback: str | None,
    ) -> T:
        deadline, pause_s = time.monotonic() + self.limit_s, 0.0
        while True:
            self.sleep(pause_s)
            try:
                return attempt()
            except excuses as excuse:
                if time.monotonic() > deadline:
                    raise Breach(f"stuck for {self.limit_s:g} s: {what}: {excuse!r}") from None
                if setback:
                    self.setbacks[setback] += 1
            pause_s = min(pause_s * 2 + 0.05, 0.5)
