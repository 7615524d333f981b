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


class Generator:
    """A module's global generator. Its seed() is wrapped, to learn whether the user gives one."""

    def __init__(self, module: Any, is_seeded: bool) -> None:
        self._original = module.seed
        self._is_seeded = is_seeded

        @functools.wraps(self._original)
        def seed(*args: Any, **options: Any) -> None:
            self._original(*args, **options)
            given = args[0] if args else options.get("a", options.get("seed"))
            self._is_seeded = given is not None

        # So that pickle finds it.
        seed.__module__, seed.__qualname__ = module.__name__, "seed"
        module.seed = seed

    def refresh(self) -> None:
        if not self._is_seeded:
            self._original()


class Reseeder:
    def __init__(self) -> None:
        self._machine_id = _machine_id()
        self._generators = {"random": Generator(random, False)}

    def reseed_if_copied(self) -> None:
        if "numpy" not in self._generators and (module := sys.modules.get("numpy.random")):
            # The cell that imported it may have seeded it, and then it has dropped this.
            entropy = module.mtrand._rand._bit_generator._seed_seq
            self._generators["numpy"] = Generator(module, entropy is None)
        previous, self._machine_id = self._machine_id, _machine_id()
        if previous != self._machine_id:
            for generator in self._generators.values():
                generator.refresh()
