"""What earlier releases made opens in this one. They are built from git's history."""

import json
import shutil
import subprocess

import pytest

from builds_support import submit
from e2b_control_support import e2b_id
from e2b_envd_support import Envd, shell
from harness import BUILD_DIR, REPO_DIR, UNITS, eventually
from survival_support import calls_by_channel
from terminals_support import attached, open_socket, terminal

pytestmark = pytest.mark.slow

FIRST_RELEASE = "d8fe42f"
FIRST_WITH_SNAPSHOTS = "d722565"
LAST_BEFORE_E2B = "04c746c"
SMALL = {"SPACE_WARM_POOL_SIZE": 0}


@pytest.fixture(scope="module")
def released(request):
    """The `spaceport` of the first release, or of the one asked for. The build is kept."""
    commit = getattr(request, "param", FIRST_RELEASE)
    home = REPO_DIR / f"build-release-{commit}"
    build = home / "build"
    if not (home / "done").exists():
        git = ["git", "-c", f"safe.directory={REPO_DIR}", "-C", REPO_DIR, "archive", commit]
        sources = subprocess.run(git, capture_output=True) if shutil.which("git") else None
        if not sources or sources.returncode != 0:
            pytest.skip(f"this checkout lacks the history to build the release {commit} from")
        home.mkdir(exist_ok=True)
        subprocess.run(["tar", "-xC", home], input=sources.stdout, check=True)
        subprocess.run(
            ["cmake", "-S", home, "-B", build, "-GNinja", "-DSPACE_TESTS=OFF"], check=True
        )
        subprocess.run(["cmake", "--build", build, "-j2"], check=True)
        (home / "done").touch()
    for name in ("vmlinux", "modules.cpio", "seed.ext4"):
        (build / "guest" / name).unlink(missing_ok=True)
        (build / "guest" / name).symlink_to(BUILD_DIR / "guest" / name)
    return build / "bin/spaceport"


@pytest.fixture
def old_stack(new_stack, released):
    """Made by the release, and up."""
    stack = new_stack(env=SMALL, start=False)
    env = {**stack.env, **{name: str(value) for name, value in SMALL.items()}}
    subprocess.run([released, "up", "--detach", *stack.args], env=env, check=True)
    stack.refresh()
    return stack


def assert_survives_down_and_up(stack, sandbox):
    stack.api.run(sandbox, "echo kept >/dev/shm/note")
    assert b"warning" not in stack.down().stderr
    stack.up()
    assert stack.api.run(sandbox, "cat /dev/shm/note").stdout == b"kept\n"


def test_a_directory_of_the_release_opens(old_stack, released):
    stack = old_stack
    ended = stack.api.create(name="ended", metadata={"from": "before"})
    before = stack.token, stack.api_url, stack.uid_base
    subprocess.run([released, "down"], env=stack.env, check=True)
    assert not (stack.dir / "objects").exists()

    stack.args = []
    stack.up()
    assert (stack.token, stack.api_url, stack.uid_base) == before
    assert [unit["name"] for unit in stack.status()["services"] if unit["pid"]] == list(UNITS)
    assert json.loads(stack.cli("doctor", "--json").stdout)["ok"]
    eventually(lambda: stack.api.get(ended)["state"] == "failed")
    assert stack.api.get(ended)["metadata"] == {"from": "before"}
    assert stack.api.request("GET", "/v2/sandboxes").expect(200) == []
    stack.api.delete(ended)
    assert_survives_down_and_up(stack, stack.api.create())


def test_up_replaces_the_running_services_of_the_release_and_keeps_its_sandboxes(old_stack):
    stack = old_stack
    sandbox = stack.api.create()
    boot_id = stack.api.run(sandbox, "cat /proc/sys/kernel/random/boot_id").stdout

    refused = stack.cli("down", check=False)
    assert refused.returncode == 1
    assert b"an earlier release started the services" in refused.stderr

    assert b"earlier release's" in stack.up().stderr
    assert stack.status()["state"] == "running"
    assert_survives_down_and_up(stack, sandbox)
    assert stack.api.run(sandbox, "cat /proc/sys/kernel/random/boot_id").stdout == boot_id
    [child] = stack.api.fork(sandbox, 1)
    stack.api.act(child, "stop")
    stack.api.act(child, "start")
    assert stack.api.run(child, "echo booted").stdout == b"booted\n"


def assert_has_the_new_calls(api, sandbox):
    calls = calls_by_channel(api, sandbox)
    for name in ("upload", "stat", "list", "tar", "modified"):
        assert calls[name]().status == 200, name
    assert api.request("GET", f"/v1/sandboxes/{sandbox}/stats").status == 200
    assert calls["download"]().body == bytes(300000)

    with attached(api, terminal(api, sandbox)) as socket:
        socket.type(b"echo $((6 * 7))x\n")
        socket.until_output(b"42x")

    route = f"/v1/sandboxes/{sandbox}/file-watch-sessions"
    with api.events(api.request("POST", route, {"path": "/tmp"}).expect(201)) as events:
        next(events)
        api.run(sandbox, "touch /tmp/seen")
        assert "seen" in next(event for event in events if event.type == "file_event").data["path"]

    api.run(sandbox, "python3 -m http.server -d /tmp 8000 >/dev/null 2>&1 &")
    eventually(lambda: b"seen" in calls["proxy"]().body)


def test_the_agent_of_the_release_runs_commands_and_says_how_to_get_the_rest(old_stack):
    stack = old_stack
    sandbox = stack.api.create()
    stack.api.run(sandbox, "echo kept >file")
    stack.up()
    api = stack.api

    for name, make in calls_by_channel(api, sandbox).items():
        refusal = make()
        assert refusal.status in (400, 412) and b"start it again" in refusal.body, (name, refusal)
    for route in ("stats", "metrics-stream"):
        refusal = api.request("GET", f"/v1/sandboxes/{sandbox}/{route}")
        assert "start it again" in refusal.expect(412)["message"]
    with open_socket(api, terminal(api, sandbox)) as socket:
        assert "start it again" in socket.until("error")["message"]
    for words in (["cp", f"{sandbox}:file", "-"], ["exec", "-i", sandbox, "--", "cat"]):
        refused = stack.cli(*words, check=False)
        assert refused.returncode != 0 and b"start it again" in refused.stderr, refused

    result = api.run(sandbox, "cat file; exit 3")
    assert (result.stdout, result.exit_code) == (b"kept\n", 3)
    assert stack.cli("exec", sandbox, "--", "cat", "file").stdout == b"kept\n"

    api.act(sandbox, "stop")
    api.act(sandbox, "start")
    assert api.run(sandbox, "cat file").stdout == b"kept\n"
    assert_has_the_new_calls(api, sandbox)
    # The release's template must not hand its agent on.
    assert calls_by_channel(api, api.create())["stat"]().status == 200


@pytest.mark.parametrize("released", [FIRST_WITH_SNAPSHOTS], indirect=True)
def test_saved_states_from_before_volumes_wake_and_fork(old_stack, released):
    stack = old_stack
    sandbox = stack.api.create()
    stack.api.run(sandbox, "echo memory >/dev/shm/note; echo disk >file")
    snapshot = stack.api.snapshot(sandbox)
    stack.api.act(sandbox, "suspend")
    subprocess.run([released, "down"], env=stack.env, check=True)

    stack.up()
    api = stack.api
    [listed] = api.request("GET", "/v2/sandboxes?state=paused").expect(200)
    api.request("POST", f"/sandboxes/{listed['sandboxID']}/connect", {}).expect(201)
    [child] = api.fork(sandbox)
    api.act(child, "suspend")
    api.act(child, "wake")
    for each in (sandbox, child, api.create(snapshot_id=snapshot)):
        assert api.run(each, "cat /dev/shm/note file").stdout == b"memory\ndisk\n"

    volume = api.request("POST", "/v1/volumes", {"size_mib": 16}).expect(202)["target_id"]
    mounts = [{"volume_id": volume, "mount": "/data"}]
    body = {"snapshot_id": snapshot, "volume_mounts": mounts}
    refused = api.finish(api.request("POST", "/v1/sandboxes", body))
    assert "snapshot_has_no_drives" in json.dumps(refused)

    api.act(child, "stop")
    api.act(child, "start")
    assert api.run(child, "cat file").stdout == b"disk\n"


@pytest.mark.parametrize("released", [LAST_BEFORE_E2B], indirect=True)
def test_an_agent_from_before_e2b_serves_its_clients_or_says_how_to(old_stack, released, py_one):
    stack = py_one.stack = old_stack
    sandbox = stack.api.create()
    stack.api.act(sandbox, "suspend")
    subprocess.run([released, "down"], env=stack.env, check=True)
    stack.up()
    envd = Envd(stack, sandbox)
    sandbox_id = envd.id
    [end] = envd.call("Start", shell("sleep 600", tag="lost"))
    assert "start it again" in end["error"]["message"]

    @py_one.run
    async def _(sdk):
        box = await sdk.Sandbox.connect(sandbox_id)
        assert (await box.files.write("~/a/b", "text")).path == "/home/user/a/b"
        assert await box.files.read("a/b") == "text"
        assert [each.name for each in await box.files.list("a")] == ["b"]
        first = await box.commands.run("cat a/b -", background=True, stdin=True)
        second = await box.commands.connect(first.pid)
        await box.commands.send_stdin(first.pid, " more")
        await second.close_stdin()
        assert (await first.wait()).stdout == "text more"
        for refused in (
            lambda: box.files.make_dir("c"),
            lambda: box.files.rename("a", "c"),
            lambda: box.files.watch_dir("a"),
            lambda: box.files.write("c", "", metadata={"a": "b"}),
        ):
            with sdk.raises(sdk.SandboxException, "start it again"):
                await refused()

    assert_has_the_new_calls(stack.api, sandbox)
    stack.api.act(sandbox, "stop")
    stack.api.act(sandbox, "start")
    envd.filesystem("MakeDir", {"path": "d"}).expect(200)


@pytest.mark.parametrize("released", [LAST_BEFORE_E2B], indirect=True)
def test_what_a_release_before_e2b_stored_serves_its_clients(old_stack, py_one):
    stack = py_one.stack = old_stack
    api = stack.api
    assert not submit(api, dockerfile="FROM seed\nRUN echo -n built >/note").wait().get("error")
    volume = api.request("POST", "/v1/volumes", {"name": "data", "size_mib": 16}).expect(202)
    writer = api.create(volume_mounts=[{"volume_id": volume["target_id"], "mount": "/data"}])
    assert api.run(writer, "echo -n mounted >/data/note").exit_code == 0
    api.delete(writer)
    sandbox = api.create(template="app", metadata={"from": "before"})
    api.run(sandbox, "echo -n memory >/dev/shm/note")
    snapshot = api.snapshot(sandbox)
    before = json.loads((stack.dir / "secrets.json").read_text())
    stack.up()
    after = json.loads((stack.dir / "secrets.json").read_text())
    assert after.pop("tokens") and after == before

    @py_one.run
    async def _(sdk):
        [listed] = await sdk.Sandbox.list().next_items()
        assert (listed.sandbox_id, listed.metadata) == (e2b_id(sandbox), {"from": "before"})
        box = await sdk.Sandbox.connect(listed.sandbox_id)
        await box.pause()
        await box.connect()
        [child] = await box.fork(timeout=600)
        [saved] = await box.list_snapshots().next_items()
        assert saved.snapshot_id.startswith(e2b_id(snapshot.removeprefix("snap_")))
        for each in (box, child, await sdk.Sandbox.create(saved.snapshot_id)):
            assert (await each.commands.run("cat /note /dev/shm/note")).stdout == "builtmemory"
            await each.kill()

        [found] = await sdk.Volume.list()
        data = await sdk.Volume.connect(found.volume_id)
        assert await data.read_file("/note") == "mounted"
        assert await sdk.Template.exists("app")
        box = await sdk.Sandbox.create("app", volume_mounts={"/data": data})
        await box.files.rename("/data/note", "/data/moved")
        assert (await box.commands.run("cat /note /data/moved")).stdout == "builtmounted"
