"""`spaceport down` suspends what runs, and `up` brings it back."""

import json
import os
import signal
import subprocess

import pytest

from harness import BIN_DIR, eventually, free_port
from harness.vms import pool_filled

SMALL = {"SPACE_WARM_POOL_SIZE": 0}
# Memory, a write that was never synced, and a process.
REMEMBER = (
    "head -c 4M /dev/urandom | tee /dev/shm/memory >unsynced; "
    "setsid sleep 100000 </dev/null >/dev/null 2>&1 & echo $! >/dev/shm/pid"
)
RECALL = (
    "cksum /dev/shm/memory unsynced && cat /proc/sys/kernel/random/boot_id && "
    "cat /proc/$(cat /dev/shm/pid)/comm"
)


def recall(stack, sandbox):
    result = stack.api.run(sandbox, RECALL)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def working(stack, **fields):
    """A sandbox with something to lose, and what it must recall."""
    sandbox = stack.api.create(**fields)
    stack.api.run(sandbox, REMEMBER)
    return sandbox, recall(stack, sandbox)


def states(stack, *sandboxes):
    return [stack.api.get(sandbox)["state"] for sandbox in sandboxes]


def refused_down(stack, *args):
    result = stack.cli("down", *args, check=False)
    assert result.returncode == 1
    assert b"The stack stays up" in result.stderr
    return result.stderr.decode()


def start_down(stack):
    """Returns once it is waiting for a scheduler that has been stopped."""
    down = subprocess.Popen(
        [BIN_DIR / "spaceport", "down"], env=stack.env, stderr=subprocess.PIPE, text=True
    )
    eventually(lambda: stack.sql("SELECT 1 FROM sandboxes WHERE parked_from IS NOT NULL"))
    return down


def test_each_sandbox_comes_back_as_it_was_even_on_an_empty_pool(new_stack, tmp_path):
    stack = new_stack(env=SMALL)
    running, remembered = working(stack)
    paused, suspended = stack.api.fork(running, 2)
    stack.api.act(paused, "pause")
    stack.api.act(suspended, "suspend")

    said = stack.down().stderr.decode()
    assert "Suspending 2 sandboxes" in said
    assert "warning" not in said

    elsewhere = {"SPACE_OBJECT_DIR": tmp_path / "objects"}
    moved = stack.cli("up", "--detach", env=elsewhere, check=False)
    assert moved.returncode == 1
    assert b"snapshots are kept in the stack's own directory" in moved.stderr
    checks = json.loads(stack.cli("doctor", "--json", env=elsewhere).stdout)["checks"]
    assert [check["status"] for check in checks if check["name"] == "objects"] == ["warn"]

    stack.wipe_pool()
    assert b"Waking 2 sandboxes" in stack.up().stderr
    assert states(stack, running, paused, suspended) == ["running", "paused", "suspended"]
    stack.api.act(paused, "resume")
    stack.api.act(suspended, "wake")
    for sandbox in (running, paused, suspended):
        assert recall(stack, sandbox) == remembered


@pytest.mark.slow
def test_the_stack_stays_up_rather_than_lose_a_sandbox(new_stack):
    stack = new_stack(env=SMALL)
    sandbox, remembered = working(stack)

    scheduler = stack.pid("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        with start_down(stack) as down:
            assert stack.status()["state"] == "stopping"
            with pytest.raises(ConnectionError):
                stack.api.request("GET", "/v1/sandboxes")
            down.send_signal(signal.SIGINT)
            assert any("Waking 1 sandbox" in line for line in down.stderr)
            os.kill(scheduler, signal.SIGCONT)
            assert "The stack stays up" in down.stderr.read()
    finally:
        os.kill(scheduler, signal.SIGCONT)
    assert down.returncode == 1
    stack.wait_ready()
    assert recall(stack, sandbox) == remembered

    stack.kill("supervisor")
    stack.kill("vm-manager")
    assert "vm-manager and the supervisor are not running" in refused_down(stack)
    stack.up()
    assert recall(stack, sandbox) == remembered

    assert b"Ending 1 running sandbox unsaved" in stack.down("--discard").stderr
    stack.up()
    eventually(lambda: states(stack, sandbox) == ["failed"])


@pytest.mark.slow
def test_a_suspend_that_fails_is_named_and_harms_nothing(new_stack):
    stack = new_stack(env=SMALL, args=["--pool-size", "3G"])
    sandbox, remembered = working(stack, name="precious")
    stack.api.run(sandbox, "sync; head -c 150M /dev/urandom >/dev/shm/bulk")
    with pool_filled(stack, leave_mib=32):
        assert f"{sandbox} (precious): " in refused_down(stack)
        stack.wait_ready()
        assert states(stack, sandbox) == ["running"]
        assert recall(stack, sandbox) == remembered
    stack.down()
    stack.up()
    assert recall(stack, sandbox) == remembered


@pytest.mark.slow
def test_up_undoes_a_down_that_was_killed_and_force_ends_one_that_is_stuck(new_stack):
    stack = new_stack(env=SMALL)
    sandbox, remembered = working(stack)
    scheduler = stack.pid("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        with start_down(stack) as down:
            down.kill()
    finally:
        os.kill(scheduler, signal.SIGCONT)
    assert b"Waking 1 sandbox" in stack.up().stderr
    assert stack.status()["state"] == "running"
    assert recall(stack, sandbox) == remembered

    os.kill(scheduler, signal.SIGSTOP)
    said = stack.cli("down", "--force", "--timeout", 1).stderr.decode()
    assert f"{sandbox}: running, suspend is queued" in said
    assert "no progress for 1 s" in said
    assert "Ending 1 running sandbox unsaved" in said
    assert not stack.remains()


@pytest.mark.slow
def test_an_object_store_that_is_away_delays_only_the_upload(new_stack):
    away = {
        "SPACE_S3_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "SPACE_S3_BUCKET": "away",
        "SPACE_S3_ACCESS_KEY_ID": "key",
        "SPACE_S3_SECRET_ACCESS_KEY": "secret",
    }
    stack = new_stack(env={**SMALL, **away})
    sandbox, remembered = working(stack)
    assert b"1 saved state is only in the pool" in stack.down().stderr

    stack.settings = SMALL
    assert b"--objects-moved" in stack.up(check=False).stderr
    stack.args.append("--objects-moved")
    stack.up()
    assert recall(stack, sandbox) == remembered
    assert b"warning" not in stack.down().stderr


@pytest.mark.slow
def test_a_sandbox_that_cannot_wake_is_named_and_the_stack_comes_up(new_stack):
    stack = new_stack(env=SMALL)
    sandbox, remembered = working(stack)
    stack.down()
    stack.settings["SPACE_NODE_MEMORY_MIB"] = 256
    said = stack.up().stderr.decode()
    assert "1 sandbox did not wake" in said
    assert f"{sandbox}: " in said
    assert states(stack, sandbox) == ["suspended"]

    stack.down()
    del stack.settings["SPACE_NODE_MEMORY_MIB"]
    stack.up()
    stack.api.act(sandbox, "wake")
    assert recall(stack, sandbox) == remembered
