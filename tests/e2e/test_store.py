"""The store, as the files in its pool show it."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from harness import BIN_DIR, eventually, host
from harness.vms import Vm

MIB = 1 << 20


def store_dir(stack):
    return stack.pool_dir / "store"


def gauge(stack, name):
    lines = stack.metrics("store").splitlines()
    return next((float(line.split()[1]) for line in lines if line.startswith(f"{name} ")), 0)


def test_templates_and_snapshots_are_sealed_even_against_root(stack, sandbox):
    for kind in ("templates", "snapshots"):
        sealed = [path.parent for path in store_dir(stack).glob(f"{kind}/*/meta")]
        assert sealed
        for directory in sealed:
            with pytest.raises(OSError) as refusal:
                (directory / "meta").open("ab").close()
            assert refusal.value.errno == errno.EROFS


def test_disks_share_the_templates_blocks(stack, sandbox):
    [image] = store_dir(stack).glob("templates/*/rootfs.ext4")
    disk = store_dir(stack) / "vms" / Vm.of(stack, sandbox).id / "disk"
    usage = subprocess.run(
        ["btrfs", "filesystem", "du", "--raw", disk], capture_output=True, check=True, text=True
    )
    total, exclusive = map(int, usage.stdout.splitlines()[1].split()[:2])
    assert total - exclusive > 0.8 * image.stat().st_blocks * 512


def test_sandboxes_of_one_shape_map_one_memory_file(stack, sandbox):
    second = stack.api.create()
    try:
        # Each jail has a hard link to it.
        assert max(path.stat().st_nlink for path in store_dir(stack).glob("mapped/*")) >= 3
    finally:
        stack.api.delete(second)


def test_a_deleted_sandboxs_space_counts_as_free(stack):
    def free_bytes():
        return gauge(stack, "space_pool_free_bytes")

    sandbox = stack.api.create()
    fill = stack.api.run(sandbox, "yes | dd of=big bs=1M count=32 iflag=fullblock conv=fsync")
    assert fill.exit_code == 0, fill
    subprocess.run(["sync", "--file-system", stack.pool_dir], check=True)
    pool = os.statvfs(stack.pool_dir)
    stack.api.delete(sandbox)
    # Left alone, btrfs would not commit for 30 s.
    eventually(lambda: free_bytes() > pool.f_bavail * pool.f_frsize + 20 * MIB, timeout=20)


def test_a_restart_sweeps_leftovers_and_imports_nothing(stack, sandbox):
    assert stack.api.run(sandbox, "echo kept >file; sync").exit_code == 0
    # An import replaces these.
    records = [store_dir(stack) / "BOOT", store_dir(stack) / "names/seed.name"]
    inodes = [record.stat().st_ino for record in records]
    owner = store_dir(stack).stat()
    half_made = store_dir(stack) / "snapshots" / "half-made"
    subprocess.run(["btrfs", "--quiet", "subvolume", "create", half_made], check=True)
    os.chown(half_made, owner.st_uid, owner.st_gid)

    stack.kill("store")
    eventually(lambda: not half_made.exists())
    stack.wait_ready()
    eventually(lambda: gauge(stack, "space_pool_size_bytes"))
    assert [record.stat().st_ino for record in records] == inodes
    assert stack.api.run(sandbox, "cat file").stdout == b"kept\n"
    assert int(host.process_status(stack.pid("store"))["CapEff"], 16) == 0


def refusal_to_start(pool_dir, image_dir):
    result = subprocess.run(
        [BIN_DIR / "spaceport-store"],
        env={
            "SPACE_USER": "65534:65534",
            "SPACE_POOL_DIR": str(pool_dir),
            "SPACE_IMAGE_DIR": str(image_dir),
            "SPACE_OBJECT_DIR": str(image_dir / "objects"),
            "SPACE_STORE_ADDRESS": f"unix:{pool_dir}/store/rpc.sock",
        },
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1 and "Sanitizer:" not in result.stderr, result.stderr
    return result.stderr


@pytest.fixture
def other_pool(stack):
    """A directory on btrfs, for a store that never gets as far as making a subvolume."""
    path = stack.pool_dir / "other"
    (path / "store").mkdir(parents=True)
    yield path
    subprocess.run(["rm", "-r", path], check=True)


def test_a_later_format_is_refused(other_pool, tmp_path):
    (other_pool / "store/FORMAT").write_text("99\n")
    (other_pool / "store/FORMAT").chmod(0o644)
    assert "version 99 was written by a later release" in refusal_to_start(other_pool, tmp_path)
    assert sorted(os.listdir(other_pool / "store")) == ["FORMAT", "LOCK"]


def test_missing_images_come_with_their_remedy(other_pool, tmp_path):
    assert "deploy/guest/build-images" in refusal_to_start(other_pool, tmp_path)


def test_a_pool_that_is_not_btrfs_is_refused(tmp_path):
    assert "/proc is not on btrfs" in refusal_to_start(Path("/proc"), tmp_path)
