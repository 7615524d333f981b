"""The time limits at their default values, of up to ten minutes, all waited for side by side.

Each wait is tried twice: for a little less than its limit, and for longer or with no end.
"""

import contextlib
import http.client
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmarks.host import Network

from api_support import MISSING, attach, connect
from e2b_control_support import e2b_id
from files_support import Files
from harness import eventually
from harness.vms import Vm
from limits_support import MIB, Caps
from ports_support import session_door, start_server
from test_proxy import A, Slot, head, respond
from test_survival import calls_to_the_agent

pytestmark = pytest.mark.slow

TEN_MINUTES = 600
DOWNLOAD_BYTES = 32 * MIB  # more than all the buffers on its way
# The calls that wait for an operation, and their status if it ends in time and if it does not.
CALLS = {
    "create": (201, 500),
    "pause": (204, 500),
    "resume": (201, 500),
    "snapshot": (201, 500),
    "fork": (201, 500),
    "kill": (204, 500),
    "save": (201, 503),
    "helper": (200, 503),
    "holder": (204, 503),
}


def margin(limit_s):
    return 8 + limit_s / 20


def timed(call, *args):
    start = time.monotonic()
    return call(*args), time.monotonic() - start


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Calls:
    """One of each of CALLS, with sandboxes and volumes of their own."""

    def __init__(self, api):
        self.api = api
        self.written, self.held, self.unmounted = (self._volume() for _ in range(3))
        self.writer, self.holder = (
            api.create(volume_mounts=[{"volume_id": volume, "mount": "/data"}])
            for volume in (self.written, self.held)
        )
        self.awake, self.asleep = api.create(), api.create()
        api.act(self.asleep, "suspend")

    def _volume(self):
        return self.api.request("POST", "/v1/volumes", {"size_mib": 16}).expect(202)["target_id"]

    def send(self, name):
        """The status, and how long it took to come."""
        if name == "holder":
            path = f"/v1/volumes/{self.held}"
            eventually(lambda: self.api.request("GET", path).json["state"] == "releasing")
        request = {
            "create": ("POST", "/v2/sandboxes", {"templateID": "seed", "timeout": 3600}),
            "pause": ("POST", f"/sandboxes/{e2b_id(self.awake)}/pause", {}),
            "resume": ("POST", f"/sandboxes/{e2b_id(self.asleep)}/connect", {"timeout": 3600}),
            "snapshot": ("POST", f"/sandboxes/{e2b_id(self.writer)}/snapshots", {}),
            "fork": ("POST", f"/sandboxes/{e2b_id(self.writer)}/fork", {"timeout": 3600}),
            "kill": ("DELETE", f"/sandboxes/{e2b_id(self.holder)}"),
            "save": ("POST", f"/v1/volumes/{self.written}/snapshots", {}),
            "helper": ("POST", f"/v1/volumes/{self.unmounted}/files:stat", {"path": "/"}),
            "holder": ("DELETE", f"/volumes/{self.held}"),
        }[name]
        response, seconds = timed(self.api.request, *request)
        assert response.status < 300 or b"goes on" in response.body, response
        return response.status, seconds


class Pauses:
    """Each method stands still for a time, and tells whether it was served after that."""

    def __init__(self, stack, slot):
        self.stack, self.api, self.slot = stack, stack.api, slot
        self.files = Files(self.api, self.api.create())
        self.files.sh(f"truncate -s {DOWNLOAD_BYTES} /tmp/large")
        start_server(self.api, self.files.sandbox)
        self.spare_guests = [self.api.create() for _ in range(2)]

    def in_a_head(self, seconds):
        with connect(self.api.url, head("h", "/healthz")[:-2]) as peer:
            time.sleep(seconds)
            peer.sendall(b"\r\n")
            return respond(peer).status == 200

    def in_a_body(self, seconds, pieces=1, piece_bytes=1):
        body = json.dumps(MISSING).encode()
        fields = (
            f"Authorization: Bearer {self.api.token}\r\nContent-Type: application/json\r\n"
            f"Idempotency-Key: {seconds}-{piece_bytes}\r\n"
            f"Content-Length: {len(body) + pieces * piece_bytes}\r\n"
        )
        with connect(self.api.url, head("h", "/v1/sandboxes", "POST", fields) + body) as peer:
            for _ in range(pieces):
                time.sleep(seconds / pieces)
                peer.sendall(b" " * piece_bytes)
            return respond(peer).status == 202

    def in_a_body_for_a_port(self, seconds):
        door = session_door(self.api, self.files.sandbox)
        with door.send_head("/echo", "POST", {"Content-Length": 1}) as peer:
            time.sleep(seconds)
            peer.sendall(b"x")
            return respond(peer).status == 200

    def between_requests(self, seconds):
        with connect(self.api.url, head("h", "/healthz")) as peer:
            respond(peer).read()
            time.sleep(seconds)
            peer.sendall(head("h", "/healthz"))
            return respond(peer).status == 200

    def before_an_attach(self, seconds):
        handle = self.api.command(self.files.sandbox, ["true"])
        time.sleep(seconds)
        return attach(self.api, handle).status == 200

    def in_a_download(self, seconds):
        with self.files.begin("GET", "/tmp/large") as peer:
            response = peer.getresponse()
            time.sleep(seconds)
            return len(response.read()) == DOWNLOAD_BYTES

    def in_an_upload(self, seconds):
        with self.files.begin("PUT", f"/tmp/{seconds}", length=2 * MIB) as peer:
            peer.send(bytes(MIB))
            time.sleep(seconds)
            peer.send(bytes(MIB))
            return peer.getresponse().status == 200

    def of_the_guest(self, seconds):
        files = Files(self.api, self.spare_guests.pop())
        with files.begin("PUT", "/tmp/f", length=MIB + 1) as peer:
            peer.send(bytes(MIB))
            eventually(lambda: files.sh("ls /proc/1/task | wc -l") != b"1\n")
            with stopped(Vm.of(self.stack, files.sandbox).pid):
                peer.send(b"x")
                time.sleep(seconds)
            return peer.getresponse().status == 200

    def in_a_guests_head(self, seconds):
        with self.slot.connect(A) as peer:
            peer.sendall(head(A)[:-2])
            time.sleep(seconds)
            peer.sendall(b"\r\n")
            return respond(peer).status == 200

    def before_a_guests_hello(self, seconds):
        with self.slot.connect(A, tls=False) as peer:
            time.sleep(seconds)
            self.slot.context().wrap_socket(peer, server_hostname=A).close()
            return True

    def of_an_origin(self, seconds, half_closes=True):
        with self.slot.connect(A, 80) as peer:
            peer.settimeout(2 * TEN_MINUTES)
            peer.sendall(head(A, f"/late/{seconds}"))
            if half_closes:
                peer.shutdown(socket.SHUT_WR)
            return respond(peer).status == 200


LIMITS_S = {
    Pauses.in_a_head: 30,
    Pauses.in_a_body: 30,
    Pauses.in_a_body_for_a_port: 30,
    Pauses.between_requests: 120,
    Pauses.before_an_attach: 300,
    Pauses.in_a_download: TEN_MINUTES,
    Pauses.in_an_upload: TEN_MINUTES,
    Pauses.of_the_guest: TEN_MINUTES,
    Pauses.in_a_guests_head: 30,
    Pauses.before_a_guests_hello: 30,
    Pauses.of_an_origin: TEN_MINUTES,
}


def is_served(pause, *args):
    try:
        return pause(*args)
    except TimeoutError:
        raise  # Neither served nor ended.
    except (OSError, http.client.IncompleteRead):
        return False


def reply_late(handler):
    time.sleep(float(handler.path.rpartition("/")[2]))
    handler.reply(b"late")


def outcomes(futures):
    """So that one run tells of all that went wrong."""
    return {name: future.exception() or future.result() for name, future in futures.items()}


def test_each_wait_lasts_as_long_as_its_limit_and_no_longer(new_stack, origins, monkeypatch):
    # The operations must outlast the calls that wait for them.
    settings = {"SPACE_OPERATION_TIMEOUT_S": 3600, "SPACE_WARM_POOL_SIZE": 0}
    stack = new_stack({**origins.authority.settings, **settings, "SPACE_NODE_MEMORY_MIB": 16384})
    monkeypatch.setattr("harness.api.TIMEOUT_S", 2 * TEN_MINUTES)
    monkeypatch.setitem(origins.a.routes, "/late/", reply_late)
    gap_s = margin(TEN_MINUTES)
    with contextlib.closing(Network()) as network, ThreadPoolExecutor(64) as pool:
        pauses = Pauses(stack, Slot(stack, origins, network))
        early, late = Calls(stack.api), Calls(stack.api)
        trials = {
            f"{pause.__name__} {side}": (side == "under", pause, limit + sign * margin(limit))
            for pause, limit in LIMITS_S.items()
            for side, sign in (("under", -1), ("over", 1))
        }
        trials["open connection"] = (True, Pauses.of_an_origin, TEN_MINUTES + gap_s, False)
        trials["9 kB/s"] = (True, Pauses.in_a_body, 200, 200, 9000)
        trials["1 kB/s"] = (False, Pauses.in_a_body, 60, 60, 1000)

        with Caps(stack)(time_s=2 * TEN_MINUTES, memory_mib=512):
            with stopped(stack.pid("scheduler")):
                served = {
                    name: pool.submit(is_served, pause, pauses, *args)
                    for name, (_, pause, *args) in trials.items()
                }
                waiting = {name: pool.submit(early.send, name) for name in CALLS}
                time.sleep(2 * gap_s)
                in_time = {name: pool.submit(late.send, name) for name in CALLS}
                too_late = outcomes(waiting)
            in_time, served = outcomes(in_time), outcomes(served)

    assert served == {name: trial[0] for name, trial in trials.items()}
    for name, statuses in CALLS.items():
        (under, under_s), (over, over_s) = in_time[name], too_late[name]
        assert (under, over) == statuses, name
        assert TEN_MINUTES - 3 * gap_s < under_s < TEN_MINUTES <= over_s < TEN_MINUTES + gap_s, name

    # The work has gone on.
    eventually(lambda: not stack.sql("SELECT 1 FROM operations WHERE completed_at IS NULL"), 120)
    unsuccessful = "SELECT verb, error_message FROM operations WHERE state <> 'succeeded'"
    assert [row for row in stack.sql(unsuccessful) if MISSING["template"] not in row[1]] == []


def test_calls_to_a_silent_agent_wait_as_long_as_their_limits(stack, sandbox, monkeypatch):
    monkeypatch.setattr("harness.api.TIMEOUT_S", TEN_MINUTES)
    limits_s = {"modified": 120, "proxy": 40, "processes": 30, "stats": 10}
    start_server(stack.api, sandbox)
    calls = calls_to_the_agent(stack.api, sandbox)
    # Only the agent is frozen, so the guest's kernel still takes connections.
    script = (
        "mkdir /sys/fs/cgroup/held; cd /sys/fs/cgroup/held; echo 1 >cgroup.procs;"
        "(sleep 3; echo 1 >cgroup.freeze; sleep 130; echo 0 >cgroup.freeze) >/dev/null 2>&1 &"
    )
    Files(stack.api, sandbox).sh(script, user="root")
    thaw, in_time = time.monotonic() + 133, {}
    time.sleep(6)
    with Caps(stack)(time_s=TEN_MINUTES), ThreadPoolExecutor(8) as pool:
        too_late = {name: pool.submit(timed, calls[name]) for name in limits_s}
        for name, limit_s in limits_s.items():
            time.sleep(thaw - (limit_s - 5 - limit_s / 20) - time.monotonic())
            in_time[name] = pool.submit(calls[name])
    for name, limit_s in limits_s.items():
        response, seconds = too_late[name].result()
        assert response.status in (409, 502, 503, 504), (name, response)
        assert limit_s <= seconds < limit_s + 5, (name, seconds)
        assert in_time[name].result().status == 200, name


def test_an_attach_waits_20_s_for_a_wake(stack, tenant):
    box = tenant.api.create()
    tenant.api.act(box, "suspend")
    with ThreadPoolExecutor() as pool:
        with stopped(stack.pid("scheduler")):
            tenant.api.submit(box, "wake").expect(202)
            handle = tenant.api.command(box, ["true"])
            too_late = pool.submit(timed, attach, tenant.api, handle)
            time.sleep(12)
            in_time = pool.submit(attach, tenant.api, handle)
            response, seconds = too_late.result()
        assert response.status == 503 and 20 <= seconds < 25
        assert in_time.result().status == 200


def test_an_open_stream_outlasts_a_node_that_is_away_for_under_120_s(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    handle = stack.api.command(stack.api.create(), ["sh", "-c", "echo; sleep 20; echo"])
    with stack.api.events(handle) as events:
        next(event for event in events if event.type == "stdout")
        node = stack.pid("vm-manager")
        with stopped(stack.pid("supervisor")):
            os.kill(node, signal.SIGKILL)
            time.sleep(120 - margin(120))
        rest = [event.type for event in events]
    assert rest[0] == "backend_reconnecting"
    assert rest[-3:] == ["stdout", "process_exited", "closed"]
