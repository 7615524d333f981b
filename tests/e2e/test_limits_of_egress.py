"""The gateway's limits at their default values, from the slot of a paused sandbox."""

import contextlib
import os
import resource
import socket
import ssl
import struct
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h2.connection
import pytest
from benchmarks.host import Network

import http2_support as http2
from harness import eventually
from harness.origins import GREETING, allow
from harness.vms import Vm
from limits_support import KIB, MIB, Caps
from test_interception import client_hello
from test_proxy import PATIENCE_S, A, Slot, head, respond, send_until_stalled

pytestmark = pytest.mark.slow

SIZED, DEAF = "sized.proxy.test", "deaf.proxy.test"
# What an HTTP/2 peer may be sent before it has opened a window.
FIRST_WINDOW = 65535


@pytest.fixture
def slot(stack, origins):
    with contextlib.closing(Network()) as network:
        made = Slot(stack, origins, network)
        yield made
        stack.api.delete(made.sandbox)


@pytest.fixture
def caps(stack):
    return Caps(stack)


@pytest.fixture(scope="module", autouse=True)
def plain_origins(standing_origins):
    """SIZED takes any head, and replies to /N with one of N bytes. DEAF takes nothing."""
    over = threading.Event()
    tls = standing_origins.authority.context(DEAF)
    tls.set_alpn_protocols(["h2"])

    def reply(peer):
        with peer.makefile("rb") as lines:
            size = int(lines.readline().split()[1][1:])
            while lines.readline().strip():
                pass
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX: ".ljust(size, b"x") + b"\r\n\r\n")

    def ignore(peer):
        if peer.getsockname()[1] == 80:
            over.wait()
            return
        with tls.wrap_socket(peer, server_side=True) as wire:
            wire.sendall(http2.connection(client=False).data_to_send())
            over.wait()

    standing_origins.serve_tcp(standing_origins.add_host(SIZED), 80, reply)
    address = standing_origins.add_host(DEAF)
    for port in (80, 443):
        standing_origins.serve_tcp(address, port, ignore)
    yield
    over.set()


def status_of(slot, request):
    with slot.connect(None, 80) as peer, peer.makefile("rb") as lines:
        with contextlib.suppress(ConnectionError):
            peer.sendall(request)
        return int(lines.readline().split()[1])


def timed_status(slot, name):
    start = time.monotonic()
    return status_of(slot, head(name)), time.monotonic() - start


def udp_socket(slot, address, port):
    with slot.network.entered():
        peer = socket.socket(type=socket.SOCK_DGRAM)
    peer.settimeout(PATIENCE_S)
    peer.connect((address, port))
    return peer


def test_a_hello_has_32_kib_and_heads_their_sizes(slot, caps):
    def hello(size):
        room = size - len(client_hello(A)) - 4 - 5 * ((size - 1) // (16 * KIB + 5))
        message = client_hello(A, struct.pack("!2H", 0xABCD, room) + bytes(room))
        assert len(message) == size
        with slot.connect(A, tls=False) as peer:
            peer.sendall(message)
            return {b"\x16": 200, b"\x15": "alert"}[peer.recv(1)]

    def request(size):
        return status_of(
            slot, head(SIZED, "/0", more="X: ")[:-2].ljust(size - 4, b"x") + b"\r\n\r\n"
        )

    def fields(count):
        return status_of(slot, head(SIZED, "/0", more="X: x\r\n" * (count - 1)))

    def reply(size):
        return status_of(slot, head(SIZED, f"/{size}"))

    for send, under, over, far, refusal in [
        (hello, 32 * KIB, 32 * KIB + 1, 64000, "alert"),
        (request, 32 * KIB, 32 * KIB + 1, 16 * MIB, 431),
        (fields, 100, 101, 5000, 431),
        (reply, 128 * KIB, 129 * KIB, 128 * MIB, 502),
    ]:
        assert send(under) == 200, send
        with caps():
            assert [send(over), send(far)] == [refusal] * 2, send


def test_an_http2_header_block_has_128_kib(slot, origins, caps, monkeypatch):
    monkeypatch.setattr(h2.connection.H2Connection, "DEFAULT_MAX_HEADER_LIST_SIZE", MIB)
    origin = http2.Origin(origins, "blocks.proxy.test")

    def arrives(count):
        """Each field counts for 4 KiB, less a little."""
        fields = {f"x-{number}": "x" * 4000 for number in range(count)}
        before = len(origin.streams)
        with slot.connect(origin.name, alpn="h2") as wire, contextlib.suppress(ConnectionError):
            client = http2.Peer(True, wire)
            stream = client.streams[client.start(http2.request(origin.name, **fields))]
            while not (stream.over or client.told_to_go) and client.step():
                pass
        return [fields.items() <= stream.head.items() for stream in origin.streams[before:]]

    assert arrives(32) == [True]
    with caps():
        assert arrives(33) == arrives(250) == []


@pytest.mark.parametrize(("streams", "window"), [(1, MIB), (16, 4 * MIB)])
def test_an_http2_origin_is_read_as_far_as_its_windows(slot, origins, caps, streams, window):
    origin = http2.Origin(origins, f"windows-{streams}.proxy.test")
    with caps(), slot.connect(origin.name, alpn="h2") as wire:
        client = http2.Peer(True, wire)
        for _ in range(streams):
            client.start(http2.request(origin.name, f"/bytes/{16 * MIB}"))
        wire.sendall(client.h2.data_to_send())
        eventually(lambda: origin.sent_bytes >= window)
        time.sleep(1)
        assert origin.sent_bytes <= window + FIRST_WINDOW


@pytest.mark.parametrize(("streams", "window"), [(1, 256 * KIB), (16, MIB)])
def test_an_http2_guest_is_read_as_far_as_its_windows(slot, caps, streams, window):
    with caps(), slot.connect(DEAF, alpn="h2") as wire:
        client, sent = http2.Peer(True, wire), 0
        numbers = [client.start(http2.request(DEAF, method="PUT"), False) for _ in range(streams)]
        with contextlib.suppress(TimeoutError):
            while client.step():
                for number in numbers:
                    while size := min(client.h2.local_flow_control_window(number), 16 * KIB):
                        client.h2.send_data(number, bytes(size))
                        sent += size
                assert sent <= window + FIRST_WINDOW
                if sent >= window:
                    wire.settimeout(2)
        assert sent >= window


def test_240_certificates_are_signed_in_a_minute(slot, caps):
    context, unique = slot.context(), os.urandom(4).hex()

    def is_signed(number):
        with slot.connect(None, tls=False) as peer, contextlib.suppress(ssl.SSLError):
            context.wrap_socket(peer, server_hostname=f"{unique}-{number}.proxy.test").close()
            return True
        return False

    start = time.monotonic()
    assert all(map(is_signed, range(240)))
    with caps(memory_mib=320):
        more = sum(map(is_signed, range(240, 1000)))
    assert more <= 4 * (time.monotonic() - start) + 1
    assert slot.refusals("tls", "too_many_certificates") >= 760 - more > 0
    assert is_signed(0)


def test_a_sandbox_has_512_flows_of_each_kind(slot, origins, caps):
    address, (_, most_files) = origins.a.address, resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    slot.set_policy(allow({"ip": address, "ports": [22, 7777]}))
    with contextlib.ExitStack() as held:

        def tcp():
            peer = held.enter_context(slot.connect(None, 22, tls=False, address=address))
            peer.sendall(b"\0")  # Or the gateway would wait to see what the client speaks.
            return peer.recv(100).startswith(GREETING)

        def udp():
            peer = held.enter_context(udp_socket(slot, address, 7777))
            peer.send(b"x")
            return peer.recv(1) == b"x"

        def opens(kind):
            with contextlib.suppress(ConnectionError):
                return kind()
            return False

        for kind in (tcp, udp):
            assert all(opens(kind) for _ in range(512)), kind
            with caps():
                assert not any(opens(kind) for _ in range(1000)), kind


def test_the_kernel_buffers_1_mib_each_way(stack, slot, caps):
    pin = stack.run_dir / f"slots/{Vm.of(stack, slot.sandbox).slot}"
    with caps(), slot.connect(DEAF, 80) as upload, slot.connect(A, 80) as download:
        # Reading for a time makes the kernel widen its buffers.
        download.sendall(head(A, f"/bytes/{1024 * MIB}"))
        response = respond(download)
        response.read(16 * MIB)
        upload.sendall(head(DEAF, method="PUT", more=f"Content-Length: {1024 * MIB}\r\n"))
        assert send_until_stalled(upload) < 64 * MIB
        with contextlib.closing(Network(pin)) as network, network.entered():
            rows = Path("/proc/thread-self/net/tcp").read_text().splitlines()[1:]
    queues = ([int(size, 16) for size in row.split()[4].split(":")] for row in rows)
    for most in map(max, zip(*queues, strict=True)):
        # The kernel checks its limit before it adds a segment.
        assert 32 * KIB < most <= MIB + 64 * KIB


def test_a_lookup_waits_4_5_s_for_a_resolver(slot, origins, monkeypatch):
    answered = threading.Event()

    def get(*_):
        answered.wait(PATIENCE_S)
        return [origins.a.address]

    monkeypatch.setattr(origins.resolver, "records", types.SimpleNamespace(get=get))
    with ThreadPoolExecutor() as pool:
        early = pool.submit(timed_status, slot, "early.proxy.test")
        time.sleep(2)
        late = pool.submit(timed_status, slot, "late.proxy.test")
        try:
            status, seconds = early.result()
        finally:
            answered.set()
    # Later versions of c-ares shorten the second try by a random part.
    assert status in (502, 504) and 2.9 < seconds < 7
    assert late.result()[0] == 200 and late.result()[1] > seconds - 2.5


def test_a_dial_has_15_s_or_3_s_for_each_of_8_addresses(slot, origins):
    closed, good = [origins.add_host() for _ in range(24)], origins.a.address
    deaf, slow = origins.add_host("never.proxy.test"), origins.add_host("slow.proxy.test")
    records = origins.resolver.records
    records["second.proxy.test"] = [deaf, good]
    for count in (7, 8, 24):
        records[f"behind-{count}.proxy.test"] = [*closed[:count], good]
    statuses = [timed_status(slot, f"behind-{count}.proxy.test")[0] for count in (7, 8, 24)]
    assert statuses == [200, 502, 502]

    with contextlib.ExitStack() as held, ThreadPoolExecutor() as pool:
        # A listener whose queue is full drops what else comes.
        for address in (deaf, slow):
            with origins.inside():
                listener = held.enter_context(socket.create_server((address, 80), backlog=0))
            held.enter_context(socket.create_connection((address, 80)))
        never, second, late = (
            pool.submit(timed_status, slot, f"{name}.proxy.test")
            for name in ("never", "second", "slow")
        )
        # The last SYN that is sure to come in time is the one after 7 s.
        time.sleep(6)
        listener.settimeout(PATIENCE_S)
        listener.accept()[0].close()
        held.enter_context(listener.accept()[0]).sendall(b"HTTP/1.1 204 X\r\n\r\n")
        assert late.result()[0] == 204
        assert second.result()[0] == 200 and 2.9 < second.result()[1] < 10
        assert never.result()[0] in (502, 504) and 14.9 < never.result()[1] < 25


def test_a_udp_flow_ends_after_30_s_of_silence(slot, origins):
    address = origins.add_host()
    slot.set_policy(allow({"ip": address, "protocol": "udp", "ports": [7]}))
    with origins.inside():
        server = socket.socket(type=socket.SOCK_DGRAM)
    with server, udp_socket(slot, address, 7) as under, udp_socket(slot, address, 7) as over:
        server.bind((address, 7))
        server.settimeout(PATIENCE_S)
        sources = []
        for peer in (under, over):
            peer.send(b"x")
            sources.append(server.recvfrom(1)[1])
        time.sleep(25)
        server.sendto(b"y", sources[0])
        assert under.recv(1) == b"y"
        time.sleep(15)
        server.sendto(b"y", sources[1])
        over.settimeout(2)
        with pytest.raises(TimeoutError):
            over.recv(1)
