"""Sandboxes through E2B's clients: their lives, deadlines, snapshots and forks."""

import json
import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from api_support import tenant_with_cleanup
from e2b_control_support import Control, e2b_id, native_id, refusal, seconds_until
from fault_support import stopped
from harness.vms import Vm, metric
from harness.waiting import eventually
from tenancy_support import listed

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture
def control(stack, tenant):
    return Control(stack, tenant)


def signed_in(driver, control):
    driver.env["E2B_API_KEY"] = control.key
    return driver


def make_due(stack, sandbox_id, column="deadline_at", ago="0 s"):
    """Spares the wait."""
    stack.sql(
        f"UPDATE sandboxes SET {column} = now() - interval '{ago}', rest_limit_s = rest_limit_s"
        f" WHERE id = '{sandbox_id}'"
    )


async def output(box, command):
    return (await box.commands.run(command)).stdout.strip()


async def left_s(box):
    return ((await box.get_info()).end_at - datetime.now(UTC)).total_seconds()


async def ids(paginator):
    found = []
    while paginator.has_next:
        found += [item.sandbox_id for item in await paginator.next_items()]
    return found


def test_a_sandbox_is_made_found_paused_and_killed(py, control):
    @signed_in(py, control).run
    async def _(sdk):
        Sandbox = sdk.Sandbox
        odd = {"k k": "a&b=c+d/é%20"}
        box = await Sandbox.create(timeout=1000, metadata=odd, envs={"WHO": "me"})
        info = await Sandbox.get_info(box.sandbox_id)
        assert (info.template_id, info.metadata, info.state.value) == ("base", odd, "running")
        assert 900 < await left_s(box) <= 1000
        await box.set_timeout(500)
        assert 400 < await left_s(box) <= 500
        await Sandbox.set_timeout(box.sandbox_id, 600)
        await box.connect(timeout=10)
        assert 500 < await left_s(box) <= 600
        assert await ids(Sandbox.list(sdk.SandboxQuery(metadata=odd))) == [box.sandbox_id]
        assert await ids(Sandbox.list(sdk.SandboxQuery(metadata={"k k": "a"}))) == []

        sample = (await box.get_metrics())[-1]
        assert sample.cpu_count == info.cpu_count and 0 <= sample.cpu_used_pct <= 100
        assert sample.mem_used < sample.mem_total == info.memory_mb << 20
        assert 0 < sample.disk_used < sample.disk_total
        assert await Sandbox.get_metrics(box.sandbox_id, end=info.started_at - timedelta(1)) == []

        waiter = await box.commands.run("sleep 1000", background=True, timeout=0)
        await waiter.disconnect()
        await box.pause()
        assert not await box.is_running()
        await Sandbox.pause(box.sandbox_id)
        await box.beta_pause()
        await Sandbox.beta_pause(box.sandbox_id)
        paused = sdk.SandboxQuery(state=[sdk.SandboxState.PAUSED])
        assert await ids(Sandbox.list(paused)) == [box.sandbox_id]
        with sdk.raises(sdk.TimeoutException):
            await box.files.list("/")

        again = await Sandbox.connect(box.sandbox_id, timeout=200)
        assert 100 < await left_s(box) <= 200
        for handle in (box, again):
            assert await output(handle, f"kill -0 {waiter.pid} && echo $WHO") == "me"

        assert await box.kill()
        assert not await Sandbox.kill(box.sandbox_id)
        assert not await box.is_running()
        for call in (box.get_info, box.connect, box.pause, lambda: box.set_timeout(1)):
            with sdk.raises(sdk.SandboxNotFoundException):
                await call()
        with sdk.raises(sdk.AuthenticationException):
            await Sandbox.create(api_key="e2b_" + "0" * 40)
        with sdk.raises(sdk.SandboxException, "404.*no-such-template"):
            await Sandbox.create("no-such-template")
        with sdk.raises(sdk.SandboxException, "does not support `mcp`"):
            await Sandbox.create(mcp={"duckduckgo": {}})
        if sdk.is_new:
            token = sdk.Secret.iam_token(audience="example.test", token_type="JWT-SVID")
            with sdk.raises(sdk.SandboxException, "does not support `iam`"):
                await Sandbox.create(iam={"tokens": {"a": token}})

    # The create that failed leaves nothing.
    eventually(lambda: not control.native.request("GET", "/v1/sandboxes").expect(200)["data"])


@pytest.mark.slow
def test_a_snapshot_is_a_template(py, control):
    @signed_in(py, control).run
    async def _(sdk):
        Sandbox = sdk.Sandbox
        if sdk.is_new:
            box = await Sandbox.create(envs={"A": "1", "B": "1"})
        else:
            box = await Sandbox.beta_create(envs={"A": "1", "B": "1"}, auto_pause=True)
        await box.files.write("note", "first")
        plain = await box.create_snapshot()
        named = await Sandbox.create_snapshot(box.sandbox_id, name="mine")
        await box.files.write("note", "second")
        assert (await box.create_snapshot(name="mine")).snapshot_id == named.snapshot_id
        with sdk.raises(sdk.SandboxException, "name of a template"):
            await box.create_snapshot(name="base")

        listed = await box.list_snapshots().next_items()
        assert [item.snapshot_id for item in listed[::2]] == ["mine:default", plain.snapshot_id]
        pages = Sandbox.list_snapshots(limit=2)
        assert [len(await pages.next_items()), len(await pages.next_items())] == [2, 1]
        assert not pages.has_next
        await box.kill()

        for source, note in ((plain.snapshot_id, "first"), ("mine", "second")):
            copy = await Sandbox.create(source, envs={"B": "2"})
            said = await output(copy, "echo $(cat note) $A $B $E2B_SANDBOX_ID")
            assert said == f"{note} 1 2 {copy.sandbox_id}"
            await copy.kill()
            assert await Sandbox.delete_snapshot(source)
            assert not await Sandbox.delete_snapshot(source)
        assert await Sandbox.list_snapshots().next_items() == []


@pytest.mark.slow
def test_forks_have_their_own_ids_tokens_and_deadlines(py_new, control):
    @signed_in(py_new, control).run
    async def _(sdk):
        Sandbox = sdk.Sandbox
        lifecycle = {"on_timeout": "pause", "paused_retention": 7200}
        box = await Sandbox.create(timeout=1000, lifecycle=lifecycle)
        waiter = await box.commands.run("sleep 1000", background=True, timeout=0)
        await waiter.disconnect()
        children = await box.fork(count=2, timeout=200)
        children += await Sandbox.fork(box.sandbox_id, timeout=200)
        assert len({one._envd_access_token for one in (box, *children)}) == 4
        for child in children:
            said = await output(child, f"kill -0 {waiter.pid} && echo $E2B_SANDBOX_ID")
            assert said == child.sandbox_id
            assert 100 < await left_s(child) <= 200
        assert await left_s(box) > 800

        everyone = await ids(Sandbox.list(limit=1, order="asc"))
        assert everyone[0] == box.sandbox_id and len(set(everyone)) == 4
        assert await ids(Sandbox.list(limit=3)) == everyone[::-1]
        since = (await children[2].get_info()).started_at
        query = sdk.SandboxQuery(started_after=since, template="base")
        assert await ids(Sandbox.list(query)) == [children[2].sandbox_id]

        async def kept_s():
            end = (await children[0].get_info()).paused_expires_at
            return end and (end - datetime.now(UTC)).total_seconds()

        assert await kept_s() is None
        assert await children[0].pause(strict=True)
        assert 7100 < await kept_s() <= 7200
        await children[0].set_paused_retention(3600)
        assert 3500 < await kept_s() <= 3600
        await Sandbox.set_paused_retention(children[0].sandbox_id, None)
        assert await kept_s() is None


@pytest.mark.slow
def test_a_disk_is_kept_without_its_memory(py_one, control):
    @signed_in(py_one, control).run
    async def _(sdk):
        box = await sdk.Sandbox.create(timeout=1000)
        boots = [await output(box, BOOT_ID)]
        await box.files.write("note", "unsynced")
        snapshot = await box.create_snapshot(mode="filesystem")
        assert await output(box, BOOT_ID) == boots[0]
        copy = await sdk.Sandbox.create(snapshot.snapshot_id)
        assert await copy.files.read("note") == "unsynced"
        boots.append(await output(copy, BOOT_ID))
        await copy.kill()

        await box.files.write("note", "later")
        await box.pause(mode="filesystem")
        await box.connect(timeout=1000)
        assert await box.files.read("note") == "later"
        boots.append(await output(box, BOOT_ID))

        await box.pause()
        with sdk.raises(sdk.SandboxException, "reboot it"):
            await box.connect(on_resume={"memory_mb": 640})
        await box.connect(on_resume={"action": "reboot", "memory_mb": 640})
        assert (await box.get_info()).memory_mb == 640
        assert await box.files.read("note") == "later"
        boots.append(await output(box, BOOT_ID))
        assert len(set(boots)) == 4


def test_an_open_stream_does_not_put_off_the_deadline(py_one, control):
    @signed_in(py_one, control).run
    async def _(sdk):
        box = await sdk.Sandbox.create()
        command = await box.commands.run(
            "while :; do echo; sleep 0.1; done", background=True, timeout=0
        )
        await box.set_timeout(1)
        with sdk.raises(sdk.TimeoutException):
            await command.wait()
        with sdk.raises(sdk.SandboxNotFoundException):
            await box.get_info()


def test_a_deadline_pauses_traffic_resumes_and_retention_deletes(stack, control):
    box = control.create(autoPause=True, autoResume={"enabled": True}, pausedRetentionSeconds=3600)
    sandbox = box["sandboxID"]

    def pause_by_deadline():
        make_due(stack, sandbox)
        eventually(lambda: control.get(sandbox).expect(200).get("pauseMode") == "full")

    pause_by_deadline()
    details = control.get(sandbox).expect(200)
    assert details["lifecycle"] == {"onTimeout": "pause", "autoResume": True}
    assert details["envdAccessToken"] == box["envdAccessToken"]

    token = {"x-access-token": box["envdAccessToken"]}
    control.request("POST", "/filesystem.Filesystem/Stat", {"path": "/"}, **token).expect(200)
    details = control.get(sandbox).expect(200)
    assert (details["state"], details["expiresAt"]) == ("running", None)
    assert 200 < seconds_until(details["endAt"]) <= 300

    pause_by_deadline()
    make_due(stack, sandbox, "run_ended_at", ago="1 hour")
    eventually(lambda: control.get(sandbox).status == 404)
    gone = control.request("POST", "/filesystem.Filesystem/Stat", {"path": "/"}, **token)
    assert gone.expect(502)["sandboxId"] == sandbox


def test_a_sandbox_of_either_dialect_works_through_the_other(control):
    native = control.native
    theirs = control.create(timeout=1000, envVars={"A": "1"})["sandboxID"]
    assert native.run(native_id(theirs), "echo -n $A").stdout == b"1"
    assert 900 < seconds_until(native.get(native_id(theirs))["expires_at"]) <= 1000
    native.submit(native_id(theirs), "set_timeout", {"timeout": "200s"}).expect(200)
    assert 100 < seconds_until(control.get(theirs).expect(200)["endAt"]) <= 200

    ours = e2b_id(native.create(metadata={"n": 1}))
    assert control.ids() == [ours, theirs]
    assert control.get(ours).expect(200)["metadata"] == {"n": "1"}
    native.act(native_id(ours), "pause")
    assert control.ids("state=paused") == [ours]
    # Connecting gives no deadline to a sandbox that has none.
    handle = control.post(ours, "connect", timeout=1).expect(201)
    assert seconds_until(control.get(ours).expect(200)["endAt"]) > 3600
    token = {"x-access-token": handle["envdAccessToken"]}
    control.request("POST", "/filesystem.Filesystem/Stat", {"path": "/"}, **token).expect(200)


def test_a_template_s_name_may_look_like_a_snapshot_s_id(tenant, control):
    name = uuid.uuid4().hex
    tenant.api.request("PUT", f"/v1/templates/{name}/tags/latest", {"source": "seed"}).expect(200)
    assert control.create(templateID=name)["templateID"] == name


def test_a_create_has_the_internet_and_a_warm_vm(stack, control):
    def hits():
        return metric(stack, "vm-manager", 'space_pool_claims_total{result="hit"}')

    def made_from_the_pool():
        before = hits()
        sandbox = native_id(control.create(templateID="seed")["sandboxID"])
        return sandbox if hits() > before else control.native.delete(sandbox)

    # The pool may be filling up again after the tests before.
    sandbox = eventually(made_from_the_pool)
    policy = control.native.request("GET", f"/v1/sandboxes/{sandbox}/network-policy").expect(200)
    assert '"default_action": "allow"' in json.dumps(policy)


def test_a_create_with_a_key_is_made_once(control):
    key = {"idempotency-key": str(uuid.uuid4())}
    made = [control.request("POST", "/v2/sandboxes", {"templateID": "base"}, **key) for _ in "ab"]
    assert made[0].expect(201) == made[1].expect(201)
    other = control.request("POST", "/v2/sandboxes", {"templateID": "seed"}, **key)
    assert other.expect(409)["error_code"] == "idempotency_request_mismatch"
    assert len(control.ids()) == 1


@pytest.mark.slow
def test_metrics_are_sampled_while_nobody_asks(stack, control):
    sandbox = control.create()["sandboxID"]
    query = f"SELECT 1 FROM usage_samples WHERE sandbox_id = '{sandbox}' AND cpu_percent >= 0"
    eventually(lambda: stack.sql(query), timeout=60)
    assert control.post(sandbox, "pause").status == 204
    assert control.request("GET", f"/sandboxes/{sandbox}/metrics").expect(200)


@pytest.mark.slow
def test_a_strict_pause_needs_an_agent_that_answers(stack, control):
    sandbox = control.create()["sandboxID"]
    vmm = Vm.of(stack, native_id(sandbox)).pid
    os.kill(vmm, signal.SIGSTOP)
    try:
        response = control.post(sandbox, "pause", requireHealthyGuest=True)
    finally:
        os.kill(vmm, signal.SIGCONT)
    assert "does not answer" in refusal(response, 503)
    assert control.get(sandbox).expect(200)["state"] == "running"


@pytest.mark.slow
def test_one_that_was_to_pause_outlives_its_vm(stack, control):
    kept, lost = (control.create(autoPause=each)["sandboxID"] for each in (True, False))
    control.native.run(native_id(kept), "echo -n kept >note; sync")
    for sandbox in (kept, lost):
        os.kill(Vm.of(stack, native_id(sandbox)).pid, signal.SIGKILL)
    eventually(lambda: control.ids("state=running") == [])
    assert control.ids() == control.ids("state=paused") == [kept]
    assert "has failed" in refusal(control.get(lost), 404)
    assert control.get(kept).expect(200)["pauseMode"] == "filesystem"

    control.post(kept, "connect", timeout=1000).expect(201)
    assert control.native.run(native_id(kept), "cat note").stdout == b"kept"
    assert 900 < seconds_until(control.get(kept).expect(200)["endAt"]) <= 1000


@pytest.mark.slow
def test_connects_that_find_one_pause_reboot_once(stack, control):
    sandbox = control.create()["sandboxID"]
    kills = f"SELECT FROM operations WHERE sandbox_id = '{sandbox}' AND verb = 'kill'"
    for pauses in (1, 2):
        assert control.post(sandbox, "pause").status == 204
        with ThreadPoolExecutor() as pool, stopped(stack, "scheduler"):
            # Behind this one, nothing changes the state.
            control.native.submit(native_id(sandbox), "suspend").expect(202)
            connects = [pool.submit(control.post, sandbox, "connect", memory=False) for _ in "ab"]
            time.sleep(1)
        assert all(each.result().status in (200, 201) for each in connects)
        assert stack.sql(f"SELECT count(*) FROM ({kills}) k") == [[str(pauses)]]


@pytest.mark.slow
def test_tokens_and_deadlines_outlast_the_stack(new_stack):
    stack = new_stack()
    with tenant_with_cleanup(stack) as tenant:
        control = Control(stack, tenant)
        box = control.create(timeout=1000)
        before = control.get(box["sandboxID"]).expect(200)
        stack.down()
        stack.up()
        tenant.api.url = control.native.url = stack.api_url
        after = control.get(box["sandboxID"]).expect(200)
        for field in ("state", "startedAt", "endAt", "envdAccessToken"):
            assert after[field] == before[field]


@pytest.mark.slow
def test_what_a_full_node_refuses_leaves_nothing(new_stack):
    stack = new_stack(env={"SPACE_WARM_POOL_SIZE": 0, "SPACE_NODE_MEMORY_MIB": 1000})
    with tenant_with_cleanup(stack) as tenant:
        control = Control(stack, tenant)
        sandbox = control.create(templateID="seed", autoPause=True, autoPauseMemory=False)[
            "sandboxID"
        ]
        refused = control.request("POST", "/v2/sandboxes", {"templateID": "seed"})
        assert "memory" in refusal(refused, 503)
        results = control.post(sandbox, "fork", count=2).expect(201)
        assert [result["error"]["code"] for result in results] == [503, 503]
        eventually(lambda: listed(tenant.api, "/v1/sandboxes") == [native_id(sandbox)])

        make_due(stack, sandbox)
        eventually(lambda: control.get(sandbox).expect(200).get("pauseMode") == "filesystem")
        control.create(templateID="seed")
        assert "memory" in refusal(control.post(sandbox, "connect"), 503)
        assert control.ids("state=paused") == [sandbox]


@pytest.mark.slow
def test_the_npm_package(js, control):
    signed_in(js, control).run("""
        const output = async (box, command) => (await box.commands.run(command)).stdout.trim()
        const leftS = async (box) => ((await box.getInfo()).endAt - Date.now()) / 1000
        const metadata = { 'k k': 'a&b=c+d/é%20' }
        const box = await Sandbox.create({ metadata, envs: { WHO: 'me' } })
        const id = box.sandboxId
        assert.deepEqual((await Sandbox.getInfo(id)).metadata, metadata)
        assert.equal((await Sandbox.getFullInfo(id)).state, 'running')
        await box.setTimeout(2_000_000)
        await Sandbox.setTimeout(id, 1_000_000)
        assert.ok((await leftS(box)) > 900 && (await leftS(box)) <= 1000)
        const query = { metadata, state: ['running', 'paused'] }
        assert.equal((await Sandbox.list({ query }).nextItems())[0].sandboxId, id)
        assert.ok((await box.getMetrics())[0].diskTotal > 0)
        assert.ok((await Sandbox.getMetrics(id)).length > 0)

        await box.files.write('note', 'kept')
        const timeoutMs = 300_000
        const children = [await box.fork({ timeoutMs }), await Sandbox.fork(id, { timeoutMs })]
        for (const [child] of children) {
            const said = await output(child, 'echo $(cat note) $E2B_SANDBOX_ID')
            assert.equal(said, `kept ${child.sandboxId}`)
            await child.kill()
        }
        const plain = await box.createSnapshot()
        const named = await Sandbox.createSnapshot(id, { name: 'mine:v1' })
        assert.deepEqual(named.names, ['mine:v1'])
        assert.deepEqual(await box.listSnapshots().nextItems(), [named, plain])
        assert.deepEqual(await Sandbox.listSnapshots({ name: 'mine' }).nextItems(), [named])
        assert.equal(await (await Sandbox.create(named.snapshotId)).files.read('note'), 'kept')
        assert.ok(await Sandbox.deleteSnapshot(named.snapshotId))

        assert.ok(await box.pause())
        assert.equal(await box.isRunning(), false)
        assert.equal(await Sandbox.pause(id), false)
        assert.equal(await box.betaPause(), false)
        assert.equal(await Sandbox.betaPause(id), false)
        await Sandbox.connect(id)
        await box.connect()
        assert.equal(await output(box, 'echo $WHO'), 'me')

        assert.ok(await Sandbox.kill(id))
        assert.equal(await Sandbox.kill(id), false)
        await raises(SandboxNotFoundError, /not found/, Sandbox.connect(id))
        await raises(AuthenticationError, /./, Sandbox.create({ apiKey: 'e2b_00' }))
        await raises(SandboxError, /`mcp`/, Sandbox.create({ mcp: { duckduckgo: {} } }))
        const tokens = { a: Secret.iamToken({ audience: 'example.test', tokenType: 'JWT-SVID' }) }
        await raises(SandboxError, /`iam`/, Sandbox.create({ iam: { tokens } }))
    """)


@pytest.mark.slow
def test_the_command_line(e2b_cli, control):
    sandbox = control.create(timeout=1000, metadata={"a": "b"})["sandboxID"]

    def run(*args):
        return signed_in(e2b_cli, control).run("sandbox", *args).stdout

    assert sandbox in run("list", "--metadata", "a=b")
    assert json.loads(run("info", sandbox, "--format", "json"))["metadata"] == {"a": "b"}
    assert "CPU" in run("metrics", sandbox)
    assert "mine:default" in run("snapshot", "create", sandbox, "--name", "mine")
    assert "mine:default" in run("snapshot", "list", sandbox)
    run("snapshot", "delete", "mine:default")
    assert control.request("GET", "/snapshots").expect(200) == []
    run("pause", sandbox)
    assert control.ids("state=paused") == [sandbox]
    run("resume", sandbox)
    assert control.ids("state=running") == [sandbox]
    run("kill", "--all")
    assert control.ids() == []
    lines = [
        json.loads(line) for line in run("logs", sandbox, "--format", "json").split("\n") if line
    ]
    verbs = [line["message"].removesuffix(" succeeded") for line in lines]
    assert verbs == ["create", "snapshot", "suspend", "wake", "delete"]
