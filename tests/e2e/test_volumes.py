"""Volumes: what they keep, who may mount them, and their copies."""

import contextlib
import json
import os
import random
import signal
import uuid

import pytest

from api_support import MISSING, SEED, administrator, flat_error
from cli_support import text
from harness import eventually
from harness.vms import Vm, assert_nothing_leaked, metric
from templates_support import publish, stopped_disk
from tenancy_support import audit_log, new_key, new_project, new_user, org_path

slow = pytest.mark.slow


def new_volume(api, **fields):
    copies = {"source_volume_id", "snapshot_id", "size_gib"} & set(fields)
    body = fields if copies else {"size_mib": 64, **fields}
    return api.request("POST", "/v1/volumes", body).expect(202)["target_id"]


def get(api, volume):
    return api.request("GET", f"/v1/volumes/{volume}").expect(200)


def listed(api):
    return [each["volume_id"] for each in api.request("GET", "/v1/volumes").expect(200)["volumes"]]


def rw(volume, path="/data"):
    return {"volume_id": volume, "mount": path, "permissions": "read_write"}


def ro(volume, path="/data"):
    return {**rw(volume, path), "permissions": "read_only"}


def mounting(api, *mounts, **fields):
    return api.create(volume_mounts=list(mounts), **fields)


def try_mounting(api, *mounts):
    return api.request("POST", "/v1/sandboxes", {**SEED, "volume_mounts": list(mounts)})


def sh(api, sandbox, script, **fields):
    result = api.run(sandbox, script, **fields)
    assert result.exit_code == 0, result
    return result.stdout.decode().strip()


def fetch(api, volume, path):
    response = api.request("GET", f"/v1/volumes/{volume}/files?path={path}")
    assert response.status == 200, response
    return response.body.decode().strip()


def put(api, volume, path, data):
    return api.request("PUT", f"/v1/volumes/{volume}/files?path={path}", body=data)


def assert_in_use(response):
    assert flat_error(response, 409, "conflict") == {"reason": "volume_in_use"}


def test_the_contracts_requests(tenant):
    api, body = tenant.api, {"type": "ebs", "size_gib": 128}
    made = api.request("POST", "/v1/volumes", body, key="a").expect(202)
    volume = made["target_id"]
    assert (made["kind"], made["target_type"]) == ("create_volume", "volume")
    assert api.wait(made["id"]) == made
    assert api.request("POST", "/v1/volumes", body, key="a").expect(202) == made
    assert api.request("POST", "/v1/volumes", {"size_gib": 1}, key="a").status == 409
    events = api.request("GET", f"/v1/operations/{made['id']}/events").expect(200)["data"]
    assert [each["event_type"] for each in events] == ["operation.created", "operation.completed"]
    shown = get(api, volume)
    assert shown.items() >= {**body, "state": "available", "sandbox_id": None}.items()
    assert api.request("GET", "/v1/volumes").json == {"volumes": [shown], "next_after": None}

    for _ in range(2):
        deleted = api.request("DELETE", f"/v1/volumes/{volume}", key="b").expect(202)
        assert (deleted["state"], deleted["target_id"]) == ("succeeded", volume)
    flat_error(api.request("GET", f"/v1/volumes/{volume}"), 404, "not_found")
    actions = [event["action"] for event in audit_log(api, f"target_id={volume}")]
    assert actions == ["volume.create", "volume.delete"]


def test_lists_have_pages_of_a_hundred(stack, tenant):
    stack.sql(
        "INSERT INTO volumes (org_id, project_id, size_mib)"
        f" SELECT '{tenant.org_id}', '{tenant.org_id}', 16 FROM generate_series(1, 101)"
    )
    first = tenant.api.request("GET", "/v1/volumes").expect(200)
    rest = tenant.api.request("GET", f"/v1/volumes?after={first['next_after']}").expect(200)
    assert (len(first["volumes"]), len(rest["volumes"]), rest["next_after"]) == (100, 1, None)
    shown = text(stack, "volume", "ls", "-q", env={"SPACE_API_TOKEN": tenant.api.token})
    assert shown.split() == [each["volume_id"] for each in first["volumes"] + rest["volumes"]]


def test_bad_requests_name_their_cause_and_leave_nothing(tenant):
    api = tenant.api
    one, two = new_volume(api, name="one"), new_volume(api)
    for field, body in [
        ("size_gib", {}),
        ("size_gib", {"size_gib": 1025}),
        ("size_gib", {"size_gib": 1, "source_volume_id": one}),
        ("size_mib", {"size_mib": 15}),
        ("type", {"size_gib": 1, "type": "nfs"}),
        ("name", {"size_gib": 1, "name": "a:b"}),
        ("snapshot_id", {"snapshot_id": "x"}),
    ]:
        response = api.request("POST", "/v1/volumes", body)
        assert flat_error(response, 400, "invalid_request") == {"field": field}, body
    taken = api.request("POST", "/v1/volumes", {"size_gib": 1, "name": "one"})
    assert flat_error(taken, 409, "conflict") == {"reason": "name_taken"}

    for mounts in [
        *([rw(one, path)] for path in ("", "a", "/", "//", "/a/../b", "/proc/a", "/dev", "/a\n")),
        [{**rw(one), "permissions": "rw"}],
        [ro(one, "/a"), ro(one, "/b")],
        [rw(one, "/a"), rw(two, "/a/")],
        [rw(one, "/a/b"), rw(two, "/a")],
        [rw(one, f"/{i}") for i in range(5)],
    ]:
        flat_error(try_mounting(api, *mounts), 400, "invalid_request")
    flat_error(try_mounting(api, rw(one), rw(str(uuid.uuid4()), "/b")), 404, "not_found")
    assert api.request("GET", "/v1/sandboxes").json["data"] == []

    # A sandbox that never ran holds nothing.
    failed = api.request("POST", "/v1/sandboxes", {**MISSING, "volume_mounts": [rw(one)]})
    assert api.finish(failed)["state"] == "failed"
    assert get(api, one)["state"] == "available"


def test_volumes_count_against_storage_and_stay_in_their_project(stack, tenant):
    api = tenant.api
    administrator(stack).request("PATCH", f"{org_path(tenant)}/quota", {"storage_mib": 100})
    project = new_project(tenant, "closed")
    inside, member = new_key(stack, tenant, project_id=project), new_user(stack, tenant.org_id)
    made = inside.request("POST", "/v1/volumes", {"size_mib": 64}).expect(202)
    volume = made["target_id"]
    assert api.request("GET", "/v1/quota").json["usage"]["storage_mib"] == 64
    flat_error(api.request("POST", "/v1/volumes", {"size_mib": 37}), 429, "quota_exceeded")
    administrator(stack).request("PATCH", f"{org_path(tenant)}/quota", {"storage_mib": None})

    assert inside.wait(made["id"]) == made
    for response in (
        member.request("GET", f"/v1/operations/{made['id']}"),
        member.request("POST", "/v1/volumes", {"source_volume_id": volume}),
        try_mounting(member, ro(volume)),
    ):
        flat_error(response, 404, "not_found")
    assert "another project" in try_mounting(api, ro(volume)).expect(400)["message"]
    assert get(api, new_volume(api, source_volume_id=volume))["project_id"] == project
    assert api.request("DELETE", f"{org_path(tenant)}/projects/{project}").status == 409


def test_unsynced_writes_outlive_the_one_writer_and_reach_many_readers(stack, tenant):
    api = tenant.api
    volume = new_volume(api, type="ebs", size_gib=128)
    boots = 'space_vm_start_seconds_count{how="boot",result="ok"}'
    before = metric(stack, "vm-manager", boots)
    writer = mounting(api, rw(volume))
    assert int(sh(api, writer, "echo kept >/data/a; df --output=size -BG /data | tr -dc 0-9")) > 120
    assert api.get(writer)["volume_mounts"] == [rw(volume)]
    assert get(api, volume).items() >= {**rw(volume), "sandbox_id": writer}.items()
    assert_in_use(try_mounting(api, rw(volume)))
    assert_in_use(try_mounting(api, ro(volume)))
    assert_in_use(api.request("DELETE", f"/v1/volumes/{volume}"))
    assert_in_use(put(api, volume, "/b", b""))
    api.delete(writer)

    readers = [mounting(api, ro(volume)) for _ in range(2)]
    assert [sh(api, reader, "cat /data/a") for reader in readers] == ["kept"] * 2
    assert metric(stack, "vm-manager", boots) == before
    assert "recovery" not in sh(api, readers[0], "dmesg | grep vdb", user="root")
    assert_in_use(try_mounting(api, rw(volume)))
    assert_in_use(put(api, volume, "/b", b""))
    assert api.run(readers[0], "mount -o remount,rw /data; touch /data/b", user="root").exit_code
    # What root does to its drive stays in its sandbox.
    wreck = "blockdev --setrw /dev/vdb; dd if=/dev/zero of=/dev/vdb bs=1M count=1 conv=fsync"
    sh(api, readers[0], wreck, user="root")
    api.delete(readers[0])
    assert fetch(api, volume, "/a") == "kept"


def test_synced_writes_outlive_a_killed_vmm(stack, tenant):
    api, volume = tenant.api, new_volume(tenant.api)
    writer = mounting(api, rw(volume))
    sh(api, writer, "echo synced >/data/a; sync /data/a /data")
    os.kill(Vm.of(stack, writer).pid, signal.SIGKILL)
    eventually(lambda: api.get(writer)["state"] == "failed")
    api.delete(writer)
    # A reader, too, must see what is only in the journal.
    assert sh(api, mounting(api, ro(volume)), "cat /data/a") == "synced"


def test_a_fork_shares_what_is_read_only_and_clones_the_rest(tenant):
    api = tenant.api
    shared, own = new_volume(api), new_volume(api)
    put(api, shared, "/a", b"shared").expect(200)
    parent = mounting(api, ro(shared, "/in"), rw(own, "/out"))
    sh(api, parent, "echo before >/out/a")
    [child] = api.fork(parent)
    mounts = api.get(child)["volume_mounts"]
    clone = mounts[1]["volume_id"]
    assert mounts == [ro(shared, "/in"), rw(clone, "/out")]
    assert get(api, clone)["source_id"] == own
    assert sh(api, child, "cat /in/a /out/a; echo child >>/out/a") == "sharedbefore"
    refused = api.submit(parent, "rollback", {"snapshot_name": "@last"})
    assert flat_error(refused, 409, "conflict") == {"reason": "has_volumes"}

    sh(api, parent, "echo parent >>/out/a")
    api.act(parent, "suspend")
    for sandbox in (parent, child):
        api.delete(sandbox)
    assert fetch(api, own, "/a").split() == ["before", "parent"]
    assert fetch(api, clone, "/a").split() == ["before", "child"]


@slow
def test_four_volumes_go_through_every_state(tenant):
    api = tenant.api
    volumes = [new_volume(api, size_mib=16 + i) for i in range(4)]
    sandbox = mounting(api, *(rw(volume, f"/v/{i}") for i, volume in enumerate(volumes)))
    expected = []
    for verbs in ("pause resume", "suspend wake", "stop start", "pause suspend kill start"):
        sh(api, sandbox, f"for v in /v/*; do echo $v {verbs} >>$v/log; done")
        expected.append(verbs)
        for verb in verbs.split():
            api.act(sandbox, verb)
        assert_in_use(try_mounting(api, ro(volumes[0])))
        for i in range(4):
            log = sh(api, sandbox, f"echo 3 >/proc/sys/vm/drop_caches; cat /v/{i}/log", user="root")
            assert log.splitlines() == [f"/v/{i} {each}" for each in expected]
    sh(api, sandbox, "echo last >/v/3/log")
    api.act(sandbox, "pause")
    api.delete(sandbox)
    assert fetch(api, volumes[3], "/log") == "last"


@slow
@pytest.mark.parametrize("verbs", ["suspend wake", "pause resume", "stop start"])
def test_an_action_that_follows_the_create_at_once_finds_the_mount_whole(tenant, verbs):
    api, volume = tenant.api, new_volume(tenant.api)
    sandbox = try_mounting(api, rw(volume)).expect(202)["sandbox_id"]
    for accepted in [api.submit(sandbox, verb) for verb in verbs.split()]:
        assert api.finish(accepted)["state"] == "succeeded"
    assert sh(api, sandbox, "touch /data/a; findmnt -no SOURCE /data") == "/dev/vdb"


@slow
def test_a_start_command_finds_its_volume_after_a_stop(stack, tenant):
    api, volume = tenant.api, new_volume(tenant.api)
    _, capture = stopped_disk(stack, api, "true")
    server = ["sh", "-c", "cat /data/a >/dev/shm/seen; exec sleep 9999"]
    publish(stack, tenant.org_id, "server", capture, start=server)
    sandbox = mounting(api, rw(volume), template="server")
    sh(api, sandbox, "echo there >/data/a")
    api.act(sandbox, "stop")
    api.act(sandbox, "start")
    eventually(lambda: api.run(sandbox, "cat /dev/shm/seen").stdout == b"there\n")


@slow
def test_snapshots_and_clones_outlive_their_volume(stack, tenant):
    api = tenant.api
    volume, shared = new_volume(api), new_volume(api)
    put(api, shared, "/a", b"shared").expect(200)
    writer = mounting(api, rw(volume), ro(shared, "/in"))
    sh(api, writer, "echo one >/data/a")
    of_volume = api.request("POST", f"/v1/volumes/{volume}/snapshots").expect(201)["id"]
    sh(api, writer, "echo two >/data/a")
    clone = new_volume(api, source_volume_id=volume)
    sh(api, writer, "echo three >/data/a")
    # Room for its disk and memory is not enough, since it has copies of the volumes too.
    quota, size = f"{org_path(tenant)}/quota", api.get(writer)["resources"]
    room = api.request("GET", quota).json["usage"]["storage_mib"] + size["disk_mib"]
    operator = administrator(stack)
    operator.request("PATCH", quota, {"storage_mib": room + size["memory_mib"]}).expect(200)
    flat_error(api.submit(writer, "snapshot"), 429, "quota_exceeded")
    operator.request("PATCH", quota, {"storage_mib": None}).expect(200)
    of_sandbox = api.snapshot(writer, durable=True)
    sh(api, writer, "echo four >/data/a")
    api.delete(writer)
    for each in (volume, shared):
        api.request("DELETE", f"/v1/volumes/{each}").expect(202)
    eventually(lambda: not stack.sql("SELECT id FROM released_captures"))

    restored, extra = new_volume(api, snapshot_id=of_volume), new_volume(api)
    assert api.request("DELETE", f"/v1/volume-snapshots/{of_volume}").status == 204
    assert (fetch(api, restored, "/a"), fetch(api, clone, "/a")) == ("one", "two")
    again = mounting(api, rw(extra, "/extra"), snapshot_id=of_sandbox)
    script = "echo 3 >/proc/sys/vm/drop_caches; touch /extra/a; cat /data/a /in/a"
    assert sh(api, again, script, user="root").split() == ["three", "shared"]
    ids = [mount["volume_id"] for mount in api.get(again)["volume_mounts"]]
    assert ids[0] not in (None, volume) and ids[1:] == [None, extra]


def test_the_files_of_an_unmounted_volume_are_served_out_of_sight(stack, tenant):
    api, volume = tenant.api, new_volume(tenant.api)
    put(api, volume, "/../a/b&parents=true", b"inside").expect(200)
    listing = api.request("POST", f"/v1/volumes/{volume}/files:list", {"path": "/", "depth": 9})
    assert [entry["path"] for entry in listing.expect(200)["entries"]] == ["/a", "/a/b"]
    missing = api.request("GET", f"/v1/volumes/{volume}/files?path=/etc/passwd")
    assert flat_error(missing, 404, "not_found") == {"resource": "path"}
    assert api.request("GET", "/v1/sandboxes").json["data"] == []
    usage = api.request("GET", "/v1/quota").json["usage"]
    assert (usage["sandboxes"], usage["storage_mib"]) == (0, 64)
    assert get(api, volume)["state"] == "available"
    # The helper gives way, and saves what it was given.
    assert sh(api, mounting(api, rw(volume)), "cat /data/a/b; echo >>/data/a/b") == "inside"


@slow
def test_nothing_runs_where_a_mount_has_failed(stack, tenant):
    api, volume = tenant.api, new_volume(tenant.api)
    misplaced = mounting(api, rw(volume, "/etc/passwd/a"))
    env = {"SPACE_API_TOKEN": api.token}
    ran = stack.cli("exec", misplaced, "--", "true", env=env, check=False)
    assert ran.returncode == 125 and b"cannot mount the volume at /etc/passwd/a" in ran.stderr
    api.delete(misplaced)

    writer = mounting(api, rw(volume))
    sh(
        api,
        writer,
        "fsfreeze -f /data; head -c 8K /dev/zero | dd of=/dev/vdb conv=fsync",
        user="root",
    )
    api.act(writer, "kill")
    api.delete(writer)
    refused = api.request("GET", f"/v1/volumes/{volume}/files?path=/a")
    assert flat_error(refused, 412, "failed_precondition") == {"reason": "volume_mount_failed"}
    assert "damaged" in refused.json["message"]
    api.request("DELETE", f"/v1/volumes/{volume}").expect(202)


@slow
def test_the_command_line(stack, tenant, tmp_path):
    def cli(*args, **options):
        return text(stack, *args, env={"SPACE_API_TOKEN": tenant.api.token}, **options)

    volume = cli("volume", "create", "work", "--size", "100M")
    (tmp_path / "a").write_text("in\n")
    cli("volume", "cp", tmp_path / "a", "work:/")
    assert cli("run", "-v", "work:/w", "--", "sh", "-c", "cat /w/a; echo out >/w/b") == "in"
    cli("volume", "snapshot", "work", "first")
    cli("volume", "create", "copy", "--from-snapshot", "first")
    cli("volume", "clone", "copy", "third")
    cli("volume", "cp", "third:b", tmp_path)
    assert (tmp_path / "b").read_text() == "out\n"
    assert cli("run", "-v", "work:/w:ro", "--", "sh", "-c", "touch /w/c 2>&1 || true").endswith(
        "Read-only file system"
    )
    assert json.loads(cli("volume", "inspect", "work"))["volume_id"] == volume
    assert "100M" in cli("volume", "ls") and "first" in cli("volume", "snapshots", "work")
    for mount, words in [("./here:/w", "local directory"), ("work", "VOLUME:/PATH")]:
        refused = stack.cli("create", "-v", mount, check=False)
        assert refused.returncode and words in refused.stderr.decode()
    cli("volume", "rm-snapshot", "first")
    cli("volume", "rm", "work", "copy", "third")
    assert cli("volume", "ls", "-q") == cli("volume", "snapshots", "-q") == ""


@slow
def test_volumes_outlive_the_pool_and_then_leave_nothing(new_stack):
    env = {"SPACE_VOLUME_SAVE_INTERVAL_S": 1, "SPACE_VOLUME_QUOTA": 3, "SPACE_WARM_POOL_SIZE": 1}
    stack = new_stack({**env, "SPACE_VOLUME_HELPER_IDLE_S": 1})
    api = stack.api
    resting, asleep, busy = (new_volume(api) for _ in range(3))
    full = api.request("POST", "/v1/volumes", {"size_gib": 1})
    assert flat_error(full, 409, "conflict") == {"reason": "volume_capacity"}
    put(api, resting, "/a", b"resting").expect(200)
    sleeper, worker = mounting(api, rw(asleep)), mounting(api, rw(busy))
    assert flat_error(api.submit(worker, "fork"), 409, "conflict") == {"reason": "volume_capacity"}
    sh(api, sleeper, "echo asleep >/data/a")
    api.act(sleeper, "suspend", {"durable": True})
    written = sh(api, worker, "echo busy >/data/a; date -u -d +1sec +%FT%T.%6NZ")
    for volume, since in ((resting, ""), (busy, written)):
        eventually(
            lambda v=volume, t=since: (
                (now := get(api, v))["durable"] and (now["saved_at"] or "") > t
            )
        )
    stack.down("--discard")
    stack.wipe_pool()
    stack.up()

    api = stack.api
    api.act(sleeper, "wake")
    assert (
        sh(api, sleeper, "echo 3 >/proc/sys/vm/drop_caches; cat /data/a", user="root") == "asleep"
    )
    assert fetch(api, resting, "/a") == "resting"
    api.request("DELETE", f"/v1/volumes/{resting}").expect(202)
    api.delete(worker)
    assert fetch(api, new_volume(api, source_volume_id=busy, last_durable=True), "/a") == "busy"

    api.delete(sleeper)
    for volume in listed(api):
        api.request("DELETE", f"/v1/volumes/{volume}").expect(202)
    with contextlib.suppress(AssertionError):
        eventually(lambda: not stack.sql("SELECT id FROM captures"))
    assert stack.sql("SELECT id, state, holders, held_until - now() FROM captures") == []
    assert all("base-" in path.name for path in stack.pool_dir.glob("store/snapshots/*"))
    assert_nothing_leaked(stack)


@slow
def test_no_write_is_lost_through_random_actions_and_crashes(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 1})
    api, dice = stack.api, random.Random(1)
    volume = new_volume(api)
    sandbox = mounting(api, rw(volume))
    for done in range(9):
        lines = sh(api, sandbox, f"echo {done} >>/data/log; cat /data/log").split()
        assert lines == list(map(str, range(done + 1)))
        verbs = dice.choice(["delete", "suspend wake", "suspend delete", "snapshot delete"]).split()
        victim = ("scheduler", "vm-manager", "store")[done % 3]
        # Left queued, the actions meet the crash at some point of their own.
        stopped = stack.pid(victim)
        os.kill(stopped, signal.SIGSTOP)
        accepted = [api.submit(sandbox, verb) for verb in verbs]
        successor = try_mounting(api, rw(volume)) if "delete" in verbs else None
        os.kill(stopped, signal.SIGCONT)
        stack.kill(victim)
        for response in accepted:
            assert api.finish(response)["state"] == "succeeded"
        if successor:
            sandbox = api.finish(successor)["target_id"]
        stack.wait_ready()
    assert_nothing_leaked(stack)
