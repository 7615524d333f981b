"""The harm that is done to the stack. Each fault returns when the stack has recovered."""

import collections
import contextlib
import functools
import os
import random
import signal
import time
from collections.abc import Callable, Iterator

from harness import SERVICES, Stack
from harness.s3 import Relay
from harness.vms import fill_pool, free_bytes
from soaking.crew import Crew
from soaking.native import Native
from soaking.patience import Breach, Full, expect

# Too little for a create or a capture. With none at all, guests' writes would fail, as documented.
POOL_LEFT_MIB = 48
CROWD_MAX = 1000
Fault = Callable[[], None]


class Faults:
    def __init__(self, stack: Stack, relay: Relay, crew: Crew, via: Native, seed: int) -> None:
        self.log: list[tuple[float, str]] = []
        # How long an outage may last, and whether a service may be killed during one.
        self.outage_s, self.may_overlap = 0.0, False
        self._stack, self._relay, self._crew, self._via = stack, relay, crew, via
        self._patience = via.patience
        self._chance = random.Random(f"{seed}/faults")
        self._restarts: collections.Counter[str] = collections.Counter()
        self.kills: dict[str, Fault] = {
            f"kill {service}": functools.partial(self.restart, service, signal.SIGKILL)
            for service in SERVICES
        }
        self.outages: dict[str, Fault] = {
            "wipe Redis": self._wipe_redis,
            "kill Redis": functools.partial(self.restart, "redis", signal.SIGKILL),
            "restart PostgreSQL": self._restart_postgres,
            "cut off the object store": self._cut_off_objects,
            "fill the pool": self._fill_pool,
            "fill the node": self._fill_node,
        }

    def shuffled(self, faults: dict[str, Fault]) -> list[str]:
        return self._chance.sample(list(faults), len(faults))

    def strike(self, name: str, within_s: float) -> None:
        """After a step has ended, so that faults alone cannot keep a slow host from working."""
        self._crew.await_step()
        self._patience.sleep(self._chance.uniform(0, within_s))
        self._do(name)

    def restart(self, unit: str, by: signal.Signals) -> None:
        self.check_restarts()
        pid = self._stack.pid(unit)
        os.kill(pid, by)
        self._restarts[unit] += 1
        self._patience.until(f"a new {unit}", lambda: self._stack.pid(unit) != pid)
        self._stack.wait_ready(self._patience.limit_s)

    def check_restarts(self) -> None:
        """Nothing may have ended but what was killed."""
        for unit in self._stack.status()["services"]:
            expect(unit["restarts"], self._restarts[unit["name"]], f"restarts of {unit['name']}")

    def _do(self, name: str) -> None:
        self.log.append((time.time(), name))
        {**self.kills, **self.outages}[name]()

    def _last(self) -> None:
        duration_s = self._chance.uniform(1, 1 + self.outage_s)
        self._patience.sleep(duration_s / 2)
        if self.may_overlap and self._chance.random() < 0.5:
            self._do(self._chance.choice(list(self.kills)))
        self._patience.sleep(duration_s / 2)

    def _wipe_redis(self) -> None:
        expect(self._stack.redis("FLUSHALL"), "OK", "the reply to FLUSHALL")

    def _restart_postgres(self) -> None:
        """By a crash, or by a fast shutdown."""
        self.restart("postgres", self._chance.choice([signal.SIGKILL, signal.SIGINT]))

    def _cut_off_objects(self) -> None:
        """It refuses connections, or falls silent first."""
        if self._chance.random() < 0.5:
            self._relay.bytes_per_s = 0
            self._last()
        self._relay.close()
        self._relay.bytes_per_s = None
        self._last()
        self._relay.open()

    def _fill_pool(self) -> None:
        # A capture that is under way has counted on the room, and would take the guests'.
        with self._crew.held():
            ballast = fill_pool(self._stack, POOL_LEFT_MIB)
        with self._crowd("disk_full"):
            self._last()
            ballast.unlink()
            # Only a commit shows the room.
            free_bytes(self._stack)

    def _fill_node(self) -> None:
        """Warm VMs give way to sandboxes, so this empties the warm pool too."""
        with self._crowd("memory_full"):
            self._last()

    @contextlib.contextmanager
    def _crowd(self, reason: str) -> Iterator[None]:
        """Creates sandboxes until one is refused for that reason."""
        made: list[str] = []
        for _ in range(CROWD_MAX):
            try:
                record = self._via.operate_once("POST", "/v1/sandboxes", {"template": "seed"})
                made.append(record["target_id"])
            except Full as refusal:
                if reason in str(refusal):
                    break
        else:
            raise Breach(f"no create was refused with {reason}")
        yield
        for sandbox in made:
            self._via.delete(sandbox)
