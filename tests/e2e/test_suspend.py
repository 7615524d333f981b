"""Suspend and wake through the public API lose nothing."""

import base64
import hashlib
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import RUNTIME
from harness.vms import Vm, assert_nothing_leaked

# Keeps all that it is fed in its heap and in three open files, none ever synced, and answers with
# the digest of each. All the while it counts on stdout.
WORKER = """
import hashlib, os, select, sys
heap, count = bytearray(), 0
files = [open(path, "w+b", 0) for path in ("disk", "/dev/shm/memory", "unlinked")]
os.unlink("unlinked")
requests, replies = (os.open(f"/dev/shm/{name}", os.O_RDWR) for name in ("requests", "replies"))
while True:
    count += 1
    print(count, flush=True)
    if not select.select([requests], [], [], 0.02)[0]:
        continue
    request = os.read(requests, 100).strip()
    if request == b"end":
        sys.exit(str(count))
    more = hashlib.shake_128(request).digest(int(sys.argv[1])) if request else b""
    heap += more
    for file in files:
        file.write(more)
    held = [heap, *(os.pread(file.fileno(), len(heap) + 1, 0) for file in files)]
    os.write(replies, " ".join(hashlib.md5(data).hexdigest() for data in held).encode() + b"\\n")
"""
FEED_BYTES = 128 << 10

# Rewrites files through the guest's cache and past it, and reads them back from the disk.
HEAVY_IO = """
head -c 8M /dev/urandom >/dev/shm/pattern
until [ -e /dev/shm/enough ]; do
    head -c 64 /dev/urandom | dd of=/dev/shm/pattern conv=notrunc status=none
    dd if=/dev/shm/pattern of=direct bs=256K oflag=direct conv=notrunc status=none &
    dd if=/dev/shm/pattern of=cached bs=256K conv=fsync status=none
    wait
    for file in direct cached; do
        dd if=$file bs=1M iflag=direct status=none | cmp - /dev/shm/pattern || exit 1
    done
    echo pass
done
"""


def output(api, sandbox, script, **fields):
    result = api.run(sandbox, script, **fields)
    assert result.exit_code == 0, result
    return result.stdout.decode()


def text_of(events, kind):
    chunks = (event.data["data_base64"] for event in events if event.type == kind)
    return b"".join(map(base64.b64decode, chunks)).decode()


def assert_clock_is_right(api, sandbox):
    """The guest's clock is set by a message, so it lags by as long as the wake took at most."""
    before = time.time()
    now = float(output(api, sandbox, "date +%s.%N"))
    assert before - 1 < now < time.time()


def run_rounds(api, sandbox, rounds):
    output(api, sandbox, "mkfifo /dev/shm/requests /dev/shm/replies")
    stream = api.events(api.command(sandbox, ["python3", "-c", WORKER, str(FEED_BYTES)]))
    fed = hashlib.md5()

    def ask(request):
        script = f"echo {request} >/dev/shm/requests; head -n 1 /dev/shm/replies"
        assert output(api, sandbox, script).split() == [fed.hexdigest()] * 4

    with stream, ThreadPoolExecutor(1) as thread:
        reading = thread.submit(list, stream)
        try:
            for _ in range(rounds):
                seed = os.urandom(8).hex()
                fed.update(hashlib.shake_128(seed.encode()).digest(FEED_BYTES))
                ask(seed)
                api.act(sandbox, "suspend")
                assert api.get(sandbox)["state"] == "suspended"
                api.act(sandbox, "wake")
                assert_clock_is_right(api, sandbox)
                ask("")
            output(api, sandbox, "echo end >/dev/shm/requests")
        except BaseException:
            api.delete(sandbox)
            raise
        events = reading.result()

    kinds = [event.type for event in events]
    assert kinds.count("process_started") == kinds.count("process_exited") == 1
    assert "resync_required" not in kinds
    counted = int(text_of(events, "stderr"))
    assert text_of(events, "stdout").split() == [str(n + 1) for n in range(counted)]
    from_disk = output(api, sandbox, "sync; dd if=disk bs=1M iflag=direct status=none | md5sum")
    assert from_disk.split()[0] == fed.hexdigest()


def test_rounds_keep_memory_disk_open_files_and_the_stream(stack, sandbox):
    run_rounds(stack.api, sandbox, 3)


@pytest.mark.slow
def test_25_rounds_leave_nothing_behind(stack, sandbox):
    run_rounds(stack.api, sandbox, 25)
    stack.api.delete(sandbox)
    assert_nothing_leaked(stack)


@pytest.mark.slow
def test_25_rounds_with_two_vcpus_under_heavy_io(stack):
    api = stack.api
    sandbox = api.create(resources={"vcpu": 2})
    with ThreadPoolExecutor(1) as thread:
        try:
            load = thread.submit(api.run, sandbox, HEAVY_IO)
            run_rounds(api, sandbox, 25)
            output(api, sandbox, "touch /dev/shm/enough")
            result = load.result()
            assert result.exit_code == 0 and result.stdout.count(b"pass") > 1, result
            assert output(api, sandbox, "nproc") == "2\n"
            assert "error" not in output(api, sandbox, "sudo dmesg -l err,crit,alert").lower()
        finally:
            api.delete(sandbox)


@pytest.mark.parametrize(("sleep", "wake"), [("pause", "resume"), ("suspend", "wake")])
def test_a_process_never_sees_the_time_at_which_it_slept(stack, sandbox, sleep, wake):
    api = stack.api
    # The largest step between two readings of the clock must be the whole sleep, in one piece.
    watcher = (
        "import os, time\n"
        "last, step = time.time(), (0, 0); print(flush=True)\n"
        "while not os.path.exists('/dev/shm/enough'):\n"
        "    time.sleep(0.005); now = time.time()\n"
        "    step = max(step, (now - last, now)); last = now\n"
        "print(*step)"
    )
    with api.events(api.command(sandbox, ["python3", "-c", watcher])) as stream:
        next(event for event in stream if event.type == "stdout")
        api.act(sandbox, sleep)
        time.sleep(2)
        woken_from = time.time()
        api.act(sandbox, wake)
        assert_clock_is_right(api, sandbox)
        output(api, sandbox, "touch /dev/shm/enough")
        step, first_reading = map(float, text_of(list(stream), "stdout").split())
    assert step >= 2 and first_reading >= woken_from


def test_a_flood_of_output_crosses_a_suspend_whole(stack, sandbox):
    api, lines = stack.api, 2_000_000
    with api.events(api.command(sandbox, ["seq", str(lines)])) as stream:
        # The reader stalls, so every buffer on the way is full when the VM goes.
        events = [next(stream) for _ in range(3)]
        api.act(sandbox, "suspend")
        api.act(sandbox, "wake")
        events += stream
    assert "resync_required" not in {event.type for event in events}
    whole = text_of(events, "stdout") == "".join(f"{n + 1}\n" for n in range(lines))
    assert whole


def restart_with(stack, **settings):
    stack.down()
    stack.settings.update(settings)
    stack.up()


@pytest.mark.slow
@pytest.mark.skipif(RUNTIME != "firecracker", reason="NOT RUN on QEMU, of which no copy is kept")
def test_a_sandbox_wakes_under_the_firecracker_that_suspended_it(new_stack, tmp_path):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    sandbox = stack.api.create()
    output(stack.api, sandbox, "echo kept >/dev/shm/note")
    stack.api.act(sandbox, "suspend")

    # The same programs, posing as a later release.
    (kept,) = stack.pool_dir.glob("vmm/[0-9]*")
    old, new = kept.name.encode(), re.sub(r"^1", "9", kept.name).encode()
    upgrade = {}
    for name in ("firecracker", "jailer"):
        (tmp_path / name).write_bytes((kept / name).read_bytes().replace(old, new))
        (tmp_path / name).chmod(0o755)
        upgrade[f"SPACE_{name.upper()}_BIN"] = tmp_path / name
    restart_with(stack, **upgrade)

    stack.api.act(sandbox, "wake")
    assert output(stack.api, sandbox, "cat /dev/shm/note") == "kept\n"
    for running, version in ((sandbox, old), (stack.api.create(), new)):
        assert version in (Vm.of(stack, running).root / "firecracker").read_bytes()
        stack.api.delete(running)


@pytest.mark.slow
@pytest.mark.skipif(RUNTIME == "firecracker", reason="NOT RUN on Firecracker, which is kept")
def test_a_sandbox_that_needs_another_qemu_says_so_and_its_disk_boots(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    sandbox = stack.api.create()
    output(stack.api, sandbox, "echo kept >note; sync")
    stack.api.act(sandbox, "suspend")

    # VMMs run as users of their own, who must be able to read it.
    later = stack.dir / "later-qemu"
    later.write_text(
        '#!/bin/bash\n[ "$1" = --version ] && exec echo "QEMU emulator version 99.0.0"\n'
        f'exec {shutil.which("qemu-system-x86_64")} "$@"\n'
    )
    later.chmod(0o755)
    stack.dir.parent.chmod(0o711)
    restart_with(stack, SPACE_QEMU_BIN=later)

    failure = str(stack.api.attempt(sandbox, "wake"))
    assert "snapshot_not_restorable" in failure and "99.0.0" in failure
    assert stack.api.get(sandbox)["state"] == "suspended"
    # A stop would have to wake it first, to flush what it has cached.
    stack.api.act(sandbox, "kill")
    stack.api.act(sandbox, "start")
    assert output(stack.api, sandbox, "cat note") == "kept\n"
    stack.api.delete(sandbox)
