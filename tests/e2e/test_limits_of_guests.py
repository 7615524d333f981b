"""The limits that a guest's agent and kernel keep, in a sandbox of the default size."""

import base64
import contextlib
import json
import re
import socket
import time

import pytest
from websockets.exceptions import ConnectionClosed

from api_support import attach
from cli_support import running
from e2b_envd_support import Envd
from files_support import Files
from limits_support import KIB, MIB, Caps, assert_refused, flood
from ports_support import ECHO, TIMEOUT_S, session_door, start_server
from terminals_support import attached, terminal

pytestmark = pytest.mark.slow

DEEP = "/dev/shm/deep" + f"/{'d' * 251}" * 15  # 3,793 bytes
THREADS = """
import _thread, time
_thread.stack_size(65536)
count = 0
try:
    while True:
        _thread.start_new_thread(time.sleep, (1000,))
        count += 1
except RuntimeError:
    pass
print(count, flush=True)
time.sleep(1000)
"""


@pytest.fixture
def caps(stack):
    return Caps(stack)


@pytest.fixture
def files(stack, sandbox):
    return Files(stack.api, sandbox)


@pytest.fixture
def envd(stack, sandbox):
    return Envd(stack, sandbox)


def python(files, script, **fields):
    return files.sh(["python3", "-Sc", f"import os\n{script}"], **fields)


def make(files, directory, numbers, how="mknod"):
    python(files, f"for n in {numbers}: os.{how}(str(n))", cwd=directory)


def first_output(events):
    return base64.b64decode(next(e for e in events if e.type == "stdout").data["data_base64"])


def test_commands_have_the_memory_shm_and_files_that_are_stated(files, caps):
    with caps():
        files.sh("dd if=/dev/zero of=/dev/null bs=390M count=1")
        over = files.api.run(files.sandbox, "exec dd if=/dev/zero of=/dev/null bs=440M count=1")
        assert over.exited["oom_killed"]
        filled = files.sh("! cat /dev/zero >/dev/shm/f && stat -c %s /dev/shm/f && rm /dev/shm/f")
        assert 215 * MIB < int(filled) < 245 * MIB
        script = "try:\n while True: last = os.dup(0)\nexcept OSError as e: print(last, e.errno)"
        assert python(files, script) == b"65535 24\n"
        assert files.sh("ulimit -n 100000; ulimit -n") == b"100000\n"


def test_a_command_has_810_threads_and_all_together_2700(files, caps):
    api, box = files.api, files.sandbox
    kernels = int(files.read("/proc/sys/kernel/threads-max"))
    with caps(), contextlib.ExitStack() as held:

        def start(**fields):
            handle = api.command(box, ["python3", "-Sc", THREADS], **fields)
            return 1 + int(first_output(held.enter_context(api.events(handle))))

        counts = [start() for _ in range(3)]
        assert 770 < counts[0] == counts[1] < 850
        # The kernel set a user's limit at boot, when it may have had a little more memory.
        assert abs(sum(counts) - kernels // 2) < 50
        while sum(counts) < kernels * 3 // 4:
            counts.append(start(user="root"))
        assert 2500 < sum(counts) == kernels * 3 // 4 < 2900
        flood(caps, lambda: attach(api, api.command(box, ["true"], user="root")), "process", 429)


def test_a_command_of_many_processes_gets_no_more_cpu_than_one_of_one(files):
    paths = [
        files.sh(
            f"for i in $(seq {count}); do"
            " (until test -e go; do sleep 1; done; while :; do :; done) >/dev/null 2>&1 & done;"
            "echo /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.stat"
        )
        .decode()
        .strip()
        for count in (1, 16)
    ]
    used = f"head -qn1 {' '.join(paths)}"
    said = files.sh(f"touch go; sleep 2; {used}; sleep 4; {used}").split()
    one, many = (int(said[at + 4]) - int(said[at]) for at in (1, 3))
    assert many / 2 < one < many * 2


def test_a_log_is_whole_up_to_8_mib_in_records_of_64_kib(files):
    api, size = files.api, 8 * MIB - 256 * KIB
    handle = api.command(files.sandbox, ["dd", "if=/dev/zero", f"bs={size}", "count=1"])
    for _ in range(2):
        with api.events(handle) as events:
            texts = [event.data["data_base64"] for event in events if event.type == "stdout"]
        sizes = [len(base64.b64decode(text)) for text in texts]
        assert sum(sizes) == size and 32 * KIB < max(sizes) <= 64 * KIB


def test_an_argument_is_under_128_kib(files, caps):
    assert files.sh(["sh", "-c", "echo ${#0}", "x" * (128 * KIB - 1)]) == b"131071\n"
    for size in (128 * KIB, 255 * KIB):
        handle = files.api.command(files.sandbox, ["true", "x" * size])
        with caps():
            assert_refused(attach(files.api, handle), "(?i)too long|128 KiB", 400)


def test_a_generated_file_is_read_up_to_8_mib(files, caps):
    """Each mapping adds as much to smaps."""

    def read(count):
        script = (
            f"import mmap, os, time\nheld = [mmap.mmap(-1, 1) for _ in range({count})]\n"
            "print(os.getpid(), flush=True)\ntime.sleep(1000)"
        )
        handle = files.api.command(files.sandbox, ["python3", "-Sc", script])
        with files.api.events(handle) as events:
            return files.get(f"/proc/{int(first_output(events))}/smaps")

    base = len(read(0).body)
    each = (len(read(100).body) - base) / 100
    most = int((8 * MIB - base) / each)
    assert 7.8 * MIB < len(read(most - 100).body) < 8 * MIB
    with caps():
        assert_refused(read(most + 100), "8 MiB")


def test_10000_changes_are_kept_and_10000_entries_listed(files, envd, caps):
    top = "/dev/shm/t"
    files.ok("mkdir", path=top)
    files.ok("changes_enable", roots=[top])
    watcher = envd.filesystem("CreateWatcher", {"path": top}).expect(200)

    make(files, top, range(10000))
    assert len(envd.filesystem("GetWatcherEvents", watcher).expect(200)["events"]) == 10000
    tracked = files.ok("modified")
    assert (len(tracked["files"]), tracked["overflowed"]) == (10000, False)
    assert len(files.names(top)) == 10000

    make(files, top, range(10000, 35000))
    with caps(memory_mib=192):
        assert envd.filesystem("GetWatcherEvents", watcher).expect(500)["code"] == "data_loss"
        tracked = files.ok("modified")
        assert_refused(files.call("list", path=top), "10000")
    assert tracked["overflowed"] and len(tracked["files"]) <= 10000
    assert f"{top}/0" not in {file["path"] for file in tracked["files"]}


def test_an_e2b_listing_has_32_mib(files, envd, caps):
    files.ok("mkdir", path=DEEP)
    make(files, DEEP, range(8000))
    listing = envd.filesystem("ListDir", {"path": DEEP})
    assert len(listing.expect(200)["entries"]) == 8000 and len(listing.body) > 30 * MIB
    make(files, DEEP, range(8000, 24000))
    with caps(memory_mib=384):
        assert_refused(envd.filesystem("ListDir", {"path": DEEP}), "32 MiB")


def test_watched_directories_have_4_mib_of_paths_and_a_sandbox_32_watches(files, caps):
    def session(**body):
        path = f"/v1/sandboxes/{files.sandbox}/file-watch-sessions"
        return files.api.request("POST", path, body).expect(201)

    with contextlib.ExitStack() as held:
        plain = session(path="/mnt")
        for _ in range(32):
            held.enter_context(files.api.events(plain))
        flood(caps, lambda: attach(files.api, plain), "32 open watches", 429)

    files.ok("mkdir", path=DEEP)
    make(files, DEEP, range(1080), "mkdir")
    assert files.ok("changes_enable", roots=[DEEP])
    files.ok("changes_disable")
    for numbers in (range(1080, 1100), range(1100, 5000)):
        make(files, DEEP, numbers, "mkdir")
        with caps():
            assert_refused(files.call("changes_enable", roots=[DEEP]), "4 MiB")


def test_a_message_has_1400_kib(files, caps):
    handle = files.api.command(files.sandbox, ["cat"], stdin=True)
    heartbeat = json.dumps({"type": "heartbeat", "seq": 1})
    for size in (1400 * KIB + 1, 128 * MIB):
        with caps(), attached(files.api, handle, "?writer=me") as client:
            client.connection.send(heartbeat.ljust(1400 * KIB))
            client.until("control_accepted", seq=1)
            with contextlib.suppress(ConnectionClosed):
                client.connection.send(heartbeat.ljust(size))
            assert client.close_code() == 1009


def test_a_process_remembers_its_latest_32_writers(files):
    handle = files.api.command(files.sandbox, ["wc", "-c"], stdin=True)

    def write(name):
        """Returns how much this writer is known to have written before."""
        with attached(files.api, handle, f"?writer=w{name}") as client:
            before = client.events[-1]["input_bytes"]
            client.type(b"x")
            client.until("input_accepted")
        return before

    assert [write(name) for name in [*range(32), 0, 32, 1]] == [0] * 32 + [1, 0, 0]
    assert not any(write(name) for name in range(100, 200))
    assert [write(name) for name in (168, 0)] == [1, 0]


def test_a_request_to_a_port_has_a_head_of_32_kib(files, caps):
    start_server(files.api, files.sandbox)
    door = session_door(files.api, files.sandbox)
    fields = "".join(f"{name}: {value}\r\n" for name, value in door.headers.items())
    start = f"GET {door.prefix}/state HTTP/1.1\r\n{fields}"

    def status(text):
        with door.socket() as peer, peer.makefile("rb") as lines:
            with contextlib.suppress(ConnectionError):
                peer.sendall(f"{text}\r\n\r\n".encode())
            return int(lines.readline().split()[1])

    def sized(size):
        return status(f"{start}X: ".ljust(size - 4, "x"))

    def counted(count):
        """These are not passed on, so the server's own limit is not met."""
        return status(start + "\r\n".join(["Keep-Alive: x"] * (count - len(door.headers))))

    assert (sized(32 * KIB), counted(100)) == (200, 200)
    with caps():
        assert {sized(32 * KIB + 1), sized(16 * MIB), counted(101), counted(2000)} == {431}


def test_one_forward_has_256_connections_and_more_wait(stack, files, caps):
    start_server(files.api, files.sandbox)
    with running(stack, "forward", files.sandbox, f"0:{ECHO}") as process:
        port = int(re.match(rb"127.0.0.1:(\d+)", process.stdout.readline())[1])
        with contextlib.ExitStack() as held:

            def begin():
                peer = held.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT_S))
                peer.sendall(b"x")
                return peer

            served = []
            for _ in range(256):
                served.append(begin())
                assert served[-1].recv(1) == b"x"
            with caps():
                waiting = [begin() for _ in range(256)]
                time.sleep(2)
            for peer in waiting:
                peer.setblocking(False)
                with pytest.raises(BlockingIOError):
                    peer.recv(1)
            served[0].close()
            waiting[0].settimeout(TIMEOUT_S)
            assert waiting[0].recv(1) == b"x"


@pytest.mark.parametrize(("is_terminal", "lead"), [(True, 64 * KIB), (False, MIB)])
def test_output_runs_only_so_far_ahead_of_its_reader(files, is_terminal, lead):
    """A reader that has left keeps its place for 10 s, and has no buffers to fill."""
    script = (
        "echo $$ >pid; echo ready; until test -e go; do sleep 0.2; done; exec dd bs=4k </dev/zero"
    )
    api, argv = files.api, ["sh", "-c", script]
    session = (
        terminal(api, files.sandbox, command=argv)
        if is_terminal
        else api.command(files.sandbox, argv)
    )
    with attached(api, session) as client:
        client.until_output(b"ready")
    written = files.sh("sleep 1; touch go; sleep 3; grep wchar /proc/$(cat pid)/io").split()[1]
    # One more record, and what the pipe or the terminal holds.
    assert lead - 16 * KIB < int(written) < lead + 144 * KIB


def test_a_directory_is_watched_if_its_path_has_4095_bytes(files):
    under, over = (
        name.ljust(size - len(DEEP) - 102, "x") for name, size in (("a", 4095), ("b", 4096))
    )
    middle = f"{DEEP}/{'m' * 100}"
    files.ok("mkdir", path=middle)
    python(files, f"os.mkdir({under!r}); os.makedirs({over!r} + '/far' * 200)", cwd=middle)
    files.ok("changes_enable", roots=[DEEP])
    paths = [f"{under}/f", f"{over}/f", f"{over}{'/far' * 200}/f", "f"]
    python(files, f"for path in {paths}: os.mknod(path)", cwd=middle)
    changed = {file["path"] for file in files.ok("modified")["files"]}
    assert changed == {f"{middle}/{under}/f", f"{middle}/f"}
