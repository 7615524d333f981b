"""What the previous release made opens in this one. That release is built from git's history."""

import json
import shutil
import subprocess

import pytest

from harness import BUILD_DIR, REPO_DIR, UNITS, eventually

pytestmark = pytest.mark.slow

RELEASE = "d8fe42f"
SMALL = {"SPACE_WARM_POOL_SIZE": 0}


@pytest.fixture(scope="module")
def released():
    """Its `spaceport`. The build is kept for the next run."""
    home = REPO_DIR / f"build-release-{RELEASE}"
    build = home / "build"
    if not (home / "done").exists():
        git = ["git", "-c", f"safe.directory={REPO_DIR}", "-C", REPO_DIR, "archive", RELEASE]
        sources = subprocess.run(git, capture_output=True) if shutil.which("git") else None
        if not sources or sources.returncode != 0:
            pytest.skip(f"this checkout lacks the history to build the release {RELEASE} from")
        home.mkdir(exist_ok=True)
        subprocess.run(["tar", "-xC", home], input=sources.stdout, check=True)
        subprocess.run(
            ["cmake", "-S", home, "-B", build, "-GNinja", "-DSPACE_TESTS=OFF"], check=True
        )
        subprocess.run(["cmake", "--build", build, "-j2"], check=True)
        (home / "done").touch()
    for name in ("vmlinux", "modules.cpio", "seed.ext4"):
        (build / "guest" / name).unlink(missing_ok=True)
        (build / "guest" / name).symlink_to(BUILD_DIR / "guest" / name)
    return build / "bin/spaceport"


@pytest.fixture
def old_stack(new_stack, released):
    """Made by the release, and up."""
    stack = new_stack(env=SMALL, start=False)
    env = {**stack.env, **{name: str(value) for name, value in SMALL.items()}}
    subprocess.run([released, "up", "--detach", *stack.args], env=env, check=True)
    stack.refresh()
    return stack


def assert_survives_down_and_up(stack, sandbox):
    stack.api.run(sandbox, "echo kept >/dev/shm/note")
    assert b"warning" not in stack.down().stderr
    stack.up()
    assert stack.api.run(sandbox, "cat /dev/shm/note").stdout == b"kept\n"


def test_a_directory_of_the_release_opens(old_stack, released):
    stack = old_stack
    ended = stack.api.create(name="ended", metadata={"from": "before"})
    before = stack.token, stack.api_url, stack.uid_base
    subprocess.run([released, "down"], env=stack.env, check=True)
    assert not (stack.dir / "objects").exists()

    stack.args = []
    stack.up()
    assert (stack.token, stack.api_url, stack.uid_base) == before
    assert [unit["name"] for unit in stack.status()["services"] if unit["pid"]] == list(UNITS)
    assert json.loads(stack.cli("doctor", "--json").stdout)["ok"]
    eventually(lambda: stack.api.get(ended)["state"] == "failed")
    assert stack.api.get(ended)["metadata"] == {"from": "before"}
    stack.api.delete(ended)
    assert_survives_down_and_up(stack, stack.api.create())


def test_up_replaces_the_running_services_of_the_release_and_keeps_its_sandboxes(old_stack):
    stack = old_stack
    sandbox = stack.api.create()
    boot_id = stack.api.run(sandbox, "cat /proc/sys/kernel/random/boot_id").stdout

    refused = stack.cli("down", check=False)
    assert refused.returncode == 1
    assert b"an earlier release started the services" in refused.stderr

    assert b"earlier release's" in stack.up().stderr
    assert stack.status()["state"] == "running"
    assert_survives_down_and_up(stack, sandbox)
    assert stack.api.run(sandbox, "cat /proc/sys/kernel/random/boot_id").stdout == boot_id
    [child] = stack.api.fork(sandbox, 1)
    stack.api.act(child, "stop")
    stack.api.act(child, "start")
    assert stack.api.run(child, "echo booted").stdout == b"booted\n"
