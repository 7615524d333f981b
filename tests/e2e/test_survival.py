"""A workload that uses up its guest, and an agent that is not ours."""

import json
import os
import pty
import select
import signal
import subprocess
import termios
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from api_support import attach, replica
from cli_support import text
from harness import BIN_DIR, UNITS, eventually
from harness.rpc import RpcError, call
from harness.vms import bare, metric
from harness.waiting import SLOWNESS
from survival_support import QUICK_MODES, FakeAgent, calls_by_channel

CAUSES = ("oom_killed", "out_of_processes", "disk_full")
# The first fills the disk without writing; the others take what that had to leave.
FILL_DISK = (
    "fallocate -l 8G fill; for i in 1 2 3; do cat /dev/zero >>rest; sync; done 2>/dev/null; false"
)


@pytest.fixture
def small(stack):
    sandbox = stack.api.create(resources={"memory_mib": 128})
    yield sandbox
    stack.api.delete(sandbox)


def causes(result):
    return [cause for cause in CAUSES if result.exited[cause]]


def stats(stack, sandbox):
    return stack.api.request("GET", f"/v1/sandboxes/{sandbox}/stats").expect(200)


def assert_works(stack, sandbox):
    result = stack.api.run(sandbox, "echo alive | cat; exit 3")
    assert (result.stdout, result.exit_code) == (b"alive\n", 3), result
    return result


def test_after_running_out_of_memory_the_next_command_runs(stack, small):
    result = stack.api.run(small, ["tail", "/dev/zero"])
    assert (result.exit_code, causes(result)) == (137, ["oom_killed"])
    assert causes(assert_works(stack, small)) == []
    assert stats(stack, small)["oom_kills"] >= 1

    # No kill frees this.
    result = stack.api.run(small, "cat /dev/zero >/dev/shm/fill")
    assert b"No space left" in result.stderr, result
    assert_works(stack, small)


def test_a_fork_bomb_is_killed_and_named(stack, small):
    stack.api.run(small, "sleep 1000 >/dev/null 2>&1 & echo $! >bystander")
    result = stack.api.run(small, ["bash", "-c", "f() { f | f & }; f 2>/dev/null; read <><(:)"])
    assert result.exit_code == 137 and "out_of_processes" in causes(result), result
    assert causes(assert_works(stack, small)) == []
    eventually(lambda: stats(stack, small)["pids_current"] == 1)
    assert stack.api.run(small, "kill -0 $(cat bystander)").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("user", "bomb"),
    [
        ("user", "bash -c ':(){ :|:& };:'"),
        ("root", "perl -e 'fork while 1'"),
        ("user", "python3 -c 'import os\nwhile 1:\n try: os.fork()\n except OSError: pass'"),
    ],
    ids=["bash", "perl", "python"],
)
def test_commands_run_while_a_bomb_goes_off_in_the_background(stack, sandbox, user, bomb):
    stack.api.run(sandbox, f"{bomb} >/dev/null 2>&1 &", user=user)
    eventually(lambda: stats(stack, sandbox)["pids_current"] > 30, 120)

    def is_over():
        assert_works(stack, sandbox)
        return stats(stack, sandbox)["pids_current"] == 0

    eventually(is_over, 240)


@pytest.mark.slow
def test_a_program_that_runs_out_of_threads_or_files_lives_and_bars_no_other(stack, small):
    script = """if True:
        import os, threading, time
        threading.stack_size(65536)
        try:
            while True:
                os.open("/dev/null", os.O_RDONLY)
        except OSError as error:
            print(error.strerror, flush=True)
        while not os.path.exists("enough"):
            try:
                threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
            except RuntimeError:
                time.sleep(0.1)
        os._exit(1)
    """
    with stack.api.events(stack.api.command(small, ["python3", "-c", script])) as events:
        next(event for event in events if event.type == "stdout")
        # For longer than a bomb is given.
        eventually(lambda: stats(stack, small)["forks_refused"] > 25, 90)
        assert causes(assert_works(stack, small)) == []
        stack.api.run(small, "touch enough")
        exited = next(event.data for event in events if event.type == "process_exited")
    assert (exited["exit_code"], exited["out_of_processes"]) == (1, True)


def test_after_root_kills_everything_the_next_command_runs(stack, sandbox):
    with stack.api.events(stack.api.command(sandbox, ["sleep", "1000"])) as events:
        next(event for event in events if event.type == "process_started")
        stack.api.run(sandbox, "kill -STOP -1; kill -9 -1", user="root")
        exited = next(event.data for event in events if event.type == "process_exited")
    assert (exited["status"], exited["exit_code"], exited["oom_killed"]) == ("signaled", 137, False)
    assert_works(stack, sandbox)


def test_a_sandbox_with_a_full_disk_runs_suspends_stops_and_starts(stack, small):
    api = stack.api
    api.run(small, "echo kept >file")
    assert causes(api.run(small, FILL_DISK, user="root")) == ["disk_full"]
    refused = stack.cli("exec", small, "--", "sh", "-c", "head -c 1M /dev/zero >more", check=False)
    assert refused.returncode == 1 and b"spaceport: the sandbox's disk is full" in refused.stderr

    for there, back in (("suspend", "wake"), ("stop", "start")):
        api.act(small, there)
        api.act(small, back)
        result = api.run(small, "cat file; head -c 1M /dev/zero >more")
        assert (result.stdout, causes(result)) == (b"kept\n", ["disk_full"])
    api.run(small, "rm fill rest", user="root")
    result = api.run(small, "head -c 1M /dev/zero >more && exit 3")
    assert (result.exit_code, causes(result)) == (3, [])


def test_a_channel_makes_only_the_calls_of_clients(stack, sandbox):
    socket = stack.run_dir / "vm-manager/rpc.sock"
    for name in ("freeze", "activate", "flush", "warm"):
        request = f'sandbox_id: "{bare(sandbox)}" request {{ {name} {{}} }}'
        with pytest.raises(RpcError) as refusal:
            call(socket, "node.VmManager/Channel", "node.ChannelInput", request)
        assert refusal.value.code == "forbidden"
    assert_works(stack, sandbox)


def start_download(api, sandbox):
    """A response that is far larger than all the buffers on its way, and has not been read."""
    url = f"{api.url}/v1/sandboxes/{sandbox}/files?path=/tmp/large"
    request = urllib.request.Request(url, headers={"authorization": f"Bearer {api.token}"})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120)


def open_channels(stack):
    return metric(stack, "vm-manager", "space_channels")


def test_a_stalled_channel_holds_up_no_other_and_ends_with_a_pause(stack, sandbox):
    api = stack.api
    api.run(sandbox, "truncate -s 4G /tmp/large")
    with start_download(api, sandbox) as stalled, start_download(api, sandbox) as moving:
        api.snapshot(sandbox)
        assert moving.read(32 << 20) == bytes(32 << 20)
        assert open_channels(stack) == 2
        api.act(sandbox, "pause")
        received = sum(map(len, iter(lambda: stalled.read(1 << 20), b"")))
        assert received < 64 << 20
    eventually(lambda: open_channels(stack) == 0)
    api.act(sandbox, "resume")
    # The agent has been told, and has let go of the file.
    eventually(lambda: b"large" not in api.run(sandbox, "ls -l /proc/1/fd", user="root").stdout)


@pytest.mark.slow
def test_a_sandbox_has_a_limit_on_channels(new_stack):
    stack = new_stack({"SPACE_SANDBOX_MAX_CHANNELS": 2})
    api = stack.api
    busy, other = api.create(), api.create()
    api.run(busy, "truncate -s 4G /tmp/large")
    stat = calls_by_channel(api, busy)["stat"]
    with start_download(api, busy), start_download(api, busy):
        assert "which is the limit" in stat().expect(429)["message"]
        assert calls_by_channel(api, other)["stat"]().status == 200
        assert_works(stack, busy)
    eventually(lambda: stat().status == 200)
    assert metric(stack, "vm-manager", "space_channels_refused_total") >= 1


def calls_to_the_agent(api, sandbox):
    base = f"/v1/sandboxes/{sandbox}"
    return {
        "processes": lambda: api.request("GET", f"{base}/processes"),
        "stats": lambda: api.request("GET", f"{base}/stats"),
        **calls_by_channel(api, sandbox),
    }


def assert_all_fail(waiting):
    for name, response in waiting.items():
        assert response.result().status in (404, 409, 502, 503, 504), (name, response.result())


def test_a_fake_agent_harms_only_its_own_sandbox(stack, sandbox, small):
    api = stack.api
    pids = [stack.pid(name) for name in UNITS]
    fake = FakeAgent(api, small)
    calls = calls_to_the_agent(api, small)
    for mode in QUICK_MODES:
        fake.behave(mode)
        for name, make in calls.items():
            response = make()
            # Empty messages of the right kind can be taken for answers.
            assert response.status in (409, 500, 502, 503) or mode == "hollow", (
                mode,
                name,
                response,
            )
            assert b"\x1b" not in response.body and b"\\u001" not in response.body
        if mode not in ("hangup", "half"):
            assert attach(api, api.command(small, ["true"])).status == 502, mode

    fake.behave("old")
    for name, make in calls_by_channel(api, small).items():
        response = make()
        assert response.status in (400, 412) and b"start it again" in response.body, (
            name,
            response,
        )

    fake.behave("silent")
    with ThreadPoolExecutor(len(calls)) as pool:
        waiting = {name: pool.submit(make) for name, make in calls.items()}
        held = len(calls_by_channel(api, small))
        eventually(lambda: open_channels(stack) == held)
        assert_works(stack, sandbox)
        assert calls_by_channel(api, sandbox)["stat"]().status == 200
        api.delete(small)
        assert_all_fail(waiting)
    eventually(lambda: open_channels(stack) == 0)
    assert [stack.pid(name) for name in UNITS] == pids


@pytest.mark.slow
def test_a_sandbox_whose_agent_is_silent_times_out_stops_and_starts(
    stack, sandbox, small, tmp_path
):
    api = stack.api
    api.run(small, "echo kept >file; sync")
    FakeAgent(api, small).behave("silent")
    with replica(stack, tmp_path, api_transfer_stall_s=5) as hasty, ThreadPoolExecutor(16) as pool:
        calls = calls_to_the_agent(hasty, small)
        waiting = {name: pool.submit(make) for name, make in calls.items()}
        rows = json.loads(text(stack, "top", "--once", "--json", small, sandbox))
        assert [row["state"] for row in rows] == ["running", "no answer"]

        # These two may take minutes to scan a tree.
        patient = {name: waiting.pop(name) for name in ("modified", "watch")}
        assert_all_fail(waiting)
        api.act(small, "stop")
        assert_all_fail(patient)
    api.act(small, "start")
    assert api.run(small, "cat file").stdout == b"kept\n"


def test_top_puts_the_busiest_first(stack, sandbox, small):
    stack.api.run(small, "while :; do :; done >/dev/null 2>&1 &")
    busy, idle = json.loads(text(stack, "top", "--once", "--json", sandbox, small))
    assert (busy["sandbox_id"], idle["sandbox_id"]) == (small, sandbox)
    assert busy["cpu_percent"] > idle["cpu_percent"] == 0

    stack.api.act(sandbox, "pause")
    heading, *rows = (line.split() for line in text(stack, "top", "--once").splitlines())
    [row] = [dict(zip(heading, row, strict=True)) for row in rows if row[0] == small[-12:]]
    assert (row["PIDS"], row["STATE"], row["CPU"][-1]) == ("1", "running", "%")
    assert sandbox[-12:] not in [row[0] for row in rows]
    assert text(stack, "top", "--once", sandbox).split()[-2:] == ["-", "paused"]

    refused = stack.cli("top", "--interval", "1ms", check=False)
    assert refused.returncode == 125 and b"from 100ms to 1h" in refused.stderr


def test_top_redraws_a_terminal_until_it_is_interrupted(stack, sandbox):
    master, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    argv = [BIN_DIR / "spaceport", "top", "--interval", "100ms", sandbox]
    with subprocess.Popen(argv, stdout=terminal, env=stack.env) as top:
        try:
            screen = b""
            while screen.count(sandbox[-12:].encode()) < 3:
                assert select.select([master], [], [], 60 * SLOWNESS)[0], screen
                screen += os.read(master, 4096)
        finally:
            top.send_signal(signal.SIGINT)
    os.close(master)
    os.close(terminal)
    assert top.returncode == -signal.SIGINT and screen.count(b"\x1b[H\x1b[JID ") >= 3
