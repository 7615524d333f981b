"""Commands and terminals through E2B's clients."""

import base64
import contextlib
import http.client
import itertools
import os
import pty
import select
import subprocess
import time
from urllib.parse import urlsplit

import pytest

from e2b_envd_support import STREAM_TYPE, Envd, data_of, frame, running_envd, shell
from harness import eventually
from harness.vms import metric
from harness.waiting import SLOWNESS

WAIT_FOR_GO = "until rm go 2>/dev/null; do sleep 0.1; done"


@pytest.fixture(scope="module")
def envd(stack):
    with running_envd(stack, env={"FROM_SANDBOX": "sandbox", "BOTH": "sandbox"}) as made:
        yield made


def test_commands_run_and_fail_as_users_expect(py, envd):
    sandbox_id = envd.id

    @py.run
    async def _(sdk):
        box = await sdk.Sandbox.connect(sandbox_id)
        seen = []
        result = await box.commands.run(
            "echo $USER $PWD $FROM_SANDBOX $BOTH $E2B_SANDBOX $E2B_SANDBOX_ID; echo ü >&2",
            envs={"BOTH": "command"},
            on_stdout=seen.append,
        )
        assert result.stdout == f"user /home/user sandbox command true {sandbox_id}\n"
        assert (result.stderr, result.exit_code, "".join(seen)) == ("ü\n", 0, result.stdout)
        assert (await box.commands.run("pwd", user="root", cwd="~")).stdout == "/root\n"

        with sdk.raises(sdk.CommandExitException) as caught:
            await box.commands.run("echo why >&2; exit 3")
        failure = caught.value
        assert (failure.exit_code, failure.stderr, failure.error) == (3, "why\n", "exit status 3")
        with sdk.raises(sdk.InvalidArgumentException, "/missing"):
            await box.commands.run("true", cwd="/missing")
        with sdk.raises(sdk.AuthenticationException, "no-one"):
            await box.commands.run("true", user="no-one")
        with sdk.raises(sdk.TimeoutException):
            await box.commands.run("sleep 600", timeout=SLOWNESS)

        async def all_have_ended():
            return await box.commands.list() == []

        await sdk.eventually(all_have_ended)


@pytest.mark.slow
def test_a_background_command_is_listed_fed_reconnected_to_and_killed(py, envd):
    sandbox_id = envd.id

    @py.run
    async def _(sdk):
        box = await sdk.Sandbox.connect(sandbox_id)
        text = "echo early; touch began; read line; echo got $line"
        first = await box.commands.run(text, background=True, stdin=True, envs={"A": "b"}, cwd="~")
        [info] = await box.commands.list()
        assert (info.pid, info.cmd, info.args) == (first.pid, "/bin/bash", ["-l", "-c", text])
        assert (info.envs, info.cwd) == ({"A": "b"}, "~")
        await sdk.eventually(lambda: box.files.exists("began"))
        await box.files.remove("began")
        await first.disconnect()

        second, third = [await box.commands.connect(first.pid) for _ in range(2)]
        await box.commands.send_stdin(first.pid, "it\n")
        assert [(await each.wait()).stdout for each in (second, third)] == ["got it\n"] * 2
        with sdk.raises(sdk.NotFoundException):
            await box.commands.connect(first.pid)
        assert await box.commands.kill(first.pid) is False

        sleeper = await box.commands.run("sleep 600", background=True)
        with sdk.raises(sdk.SandboxException, "takes no input"):
            await box.commands.send_stdin(sleeper.pid, "x")
        with sdk.raises(sdk.TimeoutException):
            await (await box.commands.connect(sleeper.pid, timeout=SLOWNESS)).wait()
        assert await sleeper.kill() is True
        with sdk.raises(sdk.CommandExitException) as caught:
            await sleeper.wait()
        assert (caught.value.exit_code, caught.value.error) == (-1, "signal: killed")


@pytest.mark.slow
def test_input_is_streamed_and_closed(py_new, envd):
    sandbox_id = envd.id

    @py_new.run
    async def _(sdk):
        box = await sdk.Sandbox.connect(sandbox_id)

        async def stream(module, pid, chunks):
            if not sdk.is_async:
                return module.stream_input(pid, chunks)
            handle = module.stream_input(pid)
            for chunk in chunks:
                await handle.send(chunk)
            return await handle.close()

        counter = await box.commands.run("wc -c", background=True, stdin=True, shell=["sh", "-c"])
        await counter.send_stdin(bytes(700_000))
        await stream(box.commands, counter.pid, [bytes(300_000), "é", b"", *[b"x"] * 98])
        await counter.close_stdin()
        assert (await counter.wait()).stdout == "1000100\n"
        with sdk.raises(sdk.NotFoundException):
            await stream(box.commands, counter.pid, ["late"])

        quiet = await box.commands.run("cat", background=True, stdin=True, retain_output=False)
        await box.commands.close_stdin(quiet.pid)
        assert (await quiet.wait()).exit_code == 0

        options = {"on_data": len} if sdk.is_async else {}
        terminal = await box.pty.create(sdk.PtySize(rows=24, cols=80), **options)
        await stream(box.pty, terminal.pid, ["exit ", "7\n"])
        with sdk.raises(sdk.CommandExitException, "code 7"):
            await terminal.wait()


@pytest.mark.slow
def test_a_terminal_is_resized_reconnected_to_and_killed(py, envd):
    sandbox_id = envd.id

    @py.run
    async def _(sdk):
        box = await sdk.Sandbox.connect(sandbox_id)
        shown = bytearray()
        early, late = [{"on_data": shown.extend}, {}], [{}, {"on_pty": shown.extend}]
        opening, waiting = early[not sdk.is_async], late[not sdk.is_async]

        first = await box.pty.create(sdk.PtySize(rows=24, cols=80), cwd="/tmp", **opening)
        await first.disconnect()
        second = await box.pty.connect(first.pid, **opening)
        await box.pty.resize(first.pid, sdk.PtySize(rows=31, cols=101))
        await box.pty.send_stdin(first.pid, b"echo $(stty size) $PWD $TERM; exit\n")
        assert (await second.wait(**waiting)).exit_code == 0
        assert b"31 101 /tmp xterm-256color" in shown

        other = await box.pty.create(sdk.PtySize(rows=24, cols=80), **opening)
        assert await box.pty.kill(other.pid) is True
        with sdk.raises(sdk.CommandExitException):
            await other.wait()
        assert await box.pty.kill(other.pid) is False


def test_javascript_runs_commands_and_terminals(js, envd):
    js.run(
        r"""
        const box = await Sandbox.connect(id)
        const { commands, pty } = box
        const result = await commands.run('echo $USER $A', { envs: { A: 'é' }, user: 'root' })
        assert.equal(result.stdout, 'root é\n')
        await raises(CommandExitError, /exit status 3/, commands.run('exit 3'))
        await raises(InvalidArgumentError, /missing/, commands.run('true', { cwd: '/missing' }))
        await raises(AuthenticationError, /no-one/, commands.run('true', { user: 'no-one' }))
        await raises(TimeoutError, /./, commands.run('sleep 600', { timeoutMs: 500 }))
        await eventually(async () => (await commands.list()).length === 0)

        const first = await commands.run('cat', { background: true, stdin: true })
        assert.deepEqual((await commands.list()).map((each) => each.pid), [first.pid])
        await first.disconnect()
        const second = await commands.connect(first.pid)
        await commands.sendStdin(first.pid, 'a')
        await second.sendStdin(new Uint8Array([98]))
        const input = commands.streamInput(first.pid)
        await input.send('c')
        await eventually(() => second.stdout === 'abc')
        await input.send('d')
        await input.close()
        await second.closeStdin()
        assert.equal((await second.wait()).stdout, 'abcd')
        await raises(NotFoundError, /pid/, commands.closeStdin(first.pid))
        assert.equal(await commands.kill(first.pid), false)

        const sleeper = await commands.run('sleep 600', { background: true })
        assert.equal(await sleeper.kill(), true)
        await raises(CommandExitError, /killed/, sleeper.wait())

        let shown = ''
        const onData = (data) => { shown += Buffer.from(data) }
        const terminal = await pty.create({ cols: 80, rows: 24, onData() {} })
        await terminal.disconnect()
        const again = await pty.connect(terminal.pid, { onData })
        await pty.resize(terminal.pid, { cols: 101, rows: 31 })
        await pty.sendInput(terminal.pid, Buffer.from('stty '))
        const keys = pty.streamInput(terminal.pid)
        await keys.send('size\n')
        await keys.close()
        await eventually(() => shown.includes('31 101'))
        assert.equal(await pty.kill(terminal.pid), true)
        await raises(CommandExitError, /killed/, again.wait())
        """,
        id=envd.id,
    )


def test_a_character_is_never_split(envd):
    *whole, last = data_of(
        envd.call("Start", shell(r"printf 'a\342\202'; sleep 0.2; printf '\254\342'"))
    )
    assert ("".join(piece.decode() for piece in whole), last) == ("a€", b"\xe2")


def test_silence_brings_keepalives(envd):
    with envd.stream("Start", shell(WAIT_FOR_GO), {"Keepalive-Ping-Interval": "1"}) as stream:
        assert "start" in next(stream)["event"]
        assert next(stream) == {"event": {"keepalive": {}}}
        envd.upload(b"", path="go").expect(200)
        assert list(stream)[-1] == {}


def test_a_tag_selects_a_command_and_the_native_api_sees_it(stack, envd):
    command = shell("trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done", tag="mine")
    with envd.stream("Start", command) as stream:
        pid = next(stream)["event"]["start"]["pid"]
        assert data_of([next(stream)]) == [b"ready\n"]
        [listed] = envd.process("List", {}).expect(200)["processes"]
        assert (listed["pid"], listed["tag"]) == (pid, "mine")
        native = stack.api.request("GET", f"/v1/sandboxes/{envd.native_id}/processes")
        assert b"trap" in native.body

        signal = {"process": {"tag": "other"}, "signal": "SIGNAL_SIGTERM"}
        assert envd.process("SendSignal", signal).expect(404)["code"] == "not_found"
        envd.process("SendSignal", {**signal, "process": {"tag": "mine"}}).expect(200)
        assert list(stream)[-2]["event"]["end"]["exitCode"] == 9


def test_bad_requests_are_refused_with_their_cause(envd):
    for body, headers, code, words in [
        (b"", {}, "invalid_argument", "exactly one"),
        (frame(shell("true"))[:-1], {}, "invalid_argument", "exactly one"),
        (b"\1" + frame(shell("true"))[1:], {}, "invalid_argument", "compression"),
        (b"\0\xff\xff\xff\xff", {}, "invalid_argument", "is over"),
        ({}, {}, "invalid_argument", "`process` is required"),
        ({"process": {"cmd": "true", "args": [1]}}, {}, "invalid_argument", "`args`"),
        ({"process": {"cmd": "true", "envs": {"A=": ""}}}, {}, "invalid_argument", "name"),
        ({"process": {"cmd": "no-such-program"}}, {}, "invalid_argument", "no-such-program"),
        (shell("true", pty={"size": {"cols": 1 << 16}}), {}, "invalid_argument", "`cols`"),
        (shell("true"), {"Content-Type": "application/grpc"}, "invalid_argument", "connect+json"),
        (shell("true"), {"Connect-Timeout-Ms": "-1"}, "invalid_argument", "Connect-Timeout-Ms"),
        (shell("true"), {"Authorization": "Basic !"}, "unauthenticated", "Basic"),
        (shell("true"), {"X-Access-Token": "wrong"}, "unauthenticated", "token"),
    ]:
        [end] = envd.call("Start", body, headers)
        assert end["error"]["code"] == code and words in end["error"]["message"], (body, end)
    for method, message, words in [
        ("SendSignal", {"process": {"pid": 1}, "signal": "SIGNAL_SIGHUP"}, "`signal`"),
        ("SendSignal", {"process": {}, "signal": 9}, "either"),
        ("Update", {"process": {"pid": 1}}, "`pty`"),
    ]:
        assert words in envd.process(method, message).expect(400)["message"]
    # Only commands are selected, and the agent is none.
    envd.process("SendSignal", {"process": {"pid": 1}, "signal": 9}).expect(404)
    [end] = envd.call("StreamInput", {"data": {"input": {"stdin": ""}}})
    assert "`start`" in end["error"]["message"]
    assert envd.request("GET", "/health", headers={"X-Access-Token": ""}).status == 204


@pytest.mark.slow
def test_a_stream_has_all_output_across_a_snapshot_and_a_restart_of_the_node(new_stack):
    stack = new_stack()
    envd = Envd(stack, stack.api.create())
    text = "i=0; until [ -e stop ]; do echo $((i += 1)); sleep 0.02; done"
    with envd.stream("Start", shell(text)) as stream:
        messages = list(itertools.islice(stream, 3))
        stack.api.snapshot(envd.native_id)
        stack.kill("vm-manager")
        stack.wait_ready()
        envd.run("sleep 0.2; touch stop")
        messages += stream
    numbers = list(map(int, b"".join(data_of(messages)).split()))
    assert numbers == list(range(1, len(numbers) + 1))
    assert (messages[-2]["event"]["end"]["exitCode"], messages[-1]) == (0, {})


@pytest.mark.slow
def test_a_stream_that_falls_behind_another_says_so(envd):
    with envd.stream("Start", shell(f"{WAIT_FOR_GO}; head -c 64M /dev/zero")) as slow:
        selector = {"process": next(slow)["event"]["start"]}
        with envd.stream("Connect", selector) as fast:
            next(fast)
            envd.upload(b"", path="go").expect(200)
            assert sum(len(piece) for each in fast for piece in data_of([each])) == 64 << 20
        assert list(slow)[-1]["error"]["code"] == "data_loss"


@pytest.mark.slow
def test_a_command_whose_output_is_not_read_runs_on(envd):
    with (
        envd.stream("Start", shell("seq 1000000")) as modest,
        envd.stream("Start", shell("head -c 64M /dev/zero; touch unread")) as flood,
    ):
        eventually(lambda: envd.download("unread").status == 200, 120)
        assert list(flood)[-1]["error"]["code"] == "data_loss"
        *messages, end = modest
        assert list(map(int, b"".join(data_of(messages)).split())) == list(range(1, 1000001))
        assert end == {}


@pytest.mark.slow
def test_a_stream_of_input_that_is_not_taken_ends_when_its_client_leaves(stack, envd):
    def open_streams():
        return metric(stack, "api", "space_api_streams")

    with envd.stream("Start", shell("sleep 600", stdin=True)) as stream:
        selector = {"process": next(stream)["event"]["start"]}
    eventually(lambda: open_streams() == 0)
    data = {"input": {"stdin": base64.b64encode(bytes(4 << 20)).decode()}}
    body = frame({"start": selector}) + frame({"data": data})
    with contextlib.closing(http.client.HTTPConnection(urlsplit(stack.api.url).netloc)) as client:
        headers = {**envd.headers, "Content-Type": STREAM_TYPE}
        client.request("POST", "/process.Process/StreamInput", body, headers)
        eventually(lambda: open_streams() == 1)
    eventually(lambda: open_streams() == 0)
    envd.process("SendSignal", {**selector, "signal": 9}).expect(200)


@pytest.mark.slow
def test_a_command_outlives_a_pause_and_the_api(py, new_stack):
    stack = py.stack = new_stack()

    def restart_api():
        stack.kill("api")
        stack.wait_ready()

    @py.run
    async def _(sdk):
        box = await sdk.Sandbox.create()
        text = "read line; echo got $line"
        first = await box.commands.run(text, background=True, stdin=True, timeout=0)
        second = await box.commands.run(text, background=True, stdin=True, timeout=0)
        await box.pause()
        with sdk.raises(sdk.TimeoutException, "not found"):
            await box.commands.list()
        await sdk.Sandbox.connect(box.sandbox_id)
        await box.commands.send_stdin(first.pid, "one\n")
        assert (await first.wait()).stdout == "got one\n"

        await second.disconnect()
        restart_api()
        again = await box.commands.connect(second.pid)
        await box.commands.send_stdin(second.pid, "two\n")
        assert (await again.wait()).stdout == "got two\n"

        doomed = await box.commands.run("sleep 600", background=True, timeout=0)
        await box.kill()
        with sdk.raises(sdk.TimeoutException, "not found"):
            await doomed.wait()
        assert await box.is_running() is False


@pytest.mark.slow
def test_a_stream_ends_if_its_sandbox_stays_paused(stack):
    with running_envd(stack) as envd, envd.stream("Start", shell("cat", stdin=True)) as stream:
        selector = {"process": next(stream)["event"]["start"]}
        envd.control("pause", {})
        assert list(stream) == [
            {"error": {"code": "unavailable", "message": "The sandbox was not found"}}
        ]
        assert envd.request("GET", "/health").status == 502
        envd.control("connect", {"timeout": 600})
        with envd.stream("Connect", selector) as again:
            next(again)
            typed = {"stdin": base64.b64encode(b"back").decode()}
            envd.process("SendInput", {**selector, "input": typed}).expect(200)
            assert data_of([next(again)]) == [b"back"]


@pytest.mark.slow
def test_the_cli_executes_commands(e2b_cli, envd):
    def execute(*words, **options):
        return e2b_cli.run("sandbox", "exec", *words, **options)

    options = ["--user", "root", "--cwd", "/tmp", "--env", "A=b"]
    assert execute(*options, envd.id, "echo $USER $PWD $A").stdout == "root /tmp b\n"
    assert execute(envd.id, "wc -c", input="x" * 300_000).stdout == "300000\n"
    failed = execute(envd.id, "echo why >&2; exit 3", check=False)
    assert failed.returncode == 3 and "why" in failed.stderr
    execute("--background", envd.id, f"{WAIT_FOR_GO}; touch went")
    envd.upload(b"", path="go").expect(200)
    eventually(lambda: envd.download("went").status == 200)


def type_into(e2b_cli, words, keys, expected):
    """Runs the CLI on a terminal, and types at the first prompt."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        e2b_cli.command(*words),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=e2b_cli.environment(),
        cwd=e2b_cli.cwd,
    )
    try:
        shown, deadline = b"", time.monotonic() + 120 * SLOWNESS
        for wanted, answer in ((b"$ ", keys), (expected, b"exit\r")):
            while wanted not in shown:
                assert time.monotonic() < deadline and process.poll() is None, shown
                if select.select([ours], [], [], 0.1)[0]:
                    shown += os.read(ours, 65536)
            os.write(ours, answer)
        assert process.wait(60 * SLOWNESS) == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.slow
def test_the_cli_opens_terminals(e2b_cli, envd, tenant):
    keys = b"echo $((6 * 7)) $FROM_SANDBOX.\r"
    type_into(e2b_cli, ["sandbox", "connect", envd.id], keys, b"42 sandbox.")
    e2b_cli.env["E2B_API_KEY"] = f"e2b_{tenant.api.token}"
    type_into(e2b_cli, ["sandbox", "create", "base"], keys, b"42 .")
