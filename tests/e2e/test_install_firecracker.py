"""tools/install-firecracker, against a made-up release on a local server."""

import functools
import hashlib
import http.server
import io
import os
import re
import subprocess
import tarfile
import threading

import pytest

from harness import REPO_DIR

PINS = (REPO_DIR / "tools/lib/firecracker.sh").read_text()
VERSION = re.search(r"^firecracker_version=(.*)", PINS, re.MULTILINE)[1]
PINNED_SHA256 = re.search(r"^firecracker_sha256=(.*)", PINS, re.MULTILINE)[1]
RELEASE = f"v{VERSION}-x86_64"


def program(name, version=VERSION):
    return f"#!/bin/sh\necho '{name.title()} v{version}'\n".encode()


class Mirror:
    def __init__(self, directory, url):
        self.archive = directory / "served" / f"v{VERSION}" / f"firecracker-{RELEASE}.tgz"
        self.archive.parent.mkdir(parents=True)
        self.target = directory / "a bin"
        self.url = url

    def publish(self, names=("firecracker", "jailer")):
        with tarfile.open(self.archive, "w:gz") as archive:
            for name in names:
                member = tarfile.TarInfo(f"release-{RELEASE}/{name}-{RELEASE}")
                member.size = len(program(name))
                archive.addfile(member, io.BytesIO(program(name)))
        return hashlib.sha256(self.archive.read_bytes()).hexdigest()

    def install(self, sha256=""):
        return subprocess.run(
            [REPO_DIR / "tools/install-firecracker", self.target],
            env={
                "PATH": os.environ["PATH"],
                "FIRECRACKER_BASE_URL": self.url,
                "FIRECRACKER_SHA256": sha256,
            },
            capture_output=True,
            text=True,
            timeout=120,
        )

    def preinstall(self, version):
        self.target.mkdir()
        for name in ("firecracker", "jailer"):
            (self.target / name).write_bytes(program(name, version))
            (self.target / name).chmod(0o755)

    def installed(self):
        return {path.name: path.read_bytes() for path in self.target.glob("*")}


def release(version=VERSION):
    return {name: program(name, version) for name in ("firecracker", "jailer")}


@pytest.fixture
def mirror(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield Mirror(tmp_path, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


def test_a_release_is_installed_once(mirror):
    sha256 = mirror.publish()
    assert mirror.install(f" {sha256.upper()}\r\n").returncode == 0
    assert mirror.installed() == release()
    assert (mirror.target / "jailer").stat().st_mode & 0o7777 == 0o755

    mirror.archive.unlink()
    again = mirror.install(sha256)
    assert again.returncode == 0
    assert "already" in again.stderr


@pytest.mark.parametrize(("present", "kept"), [("1.9.0", VERSION), ("1.100.0", "1.100.0")])
def test_only_an_older_release_is_replaced(mirror, present, kept):
    mirror.preinstall(present)
    assert mirror.install(mirror.publish()).returncode == 0
    assert mirror.installed() == release(kept)


def test_an_archive_that_is_not_the_pinned_one_changes_nothing(mirror):
    mirror.preinstall("1.9.0")
    sha256 = mirror.publish()
    result = mirror.install()
    assert result.returncode == 1
    assert f"is {sha256}, not {PINNED_SHA256}" in result.stderr
    assert mirror.installed() == release("1.9.0")


def test_a_missing_archive_is_named(mirror):
    result = mirror.install()
    assert result.returncode == 1
    assert f"cannot download {mirror.url}v{VERSION}/{mirror.archive.name}" in result.stderr
    assert mirror.installed() == {}


def test_half_a_release_is_not_installed(mirror):
    result = mirror.install(mirror.publish(["firecracker"]))
    assert result.returncode == 1
    assert "has no jailer" in result.stderr
    assert mirror.installed() == {}


def test_a_malformed_checksum_is_refused(mirror):
    mirror.publish()
    assert "64 hexadecimal digits" in mirror.install("none").stderr
    assert mirror.installed() == {}


@pytest.mark.parametrize(
    ("flags", "present", "variables", "wanted"),
    [
        ("fpu vmx", None, {}, True),
        ("svm fpu", "1.9.0", {}, True),
        ("svm fpu", VERSION, {}, False),
        ("fpu svm_lock", None, {}, False),
        ("vmx", None, {"SPACE_RUNTIME": "qemu"}, False),
        ("vmx", None, {"SPACE_FIRECRACKER_BIN": "/their/own"}, False),
    ],
)
def test_quickstart_installs_it_only_where_it_is_of_use(
    tmp_path, flags, present, variables, wanted
):
    (tmp_path / "cpuinfo").write_text(f"flags\t\t: {flags}\n")
    mirror = Mirror(tmp_path, None)
    # Programs that say no version stand for none, and hide any that this machine has.
    mirror.preinstall(present or "")
    script = """mount --bind cpuinfo /proc/cpuinfo && source "$0" || exit
        if wants_firecracker; then echo True; else echo False; fi"""
    said = subprocess.check_output(
        ["unshare", "--mount", "bash", "-c", script, REPO_DIR / "tools/lib/firecracker.sh"],
        cwd=tmp_path,
        env={"PATH": f"{mirror.target}:{os.environ['PATH']}", **variables},
        text=True,
    )
    assert said == f"{wanted}\n"
