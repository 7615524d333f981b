"""Live forks through the public API."""

import base64
import contextlib

import pytest

from harness.vms import assert_nothing_leaked

# Holds a value in its heap. Given the next, it answers with the last and bytes from the kernel.
HOLDER = """
import os
held = "parent"
print(flush=True)
while True:
    with open("/dev/shm/requests") as requests:
        value = requests.read().strip()
    with open("/dev/shm/replies", "w") as replies:
        print(held, os.getpid(), os.urandom(16).hex(), file=replies)
    print(value, flush=True)
    held = value
"""
# Memory; the disk behind the guest's cache; a write that is not synced.
PLACES = "/dev/shm/note synced unsynced"


@pytest.fixture
def family(stack):
    """The sandboxes to delete afterwards."""
    members = []
    yield members
    for member in members:
        stack.api.delete(member)


def words(api, sandbox, script):
    result = api.run(sandbox, script)
    assert result.exit_code == 0, result
    return result.stdout.decode().split()


def swap(api, sandbox, value):
    """What the holder had, its pid, and its random bytes."""
    return words(api, sandbox, f"echo {value} >/dev/shm/requests; cat /dev/shm/replies")


def write(api, sandbox, value):
    words(api, sandbox, f"echo {value} >synced; sync; echo {value} | tee /dev/shm/note unsynced")


def read(api, sandbox):
    script = f"sync; echo 1 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cat {PLACES}"
    return set(words(api, sandbox, script))


def start_holder(api, sandbox):
    words(api, sandbox, "mkfifo /dev/shm/requests /dev/shm/replies")
    handle = api.command(sandbox, ["python3", "-c", HOLDER])
    with api.events(handle) as stream:
        next(event for event in stream if event.type == "stdout")
    return handle["process_id"]


def test_children_start_alike_then_differ_and_outlive_their_ancestors(stack, sandbox, family):
    api = stack.api
    start_holder(api, sandbox)
    write(api, sandbox, "parent")
    family += api.fork(sandbox, 2)
    everyone = [sandbox, *family]
    assert [api.get(child)["parent_id"] for child in family] == [sandbox] * 2

    # The first thing that each does after the fork, in a process that was already running.
    held, pids, randoms = zip(*(swap(api, member, member) for member in everyone), strict=True)
    assert set(held) == {"parent"} and len(set(pids)) == 1 and len(set(randoms)) == 3
    identities = [words(api, member, "hostname; cat /etc/machine-id") for member in everyone]
    assert len({word for identity in identities for word in identity}) == 6

    for member in everyone:
        assert read(api, member) == {"parent"}
        write(api, member, member)
    for member in everyone:
        assert read(api, member) == {member}

    first, second = family
    (grandchild,) = api.fork(first)
    family.append(grandchild)
    api.delete(sandbox)
    api.delete(first)
    for survivor, value in ((second, second), (grandchild, first)):
        identity = words(api, survivor, "hostname; cat /etc/machine-id")
        api.act(survivor, "suspend")
        api.act(survivor, "wake")
        assert words(api, survivor, "hostname; cat /etc/machine-id") == identity
        assert swap(api, survivor, "last")[0] == value
        assert read(api, survivor) == {value}


def test_an_inherited_process_streams_in_each_sandbox_apart(stack, sandbox, family):
    api = stack.api
    process_id = start_holder(api, sandbox)
    swap(api, sandbox, "before")
    family += api.fork(sandbox)
    for member in (sandbox, *family):
        swap(api, member, member)
    for member in (sandbox, *family):
        seen = b""
        with api.events(api.attach(member, process_id)) as stream:
            while seen.count(b"\n") < 3:
                event = next(stream)
                seen += base64.b64decode(
                    event.data["data_base64"] if event.type == "stdout" else ""
                )
        assert seen.decode().split() == ["before", member]


def test_an_idle_guest_stops_its_timer(stack, sandbox):
    """One that ticks costs QEMU 3% of a core, so a hundred children would overload a small host."""
    assert words(stack.api, sandbox, "sudo grep -m1 '[.]nohz' /proc/timer_list")[-1] == "1"


@pytest.mark.slow
def test_a_hundred_children_at_once(new_stack):
    stack = new_stack({"SPACE_NODE_MEMORY_MIB": 32768, "SPACE_WARM_POOL_SIZE": 0})
    api = stack.api
    parent = api.create(resources={"memory_mib": 128})
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(api.delete, parent)
        words(api, parent, "echo inherited >/dev/shm/note")
        accepted = api.submit(parent, "fork", {"count": 100}).expect(202)
        record = api.wait(accepted["operation_id"], 900)
        assert record["state"] == "succeeded", record
        children = [child["sandbox_id"] for child in record["result"]["results"]]
        for child in children:
            cleanup.callback(api.delete, child)
        script = "cat /dev/shm/note /etc/hostname /etc/machine-id /proc/sys/kernel/random/uuid"
        seen = [words(api, child, script) for child in children]
        assert [len(set(column)) for column in zip(*seen, strict=True)] == [1, 100, 100, 100]
    assert_nothing_leaked(stack)
