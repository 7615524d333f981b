"""What commands and their output do in a real guest, seen through the public API."""

import base64
import hashlib
import itertools
import os
import random
import re
import time
import uuid
from pathlib import Path

import pytest

from harness import eventually

MIB = 1 << 20
# The agent's limits, from docs/guest.md.
LOG_BYTES = 8 * MIB
RECORDS_KEPT = 128


class Guest:
    def __init__(self, stack, sandbox_id):
        self.api = stack.api
        self.id = sandbox_id
        self.path = f"/v1/sandboxes/{sandbox_id}"

    def run(self, command, **fields):
        return self.api.run(self.id, command, **fields)

    def text(self, command, **fields):
        result = self.run(command, **fields)
        assert (result.exit_code, result.stderr) == (0, b""), result
        return result.stdout.decode().strip()

    def command(self, script, **fields):
        return self.api.command(self.id, ["sh", "-c", script], **fields)

    def start(self, script):
        """Starts a script, and leaves it with no reader once it has written something."""
        handle = self.command(script)
        with self.api.events(handle) as stream:
            next(event for event in stream if event.type == "stdout")
        return handle

    def process(self, handle):
        return self.api.request("GET", f"{self.path}/processes/{handle['process_id']}")

    def act(self, handle, action, **body):
        path = f"{self.path}/processes/{handle['process_id']}:{action}"
        self.api.request("POST", path, body).expect(200)

    def exit_of(self, handle):
        with self.api.events(handle) as stream:
            return Transcript(stream).exited

    def count(self, command_line):
        return int(self.run(["pgrep", "-cfx", command_line]).stdout)


class Transcript:
    """What a reader has received, over one or more connections."""

    def __init__(self, events=()):
        self.stdout = bytearray()
        self.seqs = []
        self.resyncs = []
        self.last_id = None
        self.exited = None
        self.read(events)

    def read(self, events, until_bytes=None):
        for event in events:
            self.last_id = event.id or self.last_id
            if event.type == "stdout":
                self.stdout += base64.b64decode(event.data["data_base64"])
                self.seqs.append(event.data["seq"])
            elif event.type == "resync_required":
                self.resyncs.append((event.data["reason"], len(self.stdout)))
            elif event.type == "process_exited":
                self.exited = event.data
            if until_bytes is not None and len(self.stdout) >= until_bytes:
                return

    def assert_complete(self, mib):
        assert self.resyncs == []
        assert self.seqs == list(range(1, len(self.seqs) + 1))
        assert digest(self.stdout) == digest(noise(mib))
        assert (self.exited["exit_code"], self.exited["output_truncated"]) == (0, False)


def digest(data):
    return len(data), hashlib.sha256(data).hexdigest()


def noise(mib):
    block = random.Random(1).randbytes(MIB - 4)
    return b"".join(i.to_bytes(4, "big") + block for i in range(mib))


def write_noise(mib):
    """A script that writes noise(mib)."""
    return f"""python3 -c 'import random, sys
block = random.Random(1).randbytes({MIB} - 4)
for i in range({mib}): sys.stdout.buffer.write(i.to_bytes(4, "big") + block)'"""


@pytest.fixture
def guest(stack, sandbox):
    return Guest(stack, sandbox)


@pytest.fixture
def new_guest(stack):
    made = []

    def make(**fields):
        made.append(Guest(stack, stack.api.create(**fields)))
        return made[-1]

    yield make
    for guest in made:
        stack.api.delete(guest.id)


# Commands


def test_python_runs_on_the_guests_own_kernel(guest):
    assert guest.text(["python3", "-c", "print(6*7)"]) == "42"
    assert guest.text(["cat", "/proc/version"]) != Path("/proc/version").read_text().strip()
    assert guest.text(["uname", "-r"]).endswith("-cloud-amd64")


def test_seed_has_its_tools_and_nothing_of_the_host(guest):
    guest.text("for p in bash curl git pip ps python sudo; do command -v $p || exit; done")
    assert guest.text("tput -T xterm-256color colors") == "256"
    assert guest.text("ls /sys/class/net").split() == ["eth0", "lo"]
    assert guest.text(["cat", "/etc/resolv.conf"]) == "nameserver 10.11.0.1"
    guest.text("! grep -ri proxy /etc/apt/apt.conf.d")


def test_exit_codes_and_both_streams_come_through(guest):
    for code in (0, 1, 124, 255):
        result = guest.run(f"echo out; echo err >&2; echo more >/dev/stderr; exit {code}")
        assert (result.stdout, result.stderr) == (b"out\n", b"err\nmore\n")
        assert (result.status, result.exit_code) == ("exited", code)
        assert result.exited["oom_killed"] is False


def test_arguments_arrive_untouched(guest):
    arguments = ["", "a b", "$HOME", "'\"\\", "\n", "é☃", "x" * 100_000]
    result = guest.run(["printf", "%s\\0", *arguments])
    assert result.stdout.decode().split("\0")[:-1] == arguments


def test_a_command_starts_clean(guest):
    trust = ("=/etc/ssl/certs/ca-certificates.crt", "/spaceport/ca.pem", "/truststore.p12")
    variables = [line for line in guest.text(["env"]).splitlines() if not line.endswith(trust)]
    assert dict(line.split("=", 1) for line in variables) == {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": "/home/user",
        "USER": "user",
        "LOGNAME": "user",
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
    }
    lines = guest.text(["cat", "/proc/self/status"]).splitlines()
    status = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
    assert [int(status[mask], 16) for mask in ("SigBlk", "SigIgn", "CapEff")] == [0, 0, 0]
    assert (status["Umask"], status["NSsid"]) == ("0022", status["Pid"])
    # The fourth is the directory that ls is reading.
    assert guest.text(["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]
    assert guest.text(["cat"]) == ""


def test_cwd_env_and_user(new_guest):
    guest = new_guest(env={"A": "sandbox", "B": "sandbox"})
    assert guest.text('echo "$A $B $HOME"', env={"B": "own", "HOME": "/x"}) == "sandbox own /x"
    assert guest.text("pwd; id -Gn; mkdir sub").split() == ["/home/user", "user", "sudo"]
    assert guest.text(["pwd"], cwd="/tmp") == "/tmp"
    assert guest.text(["pwd"], cwd="sub") == "/home/user/sub"
    assert guest.text("id -u; pwd", user="root").split() == ["0", "/root"]
    assert guest.text("id -u; echo $USER", user="0").split() == ["0", "root"]
    assert guest.text("id -u; pwd", user="nobody").split() == ["65534", "/"]
    assert guest.text(["sudo", "id", "-u"]) == "0"


def test_a_command_that_cannot_start_is_an_error_that_names_the_cause(guest):
    guest.text("echo junk >junk; chmod +x junk")
    for argv, fields, status, cause in [
        (["no-such-program"], {}, 404, "no-such-program"),
        (["true"], {"env": {"PATH": "/nowhere"}}, 404, "not found in PATH"),
        (["true"], {"cwd": "/no/such/place"}, 404, "/no/such/place"),
        (["true"], {"cwd": "/root"}, 403, "/root"),
        (["/etc/passwd"], {}, 403, "Permission denied"),
        (["true"], {"user": "stranger"}, 400, "stranger"),
        (["./junk"], {}, 400, "Exec format error"),
        (["true", "x" * 200_000], {}, 400, "too long"),
    ]:
        with pytest.raises(AssertionError, match=f"cannot attach: {status} .*{re.escape(cause)}"):
            guest.run(argv, **fields)
    assert guest.text("echo fine") == "fine"


def test_signals_reach_the_process_group(guest):
    result = guest.run("kill -SEGV $$")
    assert (result.status, result.exit_code) == ("signaled", 139)

    # The shell runs its trap only once its child, which is signalled too, has ended.
    handle = guest.start("trap 'exit 7' USR1; sh -c 'echo ready; exec sleep 600'")
    guest.act(handle, "signal", signal=10)
    assert guest.exit_of(handle)["exit_code"] == 7


TREE = "sleep 601 & (setsid sleep 601 &); sudo setsid -f sleep 601; echo ready"


def test_kill_ends_the_whole_tree_and_no_other(guest):
    guest.start("echo ready; sleep 602")
    handle = guest.start(f"{TREE}; wait")
    eventually(lambda: guest.count("sleep 601") == 3)
    guest.act(handle, "kill")
    exited = guest.exit_of(handle)
    assert (exited["status"], exited["exit_code"], exited["oom_killed"]) == ("signaled", 137, False)
    eventually(lambda: guest.count("sleep 601") == 0)
    assert guest.count("sleep 602") == 1


def test_a_timeout_ends_the_whole_tree(guest):
    result = guest.run("trap '' TERM; (setsid sleep 601 &); echo ready; sleep 601", timeout="2s")
    assert (result.status, result.exit_code, result.stdout) == ("timed_out", 124, b"ready\n")
    eventually(lambda: guest.count("sleep 601") == 0)
    assert guest.run("exit 3", timeout="1h").exit_code == 3


def test_background_children_outlive_their_command_and_may_write(guest):
    # Far more than a pipe holds, written only after the command has ended.
    handle = guest.command(
        "(until [ -e go ]; do sleep 0.1; done; head -c 3000000 /dev/zero && exec sleep 603) &"
        "echo started"
    )
    with guest.api.events(handle) as stream:
        assert Transcript(stream).stdout == b"started\n"
    guest.text("touch go")
    eventually(lambda: guest.count("sleep 603") == 1)
    with guest.api.events(handle) as stream:
        assert Transcript(stream).stdout == b"started\n"

    guest.act(handle, "kill")
    eventually(lambda: guest.count("sleep 603") == 0)
    eventually(lambda: "Z" not in guest.text("ps -eo stat="))
    # Only the cgroup of the command that looks, and the one made ahead, remain.
    eventually(lambda: int(guest.text("set -- /sys/fs/cgroup/workload/*/; echo $#")) <= 2)


def test_a_child_that_never_stops_writing_does_not_delay_the_exit(guest):
    assert guest.run("yes & exit 5").exit_code == 5


def test_running_out_of_memory_kills_the_command_alone(new_guest):
    guest = new_guest(resources={"memory_mib": 128})
    bystander = guest.start("echo ready; sleep 600")
    # Small steps, which the kernel alone would answer by thrashing.
    result = guest.run(["python3", "-c", "a = []\nwhile True: a.append(bytearray(30000))"])
    assert (result.exit_code, result.exited["oom_killed"]) == (137, True)
    assert "exit_code" not in guest.process(bystander).expect(200)


def test_the_agent_outlasts_what_root_does_to_its_files(guest):
    guest.text("rm /etc/group; mkfifo /etc/group; kill -9 1; kill -STOP 1", user="root")
    assert guest.text("id -G") == "1000"
    guest.text("rm /etc/passwd; ln -s /dev/zero /etc/passwd", user="root")
    assert guest.text("id -u", user="root") == "0"


def test_kernel_modules_load_on_demand(guest):
    script = """mkdir a b w m && mount -t overlay none -o lowerdir=a,upperdir=b,workdir=w m &&
        true </dev/fuse && true </dev/net/tun && python3 -c '
import fcntl, socket, struct
SIOCBRADDBR, NETLINK_NETFILTER, NFT_MSG_GETGEN = 0x89A0, 12, 0xA10
fcntl.ioctl(socket.socket(), SIOCBRADDBR, b"br0")
netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER)
netlink.send(struct.pack("IHHIII", 20, NFT_MSG_GETGEN, 1, 0, 0, 0))' &&
        cut -d' ' -f1 /proc/modules"""
    assert {"overlay", "tun", "bridge", "nf_tables"} <= set(guest.text(script, user="root").split())


# Output


def test_output_of_a_process_that_exits_at_once_is_complete(guest):
    for size in (0, 1, 4096, 65535, 65536, 65537, 300_000):
        assert guest.run(["head", "-c", str(size), "/dev/zero"]).stdout == bytes(size)


def test_binary_output_on_both_streams_is_exact(guest):
    result = guest.run(f"{write_noise(3)} | tee /dev/stderr")
    assert digest(result.stdout) == digest(result.stderr) == digest(noise(3))
    seqs = [event.data["seq"] for event in result.events if event.type in ("stdout", "stderr")]
    assert seqs == list(range(1, len(seqs) + 1))


def test_a_slow_reader_slows_the_process_and_misses_nothing(guest):
    handle = guest.command(f"{write_noise(40)}")
    transcript = Transcript()
    with guest.api.events(handle) as stream:
        transcript.read(stream, until_bytes=1)
        wait_until_blocked(guest, "python3")
        transcript.read(stream)
    transcript.assert_complete(40)


def wait_until_blocked(guest, program):
    """Returns how much the program had written when it came to rest."""
    written = [None]

    def at_rest():
        time.sleep(0.5)
        written.append(guest.text(f"grep wchar /proc/$(pgrep -x {program})/io"))
        return written[-1] == written[-2]

    eventually(at_rest)
    return int(written[-1].split()[1])


def test_a_reader_that_drops_resumes_with_no_gap(guest):
    handle = guest.command(write_noise(24))
    transcript = Transcript()
    for until_bytes in (1, 2 * MIB, 9 * MIB, 10 * MIB, None):
        with guest.api.events(handle, transcript.last_id) as stream:
            transcript.read(stream, until_bytes)
        time.sleep(0.5)
    transcript.assert_complete(24)


def test_a_reader_that_stalls_and_then_drops_resumes_with_no_gap(guest):
    """All that was on its way to the reader is lost, and must still be in the guest."""
    handle = guest.command(write_noise(24))
    transcript = Transcript()
    with guest.api.events(handle) as stream:
        transcript.read(stream, until_bytes=MIB)
        wait_until_blocked(guest, "python3")
    with guest.api.events(handle, transcript.last_id) as stream:
        transcript.read(stream)
    transcript.assert_complete(24)


def test_a_stalled_reader_holds_up_no_other(guest):
    handle = guest.command(f"until [ -e go ]; do sleep 0.1; done; {write_noise(32)}")
    with guest.api.events(handle) as stalled, guest.api.events(handle) as fast:
        guest.text("touch go")
        Transcript(fast).assert_complete(32)
        late = Transcript(stalled)

    assert {reason for reason, _ in late.resyncs} == {"cursor_out_of_window"}
    head, tail = late.stdout[: late.resyncs[0][1]], late.stdout[late.resyncs[-1][1] :]
    assert noise(32).startswith(head) and noise(32).endswith(tail)
    assert LOG_BYTES - MIB < len(tail) <= LOG_BYTES
    assert late.exited["output_truncated"] is True


def test_with_no_reader_the_process_runs_on_and_the_latest_output_is_kept(guest):
    handle = guest.start(write_noise(24))
    eventually(lambda: guest.process(handle).expect(200).get("exit_code") == 0, timeout=90)
    with guest.api.events(handle) as stream:
        transcript = Transcript(stream)
    assert transcript.resyncs == [("cursor_out_of_window", 0)]
    assert LOG_BYTES - MIB < len(transcript.stdout) <= LOG_BYTES
    assert noise(24).endswith(transcript.stdout)
    assert transcript.exited["output_truncated"] is True


def test_a_cursor_beyond_the_end_replays_from_the_start(guest):
    longer = guest.run("head -c 300000 /dev/zero")
    cursor = [event.id for event in longer.events if event.id][-1]
    handle = guest.start("echo only")
    with guest.api.events(handle, cursor) as stream:
        transcript = Transcript(stream)
    assert (transcript.resyncs, transcript.stdout) == ([("cursor_out_of_window", 0)], b"only\n")


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_services_do_not_grow_with_output(new_stack):
    # By default AddressSanitizer holds on to 256 MiB of freed memory.
    options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1"
    stack = new_stack(env={"ASAN_OPTIONS": options, "SPACE_WARM_POOL_SIZE": 0})
    guest = Guest(stack, stack.api.create())
    pids = [stack.pid("api"), stack.pid("vm-manager")]
    handle = guest.command("cat /dev/zero")

    with guest.api.events(handle) as stalled, guest.api.events(handle) as stream:
        Transcript().read(stream, until_bytes=16 * MIB)
        before = [resident_bytes(pid) for pid in pids]
        Transcript().read(stream, until_bytes=64 * MIB)
        wait_until_blocked(guest, "cat")
        growth = [resident_bytes(pid) - size for pid, size in zip(pids, before, strict=True)]
        assert any(event.type == "stdout" for event in itertools.islice(stalled, 5))
    assert max(growth) < 12 * MIB


def test_finished_commands_are_kept_until_newer_ones_evict_them(guest):
    first = guest.command("echo ran >>log; echo kept; exit 9")
    running = guest.start("echo ready; sleep 600")
    assert guest.exit_of(first)["exit_code"] == 9
    for _ in range(RECORDS_KEPT - 2):
        guest.run(["true"])
    with guest.api.events(first) as stream:
        assert Transcript(stream).stdout == b"kept\n"

    guest.run(["true"])
    assert guest.process(first).status == 404
    assert guest.process(running).status == 200
    with pytest.raises(AssertionError, match="cannot attach: 404"):
        guest.api.events(first)
    assert guest.text("cat log") == "ran"


# A new sandbox


def test_a_new_sandbox_has_the_right_clock(new_guest):
    # However long its VM has waited in the pool, or its snapshot on the disk.
    time.sleep(2)
    guest = new_guest()
    before = time.time()
    now = float(guest.text(["date", "+%s.%N"]))
    assert before - 1 < now < time.time() + 1


def test_sandboxes_share_no_randomness_name_or_file(new_guest):
    probe = """head -c 16 /dev/urandom | od -An -tx1 | tr -d ' '; hostname; cat /etc/machine-id"""
    marker = uuid.uuid4().hex
    files = " ".join(f"{place}/{marker}" for place in ("/home/user", "/etc", "/dev/shm", "/run"))
    seen = []
    # More than the pool holds, so that some are restored for the occasion.
    for _ in range(6):
        guest = new_guest()
        _, hostname, machine_id = facts = guest.text(probe).split()
        seen += facts
        assert re.fullmatch("[0-9a-f]{32}", machine_id)
        assert guest.text("cat /etc/hostname") == hostname
        assert guest.text(f"getent hosts {hostname}").startswith("127.0.1.1")
        assert guest.run(f"ls {files}").stdout == b""
        guest.text(f"touch {files}; sync", user="root")
    assert len(set(seen)) == len(seen)


def test_a_new_sandbox_shows_no_trace_of_its_warming(guest):
    assert guest.api.request("GET", f"{guest.path}/processes").expect(200)["data"] == []
    assert guest.text("ls -A /tmp ~ | grep -v ':$'").split() == [
        ".bash_logout",
        ".bashrc",
        ".profile",
    ]


def disk_gib(guest):
    return int(guest.text("df --output=size -B1 / | tail -n 1")) / (1 << 30)


def test_the_default_size(guest):
    assert 7.5 < disk_gib(guest) <= 8
    assert guest.text("nproc") == "1"


def test_a_sandbox_has_the_size_it_asked_for(new_guest):
    guest = new_guest(resources={"vcpu": 2, "memory_mib": 1024, "disk_mib": 131072})
    assert 125 < disk_gib(guest) <= 128
    assert guest.text("nproc") == "2"
    assert 900 < int(guest.text("awk '/MemTotal/ { print $2 }' /proc/meminfo")) / 1024 <= 1024
    # Huge pages would make every first write cost the host 2 MiB.
    assert "[madvise]" in guest.text("cat /sys/kernel/mm/transparent_hugepage/enabled")
