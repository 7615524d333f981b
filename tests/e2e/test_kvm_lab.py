"""tools/kvm-lab itself."""

import os
import signal
import subprocess
import tempfile

import pytest

from harness import REPO_DIR

LAB = REPO_DIR / "tools/kvm-lab"

pytestmark = pytest.mark.skipif(
    "SPACE_TEST_LAB" in os.environ, reason="NOT RUN in the lab: it starts labs of its own"
)
needs_kernel = pytest.mark.skipif(
    not (REPO_DIR / "build-lab/stamp").exists(),
    reason="NOT RUN: the lab's kernel cannot be downloaded from here; use tools/test --all",
)

TOUR = r"""
set -e
cat "$1/bytes"
printf 'to \377stderr' >/dev/stderr
: <>/dev/kvm
{ pwd; id -u; echo "$2|$SPACE_WORDS|$SPACE_TEST_LAB|$OTHER|$PATH"; ls /sys/class/net
  stat -f -c %T /sys/fs/cgroup /var/lib/spaceport; } >"$1/out/facts"
echo changed >"$1/bytes"
setsid sleep 1000 &
exit 124
"""

BREAK_STATUS_PORT = r"""
set -e
test -e /run/lab/job
port=/dev/$(grep -lx status /sys/class/virtio-ports/*/name | cut -d/ -f5)
rm "$port"
mkdir "$port"
"""


@pytest.fixture
def scratch():
    """The lab's own temporary directory, which it must leave empty."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        yield directory
        assert os.listdir(directory) == []
        assert subprocess.run(["pgrep", "-af", directory], capture_output=True).stdout == b""


def lab(scratch, *args, **variables):
    env = {**os.environ, "TMPDIR": scratch, **variables}
    return subprocess.run([LAB, *args], env=env, capture_output=True, timeout=900)


@pytest.mark.slow
@needs_kernel
def test_a_command_runs_as_if_here_but_changes_nothing(scratch, tmp_path):
    data = os.urandom(3_000_000)
    (tmp_path / "bytes").write_bytes(data)
    words = 'it\'s $a, "b"\n*'
    command = ["sh", "-c", TOUR, "sh", tmp_path, words]
    result = lab(
        scratch, "--output", tmp_path / "out", "--", *command, SPACE_WORDS=words, OTHER="x"
    )
    assert (result.returncode, result.stderr) == (124, b"to \xffstderr")
    assert result.stdout == data
    assert (tmp_path / "bytes").read_bytes() == data
    assert (tmp_path / "out/facts").read_text() == (
        f"{REPO_DIR}\n0\n{words}|{words}|1||{os.environ['PATH']}\nlo\ncgroup2fs\nbtrfs\n"
    )


@pytest.mark.slow
@needs_kernel
def test_a_lab_that_dies_is_not_taken_for_the_command(scratch):
    # Without its status port, the lab's first process fails.
    result = lab(scratch, "--", "sh", "-c", BREAK_STATUS_PORT)
    assert result.returncode == 125
    assert b"the lab itself failed" in result.stderr
    assert b"Kernel panic" in result.stderr


@pytest.mark.slow
@needs_kernel
def test_the_time_limit_ends_it(scratch):
    result = lab(scratch, "--timeout", "2", "--", "sleep", "1000")
    assert result.returncode == 124
    assert b"time limit of 2 s" in result.stderr


@pytest.mark.slow
@needs_kernel
def test_ctrl_c_ends_it(scratch):
    with subprocess.Popen(
        [LAB, "--timeout", "600", "--", "sh", "-c", "echo started; sleep 1000"],
        env={**os.environ, "TMPDIR": scratch},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == b"started\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], b"name a command"),
        (["true"], b"the command goes after --"),
        (["--cpus", "0", "--", "true"], b"--cpus takes a number"),
        (["--memory"], b"--memory takes a number"),
    ],
)
def test_bad_usage_is_explained(scratch, args, message):
    result = lab(scratch, *args)
    assert result.returncode == 125
    assert message in result.stderr
