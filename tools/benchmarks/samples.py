"""The taking of timed samples: on a quiet machine, in shuffled order, after one discarded run."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from benchmarks import host, report
from benchmarks.options import Options


class Samples:
    def __init__(self, options: Options, default_runs: int) -> None:
        self.runs = options.runs or default_runs
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.noisy_count = 0
        self._patience_s = options.patience

    def settle(self, ignored_pids: Sequence[int] = ()) -> None:
        self.noisy_count += not host.wait_for_quiet(self._patience_s, ignored_pids)

    def add(self, name: str, seconds: float) -> None:
        self.seconds[name].append(seconds)

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add(name, time.perf_counter() - start)

    def take(self, trials: Sequence[Callable[[], object]], warm_up: bool = True) -> None:
        """A run has each trial once, shuffled so that none always follows the same other."""
        order = random.Random(0)
        if warm_up:
            host.say("warming the caches")
            for trial in trials:
                trial()
            self.seconds.clear()
            self.noisy_count = 0
        for done in range(self.runs):
            if self.runs <= 20 or done % 10 == 0:
                host.say(f"run {done + 1} of {self.runs}")
            for trial in order.sample(trials, len(trials)):
                trial()

    def summary(self, runtime: str) -> dict[str, Any]:
        """What report.heading() needs."""
        return {"runtime": runtime, "runs": self.runs, "noisy_samples": self.noisy_count}

    def results(
        self, runtime: str, titles: Mapping[str, str], targets: report.Targets
    ) -> dict[str, Any]:
        return {**self.summary(runtime), **report.compare(self.seconds, titles, targets)}
