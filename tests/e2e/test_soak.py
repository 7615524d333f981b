"""tools/soak: a short run, and that its checks can fail."""

import contextlib
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from soaking import levels
from soaking.e2b import E2b
from soaking.model import DISK, Box
from soaking.native import Native
from soaking.patience import Breach, Patience
from soaking.worker import SLOW_STEPS, STEPS

from api_support import connect
from fault_support import stopped
from harness import BUILD_DIR, REPO_DIR, SERVICES, VMM, Stack, eventually, s3
from harness.waiting import SLOWNESS

needs_s3 = pytest.mark.skipif(not s3.WEED, reason="tools/soak was NOT RUN: there is no SeaweedFS")


@contextlib.contextmanager
def short_soak(patience_s=420):
    """Its process and its directory."""
    options = ["--minutes=0", "--seed=1", "--workers=2", f"--runtime={VMM}", f"--build={BUILD_DIR}"]
    command = [REPO_DIR / "tools/soak", *options, f"--patience={patience_s * SLOWNESS}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process, Path(process.stdout.readline().split()[-1])
        finally:
            process.terminate()
            print(process.stdout.read(), end="")


def stack_at_work(process, directory):
    assert "warming up" in process.stdout.readline()
    stack = Stack(directory / "stack")
    stack.refresh()
    return stack


@needs_s3
def test_a_short_soak_with_every_fault_passes():
    with short_soak() as (process, directory):
        output = process.stdout.read()
        assert process.wait() == 0, output
    assert output.endswith("Seed 1: passed\n") and not directory.exists()
    steps, faults = (
        dict(re.findall(r"([^,]+) (\d+)", re.search(rf"^{title}:(.*)", output, re.M)[1]))
        for title in ("Steps", "Faults")
    )
    assert set(map(str.strip, steps)) >= {*STEPS} - {*SLOW_STEPS} | {"build"}
    assert set(faults.values()) == {"1"} and len(faults) == len(SERVICES) + 6


@needs_s3
@pytest.mark.slow
def test_a_row_that_no_retention_removes_fails_the_soak():
    with short_soak(patience_s=120) as (process, directory):
        stack = stack_at_work(process, directory)
        stack.sql("CREATE TABLE hoard AS SELECT now() AS at")
        output = process.stdout.read()
        assert process.wait() == 1, output
    assert output.endswith("too much is left: rows of hoard after the ageing\n"), output
    assert not stack.remains() and [path.name for path in directory.iterdir()] == ["logs"]
    assert "kill api" in (directory / "logs/faults.log").read_text()
    assert (directory / "logs/api.log").exists()
    shutil.rmtree(directory)


@needs_s3
@pytest.mark.slow
def test_an_interrupted_soak_leaves_nothing():
    with short_soak() as (process, directory):
        stack = stack_at_work(process, directory)
        eventually(lambda: stack.sql("SELECT 1 FROM builds"), 120)
        process.send_signal(signal.SIGTERM)
        assert process.wait(300 * SLOWNESS) == 130
    assert not stack.remains() and not directory.exists()


@pytest.mark.parametrize("dialect", [Native, E2b])
def test_a_file_that_is_changed_lost_or_extra_is_a_breach(stack, sandbox, dialect):
    via, path = dialect(stack.api, Patience(120 * SLOWNESS)), f"{DISK}/soak0"
    via.write(sandbox, path, b"a")
    Box(sandbox, {path: b"a"}).check(via)
    for files in ({path: b"b"}, {path: b"a", f"{DISK}/soak1": b""}, {}):
        with pytest.raises(Breach, match="the files of"):
            Box(sandbox, files).check(via)


def test_an_operation_that_fails_or_sticks_is_a_breach(stack, sandbox):
    with pytest.raises(Breach, match="is failed"):
        Native(stack.api, Patience(120 * SLOWNESS)).create("no-such-template")
    with stopped(stack, "scheduler"), pytest.raises(Breach, match="stuck"):
        Native(stack.api, Patience(0)).act(sandbox, "pause")


def test_what_is_left_behind_is_a_breach(stack):
    def measure():
        figures = levels.of_host(stack) | levels.of_files(stack) | levels.of_database(stack)
        return figures | levels.of_services(stack, is_sanitized=True)

    wanted = {"processes", "namespaces", "mounts", "cgroups", "promised MiB", "files in the pool"}
    wanted |= {"rows of sandboxes", "descriptors of api", "heap KiB of api"}
    before = measure()

    def breaches():
        return {each.name for each in levels.compare(before, measure()) if each.is_breach}

    with contextlib.ExitStack() as leaks:
        # More than earlier tests may have left to be released meanwhile.
        for _ in range(4):
            leaks.callback(stack.api.delete, stack.api.create())
        for _ in range(200):
            leaks.enter_context(connect(stack.api_url, b"GET /" + b"a" * 30000))
        eventually(lambda: breaches() >= wanted, 25)
