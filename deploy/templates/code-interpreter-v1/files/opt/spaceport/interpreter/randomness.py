"""Gives each sandbox's Python its own random state, though all are copies of one process.

The agent gives a new sandbox, and a fork's child, a new machine id, and keeps it across a pause. So
a change of it is the time to reseed. A generator that the user has seeded is left to its sequence.
"""

import functools
import random
import sys
from pathlib import Path
from typing import Any

MACHINE_ID = Path("/etc/machine-id")


def _machine_id() -> bytes:
    try:
        return MACHINE_ID.read_bytes()
    except OSError:
        return b""


class Reseeder:
    def __init__(self) -> None:
        self._machine_id = _machine_id()
        self._is_seeded = False
        original = random.seed

        @functools.wraps(original)
        def seed(a: Any = None, version: int = 2) -> None:
            original(a, version)
            self._is_seeded = a is not None

        random.seed = seed

    def reseed_if_copied(self) -> None:
        previous, self._machine_id = self._machine_id, _machine_id()
        if previous == self._machine_id:
            return
        if not self._is_seeded:
            random.seed()
        # numpy forgets its sequence of entropy when it is given a seed.
        numpy_random = sys.modules.get("numpy.random")
        if numpy_random and numpy_random.mtrand._rand._bit_generator._seed_seq is not None:
            numpy_random.seed()
