"""The verbs for states, snapshots and forks, and the example that forks."""

import json
import pty
import subprocess
import sys

import pytest

from cli_support import NO_SETTINGS, SPACEPORT, bare, reserve_name, running, serve_fake_api, text
from harness import REPO_DIR
from harness.waiting import SLOWNESS

name = pytest.fixture(reserve_name)
fake_api = pytest.fixture(serve_fake_api)

SOME_ID = "sbx_01900000-0000-7000-8000-000000000001"


def inspect(stack, box):
    return json.loads(text(stack, "inspect", box))


def sh(stack, box, script):
    return text(stack, "exec", box, "sh", "-c", script)


def queue_slow_operation(fake_api):
    steps = ["saving"] * 10 + ["uploading \x1b[2J"] * 2
    fake_api.replies.append((202, {"operation_id": "op_1"}))
    fake_api.replies += [(200, {"state": "running", "progress_message": step}) for step in steps]
    fake_api.replies.append((200, {"state": "succeeded"}))


def test_a_long_step_reports_each_stage_once(fake_api):
    queue_slow_operation(fake_api)
    result = bare("suspend", "--durable", SOME_ID, **fake_api.env)
    assert fake_api.requests[0].json == {"durable": True}
    assert (result.returncode, result.stdout.decode()) == (0, f"{SOME_ID}\n")
    assert result.stderr.decode().splitlines() == [
        f"spaceport: suspending {SOME_ID}: saving",
        f"spaceport: suspending {SOME_ID}: uploading ?[2J",
    ]


def test_on_a_terminal_progress_is_one_line_that_is_erased(fake_api):
    queue_slow_operation(fake_api)
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        env = NO_SETTINGS | fake_api.env
        subprocess.run([SPACEPORT, "wake", SOME_ID], env=env, stderr=terminal, timeout=60)
        terminal.write(b"END")
        terminal.flush()
        shown = b""
        while not shown.endswith(b"END"):
            shown += screen.read(4096)
    assert b" s): saving" in shown and b"\n" not in shown and b"\x1b[2J" not in shown
    assert shown.endswith(b"\r\x1b[KEND")


def test_followed_events_resume_after_a_drop_and_end_with_the_sandbox(fake_api):
    def event(number):
        return f'id: {number}\ndata: {{"n": {number}}}\n\n'.encode()

    exists, is_gone = (200, {}), (404, {"code": "not_found"})
    fake_api.replies += [(200, event(1) + event(2)[:-5])]
    fake_api.replies += [exists, (503, {"code": "service_unavailable", "retryable": True})]
    fake_api.replies += [is_gone, (200, event(2))]
    result = bare("events", "-f", "--json", SOME_ID, **fake_api.env)
    assert (result.returncode, result.stdout) == (0, b'{"n":1}\n{"n":2}\n')
    cursors = [request.headers["Last-Event-ID"] for request in fake_api.requests[::2]]
    assert cursors == [None, "1", "1"]


def test_each_state_keeps_what_it_should(stack, name):
    stack.cli("create", "--name", name)
    sh(stack, name, "echo disk >kept; sync; echo memory >/dev/shm/kept")
    job = text(stack, "exec", "-d", name, "sh", "-c", "until [ -e go ]; do sleep .1; done; echo on")

    for verb, state in [
        ("pause", "paused"),
        ("resume", "running"),
        ("suspend --durable", "suspended"),
    ]:
        assert text(stack, *verb.split(), name) == name
        assert inspect(stack, name)["state"] == state
    assert inspect(stack, name)["saved_state"]["durable"]
    refused = stack.cli("exec", name, "true", check=False)
    assert refused.returncode == 125 and b"`spaceport wake`" in refused.stderr

    stack.cli("wake", name)
    assert sh(stack, name, "touch go; cat kept /dev/shm/kept") == "disk\nmemory"
    assert text(stack, "output", name, job) == "on"

    assert b"applies after" in stack.cli("update", name, "--memory", "384M").stderr
    stack.cli("stop", name)
    refused = stack.cli("wake", name, "no-such-box", check=False)
    assert refused.returncode == 125
    assert f"cannot wake {name}".encode() in refused.stderr and b"no such sandbox" in refused.stderr
    stack.cli("start", name)
    assert sh(stack, name, "cat kept; ls /dev/shm") == "disk"
    assert int(sh(stack, name, "grep MemTotal /proc/meminfo").split()[1]) < 384 * 1024
    stack.cli("kill", name)
    assert inspect(stack, name)["state"] == "stopped"

    ended = [
        line.split()[1] for line in text(stack, "events", name).splitlines() if "compl" in line
    ]
    assert ended == "create pause resume suspend wake update stop start kill".split()


def test_snapshots_checkpoints_and_rollback(stack, name):
    box = text(stack, "create", "--name", name)
    sh(stack, box, "echo one >/dev/shm/n")
    snapshot = text(stack, "snapshot", "create", "--durable", box, name)
    sh(stack, box, "echo two >/dev/shm/n")
    checkpoint = text(stack, "checkpoint", box, "second")
    assert text(stack, "snapshot", "ls", "--checkpoints", "-q", box) == checkpoint
    sh(stack, box, "echo three >/dev/shm/n")

    [row] = [line.split() for line in text(stack, "snapshot", "ls", box).splitlines()[1:]]
    assert (row[:4], row[-1]) == ([snapshot[-12:], name, box[-12:], "full"], "durable")
    stack.cli("rollback", box, "second")
    assert sh(stack, box, "cat /dev/shm/n") == "two"
    assert b"third" in stack.cli("rollback", box, "third", check=False).stderr
    stack.cli("rollback", "--no-start", box, snapshot[-12:])
    assert inspect(stack, box)["state"] == "suspended"

    stack.cli("rm", box)
    assert text(stack, "run", "--from-snapshot", name, "cat", "/dev/shm/n") == "one"
    stack.cli("snapshot", "rm", name)
    assert snapshot not in text(stack, "snapshot", "ls", "-q")
    assert stack.cli("snapshot", "rm", snapshot, check=False).returncode == 125
    stack.cli("snapshot", "rm", "-f", snapshot)


def test_a_forks_children_carry_on_its_command(stack, name):
    parent = text(stack, "create", "--name", name)
    script = "echo before; until [ -e go ]; do sleep .1; done; cat go"
    job = text(stack, "exec", "-d", parent, "sh", "-c", script)
    children = text(stack, "fork", "--name", f"{name}-a", "--name", f"{name}-b", name).split()
    try:
        assert [inspect(stack, f"{name}-{end}")["id"] for end in "ab"] == children
        stack.cli("update", f"{name}-b", "--name", "")
        assert inspect(stack, children[1])["name"] is None
        assert len(children) == 2 and inspect(stack, name)["id"] == parent
        with running(stack, "output", children[0], job[-12:]) as output:
            assert output.stdout.readline() == b"before\n"
            sh(stack, children[0], "echo first >new; mv new go")
            assert output.stdout.read() == b"first\n"
        sh(stack, children[1], "echo second >new; mv new go")
        assert text(stack, "output", children[1], job) == "before\nsecond"
        assert text(stack, "ps", "-q", parent) == job
    finally:
        stack.cli("rm", *children)


def test_settings_stats_and_idle_rules(stack, name):
    options = ["-l", "a=1", "-l", "b=2", "--idle-timeout", "1.5h", "--idle-action", "delete"]
    box = text(stack, "create", "--name", name, *options)
    shown = inspect(stack, box)
    assert (shown["idle_timeout"], shown["idle_action"]) == ("5400s", "delete")
    assert text(stack, "timeout", box, "2d") > shown["expires_at"]
    assert b"nothing to change" in stack.cli("update", box, check=False).stderr

    stack.cli("update", box, "-l", "c=3", "--unlabel", "a", "--idle-timeout", "never")
    stack.cli("snapshot", "schedule", box, "--every", "2h", "--keep-last", 3, "--keep-daily", 0)
    shown = inspect(stack, box)
    assert (shown["metadata"], shown["expires_at"]) == ({"b": "2", "c": "3"}, None)
    assert shown["snapshot_schedule"] == {"interval": "7200s", "keep": 3, "keep_daily": 0}
    stack.cli("snapshot", "schedule", "--off", box)
    assert inspect(stack, box)["snapshot_schedule"] is None

    stack.cli("exec", "-d", box, "sleep", 600)
    [row] = [line.split() for line in text(stack, "stats").splitlines() if box[-12:] in line]
    assert row[3].endswith("M") and row[4] == "1"
    assert json.loads(text(stack, "stats", "--json", name))[0]["sandbox_id"] == box

    with running(stack, "events", "-f", box) as events:
        stack.cli("update", box, "--idle-timeout", "1s", "--idle-action", "pause")
        assert any(b"pause" in line and b"completed" in line for line in events.stdout)
        assert sh(stack, box, "echo woken") == "woken"
        stack.cli("rm", box)
        assert events.wait() == 0


def test_the_example_of_two_approaches(stack):
    before = text(stack, "ls", "-q")
    example = [sys.executable, "-B", REPO_DIR / "examples" / "two_approaches.py"]
    output = subprocess.check_output(example, env=stack.env, timeout=120 * SLOWNESS, text=True)
    assert output.splitlines() == [
        "drop outliers: 7 readings, mean 20",
        "cap outliers: 9 readings, mean 24.4",
        "the original: 9 readings, mean 231.1",
    ]
    assert text(stack, "ls", "-q") == before
