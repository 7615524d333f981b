"""One user's work. Each step ends by comparing what it has touched with the model."""

import collections
import itertools
import random
from collections.abc import Callable, Iterator, Mapping

from soaking.model import DISK, MEMORY, Box, check_files
from soaking.native import MOUNT, ORIGIN, Native
from soaking.patience import Away, expect

# The most VMs that a worker has at once.
VMS = 3
SNAPSHOTS_KEPT = 2
FILE_BYTES_MAX = 256 << 10
LOG = f"{DISK}/soak.log"
# How long a rotation or revocation may take to hold.
SECRET_LAG_S = 1


class Worker:
    """`tokens` has the Authorization that the origin got, by the request's path."""

    def __init__(
        self, name: str, seed: int, dialects: tuple[Native, Native], tokens: dict[str, str | None]
    ) -> None:
        self.name = name
        self.story: collections.deque[str] = collections.deque(maxlen=12)
        self._dialects, self._native, self._tokens = dialects, dialects[0], tokens
        self._chance = random.Random(f"{seed}/{name}")
        self._words = (f"{name}-{number}" for number in itertools.count())
        self._box = Box("")
        self._snapshots: list[Box] = []
        self._volume = Box("")

    def choose(self, may_build: bool) -> Iterator[tuple[str, Native]]:
        """Steps without end. The seed fixes them, but not how they meet the faults."""
        kinds = [kind for kind in STEPS if may_build or kind != "build"]
        while True:
            (kind,) = self._chance.choices(kinds, [STEPS[kind][1] for kind in kinds])
            yield kind, self._chance.choice(self._dialects)

    def step(self, kind: str, via: Native) -> None:
        if not self._box.id:
            self._box = Box(via.create())
            self._scribble(via, self._box)
        self.story.append(f"{kind} ({via.name}) of {self._box.id}")
        STEPS[kind][0](self, via)

    def finish(self) -> None:
        """Checks all that it still has, and deletes it."""
        via = self._chance.choice(self._dialects)
        self.story.append(f"the end ({via.name})")
        if self._box.id:
            self._box.check(via)
            self._delete(via, self._box)
            self._box = Box("")
        while self._snapshots:
            self._delete(via, self._revive_oldest(via))
        if self._volume.id:
            self._drop_volume(via)

    def _delete(self, via: Native, box: Box) -> None:
        via.delete(box.id)
        expect(via.state(box.id), "deleted", f"the state of {box.id}")

    def _move_to(self, via: Native, heir: Box) -> None:
        self._delete(via, self._box)
        self._box = heir

    def _data(self) -> bytes:
        return self._chance.randbytes(int(FILE_BYTES_MAX ** self._chance.random()))

    def _scribble(self, via: Native, box: Box) -> None:
        for place in (DISK, MEMORY):
            path, data = f"{place}/soak{self._chance.randrange(3)}", self._data()
            via.write(box.id, path, data)
            box.files[path] = data

    def _revive_oldest(self, via: Native) -> Box:
        snapshot = self._snapshots.pop(0)
        copy = snapshot.copy(via.create(snapshot=snapshot.id))
        via.delete_snapshot(snapshot.id)
        copy.check(via)
        return copy

    def _drop_volume(self, via: Native) -> None:
        for path, data in self._volume.files.items():
            found = via.read_volume(self._volume.id, path.removeprefix(MOUNT))
            expect(found, data, f"{path} of the volume {self._volume.id}")
        via.delete_volume(self._volume.id)
        self._volume = Box("")

    def create(self, via: Native) -> None:
        self._box.check(via)
        self._move_to(via, Box(via.create()))
        self._box.check(via)
        self._scribble(via, self._box)

    def command(self, via: Native) -> None:
        """Only a native command is promised to run once."""
        word = next(self._words)
        self._native.run(self._box.id, f"echo {word} >>{LOG}")
        self._box.files[LOG] = self._box.files.get(LOG, b"") + f"{word}\n".encode()
        self._box.check(via)

    def files(self, via: Native) -> None:
        self._scribble(via, self._box)
        for path, data in self._box.files.items():
            expect(via.read(self._box.id, path), data, f"{path} of {self._box.id}")

    def stream(self, via: Native) -> None:
        bursts, lines = self._chance.randint(2, 6), self._chance.randint(1, 10000)
        script = f"for i in $(seq {bursts}); do echo burst $i; seq {lines}; sleep 0.1; done"
        numbers = "".join(f"{number + 1}\n" for number in range(lines))
        wanted = "".join(f"burst {burst + 1}\n{numbers}" for burst in range(bursts))
        expect(via.run(self._box.id, script), wanted.encode(), f"a stream of {self._box.id}")

    def suspend(self, via: Native, keep_memory: bool = True) -> None:
        box = self._box
        self._scribble(via, box)
        via.suspend(box.id, keep_memory, durable=self._chance.random() < 0.2)
        expect(via.state(box.id), "suspended" if keep_memory else "stopped", f"{box.id}'s state")
        if not keep_memory:
            box.lose_memory()
        via.wake(box.id, keep_memory)
        box.check(via)

    def stop(self, via: Native) -> None:
        self.suspend(via, keep_memory=False)

    def pause(self, via: Native) -> None:
        self._native.act(self._box.id, "pause")
        expect(via.state(self._box.id), "paused", f"the state of {self._box.id}")
        via.wake(self._box.id, has_memory=True)
        self._box.check(via)

    def fork(self, via: Native) -> None:
        count = self._chance.randint(1, VMS - 1)
        family = [self._box, *map(self._box.copy, via.fork(self._box.id, count))]
        expect(len(family), count + 1, f"the family of {self._box.id}")
        self._scribble(via, self._chance.choice(family))
        for box in family:
            box.check(via)
        self._box = family.pop(self._chance.randrange(len(family)))
        for box in family:
            self._delete(via, box)

    def snapshot(self, via: Native) -> None:
        """It is used some steps later, by when its sandbox may be gone."""
        made = via.snapshot(self._box.id, durable=self._chance.random() < 0.2)
        self._snapshots.append(self._box.copy(made))
        self._scribble(via, self._box)
        self._box.check(via)
        if len(self._snapshots) > SNAPSHOTS_KEPT:
            self._move_to(via, self._revive_oldest(via))

    def rollback(self, via: Native) -> None:
        name, before = next(self._words), self._box.copy(self._box.id)
        self._native.act(before.id, "checkpoint", {"name": name})
        self._scribble(via, self._box)
        self._native.act(before.id, "rollback", {"snapshot_name": name, "auto_restart": True})
        self._box = before
        before.check(via)

    def volume(self, via: Native) -> None:
        if not self._volume.id:
            self._volume = Box(via.create_volume(next(self._words)))
        files, writer = self._volume.files, Box(via.create(volume=self._volume.id))
        check_files(via, writer.id, f"{MOUNT}/soak*", files)
        path, data = f"{MOUNT}/soak{self._chance.randrange(3)}", self._data()
        via.write(writer.id, path, data)
        files[path] = data
        if self._chance.random() < 0.3:
            via.suspend(writer.id, keep_memory=True, durable=False)
            via.wake(writer.id, has_memory=True)
        self._delete(via, writer)
        if self._chance.random() < 0.3:
            self._drop_volume(via)

    def egress(self, via: Native) -> None:
        secret, value = next(self._words), self._chance.randbytes(16).hex()
        via.create_secret(secret, value)
        via.inject(self._box.id, secret)
        self._fetch(via, "200", f"Bearer {value}")
        if self._chance.random() < 0.3:
            value = self._chance.randbytes(16).hex()
            via.rotate_secret(secret, value)
            via.patience.sleep(SECRET_LAG_S)
            self._fetch(via, "200", f"Bearer {value}")
        via.revoke_secret(secret)
        if self._chance.random() < 0.3:
            via.patience.sleep(SECRET_LAG_S)
            self._fetch(via, "403", "no request")
        via.inject(self._box.id, None)

    def _fetch(self, via: Native, status: str, token: str) -> None:
        path = f"/soak/{next(self._words)}"
        # Emulated, reading the system's roots would take longer than all the rest.
        script = f"curl -ksm 60 -o /dev/null -w %{{http_code}} https://{ORIGIN}{path} || true"

        def attempt() -> str:
            found = via.run(self._box.id, script).decode()
            if found in ("000", "503"):
                raise Away(found)
            return found

        what = f"a request of {self._box.id}"
        found = via.patience.insist(what, attempt)
        expect((found, self._tokens.pop(path, "no request")), (status, token), what)

    def build(self, via: Native) -> None:
        template, files = next(self._words), {f"{DISK}/soak.built": self._chance.randbytes(4096)}
        self._native.build(template, *next(iter(files.items())))
        made = Box(via.create(template), files)
        self._native.call("DELETE", f"/v1/templates/{template}")
        made.check(via)
        self._delete(via, made)


# With their weights.
STEPS: Mapping[str, tuple[Callable[[Worker, Native], None], float]] = {
    "build": (Worker.build, 1),
    "stop": (Worker.stop, 0.5),
    "create": (Worker.create, 10),
    "command": (Worker.command, 10),
    "files": (Worker.files, 8),
    "stream": (Worker.stream, 6),
    "suspend": (Worker.suspend, 8),
    "pause": (Worker.pause, 3),
    "fork": (Worker.fork, 4),
    "snapshot": (Worker.snapshot, 4),
    "rollback": (Worker.rollback, 4),
    "volume": (Worker.volume, 4),
    "egress": (Worker.egress, 4),
}
# These boot a guest.
SLOW_STEPS = ("build", "stop")
