"""Workers at work, each in a thread."""

import collections
import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from soaking.native import Native
from soaking.patience import Breach, Patience, Stopped
from soaking.worker import Worker

Plan = Iterable[tuple[str, Native]]


class Crew:
    def __init__(self, workers: Sequence[Worker], patience: Patience) -> None:
        self.workers = workers
        self.done: collections.Counter[str] = collections.Counter()
        self._patience = patience
        self._busy = {worker.name: threading.Lock() for worker in workers}
        self._may_go_on = threading.Event()
        self._may_go_on.set()

    @contextlib.contextmanager
    def working(self, plans: Sequence[Plan], to_the_end: bool = False) -> Iterator[None]:
        """They stop after the block, or their plans, and delete what they have. The first failure,
        of a worker or of the block, ends all."""
        enough = threading.Event()
        with ThreadPoolExecutor(len(plans)) as threads:
            try:
                shifts = [
                    threads.submit(self._work, worker, plan, enough)
                    for worker, plan in zip(self.workers, plans, strict=True)
                ]
                with contextlib.suppress(Stopped):
                    yield
                if not to_the_end:
                    enough.set()
                for shift in shifts:
                    shift.result()
            except BaseException:
                self._patience.stop.set()
                raise

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """No step is under way in the block."""
        self._may_go_on.clear()
        try:
            with contextlib.ExitStack() as locks:
                for lock in self._busy.values():
                    locks.enter_context(lock)
                yield
        finally:
            self._may_go_on.set()

    def await_step(self) -> None:
        before = self.done.total()
        while self.done.total() == before:
            self._patience.sleep(0.02)

    def _work(self, worker: Worker, plan: Plan, enough: threading.Event) -> None:
        try:
            for kind, via in plan:
                self._may_go_on.wait()
                if enough.is_set():
                    break
                with self._busy[worker.name]:
                    worker.step(kind, via)
                self.done[kind] += 1
            worker.finish()
        except Stopped:
            pass
        except Exception as error:
            self._patience.stop.set()
            story = "\n  ".join(worker.story)
            raise Breach(f"{error}\n{worker.name}'s last steps:\n  {story}") from error
