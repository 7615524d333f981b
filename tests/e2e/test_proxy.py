"""How the proxy carries what it allows: streaming, endings, back-pressure and limits.

The clients are the tests themselves, in the slot of a paused sandbox. Their packets meet the same
firewall and gateway as a guest's, many times faster. All addresses are fixtures'.
"""

import contextlib
import hashlib
import http.client
import os
import queue
import random
import signal
import socket
import ssl
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from benchmarks import slot as slots
from benchmarks.host import Network

import http2_support as http2
from conftest import managed_stack
from harness import eventually, host
from harness.origins import allow
from harness.vms import Vm, metric
from harness.waiting import SLOWNESS
from injection_support import set_policy

A, RAW = "a.example.test", "raw.proxy.test"
POLICY = allow(A, "*.proxy.test", {"domain": RAW, "ports": [993]})
MIB = 1 << 20
PATIENCE_S = 60 * SLOWNESS
HANDSHAKE_S = 4 * SLOWNESS
OK = b"HTTP/1.1 200 OK\r\n"


class Slot:
    def __init__(self, stack, origins, network):
        self.stack, self.origins, self.network = stack, origins, network
        self.sandbox = stack.api.create(network_policy=POLICY)
        stack.api.act(self.sandbox, "pause")
        slots.take_over(stack.run_dir / f"slots/{Vm.of(stack, self.sandbox).slot}", network)
        self.roots = "".join(stack.api.request("GET", "/v1/egress/ca").expect(200)["certificates"])

    def context(self, alpn=None):
        context = ssl.create_default_context(cadata=self.roots)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        context.set_alpn_protocols([alpn] if alpn else [])
        return context

    def connect(self, name, port=443, alpn=None, tls=None, address=None):
        """The address is B's by default, since only the name may count."""
        with self.network.entered():
            peer = socket.create_connection((address or self.origins.b.address, port), PATIENCE_S)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not (port != 80 if tls is None else tls):
            return peer
        return self.context(alpn).wrap_socket(peer, server_hostname=name)

    def fetch(self, name, path="/"):
        with self.connect(name) as peer:
            peer.sendall(head(name, path))
            return respond(peer).read()

    def set_policy(self, policy):
        set_policy(self.stack.api, self.sandbox, policy)

    def count(self, series):
        return metric(self.stack, "gateway", series)

    def refusals(self, protocol, reason):
        return self.count(f'space_proxy_decisions_total{{protocol="{protocol}",reason="{reason}"}}')

    def wait_until_idle(self):
        eventually(lambda: self.count('space_egress_flows{transport="tcp"}') == 0)


@pytest.fixture(scope="module")
def slot(first_stack, standing_origins):
    settings = {
        **standing_origins.authority.settings,
        "SPACE_GATEWAY_HANDSHAKE_TIMEOUT_S": HANDSHAKE_S,
        "SPACE_GATEWAY_SANDBOX_BUFFER_MIB": 8,
        "SPACE_GATEWAY_CERTIFICATES_PER_MINUTE": 15,
        "SPACE_WARM_POOL_SIZE": 0,
        # Or else freed memory would stay resident.
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1",
    }
    with managed_stack(settings) as stack, contextlib.closing(Network()) as network:
        stack.copy_from(first_stack)
        stack.up()
        yield Slot(stack, standing_origins, network)


@pytest.fixture(scope="module")
def arrivals(standing_origins):
    """The origin RAW, whose connections the tests take over."""
    address, tls = standing_origins.add_host(RAW), standing_origins.authority.context(RAW)
    waiting = queue.Queue()

    def hand_over(peer):
        peer = socket.socket(fileno=peer.detach())
        peer.settimeout(PATIENCE_S)
        secure = peer.getsockname()[1] != 80
        waiting.put(tls.wrap_socket(peer, server_side=True) if secure else peer)

    for port in (80, 443, 993):
        standing_origins.serve_tcp(address, port, hand_over)
    return waiting


@pytest.fixture
def pair(slot, arrivals):
    """Sends a request's head to RAW, and gives both ends once it has been read there."""
    with contextlib.ExitStack() as cleanup:

        def make(request, port=443):
            client = cleanup.enter_context(slot.connect(RAW, port))
            client.sendall(request)
            origin = cleanup.enter_context(arrivals.get(timeout=PATIENCE_S))
            read_until(origin, b"\r\n\r\n")
            return client, origin

        yield make


@pytest.fixture(scope="module")
def h2_origin(standing_origins):
    return http2.Origin(standing_origins, "h2.proxy.test")


@pytest.fixture
def h2_client(slot, h2_origin):
    with slot.connect(h2_origin.name, alpn="h2") as wire:
        assert wire.selected_alpn_protocol() == "h2"
        yield http2.Peer(True, wire)


def head(name, path="/", method="GET", more=""):
    return f"{method} {path} HTTP/1.1\r\nHost: {name}\r\n{more}\r\n".encode()


def respond(peer, method="GET"):
    response = http.client.HTTPResponse(peer, method=method)
    response.begin()
    return response


def read_until(peer, end):
    data = b""
    while not data.endswith(end):
        byte = peer.recv(1)
        assert byte, data
        data += byte
    return data


def read_all(peer):
    return b"".join(iter(lambda: peer.recv(MIB), b""))


def abort(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


def send_until_stalled(peer, most=256 * MIB):
    peer.settimeout(0.5)
    sent = 0
    with contextlib.suppress(TimeoutError):
        while sent < most:
            sent += peer.send(bytes(16384))
    return sent


# First, since memory that other tests have freed would hide any growth.
@pytest.mark.parametrize(
    ("connections", "size_mib"), [(100, 128), pytest.param(1000, 1024, marks=pytest.mark.slow)]
)
def test_memory_and_descriptors_stay_flat(slot, origins, connections, size_mib):
    gateway = slot.stack.pid("gateway")

    def resident_mib():
        return int(host.process_status(gateway)["RssAnon"].split()[0]) / 1024

    def usage():
        slot.wait_until_idle()
        # The gateway's connections to the broker and the resolver come and go.
        return resident_mib(), len(list(Path(f"/proc/{gateway}/fd").iterdir()))

    def download(size):
        peak, room = 0, bytearray(4 * MIB)
        with slot.connect(A) as peer:
            peer.sendall(head(A, f"/bytes/{size}"))
            response = respond(peer)
            while got := response.readinto(room):
                size -= got
                peak = max(peak, resident_mib())
        assert size == 0
        return peak

    def connect_often(count):
        for _ in range(count):
            assert slot.fetch(A) == b"A GET /\n"

    download(16 * MIB)
    connect_often(connections // 5)
    memory, descriptors = usage()
    connect_often(connections)
    peak = download(size_mib * MIB)
    memory_after, descriptors_after = usage()
    print(f"MiB: {memory:.1f} before, {peak:.1f} at the peak, {memory_after:.1f} after")
    assert max(peak, memory_after) < memory + 4
    assert descriptors_after <= descriptors + 2


def test_a_request_and_its_reply_stream_at_the_same_time(pair):
    client, origin = pair(head(RAW, "/", "POST", "Transfer-Encoding: chunked\r\n"))
    origin.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert read_until(client, b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    origin.sendall(OK + b"Transfer-Encoding: chunked\r\n\r\n")
    assert read_until(client, b"\r\n\r\n").startswith(OK)
    for sender, receiver in [(client, origin), (origin, client)] * 2:
        sender.sendall(b"4\r\nping\r\n")
        assert read_until(receiver, b"ping\r\n") == b"4\r\nping\r\n"
    origin.sendall(b"0\r\nDigest: x\r\n\r\n")
    assert read_until(client, b"\r\n\r\n") == b"0\r\nDigest: x\r\n\r\n"
    client.sendall(b"0\r\n\r\n" + head(RAW, "/next"))
    assert read_until(origin, b"/next") == b"0\r\n\r\nGET /next"


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_arrives_unchanged(slot, origins, chunked):
    body = random.Random(1).randbytes(5 * MIB + 1)
    connection = http.client.HTTPConnection(A)
    with slot.connect(A) as connection.sock:
        pieces = (body[at : at + 70001] for at in range(0, len(body), 70001))
        connection.request("PUT", "/up", pieces if chunked else body)
        assert connection.getresponse().read() == b"A PUT /up\n"
    assert hashlib.sha256(origins.a.requests[0].body).digest() == hashlib.sha256(body).digest()


def test_replies_without_bodies_keep_the_connection(pair):
    client, origin = pair(head(RAW, "/", "HEAD"))
    for status in (b"200 OK", b"304 Not Modified", b"204 No Content"):
        origin.sendall(b"HTTP/1.1 %s\r\nContent-Length: 7\r\n\r\n" % status)
        assert b"%s\r\nContent-Length: 7\r\n" % status in read_until(client, b"\r\n\r\n")
        client.sendall(head(RAW))
        read_until(origin, b"\r\n\r\n")


@pytest.mark.parametrize("port", [80, 443])
def test_a_reply_may_end_with_its_connection(pair, port):
    client, origin = pair(head(RAW), port)
    origin.sendall(b"HTTP/1.0 200 OK\r\n\r\nall of it")
    origin.close()
    assert respond(client).read() == b"all of it"


@pytest.mark.parametrize("notified", [False, True])
def test_tls_ends_for_the_guest_as_it_did_for_the_gateway(pair, notified):
    client, origin = pair(head(RAW))
    client.suppress_ragged_eofs = False
    origin.sendall(OK + b"\r\nall of it")
    read_until(client, b"all of it")
    if notified:
        origin.unwrap()
        assert client.recv(1) == b""
    else:
        origin.close()
        with pytest.raises(ssl.SSLError, match="EOF"):
            client.recv(1)


def test_a_session_is_resumed_only_with_the_name_dialled_and_under_one_policy(slot, arrivals):
    def resumes(address=None):
        with (
            slot.connect(RAW, address=address) as client,
            arrivals.get(timeout=PATIENCE_S) as origin,
        ):
            client.sendall(head(RAW))
            read_until(origin, b"\r\n\r\n")
            origin.sendall(OK + b"Content-Length: 0\r\n\r\n")
            assert respond(client).status == 200
            return origin.session_reused, origin.getsockname()[0]

    _, address = resumes()
    before = slot.count('space_proxy_origin_handshakes_total{kind="resumed"}')
    try:
        slot.set_policy(allow(RAW, {"ip": address}, tls_interception="on"))
        assert [resumes()[0] for _ in range(3)] == [False, True, True]
        assert [resumes(address)[0] for _ in range(2)] == [False, False]
    finally:
        slot.set_policy(POLICY)
    assert slot.count('space_proxy_origin_handshakes_total{kind="resumed"}') == before + 2


def test_a_reply_that_is_cut_short_does_not_look_whole(pair):
    client, origin = pair(head(RAW), 80)
    origin.sendall(OK + b"\r\nsome")
    read_until(client, b"some")
    abort(origin)
    with pytest.raises(ConnectionResetError):
        client.recv(1)

    client, origin = pair(head(RAW))
    origin.sendall(OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nsome\r\n")
    origin.close()
    with pytest.raises(http.client.IncompleteRead, match="4 bytes read"):
        respond(client).read()


@pytest.mark.parametrize(
    "answer", [b"", b"nonsense\r\n\r\n", OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n"]
)
def test_an_origin_that_fails_is_explained(pair, answer):
    client, origin = pair(head(RAW))
    origin.sendall(answer)
    origin.close()
    response = respond(client)
    assert (response.status, response.headers["x-space-egress-reason"]) == (502, "origin_failed")


def test_an_origin_that_is_not_there_is_explained_in_either_version(slot, origins):
    origins.add_host("closed.proxy.test")
    assert b"(origin_unreachable)" in slot.fetch("closed.proxy.test")
    with slot.connect("unknown.proxy.test", alpn="h2") as wire:
        client = http2.Peer(True, wire)
        stream = client.finish(client.start(http2.request("unknown.proxy.test")))
    assert stream.head[":status"] == "502" and b"unknown.proxy.test" in stream.body


def test_either_end_learns_that_the_other_has_left(slot, pair):
    client, origin = pair(head(RAW))
    origin.sendall(OK + b"Content-Length: 0\r\n\r\n")
    read_until(client, b"\r\n\r\n")
    origin.close()
    assert client.recv(1) == b""
    client.close()

    client, origin = pair(head(RAW), 80)
    client.shutdown(socket.SHUT_WR)
    assert origin.recv(1) == b""
    origin.sendall(OK + b"Content-Length: 4\r\n\r\nlate")
    assert read_all(client).endswith(b"late")

    client, origin = pair(head(RAW), 80)
    abort(client)
    with pytest.raises(ConnectionResetError):
        origin.recv(1)
    slot.wait_until_idle()


def test_an_early_refusal_reaches_a_client_that_is_still_sending(pair):
    client, origin = pair(head(RAW, "/", "PUT", f"Content-Length: {1 << 40}\r\n"), 80)
    assert send_until_stalled(client) < 64 * MIB
    origin.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    client.settimeout(PATIENCE_S)
    assert respond(client).status == 413


def test_a_stalled_reader_stalls_its_origin_and_nobody_else(slot, pair):
    client, origin = pair(head(RAW))
    origin.sendall(OK + b"\r\n")
    sent = send_until_stalled(origin)
    assert sent < 64 * MIB
    assert slot.fetch(A) == b"A GET /\n"
    assert len(respond(client).read(sent)) == sent


def test_another_protocol_is_carried_inside_tls_on_a_listed_port(slot, arrivals):
    with slot.connect(RAW, 993) as client, arrivals.get(timeout=PATIENCE_S) as origin:
        origin.sendall(b"* OK ready\r\n")
        assert read_until(client, b"\n") == b"* OK ready\r\n"
        client.sendall(b"1 LOGOUT\r\n")
        assert read_until(origin, b"\n") == b"1 LOGOUT\r\n"

    with slot.connect(RAW, 993) as client, arrivals.get(timeout=PATIENCE_S) as origin:
        origin.sendall(b"* OK ready\r\n")
        read_until(client, b"\n")
        client.sendall(head("b.example.test"))
        with contextlib.suppress(ConnectionResetError):
            assert origin.recv(100) == b""


def test_a_stalled_stream_holds_up_no_other_and_a_reset_is_passed_on(h2_client, h2_origin):
    before = h2_origin.sent_bytes
    stalled = h2_client.start(http2.request(h2_origin.name, f"/bytes/{64 * MIB}"))
    h2_client.stalled.add(stalled)
    other = h2_client.start(http2.request(h2_origin.name, f"/bytes/{6 * MIB}"))
    assert len(h2_client.finish(other).body) == 6 * MIB
    assert h2_origin.sent_bytes - before < 8 * MIB

    h2_client.h2.reset_stream(stalled, 8)
    h2_client.finish(h2_client.start(http2.request(h2_origin.name)))
    eventually(lambda: h2_origin.streams[-3].reset == 8)


def test_abandoned_streams_give_their_windows_and_places_back(h2_client, h2_origin):
    for _ in range(8):
        number = h2_client.start(http2.request(h2_origin.name, f"/bytes/{2 * MIB}"))
        h2_client.stalled.add(number)
        h2_client.finish(h2_client.start(http2.request(h2_origin.name, f"/bytes/{MIB}")))
        h2_client.h2.reset_stream(number, 8)
    for _ in range(10):
        for _ in range(50):
            h2_client.h2.reset_stream(h2_client.start(http2.request(h2_origin.name, "/never")), 8)
        assert h2_client.finish(h2_client.start(http2.request(h2_origin.name))).ended


def test_http2_bodies_and_trailers_go_both_ways(h2_client, h2_origin):
    body = random.Random(2).randbytes(3 * MIB)
    number = h2_client.start(http2.request(h2_origin.name, "/", "POST"), end=False)
    for at in range(0, len(body), 16384):
        while h2_client.h2.local_flow_control_window(number) < 16384:
            assert h2_client.step()
        h2_client.h2.send_data(number, body[at : at + 16384])
    h2_client.h2.send_headers(number, [("digest", "x")], end_stream=True)
    stream = h2_client.finish(number)
    assert (stream.body == body, stream.trailers) == (True, {"digest": "x"})


def test_an_http2_origin_that_breaks_off_resets_the_stream(h2_client, h2_origin):
    for path in ("/reset", "/drop"):
        stream = h2_client.streams[h2_client.start(http2.request(h2_origin.name, path))]
        while not stream.over and h2_client.step():
            pass
        assert (stream.ended, stream.reset) == (False, 2)
    while h2_client.step():
        pass
    assert h2_client.told_to_go


GRPC_SERVER = """
import concurrent.futures, pathlib, sys, grpc
def shout(requests, context):
    yield from (request.upper() for request in requests)
    context.set_trailing_metadata([("seen", "all")])
def fail(request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
server = grpc.server(concurrent.futures.ThreadPoolExecutor())
methods = {"Shout": grpc.stream_stream_rpc_method_handler(shout),
           "Fail": grpc.unary_unary_rpc_method_handler(fail)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
certificate, key = (pathlib.Path(file).read_bytes() for file in sys.argv[2:])
server.add_secure_port(sys.argv[1] + ":443", grpc.ssl_server_credentials([(key, certificate)]))
server.start()
print("ready", flush=True)
sys.stdin.read()
"""
GRPC_CLIENT = """
import queue, sys, grpc
channel = grpc.secure_channel(
    f"ipv4:{sys.argv[1]}:443", grpc.ssl_channel_credentials(sys.stdin.buffer.read()),
    [("grpc.ssl_target_name_override", sys.argv[2]), ("grpc.enable_http_proxy", 0)])
requests = queue.Queue()
call = channel.stream_stream("/test/Shout")(iter(requests.get, None))
for message in (b"one", b"x" * 3000000, b"three"):
    requests.put(message)
    print(next(call) == message.upper())
requests.put(None)
print(list(call), call.code().name, call.trailing_metadata()[0].value)
try:
    channel.unary_unary("/test/Fail")(b"")
except grpc.RpcError as error:
    print(error.code().name, error.details())
"""


def test_grpc_streams_both_ways_with_its_status(slot, origins):
    name = "grpc.proxy.test"
    address = origins.add_host(name)
    argv = [sys.executable, "-c", GRPC_SERVER, address, *origins.authority.issue(name)]
    with origins.inside():
        server = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with server, slot.network.entered():
        assert server.stdout.readline() == b"ready\n"
        argv = [sys.executable, "-c", GRPC_CLIENT, address, name]
        output = subprocess.check_output(argv, input=slot.roots, text=True, timeout=PATIENCE_S)
    assert output.splitlines() == ["True"] * 3 + ["[] OK all", "NOT_FOUND no such thing"]


def test_handshakes_and_heads_have_a_time_limit_and_heads_a_size(slot, origins):
    with contextlib.ExitStack() as cleanup:
        idle, silent, hello, request, large = (
            cleanup.enter_context(slot.connect(A, port, tls=False))
            for port in (80, 443, 443, 80, 80)
        )
        idle.sendall(head(A))
        respond(idle).read()
        started = time.monotonic()
        hello.sendall(b"\x16\x03\x01\x01\x00\x01")
        request.sendall(head(A)[:-2])
        large.sendall(head(A, more=f"X: {'x' * 40000}\r\n"))
        assert respond(large).status == 431
        assert respond(request).status == 408
        assert time.monotonic() - started >= HANDSHAKE_S - 0.1
        assert read_all(hello).startswith(b"\x15")
        with pytest.raises(ConnectionResetError):
            silent.recv(1)
        idle.sendall(head(A))
        assert respond(idle).status == 200


def test_a_client_that_does_not_trust_the_ca_is_reported(slot):
    before = slot.refusals("tls", "handshake_failed")
    with slot.connect(A, tls=False) as peer, pytest.raises(ssl.SSLCertVerificationError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(peer, server_hostname=A)
    eventually(lambda: slot.refusals("tls", "handshake_failed") == before + 1)


def test_without_the_broker_only_names_with_a_certificate_are_served(slot, origins):
    origins.add_origin("new", "new.proxy.test")
    slot.fetch(A)
    broker = slot.stack.pid("broker")
    os.kill(broker, signal.SIGSTOP)
    try:
        assert slot.fetch(A) == b"A GET /\n"
        with pytest.raises(ssl.SSLError, match="INTERNAL_ERROR"):
            slot.connect("new.proxy.test")
    finally:
        os.kill(broker, signal.SIGCONT)
    assert slot.fetch("new.proxy.test") == b"new GET /\n"


def test_a_flow_that_would_overdraw_the_buffer_budget_is_ended(slot, h2_origin):
    with contextlib.ExitStack() as cleanup:
        for _ in range(3):
            client = http2.Peer(
                True, cleanup.enter_context(slot.connect(h2_origin.name, alpn="h2"))
            )
            for _ in range(4):
                client.start(http2.request(h2_origin.name, f"/bytes/{2 * MIB}"))
            client.wire.sendall(client.h2.data_to_send())
        eventually(lambda: slot.refusals("https", "buffer_limit"))
    slot.wait_until_idle()
    assert len(slot.fetch(A, f"/bytes/{16 * MIB}")) == 16 * MIB


# Last, since it spends the sandbox's allowance.
def test_a_sandbox_cannot_have_certificates_signed_without_limit(slot):
    slot.fetch(A)
    with pytest.raises(ssl.SSLError, match="INTERNAL_ERROR"):
        for number in range(100):
            slot.connect(f"name-{number}.proxy.test").close()
    assert slot.refusals("tls", "too_many_certificates") == 1
    assert slot.fetch(A) == b"A GET /\n"
