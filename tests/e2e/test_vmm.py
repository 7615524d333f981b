"""What a VMM can reach and what it costs, read from /proc; and how its end is reported."""

import json
import os
import signal
import stat
from pathlib import Path

import pytest

from conftest import managed_stack
from harness import RUNTIME, eventually
from harness.host import process_status
from harness.vms import Vm, assert_nothing_leaked, metric

PRIVATE_MAX_MIB = 18


def needs_firecracker(why):
    return pytest.mark.skipif(RUNTIME != "firecracker", reason=f"NOT RUN on QEMU: {why}")


def test_a_sandbox_reports_the_runtime_that_it_has(stack, sandbox):
    assert stack.api.request("GET", f"/v1/sandboxes/{sandbox}").json["runtime"] == RUNTIME
    program = (Vm.of(stack, sandbox).proc / "exe").readlink().name
    assert program == ("firecracker" if RUNTIME == "firecracker" else "qemu-system-x86_64")


def test_the_vmm_has_no_privilege_and_a_user_of_its_own(stack, sandbox):
    vm = Vm.of(stack, sandbox)
    for thread in (vm.proc / "task").iterdir():
        status = process_status(int(thread.name))
        # KVM's own worker shows as a thread of the VMM, and never leaves the kernel.
        if not status or status["Name"].startswith("kvm-"):
            continue
        assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapInh", "CapAmb")} == {0}
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1"), status["Name"]
        uid = str(stack.uid_base + 16384 + vm.slot)
        assert status["Uid"].split() == status["Gid"].split() == [uid] * 4
        assert status["Groups"] in ("", uid)

    sharers = [
        pid for pid in stack.processes() if process_status(pid).get("Uid", "").startswith(uid)
    ]
    assert sharers == [vm.pid]
    assert int(process_status(vm.pid)["PPid"]) != stack.pid("vm-manager")


def test_the_vmm_sees_only_its_own_taps_and_processes(stack, sandbox):
    vm = Vm.of(stack, sandbox)
    lines = (vm.proc / "net/dev").read_text().splitlines()[2:]
    assert {line.split(":")[0].strip() for line in lines} == {"lo", "tap-data", "tap-control"}
    assert (vm.proc / "ns/net").stat().st_ino == (stack.run_dir / f"slots/{vm.slot}").stat().st_ino
    for kind in ("pid", "ipc", "uts"):
        assert (vm.proc / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
    assert (vm.proc / "environ").read_bytes() == b""


@needs_firecracker("QEMU needs the host's libraries, so it is not confined to its jail")
def test_the_vmm_sees_only_its_own_files(stack, sandbox):
    vm = Vm.of(stack, sandbox)
    root = vm.proc / "root"
    files = {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}
    assert files - {"dev/userfaultfd"} == {
        *("disk", "memory", "state", "mapped-memory", "drive0", "drive1", "drive2", "drive3"),
        *("firecracker", "firecracker.pid", "vmm.sock", "dev/kvm", "dev/net/tun", "dev/urandom"),
    }
    assert len((vm.proc / "mountinfo").read_text().splitlines()) == 1

    # The one file that it shares is not its to change.
    shared = (root / "mapped-memory").stat()
    assert stat.S_IMODE(shared.st_mode) == 0o444
    assert shared.st_uid != (root / "disk").stat().st_uid

    own = {(root / name).stat().st_ino for name in files}
    for descriptor in (vm.proc / "fd").iterdir():
        opened = descriptor.stat()
        assert not stat.S_ISDIR(opened.st_mode)
        if stat.S_ISREG(opened.st_mode) and not str(descriptor.readlink()).startswith("anon_inode"):
            assert opened.st_ino in own, descriptor.readlink()


@pytest.fixture(scope="class")
def twenty(first_stack):
    """Idle sandboxes that have each run a command."""
    with managed_stack({"SPACE_NODE_MEMORY_MIB": 20 * 512, "SPACE_WARM_POOL_SIZE": 0}) as stack:
        stack.copy_from(first_stack)
        stack.up()
        sandboxes = []
        for _ in range(20):
            sandboxes.append(stack.api.create())
            assert stack.api.run(sandboxes[-1], "echo hi").stdout == b"hi\n"
        yield [Vm.of(stack, sandbox) for sandbox in sandboxes]


class TestTwentySandboxes:
    def test_share_one_memory_files_page_cache(self, twenty):
        assert len({(vm.root / "mapped-memory").stat().st_ino for vm in twenty}) == 1
        for vm in twenty:
            rss, pss, written = (
                vm.memory_kib(field, "/mapped-memory") for field in ("Rss", "Pss", "Anonymous")
            )
            # Of the pages that it has only read, each VM is charged about a twentieth.
            assert rss - written > 1024
            assert pss - written < (rss - written) / 8

    @needs_firecracker("QEMU's translated code alone is larger")
    def test_cost_little_private_memory(self, twenty):
        def private_mib(vm):
            """The VMM's private pages, guest memory among them, and the kernel's for it."""
            kernel = int(vm.cgroup("memory", "memory.stat").partition("\nkernel ")[2].split()[0])
            pages = vm.memory_kib("Private_Dirty") + vm.memory_kib("Private_Clean")
            return pages / 1024, kernel / (1 << 20)

        costs = [private_mib(vm) for vm in twenty]
        print(f"private pages and kernel memory, MiB: least {min(costs)}, most {max(costs)}")
        assert max(map(sum, costs)) < PRIVATE_MAX_MIB


def failure_of(stack, sandbox):
    def failed():
        record = stack.api.request("GET", f"/v1/sandboxes/{sandbox}").json
        return record if record["state"] == "failed" else None

    record = eventually(failed, 120)
    assert record["failure_code"] == "runtime_failure"
    assert stack.api.request(
        "POST", f"/v1/sandboxes/{sandbox}/commands", {"command": ["true"]}
    ).expect(409)
    assert_nothing_leaked(stack)
    stack.api.delete(sandbox)
    assert stack.api.request("GET", f"/v1/sandboxes/{sandbox}").status == 404
    assert_nothing_leaked(stack)
    return json.dumps(record)


def test_a_guest_that_panics_fails_with_the_reason(stack, sandbox):
    crash = "(sleep 1; echo c >/proc/sysrq-trigger) >/dev/null 2>&1 &"
    stack.api.run(sandbox, crash, user="root")
    assert "Kernel panic - not syncing: sysrq triggered crash" in failure_of(stack, sandbox)


@pytest.mark.slow
def test_a_kernel_patches_code_that_its_other_vcpus_are_running(stack):
    # Each change of this switch rewrites jumps in the scheduler.
    script = """
        for _ in 1 2 3; do timeout 90 sh -c 'while :; do /bin/true; done' & done
        while ((SECONDS < 90)); do
            echo $((++changes % 2)) >/proc/sys/kernel/sched_schedstats || exit
        done
        wait $!
        echo $? $changes
    """
    sandbox = stack.api.create(resources={"vcpu": 3})
    try:
        result = stack.api.run(sandbox, ["bash", "-c", script], user="root")
        assert result.exit_code == 0, result
        load_status, changes = map(int, result.stdout.split())
        assert load_status == 124 and changes > 10
        # The race can be missed.
        if RUNTIME == "qemu":
            assert b"thread=single" in (Vm.of(stack, sandbox).proc / "cmdline").read_bytes()
    finally:
        stack.api.delete(sandbox)


def test_a_killed_vmm_fails_its_sandbox_and_ends_its_streams(stack, sandbox):
    with stack.api.events(stack.api.command(sandbox, ["sleep", "1000"])) as stream:
        assert [next(stream).type, next(stream).type] == ["attached", "process_started"]
        os.kill(Vm.of(stack, sandbox).pid, signal.SIGKILL)
        assert "error" in [event.type for event in stream]
    assert "the VMM was killed" in failure_of(stack, sandbox)


def vmms(stack):
    processes = stack.processes().items()
    return [pid for pid, name in processes if name.startswith(("qemu-system", "firecracker"))]


def test_a_dead_warm_vm_is_not_handed_out(stack):
    assert_nothing_leaked(stack)
    for pid in vmms(stack):
        os.kill(pid, signal.SIGKILL)
    sandbox = stack.api.create()
    assert stack.api.run(sandbox, "echo hi").stdout == b"hi\n"
    stack.api.delete(sandbox)
    assert_nothing_leaked(stack)


@pytest.mark.slow
def test_a_hung_warm_vm_is_replaced(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 1})
    eventually(lambda: metric(stack, "vm-manager", "space_warm_vms") == 1)
    assert_nothing_leaked(stack)
    [hung] = vmms(stack)
    os.kill(hung, signal.SIGSTOP)
    eventually(lambda: hung not in vmms(stack), 90)
    eventually(lambda: metric(stack, "vm-manager", "space_warm_vms") == 1)
    assert_nothing_leaked(stack)

    def spares_used():
        return metric(stack, "vm-manager", 'space_agent_connections_total{kind="spare"}')

    # One that answers stays, and each check finds a spare again.
    sound, before = vmms(stack), spares_used()
    eventually(lambda: spares_used() >= before + 3, 150)
    assert vmms(stack) == sound
    assert stack.api.run(stack.api.create(), "echo hi").stdout == b"hi\n"


def test_a_flooded_console_fills_nothing_on_the_host(stack, sandbox):
    vm = Vm.of(stack, sandbox)

    def stored_bytes():
        files = [*(stack.dir / "logs").iterdir(), *vm.root.parent.rglob("*")]
        return sum(path.stat().st_size for path in files if path.is_file())

    before = stored_bytes()
    flood = "yes flood | head -c 150000 >/dev/ttyS0 && echo written"
    assert stack.api.run(sandbox, flood, user="root").stdout == b"written\n"
    assert stored_bytes() - before < 50000
    assert "flood" not in stack.log("vm-manager")


@needs_firecracker("QEMU's guests have no entropy device; the agent seeds them")
def test_the_guest_has_an_entropy_device(stack, sandbox):
    script = "cat /sys/class/misc/hw_random/rng_current; head -c 32 /dev/hwrng | wc -c"
    assert stack.api.run(sandbox, script, user="root").stdout == b"virtio_rng.0\n32\n"


@needs_firecracker("discarding a page of QEMU's private mapping would bring old contents back")
def test_memory_that_the_guest_frees_returns_to_the_host(stack, sandbox):
    vm = Vm.of(stack, sandbox)
    stack.api.run(sandbox, "head -c 128M /dev/zero >/dev/shm/ballast")
    full = vm.memory_kib("Anonymous")
    assert full > 128 * 1024
    stack.api.run(sandbox, "rm /dev/shm/ballast")
    eventually(lambda: vm.memory_kib("Anonymous") < full - 96 * 1024, 120)
