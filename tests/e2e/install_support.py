"""What the tests of the package and of compose share."""

import contextlib
import functools
import json
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import BUILD_DIR, REPO_DIR, VMM
from harness.machine import run

PACKAGE_DIR = BUILD_DIR / "package"
ROOT_ARCHIVE = BUILD_DIR / "install/root.tar"

needs_qemu = pytest.mark.skipif(VMM != "qemu", reason="the test's root has no Firecracker")
needs_root_archive = pytest.mark.skipif(
    not ROOT_ARCHIVE.exists(),
    reason=f"NOT run: sudo deploy/debian/make-test-root PACKAGE {ROOT_ARCHIVE.parent}",
)


@functools.cache
def package():
    return Path(run(REPO_DIR / "deploy/debian/build-package", BUILD_DIR).strip())


@contextlib.contextmanager
def scratch_dir():
    path = Path(tempfile.mkdtemp(prefix="spaceport-test-", dir="/var/tmp"))
    try:
        yield path
    finally:
        shutil.rmtree(path)


class Witness:
    """A sandbox with a process, and a file that is only in its memory."""

    def __init__(self, spaceport, name="witness"):
        self.spaceport, self.name = spaceport, name
        # With a rule, the gateway has to open its sockets.
        spaceport("create", "--name", name, "--allow", "example.test")
        spaceport("exec", "--detach", name, "--", "sleep", "1d")
        self.mark = self._sh("cat /proc/sys/kernel/random/uuid | tee /dev/shm/mark")

    def _sh(self, script):
        return self.spaceport("exec", self.name, "--", "sh", "-c", script)

    def state(self):
        return json.loads(self.spaceport("inspect", self.name))["state"]

    def check(self):
        assert self._sh("pgrep -x sleep >/dev/null && cat /dev/shm/mark") == self.mark


def vmm_pids(machine):
    return set(machine.run("sh", "-c", "grep -l ^qemu-system /proc/*/comm", check=False).split())
