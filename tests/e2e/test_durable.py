"""Durable snapshots, against a real S3 server and against the default directory."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import eventually, host, rpc, s3
from harness.vms import fill_pool, free_bytes, metric

MIB = 1 << 20
PATIENCE_S = 240
DURABLE = {"durable": True}


@pytest.fixture(scope="module")
def seaweed(authority):
    if not s3.WEED:
        pytest.skip("NOT TESTED AGAINST S3: there is no weed; see tools/lib/seaweedfs.sh")
    with tempfile.TemporaryDirectory(prefix="spaceport-s3-", dir="/var/tmp") as directory:
        server = s3.Seaweed(Path(directory), authority.issue("localhost", "bucket.localhost"))
        with contextlib.closing(server):
            yield server


@pytest.fixture
def bucket(seaweed):
    return seaweed.new_bucket()


@pytest.fixture
def relay(seaweed):
    with contextlib.closing(s3.Relay(seaweed.port)) as opened:
        yield opened


class Work:
    """A sandbox with random bytes on its disk, not synced, and in its memory, and a process."""

    CHECK = "cat disk /dev/shm/memory /proc/$(cat pid)/cmdline | md5sum"

    def __init__(self, stack, **fields):
        self.stack = stack
        self.id = stack.api.create(**fields)
        self.change("sleep 1000000 >/dev/null 2>&1 & echo $! >pid; sleep 1")

    def change(self, script=":", mib=2):
        write = f"for f in disk /dev/shm/memory; do head -c {mib}M /dev/urandom >>$f; done"
        result = self.stack.api.run(self.id, f"{script}; {write}; {self.CHECK}")
        assert result.exit_code == 0 and not result.stderr, result
        self.digest = result.stdout

    def assert_whole(self):
        assert self.stack.api.run(self.id, self.CHECK).stdout == self.digest

    def act(self, verb, body=None):
        record = self.attempt(verb, body)
        assert record["state"] == "succeeded", record

    def attempt(self, verb, body=None):
        return self.stack.api.wait(self.submit(verb, body), PATIENCE_S)

    def submit(self, verb, body=None):
        return self.stack.api.submit(self.id, verb, body).expect(202)["operation_id"]

    def wake(self):
        self.act("wake")
        self.assert_whole()

    @property
    def state(self):
        return self.stack.api.get(self.id)["state"]

    @property
    def saved(self):
        return self.stack.api.get(self.id)["saved_state"]

    @property
    def capture(self):
        bare = self.id.removeprefix("sbx_")
        return self.stack.sql(f"SELECT capture_id FROM sandboxes WHERE id = '{bare}'")[0][0]

    def await_problem(self, words):
        eventually(lambda: words in (self.saved["upload_problem"] or ""), PATIENCE_S)
        assert not self.saved["durable"]

    def await_durable(self):
        eventually(lambda: self.saved["durable"], PATIENCE_S)
        assert self.saved["upload_problem"] is None


def call_store(stack, method, snapshot):
    socket = stack.run_dir / "store/rpc.sock"
    request = f'snapshot_id: "{snapshot}"'
    return rpc.call(socket, f"store.Store/{method}", "store.SnapshotRequest", request)


def is_local(stack, snapshot):
    return (stack.pool_dir / "store/snapshots" / snapshot).exists()


def test_a_sandbox_wakes_whole_from_s3_after_the_pool_is_wiped(new_stack, bucket, relay):
    stack = new_stack({**bucket.settings(relay.port), "SPACE_OBJECT_GC_INTERVAL_S": 1})
    work = Work(stack)
    work.act("suspend", DURABLE)
    work.wake()

    # With the store down a suspend still works, and says that it is not durable.
    work.change(mib=4)
    relay.close()
    work.act("suspend")
    work.await_problem("the object store failed")
    work.wake()

    # What is sent follows what changed, here 8 MiB and whatever the guest's kernel wrote.
    work.act("suspend")
    earlier = bucket.keys("chunks")
    sent = metric(stack, "store", "space_object_uploaded_bytes_total")
    relay.open()
    work.await_durable()
    assert 8 * MIB < metric(stack, "store", "space_object_uploaded_bytes_total") - sent < 32 * MIB
    assert sent > 64 * MIB
    eventually(lambda: list(bucket.keys("snapshots")) == [f"snapshots/{work.capture}"], PATIENCE_S)

    new = {key: size for key, size in bucket.keys("chunks").items() if key not in earlier}
    victim = max(new, key=new.get)
    good = bucket.read(victim)
    middle = len(good) // 2
    bucket.write(victim, good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :])
    stack.down()
    stack.wipe_pool()
    stack.up()

    refused = work.attempt("wake")
    assert refused["state"] == "failed" and victim in str(refused), refused
    assert work.state == "suspended" and not is_local(stack, work.capture)
    bucket.write(victim, good)
    work.wake()

    stack.api.delete(work.id)
    eventually(lambda: not bucket.keys("chunks"), PATIENCE_S)
    assert not bucket.keys("snapshots") and not bucket.keys("uploads")
    assert bucket.server.secret not in stack.log("store")
    eventually(lambda: not relay.is_in_use)


@pytest.mark.slow
def test_a_store_that_is_slow_or_full_holds_up_only_durability(new_stack, bucket, relay):
    stack = new_stack({**bucket.settings(relay.port), "SPACE_S3_TIMEOUT_S": 2})
    work = Work(stack)

    relay.bytes_per_s = 0
    work.act("suspend")
    work.await_problem("too slow")
    work.wake()

    relay.bytes_per_s = 8 * MIB
    operation = work.submit("suspend", DURABLE)

    def shows_progress():
        record = stack.api.request("GET", f"/v1/operations/{operation}").expect(200)
        return "uploading the snapshot" in str(record)

    eventually(shows_progress, PATIENCE_S)
    relay.bytes_per_s = None
    assert stack.api.wait(operation, PATIENCE_S)["state"] == "succeeded"
    work.wake()

    eventually(lambda: bucket.set_quota(1) or not takes_writes(bucket), PATIENCE_S)
    work.change()
    work.act("suspend")
    work.await_problem("write uploads/")
    work.wake()
    work.act("suspend")
    bucket.set_quota(100_000)
    work.await_durable()
    call_store(stack, "DeleteSnapshot", work.capture)
    work.wake()


def takes_writes(bucket):
    with contextlib.suppress(subprocess.CalledProcessError):
        bucket.curl("/probe", "-X", "PUT", "--data-binary", "x" * 4096)
        return True
    return False


@pytest.mark.slow
def test_transfers_are_shared_yield_the_cpu_and_survive_crashes(new_stack, bucket, relay):
    stack = new_stack(bucket.settings(relay.port))
    work = Work(stack)
    relay.bytes_per_s = MIB
    work.act("suspend")
    eventually(lambda: bucket.keys("chunks"), PATIENCE_S)
    threads = Path(f"/proc/{stack.pid('store')}/task").iterdir()
    assert {os.getpriority(os.PRIO_PROCESS, int(thread.name)) for thread in threads} >= {0, 10}
    stack.kill("store")
    assert not bucket.keys("snapshots")
    relay.bytes_per_s = None
    work.await_durable()

    stack.down()
    stack.wipe_pool()
    stack.up()
    capture = work.capture
    relay.bytes_per_s = 1 << 16
    incoming = stack.pool_dir / "store/incoming" / capture
    with ThreadPoolExecutor() as pool:
        for interrupt in (
            lambda: stack.kill("store"),
            lambda: call_store(stack, "DeleteSnapshot", capture),
        ):
            fetch = pool.submit(call_store, stack, "FetchSnapshot", capture)
            eventually(incoming.exists, PATIENCE_S)
            interrupt()
            assert isinstance(fetch.exception(), rpc.RpcError)
            eventually(lambda: not incoming.exists() and stack.metrics("store"))
            assert not is_local(stack, capture)

        before = metric(stack, "store", "space_object_downloaded_bytes_total")
        fetches = [pool.submit(call_store, stack, "FetchSnapshot", capture) for _ in range(3)]
        eventually(incoming.exists, PATIENCE_S)
        relay.bytes_per_s = None
        for fetch in fetches:
            fetch.result()
    fetched = metric(stack, "store", "space_object_downloaded_bytes_total") - before
    assert 0 < fetched < 1.1 * sum(bucket.keys("chunks").values())
    work.wake()


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["suspend", "snapshot"])
def test_a_write_that_arrives_after_its_upload_was_stopped_is_purged_too(
    new_stack, bucket, relay, verb
):
    stack = new_stack({**bucket.settings(relay.port), "SPACE_OBJECT_GC_INTERVAL_S": 1})
    work = Work(stack)
    relay.bytes_per_s = 1 << 18
    if verb == "snapshot":
        snapshot = stack.api.snapshot(work.id)
    else:
        work.act(verb)
    [[capture]] = stack.sql("SELECT id FROM captures WHERE durable_at IS NULL")
    [announcement] = eventually(
        lambda: bucket.keys("chunks") and bucket.keys("uploads"), PATIENCE_S
    )
    manifest = bucket.read(announcement)

    # The end of its sandbox does not cut short a wait that has begun.
    if verb == "snapshot":
        assert stack.api.request("DELETE", f"/v1/snapshots/{snapshot}").status == 204
        eventually(lambda: not is_local(stack, capture))
    stack.api.delete(work.id)
    eventually(lambda: not is_local(stack, capture))
    relay.bytes_per_s = None
    time.sleep(1)
    bucket.write(announcement, manifest)
    eventually(lambda: not (bucket.keys("uploads") or bucket.keys("chunks")), 60)

    # One that outlasts the wait goes with the last record of its capture.
    eventually(lambda: not stack.sql(f"SELECT 1 FROM captures WHERE id = '{capture}'"))
    bucket.write(f"snapshots/{capture}", manifest)
    stack.sql("UPDATE purged_captures SET purged_at = purged_at - interval '8 days'")
    eventually(lambda: not (bucket.keys("snapshots") or stack.sql("TABLE purged_captures")), 60)


@pytest.mark.slow
def test_a_write_that_is_cut_after_its_head_damages_no_snapshot(new_stack, bucket, relay):
    stack = new_stack(bucket.settings(relay.port))
    work = Work(stack)
    relay.drops_bodies_to = b"/chunks/"
    work.act("suspend")
    eventually(lambda: relay.dropped_count > 8, PATIENCE_S)
    relay.drops_bodies_to = None
    assert 0 not in bucket.keys("chunks").values()
    work.await_durable()

    # What an earlier release may have left is replaced.
    victim = min(bucket.keys("chunks"))
    bucket.write(victim, b"")
    call_store(stack, "UploadSnapshot", work.capture)
    assert bucket.keys("chunks")[victim] > 0
    call_store(stack, "DeleteSnapshot", work.capture)
    assert not is_local(stack, work.capture)
    work.wake()


@pytest.mark.slow
def test_a_listing_of_several_pages_is_read_to_its_end(new_stack, bucket):
    for digest in (f"ff{secrets.token_hex(31)}" for _ in range(1100)):
        bucket.write(f"chunks/ff/{digest}", b"unused")
    bucket.write("chunks/README", b"not a chunk")
    stack = new_stack({**bucket.settings(), "SPACE_OBJECT_GC_INTERVAL_S": 1})
    eventually(
        lambda: metric(stack, "store", "space_object_collected_chunks_total") == 1100, PATIENCE_S
    )
    assert list(bucket.keys("chunks")) == ["chunks/README"]


@pytest.mark.slow
def test_a_wrong_key_bucket_or_certificate_is_not_taken_for_a_lost_snapshot(
    new_stack, bucket, authority
):
    port = bucket.server.tls_port
    secure = {
        **bucket.settings(),
        "SPACE_S3_ENDPOINT": f"https://localhost:{port}",
        "SPACE_S3_CA_FILE": shutil.copy(authority.file, tempfile.mkdtemp()),
    }
    readable = Path(secure["SPACE_S3_CA_FILE"]).parent
    readable.chmod(0o755)
    by_host = {"SPACE_S3_ENDPOINT": f"http://localhost:{bucket.server.port}"}
    stack = new_stack(secure)
    for change, code, words in (
        ({}, "not_found", "has no snapshots/absent"),
        ({**by_host, "SPACE_S3_PATH_STYLE": 0}, "not_found", "has no snapshots/absent"),
        ({"SPACE_S3_CA_FILE": ""}, "unavailable", "certificate"),
        ({"SPACE_S3_SECRET_ACCESS_KEY": "wrong"}, "unavailable", "SignatureDoesNotMatch"),
        ({"SPACE_S3_BUCKET": "absent"}, "unavailable", "NoSuchBucket"),
    ):
        if change:
            stack.down()
            stack.settings = {**secure, **change}
            stack.up()
        with pytest.raises(rpc.RpcError) as refusal:
            call_store(stack, "FetchSnapshot", "absent")
        assert refusal.value.code == code and words in str(refusal.value), change
        if code == "not_found":
            call_store(stack, "PurgeSnapshot", "absent")
    shutil.rmtree(readable)


@pytest.mark.slow
def test_only_durable_copies_are_evicted_and_they_come_back(new_stack):
    stack = new_stack({"SPACE_SNAPSHOT_CACHE_MIB": 0})
    work = Work(stack)
    work.act("checkpoint")
    [[checkpoint]] = stack.sql("SELECT capture_id FROM snapshots")
    work.change()
    work.act("suspend", DURABLE)
    eventually(lambda: not is_local(stack, work.capture), PATIENCE_S)
    assert is_local(stack, checkpoint)

    # What it shares with the base snapshot is not downloaded.
    before = metric(stack, "store", "space_object_downloaded_bytes_total")
    work.wake()
    fetched = metric(stack, "store", "space_object_downloaded_bytes_total") - before
    assert 8 * MIB < fetched < metric(stack, "store", "space_object_uploaded_bytes_total") / 2
    assert metric(stack, "store", 'space_snapshot_evictions_total{cause="limit"}') == 1
    assert int(host.process_status(stack.pid("store"))["Seccomp"]) == 2


@pytest.mark.slow
def test_a_full_pool_evicts_what_is_durable_and_harms_no_sandbox(new_stack):
    # btrfs may find some 200 MiB more after it has looked full, which is within the reserve.
    stack = new_stack({"SPACE_POOL_RESERVE_MIB": 512}, ["--pool-size", "4G"])
    resting = Work(stack)
    resting.act("suspend", DURABLE)
    work = Work(stack)
    work.change(mib=32)
    assert stack.api.run(work.id, "sync").exit_code == 0

    ballast = fill_pool(stack, leave_mib=4)
    failed = work.attempt("suspend")
    assert failed["state"] == "failed" and "disk_full" in str(failed), failed
    assert work.state == "running"
    work.assert_whole()

    eventually(
        lambda: metric(stack, "store", 'space_snapshot_evictions_total{cause="pool_low"}'), 120
    )
    assert not is_local(stack, resting.capture)
    fill_pool(stack, leave_mib=4)
    failed = resting.attempt("wake")
    assert failed["state"] == "failed" and "disk_full" in str(failed), failed
    assert resting.state == "suspended"

    ballast.unlink()
    eventually(lambda: free_bytes(stack) > 2048 * MIB, PATIENCE_S)
    work.act("suspend", DURABLE)
    resting.wake()

    # A capture that needs more than is free has durable copies make way.
    assert is_local(stack, work.capture)
    socket = stack.run_dir / "store/rpc.sock"
    rpc.call(socket, "store.Store/MakeRoom", "store.MakeRoomRequest", "size_mib: 4096")
    eventually(lambda: not is_local(stack, work.capture))
    work.wake()
