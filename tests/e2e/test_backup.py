"""`spaceport backup` and `restore`. tools/ops/tests/ has the damage that a backup can come to."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from backup_support import await_state, fill, fingerprint, sh
from builds_support import submit
from harness import BIN_DIR, eventually, s3
from harness.waiting import SLOWNESS
from injection_support import HOST, echo_origin, injecting, received, rule, set_policy, store

slow = pytest.mark.slow

SMALL = {"SPACE_WARM_POOL_SIZE": 0}


@pytest.fixture
def shelf():
    """A directory that only root can enter, as a place for backups may well be."""
    with tempfile.TemporaryDirectory(prefix="spaceport-backups-", dir="/var/tmp") as directory:
        yield Path(directory)


@pytest.fixture(scope="module")
def seaweed(authority):
    if not s3.WEED:
        pytest.skip("NOT TESTED AGAINST S3: there is no weed; see tools/lib/seaweedfs.sh")
    with (
        tempfile.TemporaryDirectory(prefix="spaceport-s3-", dir="/var/tmp") as directory,
        closing(s3.Seaweed(Path(directory), authority.issue("localhost"))) as server,
    ):
        yield server


def refused(stack, *args, env=None):
    result = stack.cli(*args, check=False, env=env)
    assert result.returncode == 1, result
    return result.stderr.decode()


def destroy(stack):
    stack.down("--discard")
    shutil.rmtree(stack.dir)
    stack.dir.mkdir()


def suspended(api):
    sandbox = api.create()
    digest = fill(api, sandbox)
    api.act(sandbox, "suspend")
    return sandbox, digest


def test_what_is_no_backup_makes_no_stack(new_stack, shelf):
    target = new_stack(start=False)
    assert "did you mean `spaceport wake`" in refused(target, "restore", "box")
    assert "not a finished backup" in refused(target, "restore", shelf)
    (shelf / "backup.json").write_text('{"format": "another", "version": 1}')
    assert "is not from `spaceport backup`" in refused(target, "restore", shelf)
    assert "there is no stack" in refused(target, "backup", shelf / "new")
    assert b"directory is missing" in target.cli("backup", check=False).stderr
    assert not target.dir.exists() and os.listdir(shelf) == ["backup.json"]


@slow
def test_a_backup_restores_onto_an_empty_machine(new_stack, shelf, authority, origins):
    settings = {**SMALL, **authority.settings}
    old = new_stack(env=settings)
    api = old.api
    secret = store(api)
    assert not submit(api, dockerfile="FROM seed\nRUN echo built >/note").wait().get("error")
    volume = api.request("POST", "/v1/volumes", {"size_mib": 16}).expect(202)["target_id"]
    mounts = [{"volume_id": volume, "mount": "/data"}]
    writer = api.create(volume_mounts=mounts)
    sh(api, writer, "echo mounted >/data/note")
    api.delete(writer)
    running = api.create()
    as_snapshotted = fill(api, running)
    snapshot = api.snapshot(running)
    sh(api, running, "echo later >>disk")
    unsaved = api.create()
    asleep, as_suspended = suspended(api)

    backup, passphrase = shelf / "a backup", shelf / "passphrase"
    passphrase.write_bytes(b"\xef\xbb\xbfsome long passphrase\r\n")
    made = old.cli("backup", "--passphrase-file", passphrase, backup)
    assert b"warning" not in made.stderr and b"Running sandboxes: 2" in made.stderr
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=backup, check=True)
    assert backup.stat().st_mode & 0o077 == 0
    keys = [(old.dir / "broker.key").read_text().strip(), old.password, old.token, secret.value]
    patterns = "\n".join(keys).encode()
    assert subprocess.run(["grep", "-rqFf-", backup], input=patterns).returncode == 1
    assert "exists" in refused(old, "backup", backup)
    assert "has a stack" in refused(old, "restore", backup)
    assert sh(api, running, "tail -c 6 disk") == "later"
    token = old.token
    destroy(old)

    new = new_stack(env=settings, name="elsewhere", start=False)
    assert "give --passphrase-file" in refused(new, "restore", backup)
    dump = backup / "database.dump"
    whole = dump.read_bytes()
    dump.write_bytes(whole[:-1])
    assert "database.dump is damaged or cut short" in refused(new, "restore", backup)
    assert not new.dir.exists()
    dump.write_bytes(whole)
    assert b"It is whole" in new.cli("restore", "--check", backup).stderr
    new.cli("restore", "--passphrase-file", passphrase, backup)
    new.refresh()
    assert not new.remains()
    shutil.rmtree(backup)

    new.up()
    api = new.api
    assert new.token == token
    api.act(asleep, "wake")
    assert fingerprint(api, asleep) == as_suspended
    await_state(api, running, "running")
    assert fingerprint(api, running) == as_snapshotted
    assert api.get(unsaved)["state"] == "failed"
    assert fingerprint(api, api.create(snapshot_id=snapshot)) == as_snapshotted
    user = api.create(template="app", volume_mounts=mounts)
    assert sh(api, user, "cat /note /data/note") == "built\nmounted"

    # This guest trusts the CA of the old stack.
    origin = echo_origin(origins)
    set_policy(api, asleep, injecting(rule(secret)))
    sh(api, asleep, f"curl -sf https://{HOST}/")
    assert received(origin) == [f"Bearer {secret.value}"]
    api.delete(unsaved)
    assert b"warning" not in new.down().stderr


@contextmanager
def held_at_first_copy(stack, backup):
    """A backup that has dumped the database, and cannot read the first manifest yet."""
    manifest = min((stack.dir / "objects/snapshots").iterdir())
    aside, data = manifest.parent.parent / "aside", manifest.read_bytes()
    manifest.rename(aside)
    os.mkfifo(manifest, 0o644)
    words = [BIN_DIR / "spaceport", "backup", backup]
    with subprocess.Popen(words, env=stack.env, stderr=subprocess.PIPE) as process:
        try:
            pipe = eventually(lambda: opened_for_writing(manifest), 120 * SLOWNESS)
            aside.rename(manifest)
            with pipe:
                yield process
                if process.poll() is None:
                    pipe.write(data)
            process.wait(300 * SLOWNESS)
            process.said = process.stderr.read().decode()
        finally:
            process.kill()


def opened_for_writing(fifo):
    try:
        descriptor = os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return None
    os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "wb")


def manifests(directory):
    return sorted(os.listdir(directory / "objects/snapshots"))


@slow
def test_a_backup_copes_with_purges_interruption_and_damage(new_stack, shelf):
    stack = new_stack(env=SMALL)
    api = stack.api
    kept, doomed, later = api.create(), api.create(), api.create()
    for sandbox in (kept, doomed):
        api.act(sandbox, "suspend", {"durable": True})

    with held_at_first_copy(stack, shelf / "interrupted") as process:
        process.send_signal(signal.SIGINT)
        process.wait(60)
    assert process.returncode == 1 and "interrupted" in process.said and not os.listdir(shelf)

    with held_at_first_copy(stack, shelf / "raced") as process:
        api.delete(doomed)
        eventually(lambda: len(manifests(stack.dir)) == 1)
        api.act(later, "suspend", {"durable": True})
    assert process.returncode == 0 and "Catching up" in process.said, process.said
    assert "keys.json has the stack's keys" in process.said
    assert manifests(shelf / "raced") == manifests(stack.dir) and len(manifests(stack.dir)) == 2
    assert json.loads((shelf / "raced/backup.json").read_text())["lost_states"] == 0

    # The lock of a second pass, held until the sandbox's capture has been seen to wait.
    first = manifests(stack.dir)
    with purges_held_off(stack):
        api.delete(later)
        rounds = scheduler_statements(stack)
        eventually(lambda: scheduler_statements(stack) > rounds + 50)
        assert stack.sql("SELECT count(*) > 0 FROM released_captures") == [["t"]]
        assert manifests(stack.dir) == first
    eventually(lambda: len(manifests(stack.dir)) == 1)

    for chunk in (stack.dir / "objects/chunks").glob("*/*"):
        chunk.write_bytes(b"rotten")
    damaged = stack.cli("backup", shelf / "damaged", check=False)
    assert damaged.returncode == 3 and b"is damaged" in damaged.stderr
    assert b"made without: 1" in stack.cli("restore", "--check", shelf / "damaged").stderr


def scheduler_statements(stack):
    lines = stack.metrics("scheduler").splitlines()
    counts = [line for line in lines if line.startswith("space_db_query_seconds_count")]
    return sum(float(line.split()[-1]) for line in counts)


def database_url(stack):
    password = json.loads((stack.dir / "secrets.json").read_text())["postgres"]
    return f"host={stack.run_dir}/postgres user=spaceport dbname=postgres password={password}"


@contextmanager
def purges_held_off(stack):
    words = ["psql", "-XqtA", database_url(stack)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        session.stdin.write(b"SELECT 1 FROM pg_advisory_lock(hashtext('spaceport purges'));\n")
        session.stdin.flush()
        assert session.stdout.readline() == b"1\n"
        yield


@slow
def test_a_cluster_goes_from_its_bucket_and_database_to_empty_ones(new_stack, shelf, seaweed):
    """A stack's PostgreSQL stands in for the cluster's, with its socket opened to all."""
    source, target = seaweed.new_bucket(), seaweed.new_bucket()
    stack = new_stack(env={**SMALL, **source.settings()})
    sandbox, digest = suspended(stack.api)
    (stack.run_dir / "postgres").chmod(0o755)
    (stack.run_dir / "postgres/.s.PGSQL.5432").chmod(0o666)
    database = {"SPACE_DATABASE_URL": database_url(stack)}

    made = stack.cli("backup", "--cluster", shelf / "b", env={**database, **source.settings()})
    assert b"does not have the master key" in made.stderr
    assert sorted(os.listdir(shelf / "b")) == [
        "SHA256SUMS",
        "backup.json",
        "database.dump",
        "objects",
    ]
    assert b"none will run" in stack.cli("doctor", "--upgrade", "--cluster", env=database).stdout

    restore = ("restore", "--cluster", shelf / "b")
    assert "has tables" in refused(stack, *restore, env={**database, **target.settings()})
    stack.kill("supervisor")
    for service in ("api", "scheduler", "broker"):
        stack.kill(service)
    stack.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    assert "--reuse-objects" in refused(stack, *restore, env={**database, **source.settings()})
    stack.cli(*restore, env={**database, **target.settings()})
    assert target.keys("snapshots") == source.keys("snapshots") != {}

    stack.down("--discard")
    stack.wipe_pool()
    shutil.rmtree(stack.dir / "vm-manager")
    stack.settings.update(target.settings())
    stack.args.append("--objects-moved")
    stack.up()
    stack.api.act(sandbox, "wake")
    assert fingerprint(stack.api, sandbox) == digest
