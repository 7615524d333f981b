"""A fake agent, with which root in a test's own sandbox answers in place of the real one,
and the calls to put to an agent."""

import contextlib

from api_support import attach
from harness import eventually

# Each of these answers every call wrongly in its own way.
QUICK_MODES = ("garbage", "huge", "hangup", "half", "hollow", "wrong", "posing", "padded")

FAKE_AGENT = r"""
import contextlib, ctypes, os, random, re, select, socket, struct, threading, time

def agents_sockets(listening):
    agent, libc = os.pidfd_open(1), ctypes.CDLL(None)
    for name in os.listdir("/proc/1/fd"):
        try:
            held = socket.socket(fileno=libc.syscall(438, agent, int(name), 0))  # pidfd_getfd
        except (OSError, ValueError):
            continue
        if held.family == socket.AF_INET and held.getsockname()[1] == 7000:
            if held.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) == listening:
                yield held
        held.close()

def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body

def frame(body):
    return struct.pack(">I", len(body)) + body

def error(code, message, reason=b""):
    return frame(field(1, field(1, code) + field(2, message) + field(3, reason)))

# The field of Reply that answers each field of Request, by its tag.
ANSWERS = {0x32: 3, 0x42: 4, 0x5A: 5, 0x62: 6, 0x6A: 7, 0x72: 8, 0x7A: 9}
noise, mode = random.Random(7), b"hangup"

def answer(peer):
    global mode
    peer.setblocking(True)
    request = peer.recv(65536)
    if chosen := re.search(rb"mode-([a-z]+)-", request):
        mode = chosen[1]
        return peer.sendall(error(b"not_found", b"the fake agent obeys"))
    tag = re.match(rb"(?s).{4}\x08.(?:\x10[\x80-\xff]*.)?(.)", request)[1][0]
    if mode == b"silent":
        while peer.recv(65536):
            pass
    peer.sendall({
        b"garbage": frame(noise.randbytes(3000)) + noise.randbytes(3000),
        b"huge": b"\xff\xff\xff\xf0" + bytes(100000),
        b"half": frame(bytes(1000))[:500],
        b"hollow": frame(field(ANSWERS.get(tag, 2), b"")) * 3,
        b"wrong": frame(field(2, b"")) * 3,
        b"posing": error(b"unauthorized", b"\x1b[2J\xff", b"sandbox_not_running"),
        b"padded": frame(b"\x78\x00" * 500000),
        b"old": error(b"unsupported", b"the sandbox's agent does not know this call"),
    }.get(mode, b""))
    peer.shutdown(socket.SHUT_WR)
    while peer.recv(65536):
        pass

def serve(peer):
    with peer:
        try:
            answer(peer)
        except OSError:
            pass

listener = next(agents_sockets(listening=True))
if os.fork():
    raise SystemExit
os.mkdir("/sys/fs/cgroup/trap")
while not os.path.exists("/run/go"):
    time.sleep(0.05)
for name, text in (("cgroup.procs", "1"), ("cgroup.freeze", "1")):
    with open(f"/sys/fs/cgroup/trap/{name}", "w") as file:
        file.write(text)
# The host's next call would otherwise come on a spare connection that the real agent has accepted.
while "frozen 1" not in open("/sys/fs/cgroup/trap/cgroup.events").read():
    time.sleep(0.05)
for held in agents_sockets(listening=False):
    with contextlib.suppress(OSError):
        held.shutdown(socket.SHUT_RDWR)
while True:
    select.select([listener], [], [])
    try:
        threading.Thread(target=serve, args=[listener.accept()[0]]).start()
    except BlockingIOError:
        pass
"""


class FakeAgent:
    """Takes the real agent's listener and freezes that agent, for good."""

    def __init__(self, api, sandbox):
        self.api, self.sandbox = api, sandbox
        result = api.run(sandbox, ["python3", "-c", FAKE_AGENT], user="root")
        assert result.exit_code == 0, result
        # The real agent may be frozen before it can tell of this command.
        handle = api.command(sandbox, ["sh", "-c", "sleep 0.5; touch /run/go"], user="root")
        with api.events(handle) as events:
            next(event for event in events if event.type == "process_started")
        eventually(lambda: self._obeys("hangup"), 90)

    def _obeys(self, mode):
        path = f"/v1/sandboxes/{self.sandbox}/processes/mode-{mode}-"
        with contextlib.suppress(TimeoutError):
            return b"the fake agent obeys" in self.api.request("GET", path).body
        return False

    def behave(self, mode):
        assert self._obeys(mode)


def calls_by_channel(api, sandbox):
    """By name, functions that give a Response."""
    base = f"/v1/sandboxes/{sandbox}"

    def post(route, **body):
        return lambda: api.request("POST", f"{base}/{route}", body)

    def proxy():
        session = post("port-sessions", port=8000, protocol="http")().expect(201)["attach"]
        return api.request("GET", api.data_plane_url + session["url"], token=session["token"])

    return {
        "stat": post("files:stat", path="/tmp"),
        "list": post("files:list", path="/tmp"),
        "download": lambda: api.request("GET", f"{base}/files?path=/tmp/a"),
        "upload": lambda: api.request("PUT", f"{base}/files?path=/tmp/a", body=bytes(300000)),
        "tar": lambda: api.request("GET", f"{base}/files/tar?path=/tmp"),
        "modified": post("files:modified"),
        "watch": lambda: attach(api, post("file-watch-sessions", path="/tmp")().expect(201)),
        "proxy": proxy,
    }
