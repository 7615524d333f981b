"""`spaceport shell`, `attach`, and -i and -t, as a person at a terminal uses them."""

import contextlib
import hashlib
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from cli_support import SPACEPORT, text
from harness import eventually
from harness.waiting import SLOWNESS
from terminals_support import WAIT_S, Pane, attached


@pytest.fixture(scope="module")
def box(stack):
    sandbox_id = stack.api.create()
    yield sandbox_id
    stack.api.delete(sandbox_id)


@pytest.fixture
def pane(stack, tmp_path):
    with contextlib.closing(Pane(tmp_path, stack.env)) as opened:
        yield opened


def open_shell(pane, sandbox):
    pane.enter([SPACEPORT, "shell", sandbox])
    pane.wait_for("user@")


def expect_exit(pane, code):
    eventually(lambda: pane.show("pane_current_command") == "dash")
    pane.enter("echo exit=$?.")
    pane.wait_for(f"exit={code}.")


def running_commands(stack, sandbox):
    return stack.api.request("GET", f"/v1/sandboxes/{sandbox}/processes").expect(200)["data"]


def test_a_shell_has_an_editor_ctrl_c_jobs_and_resizing_and_outlasts_a_suspend(stack, box, pane):
    before = pane.modes()
    open_shell(pane, box)
    assert pane.modes() != before

    pane.enter("nano note.txt")
    pane.wait_for("GNU nano")
    pane.enter("grüß Gott")
    pane.press("Up", "Right", "X", "C-o")
    pane.wait_for("Write")
    pane.press("Enter")
    pane.wait_for("Wrote")
    pane.press("C-x")
    eventually(lambda: pane.show("alternate_on") == "0")
    assert stack.api.run(box, "cat note.txt").stdout.decode() == "gXrüß Gott\n\n"

    pane.enter("sh -c 'echo flood-$((1+1)); exec yes'")
    pane.wait_for("y\ny\ny\n")
    pane.press("C-c")
    pane.wait_for("user@")
    pane.enter("echo interrupted=$?")
    pane.wait_for("interrupted=130")

    pane.enter("sh -c 'echo job-$((1+1)); read line; echo got-$line'")
    pane.wait_for("job-2")
    pane.press("C-z")
    pane.wait_for("Stopped")
    pane.enter("fg")
    pane.enter("it")
    pane.wait_for("got-it")

    waits_for_resize = """sh -c 'trap "stty size; exit" WINCH; stty size; read line'"""
    pane.enter(f"kept=same-$$; echo $kept; {waits_for_resize}")
    pane.wait_for("30 100")
    pane.tmux("resize-window", "-x", "120", "-y", "40")
    pane.wait_for("40 120")

    shell = re.search(r"same-\d+", pane.screen())[0]
    stack.api.act(box, "suspend")
    pane.enter("echo after-$kept")
    stack.api.act(box, "wake")
    pane.wait_for(f"after-{shell}")
    assert pane.screen().count(f"after-{shell}") == 1

    pane.enter("exit 7")
    expect_exit(pane, 7)
    assert pane.modes() == before


@pytest.mark.parametrize(
    ("ending", "code"),
    [("escape", 129), ("kill", 137), ("TERM", 143), ("HUP", 129), ("ALRM", 142), ("revoke", 125)],
)
def test_the_terminal_is_put_back_however_it_ends(stack, box, pane, ending, code):
    before = pane.modes()
    script = r"printf '\033[?1049h\033[?25l\033[?1000hready-%s' $((1+1)); exec sleep 600"
    pane.enter([SPACEPORT, "exec", "-it", box, "sh", "-c", script])
    pane.wait_for("ready-2")
    flags = ["alternate_on", "cursor_flag", "mouse_any_flag"]
    assert [pane.show(flag) for flag in flags] == ["1", "0", "1"] and pane.modes() != before

    process = running_commands(stack, box)[-1]["process_id"]
    if ending == "escape":
        pane.press("Enter", "~", ".")
    elif ending == "kill":
        stack.cli("kill", box, process)
    elif ending == "revoke":
        stack.api.request("DELETE", f"/v1/sandboxes/{box}/sessions/{process}").expect(200)
    else:
        local = pane.show("pane_pid")
        child = Path(f"/proc/{local}/task/{local}/children").read_text()
        os.kill(int(child), signal.Signals[f"SIG{ending}"])
    expect_exit(pane, code)
    assert [pane.show(flag) for flag in flags] == ["0", "1", "0"] and pane.modes() == before

    if ending in ("ALRM", "revoke"):
        stack.cli("kill", box, process)
    eventually(lambda: not running_commands(stack, box))


def test_a_shell_can_be_left_and_returned_to(stack, box, pane):
    open_shell(pane, box)
    pane.enter("kept=$((6*7)); echo set-$kept")
    pane.wait_for("set-42")
    pane.press("~", "d")
    expect_exit(pane, 0)
    words = re.search(r"`spaceport (attach \w+ \w+)`", pane.screen())[1]
    pane.enter(f"clear; {SPACEPORT} {words}")
    eventually(lambda: "local>" not in pane.screen() and "set-42" in pane.screen())
    pane.enter("exit $kept")
    expect_exit(pane, 42)


def test_without_a_terminal_input_is_plain_bytes(stack, box):
    assert stack.cli("shell", box, input=b"tty; exit 3\n", check=False).stdout == b"not a tty\n"
    assert stack.cli("exec", "-i", box, "cat", input=b"\n~.\x03\x04").stdout == b"\n~.\x03\x04"
    assert stack.cli("exec", box, "cat", input=b"unread").stdout == b""
    assert text(stack, "exec", "-t", box, "stty", "size") == "24 80"
    assert text(stack, "exec", "-it", box, "wc", "-c", input=b"abc") == "abc3"
    assert text(stack, "run", "-i", "wc", "-c", input=b"abc") == "3"
    assert stack.cli("exec", "-i", box, "no-such", check=False).returncode == 127


def test_fifty_mib_of_stdin_arrive_exactly(stack, box):
    data = os.urandom((50 << 20) // SLOWNESS)
    digest = text(stack, "exec", "-i", box, "md5sum", input=data).split()[0]
    assert digest == hashlib.md5(data).hexdigest()


def test_a_command_that_does_not_read_its_stdin_hangs_nothing(stack, box):
    def start(script):
        with open("/dev/zero", "rb") as endless:
            command = [SPACEPORT, "exec", "-i", box, "sh", "-c", script]
            return subprocess.Popen(command, env=stack.env, stdin=endless, stdout=subprocess.PIPE)

    for script in ["sleep 0.5; exit 5", "exec <&-; sleep 0.5; exit 5"]:
        with start(script) as process:
            assert process.wait(WAIT_S) == 5
    with start("sleep 0.5; echo full; exec sleep 600") as process:
        assert process.stdout.readline() == b"full\n"
        process.terminate()
        assert process.wait(WAIT_S) == 143


def test_a_terminal_of_the_api_can_be_attached_and_read(stack, box):
    body = {"command": ["sh", "-c", "read line; echo got-$line"]}
    session = stack.api.request("POST", f"/v1/sandboxes/{box}/terminal-sessions", body).expect(201)
    with attached(stack.api, session):
        pass
    assert text(stack, "attach", box, session["id"], input=b"it\n").split() == ["it", "got-it"]
    assert text(stack, "output", box, session["id"][-12:]).split() == ["it", "got-it"]


@pytest.mark.slow
def test_input_and_output_are_exact_across_the_deaths_of_services(new_stack, tmp_path):
    stack = new_stack()
    sandbox = stack.api.create()
    part = (4 << 20) // SLOWNESS
    data, echoed = os.urandom(4 * part), tmp_path / "echoed"
    command = [SPACEPORT, "exec", "-i", sandbox, "cat"]
    with (
        echoed.open("wb") as output,
        subprocess.Popen(command, env=stack.env, stdin=subprocess.PIPE, stdout=output) as process,
    ):
        watchdog = threading.Timer(5 * WAIT_S, process.kill)
        watchdog.daemon = True
        watchdog.start()
        # A write returns with a window's worth still on its way.
        for number, victim in enumerate(["api", "vm-manager"]):
            process.stdin.write(data[number * part :][:part])
            stack.kill(victim)
        process.stdin.write(data[2 * part : 3 * part])
        stack.api.act(sandbox, "suspend")
        stopped = stack.pid("api")
        os.kill(stopped, signal.SIGTERM)
        eventually(lambda: stack.pid("api") != stopped)
        stack.wait_ready()
        eventually(lambda: 'route="attach_session"' in stack.metrics("api"))
        stack.api.act(sandbox, "wake")
        process.stdin.write(data[3 * part :])
    watchdog.cancel()
    assert process.returncode == 0
    assert hashlib.sha256(echoed.read_bytes()).digest() == hashlib.sha256(data).digest()
