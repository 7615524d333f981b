"""compose/, on a Docker engine of the test's own. Its base images are imported, not pulled."""

import json
import os
import shutil
import tarfile

import pytest

from harness import REPO_DIR, SERVICES, eventually
from harness.machine import Machine, run
from harness.s3 import WEED
from install_support import (
    ROOT_ARCHIVE,
    Witness,
    needs_qemu,
    needs_root_archive,
    package,
    scratch_dir,
    vmm_pids,
)

COMPOSE = shutil.which("docker-compose", path=REPO_DIR / "build-compose/bin")

pytestmark = [
    pytest.mark.slow,
    needs_qemu,
    needs_root_archive,
    pytest.mark.skipif(
        not (shutil.which("dockerd") and COMPOSE and WEED),
        reason="NOT run: tools/test --all installs Docker, Compose and SeaweedFS",
    ),
]


class Engine:
    def __init__(self, directory):
        self.directory = directory
        self.machine = None
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "DOCKER_HOST": f"unix://{directory}/docker.sock",
            "DOCKER_BUILDKIT": "0",
            "PACKAGE_DIR": str(package().parent),
            "BASE_IMAGE": "imported-debian",
            "S3_IMAGE": "imported-seaweedfs",
        }

    def boot(self):
        # The first process must reap the VMMs that are left to it.
        self.machine = Machine(
            "/",
            self.directory / "log",
            *("sh", "-c", '"$@" & wait', "sh", "dockerd", "--iptables=false", "--ip-masq=false"),
            f"--data-root={self.directory}/data",
            f"--host={self.env['DOCKER_HOST']}",
        )
        eventually(lambda: self.docker("info", "--format={{.Driver}}", check=False).strip(), 120)
        self.machine.run("mkdir", "/run/spaceport-compose")

    def docker(self, *args, check=True):
        return run("docker", *args, env=self.env, check=check)

    def compose(self, *args, check=True):
        return run(COMPOSE, *args, env=self.env, cwd=REPO_DIR / "compose", check=check)

    def spaceport(self, *args):
        return self.compose("exec", "-T", "cli", "spaceport", *args)

    def up(self, *args):
        self.compose("up", "--detach", "--wait", "--wait-timeout=900", *args)

    def remains(self):
        mounts = self.machine.sh("cut -d' ' -f2 /proc/mounts").split()
        cgroups = self.machine.sh("find /sys/fs/cgroup -name spaceport-compose").split()
        return [*vmm_pids(self.machine), *cgroups, *(m for m in mounts if "spaceport-compose" in m)]


@pytest.fixture
def engine():
    with scratch_dir() as directory:
        made = Engine(directory)
        with tarfile.open(directory / "weed.tar", "w", dereference=True) as archive:
            archive.add(WEED, "usr/bin/weed")
        try:
            made.boot()
            # LeakSanitizer needs ptrace, which most containers lack.
            setting = "--change=ENV ASAN_OPTIONS=detect_leaks=0"
            made.docker("import", setting, ROOT_ARCHIVE, made.env["BASE_IMAGE"])
            made.docker("import", directory / "weed.tar", made.env["S3_IMAGE"])
            yield made
        finally:
            if made.machine:
                print(made.compose("logs", "--tail=15", check=False))
                made.machine.close()


def test_compose(engine):
    engine.up()
    assert "Hello from a microVM" in engine.compose("logs", "cli")
    published = "curl -s -o /dev/null -w '%{http_code}' http://127.0.0.1:8080/v1/sandboxes"
    assert engine.machine.sh(published) == "401"

    containers = json.loads(engine.docker("inspect", *engine.compose("ps", "--quiet").split()))
    by_name = {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in containers}
    assert set(by_name) >= {*SERVICES, "postgres", "redis", "s3"}
    for name, container in by_name.items():
        granted = container["HostConfig"]
        assert container["State"]["Health"]["Status"] == "healthy", name
        assert not granted["Privileged"] and granted["CapDrop"] == ["ALL"], name
        assert bool(granted["CapAdd"]) == (name in ("host", "store", "gateway", "vm-manager")), name

    witness = Witness(engine.spaceport)
    vmms = vmm_pids(engine.machine)
    restarted = [*SERVICES, "postgres", "redis", "s3", "host"]
    engine.compose("restart", "--no-deps", *restarted)
    engine.up()
    witness.check()
    engine.up("--force-recreate", "--no-deps", "vm-manager", "gateway")
    witness.check()
    assert vmms & vmm_pids(engine.machine)

    # As spaceport-compose.service does at a shutdown, and at the boot after it.
    engine.compose("stop")
    assert not engine.remains()
    engine.machine.close()
    engine.boot()
    engine.up()
    assert witness.state() == "running"
    witness.check()

    # Without its pool it wakes from S3.
    engine.compose("down")
    assert not engine.remains()
    engine.docker("volume", "rm", "spaceport_pool")
    engine.up()
    witness.check()

    run(REPO_DIR / "deploy/image/build", env=engine.env)
    version = run("dpkg-deb", "--field", package(), "Version").strip()
    image = ["run", "--rm", "--network=none", "--user=10001", f"spaceport:{version}"]
    assert engine.docker(*image, "spaceport-api", "--version") == f"spaceport-api {version}\n"
