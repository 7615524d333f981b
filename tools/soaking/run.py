"""The course of a run.

    warm-up   every kind of step, so that all that is set up on first use has been
    calm      work and outages, with no service killed: a restart would hide its leaks
    storm     work, outages and kills
    ageing    the time passes for which rows are kept

After each the workers have deleted all that they made, and the stack is compared with how it was.
Memory, descriptors and the pool's space start from the warm-up's end, and the rest from before it.
"""

import collections
import itertools
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from harness.vms import SPARE_SLOTS, metric
from soaking import levels, retention
from soaking.crew import Crew
from soaking.e2b import E2b
from soaking.faults import Fault, Faults
from soaking.levels import Finding, Level
from soaking.model import MEMORY, Box
from soaking.native import Native
from soaking.patience import Breach, Patience, expect
from soaking.rig import WARM_VMS, Rig
from soaking.worker import SLOW_STEPS, STEPS, Worker

CALM_SHARE = 0.4
# The longest gap between two faults, and the longest outage, in a run of ten minutes or more.
GAP_S, OUTAGE_S = 8, 25
PROGRESS_S = 30
# A collector that was cut off leaves a note, which the first collection after 5 minutes removes.
NOTE_LIFE_S = 6 * 60
LISTS = {"sandboxes": "data", "snapshots": "data", "volumes": "volumes", "credentials": "data"}


def say(text: str) -> None:
    print(f"soak: {text}", file=sys.stderr, flush=True)


class Run:
    def __init__(self, rig: Rig, seed: int, workers: int, patience_s: float) -> None:
        self._rig, self._stack = rig, rig.stack
        self._patience = Patience(patience_s)
        self._native = Native(rig.stack.api, self._patience)
        self._dialects = (self._native, E2b(rig.stack.api, self._patience))
        hands = [Worker(f"w{n}", seed, self._dialects, rig.tokens) for n in range(workers)]
        self._crew = Crew(hands, self._patience)
        self.faults = Faults(rig.stack, rig.relay, self._crew, self._native, seed)
        self._began = self._spoke = time.monotonic()
        self._findings: dict[str, list[Finding]] = {}
        self._longest = "none"
        self._start: Level = {}
        self._descriptors: dict[str, list[str]] = {}
        self._keepsake = Box("")

    def play(self, seconds: float) -> None:
        """Raises Breach if work is lost or stuck. What is left over is in `breaches`."""
        stack = self._stack
        self._patience.until("the warm pool", self._is_stocked)
        self._start = self._host() | levels.of_files(stack) | levels.of_database(stack)
        self._start |= levels.of_bases(stack)
        self._say("warming up")
        self._keepsake = self._make_keepsake()
        self._warm_up(SLOW_STEPS if seconds else ["build"])
        self._rest("the warm-up", self._host)
        # The store gives back its connections and its free memory within 15 s.
        over_s = 20 if seconds else 1
        self._start |= self._lowest(lambda: self._services() | levels.of_pool(stack), over_s)
        self._descriptors = levels.descriptors(stack)

        faults = self.faults
        self._stretch("calm", seconds * CALM_SHARE, faults.outages, faults.outages)
        self._rest("the calm", self._at_rest)
        self._stretch(
            "storm", seconds * (1 - CALM_SHARE), faults.kills, faults.kills | faults.outages
        )
        self._check_keepsake()
        self._rest("the storm", self._at_rest)
        self._age()

    @property
    def breaches(self) -> list[str]:
        return [
            f"{finding.name} after {title}"
            for title, findings in self._findings.items()
            for finding in findings
            if finding.is_breach
        ]

    def report(self) -> str:
        def counts(counter: Mapping[str, int]) -> str:
            return ", ".join(f"{name} {count}" for name, count in sorted(counter.items())) or "none"

        lines = []
        for title, findings in self._findings.items():
            lines.append(f"{f'After {title}':36}{'start':>9}{'now':>9}{'allowed':>9}")
            lines += [str(each) for each in findings if each.before or each.after]
            lines.append("")
        return "\n".join(
            [
                *lines,
                f"Steps: {counts(self._crew.done)}",
                f"Faults: {counts(collections.Counter(name for _, name in self.faults.log))}",
                f"Requests that were repeated: {counts(self._patience.setbacks)}",
                f"The longest operation: {self._longest}",
            ]
        )

    def _say(self, text: str) -> None:
        self._spoke = time.monotonic()
        minutes, seconds = divmod(int(self._spoke - self._began), 60)
        done = f"{self._crew.done.total()} steps, {len(self.faults.log)} faults"
        say(f"{minutes:2}:{seconds:02} {text} ({done})")

    def _host(self) -> Level:
        return levels.of_host(self._stack)

    def _services(self) -> Level:
        return levels.of_services(self._stack, self._rig.is_sanitized)

    def _at_rest(self) -> Level:
        return self._host() | self._services() | levels.of_old_records(self._stack)

    def _is_stocked(self) -> bool:
        slots = len(list(self._stack.run_dir.glob("slots/[0-9]*")))
        warm = metric(self._stack, "vm-manager", "space_warm_vms")
        return (warm, slots) == (WARM_VMS, WARM_VMS + SPARE_SLOTS)

    def _lowest(self, measure: Callable[[], Level], over_s: float) -> Level:
        """Of a few readings, since the services' chores go on."""
        readings = [measure()]
        for _ in range(4):
            self._patience.sleep(over_s / 4)
            readings.append(measure())
        return {name: min(reading[name] for reading in readings) for name in readings[0]}

    def _make_keepsake(self) -> Box:
        """A durable snapshot that has to outlive the whole run, and every collection in it."""
        box = Box(self._native.create(), {f"{MEMORY}/soak": bytes(range(256)) * 64})
        self._native.write(box.id, *next(iter(box.files.items())))
        keepsake = box.copy(self._native.snapshot(box.id, durable=False))
        self._native.delete(box.id)
        return keepsake

    def _check_keepsake(self) -> None:
        copy = self._keepsake.copy(self._native.create(snapshot=self._keepsake.id))
        copy.check(self._native)
        self._native.delete(copy.id)
        self._native.delete_snapshot(self._keepsake.id)
        self._keepsake = Box("")

    def _warm_up(self, slow_kinds: Sequence[str]) -> None:
        """The first worker takes the slow steps, and the others, if any, share the rest."""
        plans = [list(zip(slow_kinds, self._dialects, strict=False))]
        plans += [[] for _ in self._crew.workers[1:]]
        quick = [(kind, via) for via in self._dialects for kind in STEPS if kind not in SLOW_STEPS]
        for step, plan in zip(quick, itertools.cycle(plans[1:] or plans)):
            plan.append(step)
        with self._crew.working(plans, to_the_end=True):
            pass

    def _stretch(
        self, name: str, seconds: float, first: dict[str, Fault], later: dict[str, Fault]
    ) -> None:
        """Each of the `first` faults once, however long that takes; then the `later` ones."""
        self._say(name)
        faults, end = self.faults, time.monotonic() + seconds
        scale = min(seconds / 240, 1)
        faults.outage_s = OUTAGE_S * scale
        faults.may_overlap = later.keys() > faults.outages.keys()
        rounds = itertools.chain([first], itertools.repeat(later))
        # One builds, since the node keeps the base snapshot of only one template beside `seed`'s.
        plans = [
            (
                step
                for step in worker.choose(may_build=n == 0)
                if seconds or step[0] not in SLOW_STEPS
            )
            for n, worker in enumerate(self._crew.workers)
        ]
        with self._crew.working(plans):
            for n, fault in enumerate(itertools.chain.from_iterable(map(faults.shuffled, rounds))):
                if n >= len(first) and time.monotonic() > end:
                    break
                faults.strike(fault, 0.3 + GAP_S * scale)
                if time.monotonic() > self._spoke + PROGRESS_S:
                    self._say(name)

    def _rest(self, title: str, measure: Callable[[], Level]) -> None:
        self._say(f"resting after {title}")
        self._native.call("DELETE", "/v1/build-cache")
        self._check_operations()
        self._check_lists()
        durable = [["t"]] if self._keepsake.id else []
        self._patience.until(
            "the upload and purge of captures",
            lambda: self._stack.sql("SELECT durable_at IS NOT NULL FROM captures") == durable,
        )
        self._patience.until("the warm pool", self._is_stocked)
        self._settle(title, measure)
        self.faults.check_restarts()

    def _check_operations(self) -> None:
        """Also those that nobody waited for, or that a dialect has hidden behind a 500."""
        sql = self._stack.sql
        self._patience.until(
            "the open operations",
            lambda: not sql("SELECT 1 FROM operations WHERE completed_at IS NULL"),
        )
        failed = sql(
            "SELECT id, verb, origin, state, error_code, error_message FROM operations"
            " WHERE state NOT IN ('succeeded', 'canceled') AND error_code <> 'capacity' LIMIT 5"
        )
        expect(failed, [], "operations that failed, and not for lack of room")
        ((self._longest,),) = sql(
            "SELECT verb || ', ' || round(extract(epoch FROM completed_at - created_at), 1) || ' s'"
            " FROM operations ORDER BY completed_at - created_at DESC NULLS LAST LIMIT 1"
        )

    def _check_lists(self) -> None:
        """Anything else has come of a repeated request, or has outlived its delete."""
        via = self._native
        for snapshot in via.get("/v1/snapshots?limit=1000")["data"]:
            if snapshot["state"] == "failed":
                via.delete_snapshot(snapshot["id"])
        # The scheduler deletes an E2B create that was refused, a moment later.
        self._patience.until(
            "refused sandboxes to go",
            lambda: not via.get("/v1/sandboxes?state=failed,deleting")["data"],
        )
        for name, member in LISTS.items():
            items = via.get(f"/v1/{name}")[member]
            expect([item for item in items if item.get("id") != self._keepsake.id], [], name)

    def _settle(
        self,
        title: str,
        measure: Callable[[], Level],
        tolerances: Mapping[str, int] = levels.TOLERANCES,
    ) -> None:
        """Much is released in the background, so each figure has until the patience ends."""
        lowest: Level = {}

        def is_level() -> bool:
            for name, figure in measure().items():
                lowest[name] = min(figure, lowest.get(name, figure))
            self._findings[title] = levels.compare(self._start, lowest, tolerances)
            return not any(finding.is_breach for finding in self._findings[title])

        try:
            self._patience.until(title, is_level)
        except Breach:
            self._say(f"not level after {title}")
            self._name_new_descriptors()

    def _name_new_descriptors(self) -> None:
        for name, links in levels.descriptors(self._stack).items():
            before = self._descriptors.get(name, links)
            if len(links) > len(before):
                new = collections.Counter(links) - collections.Counter(before)
                say(f"new in {name}: {', '.join(list(new.elements())[:40])}")

    def _age(self) -> None:
        self._say("ageing")
        stack = self._stack
        grown = levels.compare(self._start, levels.of_database(stack))
        retention.age_rows(
            stack, [row.name.removeprefix("rows of ") for row in grown if row.is_breach]
        )
        for service in retention.SWEEPERS:
            self.faults.restart(service, signal.SIGTERM)
        last = self.faults.log[-1][0]
        notes = sum("store" in name for at, name in self.faults.log if at > last - NOTE_LIFE_S)
        self._settle(
            "the ageing",
            lambda: (
                levels.of_database(stack)
                | levels.of_bucket(self._rig.bucket)
                | levels.of_files(stack)
                | levels.of_bases(stack)
                | levels.of_pool(stack)
            ),
            {**levels.TOLERANCES, "collectors' notes": notes, "base snapshots": 1},
        )
        if "objects after the ageing" in self.breaches:
            say(f"left in the bucket, beside chunks: {', '.join(levels.roots(self._rig.bucket))}")
        self.faults.check_restarts()
