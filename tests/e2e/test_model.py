"""Random actions on several sandboxes at once, while services are killed, against a model.

A guest's contents are two lists of words: one in a process's memory, and one in a file that is only
sometimes synced. The seed fixes what each actor asks for and who is killed, but not how they
interleave. SPACE_TEST_SEEDS="7 8" runs other seeds.
"""

import collections
import dataclasses
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fault_support import PATIENCE_S, Reader, insist, prepare_blow
from harness import UNITS, eventually
from harness.api import action_route
from harness.vms import Vm, assert_nothing_leaked, bare
from harness.waiting import SLOWNESS

# Keeps the words in a shell variable, and answers each line with all of them.
KEEPER = """
[ -p /dev/shm/in ] || {
    mkfifo /dev/shm/in /dev/shm/out
    while :; do read -r w </dev/shm/in; all="$all $w"; echo $all >/dev/shm/out; done >&- 2>&- &
}
"""
LIVE = {"running", "paused"}
SAVED = {"suspended", "stopped"}
# What each action leads to, and from where. Elsewhere it is a conflict. None keeps the state.
RULES = {
    "pause": ("paused", LIVE),
    "resume": ("running", LIVE),
    "suspend": ("suspended", LIVE | {"suspended"}),
    "restore": ("running", {"running", "suspended"}),
    "wake": ("running", LIVE | {"suspended"}),
    "stop": ("stopped", LIVE | SAVED | {"failed"}),
    "kill": ("stopped", LIVE | SAVED | {"failed"}),
    "start": ("running", {"running", "stopped"}),
    "checkpoint": (None, LIVE | SAVED),
    "snapshot": (None, LIVE | SAVED),
    "fork": (None, LIVE | SAVED),
    "rollback": (None, LIVE | SAVED | {"failed"}),
    "update": (None, LIVE | SAVED | {"failed"}),
    "delete": ("deleted", LIVE | SAVED | {"failed", "deleted"}),
}
WEIGHTS = {
    **dict.fromkeys(RULES, 2),
    **{"suspend": 6, "wake": 4, "rollback": 4, "fork": 3, "stop": 1, "kill": 1, "delete": 1},
}


@dataclasses.dataclass(frozen=True)
class Contents:
    memory: tuple = ()
    disk: tuple = ()
    synced: int = 0
    # Words beyond `synced` may have been lost, from the end.
    cut: bool = False

    def after_power_loss(self):
        return dataclasses.replace(self, memory=(), cut=True)


@dataclasses.dataclass
class Model:
    id: str
    contents: Contents = dataclasses.field(default_factory=Contents)
    state: str = "running"
    metadata: dict = dataclasses.field(default_factory=dict)
    # By label: the state that a rollback ends in, and the contents.
    saved: dict = dataclasses.field(default_factory=dict)

    def apply(self, verb, body):
        """Whether the action succeeds."""
        to, sources = RULES[verb]
        if self.state not in sources:
            return False
        if verb == "stop" and self.state != "stopped":
            self.contents = dataclasses.replace(self.contents, memory=())
            if not self.contents.cut:
                self.contents = dataclasses.replace(self.contents, synced=len(self.contents.disk))
        elif verb == "kill":
            self.contents = self.contents.after_power_loss()
        elif verb in ("checkpoint", "snapshot"):
            resting = "stopped" if self.state == "stopped" else "suspended"
            self.saved[body.get("name") or body["label"]] = (resting, self.contents)
        elif verb == "rollback":
            if body["snapshot_name"] not in self.saved:
                return False
            to, self.contents = self.saved[body["snapshot_name"]]
            to = "running" if body["auto_restart"] else to
        elif verb == "update":
            self.metadata = body["metadata"]
        self.state = to or self.state
        return True


class Actor:
    """Works on one sandbox at a time, and moves on to a child or a copy of it now and then."""

    def __init__(self, stack, seed):
        self.stack = stack
        self.chance = random.Random(seed)
        self.words = 0
        self.done = collections.Counter()
        self.story = []
        # Kills during its current step; None while it has none.
        self.blows = None

    def call(self, method, path, body=None):
        return insist(self.stack, method, path, body)

    def word(self):
        self.words += 1
        return f"w{self.words}"

    def send(self, model, verb, body):
        return self.call(*action_route(model.id, verb), body)

    def create(self, body):
        accepted = self.call("POST", "/v1/sandboxes", body).expect(202)
        record = self.stack.api.wait(accepted["operation_id"], PATIENCE_S)
        assert record["state"] == "succeeded", record
        return accepted["sandbox_id"]

    def choose(self, model):
        (verb,) = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        # Only the newest checkpoints are kept.
        target = self.chance.choice(list(model.saved)[-5:] or ["none"])
        return verb, {
            "suspend": {"durable": self.chance.random() < 0.2},
            "checkpoint": {"name": self.word()},
            "snapshot": {"label": self.word()},
            "fork": {"count": self.chance.randint(1, 2)},
            "rollback": {"snapshot_name": target, "auto_restart": self.chance.random() < 0.5},
            "update": {"metadata": {"word": self.word()}},
        }.get(verb)

    def act(self, model, actions):
        """Sends the actions at once, and follows them in the order in which they were accepted.
        Returns the models of the children."""
        with ThreadPoolExecutor(len(actions)) as threads:
            replies = list(threads.map(lambda action: self.send(model, *action), actions))
        accepted = {}
        for reply, action in zip(replies, actions, strict=True):
            if reply.status != 404 or all(verb != "delete" for verb, _ in actions):
                accepted[reply.expect(202)["operation_id"]] = action
        order = eventually(
            lambda: self.stack.sql(
                f"SELECT 'op_' || id FROM operations WHERE sandbox_id = '{bare(model.id)}'"
                " ORDER BY position"
            ),
            PATIENCE_S,
        )
        children = []
        for (operation,) in order:
            if operation not in accepted:
                continue
            verb, body = accepted[operation]
            record = self.stack.api.wait(operation, PATIENCE_S)
            self.story.append((model.id, model.state, verb, body, record["state"]))
            wanted = "succeeded" if model.apply(verb, body) else "failed"
            # What keeps a delete waiting, or a wait for an upload anything, gives way after a time.
            reason = (record["terminal_error"] or {}).get("reason")
            if reason == "deleted":
                assert any(verb == "delete" for verb, _ in actions), record
                model.state = "deleted"
            elif reason != "not_durable" or len(actions) == 1:
                assert record["state"] == wanted, record
            self.done[verb] += record["state"] == "succeeded"
            if verb == "fork" and wanted == "succeeded":
                results = record["result"]["results"]
                assert len(results) == body["count"]
                children += [
                    Model(child["sandbox_id"], model.contents, metadata=model.metadata)
                    for child in results
                ]
        return children

    def check_state(self, model):
        reply = self.call("GET", f"/v1/sandboxes/{model.id}")
        if model.state == "deleted":
            assert reply.status == 404
        else:
            assert reply.expect(200)["state"] == model.state

    def check_and_write(self, model):
        word, sync = self.word(), self.chance.random() < 0.3
        script = (
            f"{KEEPER}echo {word} >/dev/shm/in; cat /dev/shm/out;"
            f" echo {word} >>words; echo $(cat words); {'sync words .' if sync else ''}"
        )
        memory, disk = (
            tuple(line.split())
            for line in Reader(self.stack, model.id, script).finish().splitlines()
        )
        was = model.contents
        assert memory == (*was.memory, word)
        kept = max(len(disk) - 1, was.synced) if was.cut else len(was.disk)
        assert disk == (*was.disk[:kept], word)
        model.contents = Contents(memory, disk, len(disk) if sync else was.synced)
        self.done["check"] += 1

    def crash(self, model):
        os.kill(Vm.of(self.stack, model.id).pid, signal.SIGKILL)
        path = f"/v1/sandboxes/{model.id}"
        eventually(lambda: self.call("GET", path).json["state"] == "failed", PATIENCE_S)
        model.state, model.contents = "failed", model.contents.after_power_loss()

    def copy_of(self, model):
        """A new sandbox from the model's newest named snapshot, which outlives it, or else none."""
        listed = self.call("GET", "/v1/snapshots?limit=1000").expect(200)["data"]
        own = [item for item in listed if item["sandbox_id"] == model.id]
        ready = [item for item in own if item["state"] == "ready"]
        if not ready:
            return Model(self.create({"template": "seed"}))
        return Model(
            self.create({"snapshot_id": ready[0]["id"]}), model.saved[ready[0]["label"]][1]
        )

    def step(self, model):
        """Returns the model of the sandbox to go on with."""
        if model.state == "running":
            self.check_and_write(model)
            if self.chance.random() < 0.04:
                self.crash(model)
        if model.state != "running" and self.chance.random() < 0.5:
            verb = {"stopped": "start", "failed": "stop"}.get(model.state, "wake")
            actions = [(verb, None)]
        else:
            actions = [self.choose(model) for _ in range(self.chance.randint(1, 3))]
        family = [model, *self.act(model, actions)]
        self.check_state(model)
        for child in family[1:]:
            self.check_state(child)
            self.check_and_write(child)

        heir = self.chance.choice(family)
        for other in family:
            if other is not heir and other.state != "deleted":
                self.act(other, [("delete", None)])
        return self.copy_of(heir) if heir.state == "deleted" else heir

    def run(self, steps):
        try:
            model = Model(self.create({"template": "seed"}))
            for _ in range(steps):
                self.blows = 0
                model = self.step(model)
            while model.state != "running":
                verb = {"stopped": "start", "failed": "stop"}.get(model.state, "wake")
                self.act(model, [(verb, None)])
            self.check_and_write(model)
            self.act(model, [("delete", None)])
        except AssertionError as error:
            story = "\n".join(map(str, self.story[-15:]))
            raise AssertionError(f"{error}\nafter:\n{story}") from error
        finally:
            self.blows = None


def kill_at_random(stack, seed, actors, stop):
    """A step takes only so many kills. Otherwise a slow host would never see a boot to its end."""
    chance = random.Random(seed)
    victims = [*UNITS, "FLUSHALL", *["scheduler", "vm-manager"] * 3, "store"]
    kills = 0
    while not stop.wait(chance.uniform(0.2, 2) * SLOWNESS):
        busy = [actor for actor in actors if actor.blows is not None]
        if any((actor.blows or 0) >= 3 for actor in busy):
            continue
        for actor in busy:
            actor.blows = None if actor.blows is None else actor.blows + 1
        prepare_blow(stack, chance.choice(victims))()
        stack.wait_ready()
        kills += 1
    return kills


def play(stack, seed, actor_count, steps):
    actors = [Actor(stack, f"{seed}/{number}") for number in range(actor_count)]
    stop = threading.Event()
    with ThreadPoolExecutor(actor_count + 1) as threads:
        killer = threads.submit(kill_at_random, stack, seed, actors, stop)
        try:
            for played in [threads.submit(actor.run, steps) for actor in actors]:
                played.result()
        finally:
            stop.set()
    done = sum((actor.done for actor in actors), collections.Counter())
    print(f"{killer.result()} kills; succeeded: {dict(done)}")
    assert killer.result() >= 2
    assert done["check"] > actor_count

    for snapshot in stack.api.request("GET", "/v1/snapshots?limit=1000").expect(200)["data"]:
        assert stack.api.request("DELETE", f"/v1/snapshots/{snapshot['id']}").status < 300
    assert stack.sql("SELECT id, state FROM sandboxes WHERE state <> 'deleted'") == []
    assert stack.sql("SELECT id, verb FROM operations WHERE completed_at IS NULL") == []
    eventually(lambda: stack.sql("SELECT id, state FROM captures") == [], 90)
    left = [path.name for path in stack.pool_dir.glob("store/snapshots/*")]
    assert left and all(name.startswith("base-") for name in left), left
    assert_nothing_leaked(stack)


def test_states_and_contents_follow_the_model(new_stack):
    play(new_stack({"SPACE_WARM_POOL_SIZE": 1}), 1, actor_count=3, steps=10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", os.environ.get("SPACE_TEST_SEEDS", "2 3").split())
def test_a_long_run_follows_the_model(new_stack, seed):
    play(new_stack({"SPACE_WARM_POOL_SIZE": 1}), seed, actor_count=3, steps=50)
