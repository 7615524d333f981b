"""Injection on connections that last, under limits, and while services fail.

The clients are the tests themselves, in the slot of a paused sandbox. All addresses are fixtures'.
"""

import contextlib
import http.client
import os
import shutil
import time
import uuid
from collections import Counter

import pytest
from benchmarks.host import Network

import http2_support as http2
from conftest import managed_stack
from harness import eventually
from harness.waiting import SLOWNESS
from injection_support import (
    HOST,
    audited,
    echo_origin,
    file_holds,
    injecting,
    received,
    revoke,
    rotate,
    rule,
    set_policy,
    store,
    without,
)
from test_proxy import Slot


@pytest.fixture
def origin(origins):
    return echo_origin(origins)


@pytest.fixture(scope="module")
def slot(first_stack, standing_origins):
    settings = {
        **standing_origins.authority.settings,
        "SPACE_WARM_POOL_SIZE": 0,
    }
    with managed_stack(settings) as stack, contextlib.closing(Network()) as network:
        stack.copy_from(first_stack)
        stack.up()
        yield Slot(stack, standing_origins, network)


@pytest.fixture
def stack(slot):
    return slot.stack


@pytest.fixture
def secret(stack):
    return store(stack.api)


def ask(peer, path="/", host=HOST, fields=""):
    peer.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n".encode())
    response = http.client.HTTPResponse(peer)
    response.begin()
    return response


def status(peer, path="/"):
    with ask(peer, path) as response:
        response.read()
        return response.status


def status_anew(slot, path="/"):
    with slot.connect(HOST) as peer:
        return status(peer, path)


def uses(stack, secret):
    """The path and the secret's version, of each row."""
    rows = stack.sql(
        "SELECT details->>'path', details->>'version' FROM audit_events WHERE count = 1 AND "
        f"org_id IS NOT NULL AND target_id = '{secret.id}' AND action = 'credential.use'"
    )
    return [(path, str(version)) for path, version in rows]


@contextlib.contextmanager
def reports_withheld(stack):
    """The broker can take no file of the journal meanwhile."""
    stack.sql("ALTER TABLE secret_reports RENAME TO withheld")
    try:
        yield
    finally:
        stack.sql("ALTER TABLE withheld RENAME TO secret_reports")


def hurry(slot, peer):
    """Sends requests until they come from a lease that was renewed in the background."""
    series = 'space_injection_grant_seconds_count{kind="renewal"}'
    before = slot.count(series)

    def is_renewed():
        assert [status(peer) for _ in range(20)] == [200] * 20
        return slot.count(series) > before

    eventually(is_renewed)


def test_rotation_and_revocation_hold_within_a_second(stack, slot, origin, secret):
    set_policy(stack.api, slot.sandbox, injecting(rule(secret)))
    with slot.connect(HOST) as peer:

        def keep_asking():
            """The status of the first request that begins a second from now, or of a refusal."""
            deadline = time.monotonic() + 1
            while True:
                is_late, answer = time.monotonic() > deadline, status(peer)
                if is_late or answer != 200:
                    return answer

        hurry(slot, peer)
        rotate(stack.api, secret)
        assert keep_asking() == 200 and received(origin)[-1] == f"Bearer {secret.value}"
        revoke(stack.api, secret)
        assert keep_asking() == 403
    assert all(received(origin))
    eventually(lambda: len(uses(stack, secret)) == len(origin.requests))
    assert set(uses(stack, secret)) == {("/", "1"), ("/", "2")}


@pytest.mark.parametrize("cause", ["revocation", "policy"])
def test_an_open_stream_ends_with_its_secret(stack, slot, origin, secret, cause):
    other = store(stack.api)
    kept = rule(other, "/endless/other")
    set_policy(stack.api, slot.sandbox, injecting(kept, rule(secret)))
    with slot.connect(HOST) as peer, slot.connect(HOST) as bystander:
        streams = ask(peer, "/endless"), ask(bystander, "/endless/other")
        assert [stream.read1() for stream in streams] == [b"data: 1\n\n"] * 2
        if cause == "revocation":
            revoke(stack.api, secret)
        else:
            set_policy(stack.api, slot.sandbox, injecting(kept))
        peer.settimeout(10 * SLOWNESS)
        bystander.settimeout(0.5)
        with contextlib.suppress(ConnectionResetError):
            assert streams[0].read1() == b""
        with pytest.raises(TimeoutError):
            streams[1].read1()
        for stream in streams:
            stream.close()


def test_a_websocket_gets_the_secret_and_its_messages_are_masked(stack, slot, origin, secret):
    set_policy(stack.api, slot.sandbox, injecting(rule(secret)))
    fields = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: x\r\n"
    with slot.connect(HOST) as peer, ask(peer, "/socket", fields=fields) as response:
        assert response.status == 101
        message, first = b"", 0
        while not first & 0x80:
            first, length = response.fp.read(2)
            message += response.fp.read(length)
    assert message.decode() == f"Bearer {secret.stars}"
    assert received(origin) == [f"Bearer {secret.value}"]
    assert received(origin, "sec-websocket-extensions") == [""]


def test_http2_is_injected_and_masked(stack, slot, origins):
    class Echo(http2.Origin):
        def _answer(self, peer, number, unsent):
            head = peer.streams[number].head
            token = head.get("authorization", "none")
            encoding = [("content-encoding", "br")] if head[":path"] == "/packed" else []
            peer.h2.send_headers(number, [(":status", "200"), ("x-echo", token), *encoding])
            for piece in (token[:20], token[20:], token[:12]):
                peer.h2.send_data(number, piece.encode())
            peer.h2.send_headers(number, [("x-last", token)], end_stream=True)
            return True

    origin = Echo(origins, "h2.inject.test")
    secret = store(stack.api, [origin.name])
    limit = {"requests": 3, "period": "1h"}
    policy = injecting(rule(secret, host=origin.name), credential_rate_limit=limit)
    set_policy(stack.api, slot.sandbox, policy)
    with slot.connect(origin.name, alpn="h2") as wire:
        client = http2.Peer(True, wire)

        def get(path="/", **fields):
            return client.finish(client.start(http2.request(origin.name, path, **fields)))

        masked, echo = f"Bearer {secret.stars}", get(authorization="mine")
        assert origin.streams[0].head["authorization"] == f"Bearer {secret.value}"
        assert echo.head["x-echo"] == echo.trailers["x-last"] == masked
        assert echo.body.decode() == f"{masked}Bearer marke"
        assert get(range="bytes=0-9").head["x-space-egress-reason"] == "range_refused"
        packed = get("/packed")
        assert packed.head[":status"] == "502" and b"marker" not in packed.body
        assert not packed.trailers and get().head[":status"] == "200"
        over = get()
        assert over.head[":status"] == "429" and int(over.head["retry-after"]) > 0
    assert len(origin.streams) == 3


def test_a_secrets_rate_limit_gives_429(stack, slot, origin):
    secret = store(stack.api, rate_limit={"requests": 2, "period": "1h"})
    set_policy(stack.api, slot.sandbox, injecting(rule(secret)))
    with slot.connect(HOST) as peer:
        assert [status(peer), status(peer)] == [200, 200]
        with ask(peer) as over:
            assert over.status == 429 and 0 < int(over.headers["retry-after"]) <= 3600
            assert over.headers["x-space-egress-rule"] == f"network_credential_rules {HOST}"
    assert len(origin.requests) == 2


def test_nothing_is_sent_bare_while_the_broker_is_away(stack, slot, origin, secret):
    set_policy(stack.api, slot.sandbox, injecting(rule(secret, "/private")))
    assert status_anew(slot, "/private") == 200
    time.sleep(1)
    refusals = audited(stack, slot.sandbox, "refused")[1]
    with without(stack, "broker"):
        assert [status_anew(slot, path) for path in ("/private", "/public")] == [503, 200]
    assert [request.target for request in origin.requests] == ["/private", "/public"]
    eventually(lambda: audited(stack, slot.sandbox, "refused")[1] == refusals + 1)
    eventually(lambda: status_anew(slot, "/private") == 200)


def test_an_unwritable_journal_gives_503(stack, slot, origin, secret):
    set_policy(stack.api, slot.sandbox, injecting(rule(secret)))
    directory = stack.run_dir / "gateway-state"
    eventually(lambda: not list(directory.glob("*.uses")))
    with slot.connect(HOST) as peer:
        mode = directory.stat().st_mode
        directory.chmod(0o500)
        try:
            with ask(peer) as refusal:
                assert refusal.status == 503
                assert refusal.headers["x-space-egress-reason"] == "journal_unavailable"
        finally:
            directory.chmod(mode)
    assert not origin.requests and status_anew(slot) == 200


def test_from_half_full_requests_wait_for_their_commits(stack, slot, origin, secret):
    """Copies of one file fill the journal."""
    set_policy(stack.api, slot.sandbox, injecting(rule(secret)))
    directory, half = stack.run_dir / "gateway-state", 128
    eventually(lambda: not list(directory.glob("*.uses")))

    def is_served(path):
        with contextlib.suppress(OSError):
            return status_anew(slot, path) == 200

    with reports_withheld(stack):
        assert is_served("/leased") and uses(stack, secret) == []
        [first] = directory.glob("*.uses")
        with without(stack, "gateway"):
            for _ in range(half - 1):
                copy = shutil.copy(first, directory / f"{uuid.uuid4()}.uses")
                os.chown(copy, first.stat().st_uid, first.stat().st_gid)
        eventually(lambda: is_served("/first"))
        assert is_served("/committed") and ("/committed", "1") in uses(stack, secret)
        assert len(list(directory.glob("*.uses"))) == half
    eventually(lambda: not list(directory.glob("*.uses")))
    recorded = Counter(path for path, _ in uses(stack, secret))
    assert (recorded["/leased"], recorded["/committed"]) == (half, 1)
    with slot.connect(HOST) as peer:
        hurry(slot, peer)


@pytest.mark.parametrize("victim", ["broker", "gateway"])
def test_each_use_has_one_row_across_a_kill(stack, slot, origin, secret, victim):
    """The last uses are only in the journal at the kill."""
    set_policy(stack.api, slot.sandbox, injecting(rule(secret)))
    with slot.connect(HOST) as peer:
        hurry(slot, peer)
        with reports_withheld(stack):
            assert [status(peer, f"/last/{number}") for number in range(5)] == [200] * 5
            files = list(stack.run_dir.glob("gateway-state/*.uses"))
            assert files and not any(file_holds(path, secret.value.encode()) for path in files)
            with without(stack, victim):
                assert not any(path.startswith("/last/") for path, _ in uses(stack, secret))
    eventually(lambda: not list(stack.run_dir.glob("gateway-state/*.uses")))
    recorded = Counter(path for path, _ in uses(stack, secret))
    assert recorded == Counter(request.target for request in origin.requests)

    def works_again():
        with contextlib.suppress(OSError):
            return status_anew(slot) == 200

    eventually(works_again)
    assert all(received(origin))
