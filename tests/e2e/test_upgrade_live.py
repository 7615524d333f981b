"""An earlier release's stack is examined, backed up and taken over while it is in use."""

import base64
import hashlib
import http.client
import json
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from backup_support import fill, fingerprint, sh
from harness import REPO_DIR, UNITS, eventually
from harness.waiting import SLOWNESS
from test_upgrade import FIRST_WITH_SNAPSHOTS, LAST_BEFORE_E2B, old_stack, released  # noqa: F401

pytestmark = pytest.mark.slow

PATIENCE_S = 600 * SLOWNESS
ROUNDS_MAX = 500
COUNTER = "i=0; while :; do i=$((i+1)); echo $i; sleep 0.5; done"


class Load:
    """Clients that repeat a request under its key while the api is away, as the docs tell them."""

    def __init__(self, api):
        self.api = api
        self.stopping = threading.Event()
        self.rounds = {"churn": 0, "nap": 0, "follow": 0}

    def patiently(self, attempt):
        def answered():
            try:
                return [attempt()]
            except (OSError, http.client.HTTPException):
                return None

        return eventually(answered, PATIENCE_S)[0]

    def request(self, method, path, body=None):
        key = str(uuid.uuid4())

        def attempt():
            response = self.api.request(method, path, body, key=key)
            if response.status == 503:
                raise ConnectionError
            return response

        return self.patiently(attempt)

    def operate(self, method, path, body=None):
        operation = self.request(method, path, body).expect(202)["operation_id"]
        record = self.patiently(lambda: self.api.wait(operation, PATIENCE_S))
        assert record["state"] == "succeeded", record
        return record["target_id"]

    def each_round(self, name):
        while not self.stopping.is_set() and self.rounds[name] < ROUNDS_MAX:
            yield
            self.rounds[name] += 1

    def churn(self):
        for _ in self.each_round("churn"):
            sandbox = self.operate("POST", "/v1/sandboxes", {"template": "seed"})
            self.operate("DELETE", f"/v1/sandboxes/{sandbox}")

    def nap(self, sandbox):
        for _ in self.each_round("nap"):
            for verb in ("suspend", "wake"):
                self.operate("POST", f"/v1/sandboxes/{sandbox}:{verb}")

    def follow(self, handle):
        """Reads a command's output across every break, and gives all of it."""
        output, last_id = b"", None
        for _ in range(100_000):
            try:
                with self.api.events(handle, last_id) as events:
                    for event in events:
                        assert event.type not in ("process_exited", "resync_required"), event
                        if event.type == "stdout":
                            output += base64.b64decode(event.data["data_base64"])
                            self.rounds["follow"] += 1
                        last_id = event.id or last_id
                        if self.stopping.is_set():
                            return output
            except (OSError, http.client.HTTPException):
                pass
            except AssertionError as refusal:
                if "cannot attach: 503" not in str(refusal):
                    raise
            if self.stopping.wait(0.1):
                return output
        raise AssertionError("the stream never settled")

    def await_progress(self, futures):
        before = dict(self.rounds)

        def progressed():
            for future in futures:
                assert not future.done() or future.result()
            return all(self.rounds[name] > count + 1 for name, count in before.items())

        eventually(progressed, PATIENCE_S)


def doctor(stack, **env):
    result = stack.cli("doctor", "--upgrade", "--json", check=False, env=env)
    report = json.loads(result.stdout)
    assert report["ok"] == (result.returncode == 0)
    return report["ok"], {check["name"]: check for check in report["checks"]}


def appearance(stack):
    """What a command that changes nothing must leave as it is."""
    files = [stack.dir / name for name in ("stack.json", "secrets.json", "broker.key")]
    return (
        [hashlib.sha256(path.read_bytes()).digest() for path in files],
        [stack.pid(unit) for unit in UNITS],
        stack.sql("SELECT name FROM schema_migrations ORDER BY version"),
        sorted(path.name for path in (stack.pool_dir / "store/boot").iterdir()),
    )


@pytest.mark.parametrize("released", [FIRST_WITH_SNAPSHOTS, LAST_BEFORE_E2B], indirect=True)
def test_under_load_running_sandboxes_live_on_and_suspended_ones_wake(old_stack, tmp_path):  # noqa: F811
    stack = old_stack
    api = stack.api
    steady, asleep, napper = (api.create(name=name) for name in ("steady", "asleep", "napper"))
    digests = {sandbox: fill(api, sandbox) for sandbox in (steady, asleep, napper)}
    snapshot = api.snapshot(asleep)
    api.act(asleep, "suspend")

    before = appearance(stack)
    ok, checks = doctor(stack)
    assert ok and appearance(stack) == before
    known = sorted(path.stem for path in (REPO_DIR / "libshared/db/migrations").iterdir())
    assert checks["migrations"]["detail"].endswith(", ".join(known[len(before[2]) :]))
    assert all(name in checks["agents"]["detail"] for name in (steady, asleep, snapshot))
    assert checks["vmm"]["status"] == checks["formats"]["status"] == "ok"

    later_vmm = tmp_path / "vmm"
    later_vmm.write_text("#!/bin/sh\necho QEMU emulator version 99.0.0\n")
    later_vmm.chmod(0o755)
    ok, checks = doctor(stack, SPACE_QEMU_BIN=later_vmm, SPACE_RUNTIME="qemu")
    assert (
        not ok and asleep in checks["vmm"]["detail"] and steady in checks["running-vmm"]["detail"]
    )

    load = Load(api)
    counter = api.command(steady, ["sh", "-c", COUNTER])
    with ThreadPoolExecutor(3) as pool:
        futures = [
            pool.submit(load.follow, counter),
            pool.submit(load.churn),
            pool.submit(load.nap, napper),
        ]
        try:
            load.await_progress(futures)
            assert b"sandboxes keep running" in stack.up().stderr
            load.await_progress(futures)
        finally:
            load.stopping.set()
        output, _, _ = (future.result() for future in futures)
    _, pids, migrations, _ = appearance(stack)
    assert not set(pids) & set(before[1]) and [name for [name] in migrations] == known
    numbers = [int(line) for line in output.split(b"\n")[:-1]]
    assert numbers == list(range(1, len(numbers) + 1))

    api = stack.api
    api.act(asleep, "wake")
    digests[api.create(snapshot_id=snapshot)] = digests[asleep]
    assert {sandbox: fingerprint(api, sandbox) for sandbox in digests} == digests
    assert stack.sql("SELECT count(*) FROM sandboxes WHERE state <> 'deleted'") == [["4"]]
    fresh = api.create()
    assert sh(api, fresh, "echo new") == "new"
    ok, checks = doctor(stack)
    assert ok and checks["migrations"]["status"] == "ok"
    assert steady in checks["agents"]["detail"] and fresh not in checks["agents"]["detail"]

    stack.sql("INSERT INTO schema_migrations VALUES (9999, '9999_later')")
    ok, checks = doctor(stack)
    assert not ok and "9999_later" in checks["migrations"]["detail"]


@pytest.mark.parametrize("released", [FIRST_WITH_SNAPSHOTS], indirect=True)
def test_a_backup_of_an_earlier_release_restores_in_this_one(old_stack, new_stack, released):  # noqa: F811
    sandbox = old_stack.api.create()
    digest = fill(old_stack.api, sandbox)
    old_stack.api.act(sandbox, "suspend")
    backup = old_stack.dir.parent / "backup"
    old_stack.cli("backup", backup)
    subprocess.run([released, "down", "--discard"], env=old_stack.env, check=True)

    stack = new_stack(env={"SPACE_WARM_POOL_SIZE": 0}, start=False)
    stack.cli("restore", backup)
    stack.up()
    stack.api.act(sandbox, "wake")
    assert fingerprint(stack.api, sandbox) == digest


def test_the_first_release_can_be_examined_but_has_nothing_to_back_up(old_stack):  # noqa: F811
    sandbox = old_stack.api.create()
    ok, checks = doctor(old_stack)
    assert ok and sandbox in checks["agents"]["detail"] and sandbox in checks["machines"]["detail"]
    refused = old_stack.cli("backup", old_stack.dir.parent / "backup", check=False)
    assert refused.returncode == 1 and b"saved no sandboxes" in refused.stderr
