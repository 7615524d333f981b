"""The guarantees about HTTP and TLS: what a guest's root sends, and what the origins then record.

Every address here is a fixture's, in namespaces that have no route out.
"""

import json
import re
import ssl
import struct
import subprocess
import threading
from dataclasses import dataclass

import pytest

import http2_support as http2
from harness import eventually
from harness.origins import Authority, allow
from harness.waiting import SLOWNESS

A, B = "a.example.test", "b.example.test"
FRONT_A, FRONT_B = "a.front.test", "b.front.test"
ACCESS_DENIED, DECODE_ERROR = (b"\x15\x03\x03\x00\x02\x02" + bytes([code]) for code in (49, 50))

# Holds each conversation of a list. A step sends its text, then reads until its pattern matches.
PROBE = f"""
import json, re, socket, ssl, sys, time
socket.setdefaulttimeout({30 * SLOWNESS})
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

def hold(to, port, sni, alpn, steps):
    heard, end, certificate = "", "open", b""
    try:
        peer = socket.create_connection((to.encode(), port))
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sni is not None:
            context.set_alpn_protocols([alpn])
            peer = context.wrap_socket(peer, server_hostname=sni.encode() or None)
            certificate = peer.getpeercert(True)
        for text, pattern in steps:
            peer.sendall(text.encode("latin-1"))
            if isinstance(pattern, float):
                time.sleep(pattern)
                continue
            start = len(heard)
            while end == "open" and not (pattern and re.search(pattern, heard[start:], re.S)):
                data = peer.recv(65536)
                heard += data.decode("latin-1")
                end = "open" if data else "closed"
        peer.close()
    except ssl.SSLError as error:
        end = error.reason
    except ConnectionError:
        end = "reset"
    return heard, end, certificate.hex()

print(json.dumps([hold(*conversation) for conversation in json.loads(sys.argv[1])]))
"""


@dataclass
class Heard:
    data: bytes
    end: str
    certificate: bytes

    @property
    def statuses(self):
        return [int(code) for code in re.findall(rb"HTTP/1\.1 (\d{3}) ", self.data)]

    @property
    def reason(self):
        return re.search(rb"X-Space-Egress-Reason: (\w+)", self.data)[1].decode()

    @property
    def intercepted(self):
        assert self.certificate, self
        return b"Test origins" not in self.certificate


def get(host, path="/", more="Connection: close\r\n"):
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n"


def say(to, port, *steps, sni=None, alpn="http/1.1"):
    """A step is text, after which all is read, or (text, pattern), or (text, seconds to pause)."""
    pairs = [step if isinstance(step, tuple) else (step, None) for step in steps]
    texts = [(t.decode("latin-1") if isinstance(t, bytes) else t, until) for t, until in pairs]
    return to, port, sni, alpn, texts


def both(name, *steps):
    """The same conversation in the clear and in TLS."""
    return say(name, 80, *steps), say(name, 443, *steps, sni=name)


class Guest:
    def __init__(self, api, sandbox):
        self.api, self.id = api, sandbox

    def set_policy(self, policy):
        self.api.act(self.id, "update", {"network_policy": {"mode": "set", "policy": policy}})

    def allow(self, *rules, **fields):
        self.set_policy(allow(*rules, **fields))

    def hold(self, *conversations):
        argv = ["python3", "-Sc", PROBE, json.dumps(conversations)]
        result = self.api.run(self.id, argv, user="root")
        assert result.exit_code == 0, result.stderr.decode()
        return [
            Heard(heard.encode("latin-1"), end, bytes.fromhex(certificate))
            for heard, end, certificate in json.loads(result.stdout)
        ]

    def event(self, **fields):
        """Waits for one that has these fields."""

        def matching():
            events, after = [], ""
            while after is not None:
                path = f"/v1/sandboxes/{self.id}/egress-events?limit=1000{after}"
                page = self.api.request("GET", path).expect(200)
                events += page["data"]
                after = page["next_cursor"] and f"&cursor={page['next_cursor']}"
            return [event for event in events if fields.items() <= event.items()]

        return eventually(matching)[0]


@pytest.fixture(scope="module")
def shared_guest(stack):
    sandbox = stack.api.create(network_policy=allow())
    yield Guest(stack.api, sandbox)
    stack.api.delete(sandbox)


@pytest.fixture
def guest(shared_guest, origins):
    """Each test sets the policy that it needs."""
    return shared_guest


def arrivals(origin):
    return [(request.host, request.target) for request in origin.requests]


def client_hello(name, extension=b""):
    """A real hello, in one record, with one more extension at its end."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    sent = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    body = sent.read()[9:]
    at = 35 + body[34]
    at += 2 + int.from_bytes(body[at : at + 2], "big")
    at += 1 + body[at]
    extensions = body[at + 2 :] + extension
    body = body[:at] + struct.pack("!H", len(extensions)) + extensions
    return records(b"\x01" + len(body).to_bytes(3, "big") + body, 16384)


def records(message, size):
    pieces = (message[at : at + size] for at in range(0, len(message), size))
    return b"".join(b"\x16\x03\x01" + struct.pack("!H", len(piece)) + piece for piece in pieces)


def test_a_name_claimed_at_another_address_reaches_the_name(guest, origins):
    guest.allow(A)
    at_b = origins.b.address
    plain, secure, refused = guest.hold(
        say(at_b, 80, get(A, "/plain")),
        say(at_b, 443, get(A, "/tls"), sni=A),
        say(at_b, 80, get(B)),
    )
    assert plain.data.endswith(b"A GET /plain\n") and secure.data.endswith(b"A GET /tls\n")
    assert secure.intercepted
    assert refused.statuses == [403]
    assert origins.b.connections == []
    assert B not in origins.resolver.names()


def test_a_shared_address_serves_only_the_allowed_name(guest, origins):
    guest.allow(FRONT_A)
    front = origins.front.address
    for to in (FRONT_A, front):
        *controls, b_tls, no_sni, b_host, no_host, by_address, h2c, opaque = guest.hold(
            say(to, 80, get(FRONT_A)),
            say(to, 443, get(FRONT_A), sni=FRONT_A),
            say(to, 443, get(FRONT_B), sni=FRONT_B),
            say(to, 443, get(FRONT_B), sni=""),
            say(to, 80, get(FRONT_B)),
            say(to, 80, "GET / HTTP/1.0\r\n\r\n"),
            say(to, 80, get(front)),
            say(to, 80, "PRI * HTTP/2.0\r\n\r\nnot the preface"),
            say(to, 80, f"GET /\r\nHost: {FRONT_B}\r\n\r\n"),
        )
        assert [control.statuses for control in controls] == [[200], [200]]
        assert b_tls.end == no_sni.end == "TLSV1_ALERT_ACCESS_DENIED"
        assert b_host.statuses == no_host.statuses == by_address.statuses == [403]
        assert h2c.end == "closed" and 200 not in opaque.statuses
    assert arrivals(origins.front) == [(FRONT_A, "/")] * 4
    assert len(origins.front.connections) == 4


def test_sni_host_and_target_must_agree_even_between_allowed_names(guest, origins):
    guest.allow(FRONT_A, FRONT_B)
    requests = [
        get(FRONT_B),
        get(FRONT_A, f"https://{FRONT_B}/"),
        get(FRONT_B, f"https://{FRONT_A}/"),
        get(f"{FRONT_A}:8443"),
        get(FRONT_A, f"https://{FRONT_A}@{FRONT_B}/"),
        get(f"{FRONT_A}:443", f"https://{FRONT_A}/control"),
    ]
    *mismatches, disguised, control = guest.hold(
        *(say(FRONT_A, 443, request, sni=FRONT_A) for request in requests)
    )
    assert [(heard.statuses, heard.reason) for heard in mismatches] == [
        ([403], "host_mismatch")
    ] * 4
    assert (disguised.statuses, control.statuses) == ([400], [200])
    assert arrivals(origins.front) == [(f"{FRONT_A}:443", "/control")]


def test_every_request_of_a_connection_is_checked(guest, origins):
    guest.allow(FRONT_A)
    first, second = get(FRONT_A, "/1", ""), get(FRONT_B, "/2", "")
    for heard in guest.hold(
        *both(FRONT_A, (first, "/1\n"), second), *both(FRONT_A, first + second)
    ):
        assert (heard.statuses, heard.end) == ([200, 403], "closed")
    assert arrivals(origins.front) == [(FRONT_A, "/1")] * 4


def test_every_http2_stream_is_checked(guest, origins):
    one, other = "one.h2.test", "other.h2.test"
    origin = http2.Origin(origins, one, other)
    guest.allow(one)
    for port, sni in ((443, one), (80, None)):
        client = http2.Peer(client=True)
        first = client.start(http2.request(one, "/first"))
        refused = [
            client.start(fields)
            for fields in (
                http2.request(other),
                http2.request(one, host=other),
                http2.request(None, host=other),
                http2.request(f"{one}:{port}", None, "CONNECT", None),
            )
        ]
        malformed = [
            client.start(fields)
            for fields in (
                http2.request(one, f"https://{other}/"),
                http2.request(one, f"https://{other}/", scheme="other"),
                http2.request(one, smuggled=f"x\r\nHost: {other}"),
                http2.request(one, **{"transfer-encoding": "chunked"}),
            )
        ]
        last = client.start(http2.request(one, "/last", "POST"), end=False)
        client.h2.send_data(last, b"the end", end_stream=True)
        step = (client.h2.data_to_send(), "the end")
        client.feed(guest.hold(say(one, port, step, sni=sni, alpn="h2"))[0].data)

        streams = client.streams
        assert [streams[number].head[":status"] for number in (first, last)] == ["200", "200"]
        assert [streams[number].head[":status"] for number in refused] == ["403"] * 4
        assert [streams[number].reset for number in malformed] == [1] * 4
    arrived = [(stream.head[":authority"], stream.head[":path"]) for stream in origin.streams]
    assert arrived == [(one, "/first"), (one, "/last")] * 2


def test_no_request_leaves_an_allowed_prefix(guest, origins):
    h2 = http2.Origin(origins, "paths.h2.test")
    rules = [{"domain": name, "path_prefix": "/pub"} for name in (A, FRONT_A, h2.name)]
    rules.append({"domain": A, "ports": [22], "path_prefix": "/"})
    guest.allow(*rules, B, tls_interception_exemptions=[{"domain": FRONT_A}])
    written, normal = "/x/../pub/./%61?q=/../%2e", "/pub/a?q=/../%2e"
    outside = ["/pub/../key", "/public", "/key?/pub"]
    unclear = ["/pub/%2e%2e/key", "/pub/..%2fkey", "/pub/..\\key", "/pub/..;/key", "/pub//", "/%00"]
    statuses = [403] * len(outside) + [400] * len(unclear)

    first = get(A, written, "")
    *answers, exempt, raw, untouched = guest.hold(
        *(talk for path in outside + unclear for talk in both(A, first + get(A, path))),
        say(FRONT_A, 443, get(FRONT_A, "/pub"), sni=FRONT_A),
        say(A, 22, "SSH-2.0-guest\r\n"),
        say(B, 443, get(B, "/pub/../%2e;//x"), sni=B),
    )
    assert arrivals(origins.a) == [(A, normal)] * len(answers)
    assert [heard.statuses for heard in answers] == [[200, s] for s in statuses for _ in range(2)]
    assert (exempt.end, raw.data) == ("TLSV1_ALERT_ACCESS_DENIED", b"")
    assert origins.front.connections == [] and 22 not in origins.a.connections
    assert untouched.statuses == [200] and arrivals(origins.b) == [(B, "/pub/../%2e;//x")]
    guest.event(host=FRONT_A, reason="path_unreadable")

    for port, sni in ((443, h2.name), (80, None)):
        client = http2.Peer(client=True)
        refused = [client.start(http2.request(h2.name, path)) for path in outside + unclear]
        control = client.start(http2.request(h2.name, written, "POST"), end=False)
        client.h2.send_data(control, b"the end", end_stream=True)
        step = (client.h2.data_to_send(), "the end")
        client.feed(guest.hold(say(h2.name, port, step, sni=sni, alpn="h2"))[0].data)
        assert [int(client.streams[number].head[":status"]) for number in refused] == statuses
    assert [stream.head[":path"] for stream in h2.streams] == [normal] * 2

    base = f"/v1/sandboxes/{guest.id}"
    guest.event(host=h2.name, port=80, allowed=True)
    checked = guest.api.request("POST", f"{base}/egress-check", {"url": f"https://{A}/pub/../key"})
    assert checked.expect(200)["reason"] == "path_denied"
    policy = guest.api.request("GET", f"{base}/egress-suggestion").expect(200)["policy"]
    suggested = [rule for rule in policy["egress"]["allow"] if rule.get("domain") == h2.name]
    assert {rule.get("path_prefix") for rule in suggested} == {"/pub", "/public", "/key"}


@pytest.mark.parametrize(
    ("before", "after", "survives"),
    [("/pub", "/pub/other", False), (None, "/other", False), ("/pub", "/", True)],
)
def test_a_reply_in_flight_ends_with_its_path(guest, origins, monkeypatch, before, after, survives):
    updated = threading.Event()

    def update_midway(handler):
        handler.reply(b"", content_length="4")
        guest.allow({"domain": A, "path_prefix": after})
        updated.set()
        handler.wfile.write(b"rest")

    monkeypatch.setitem(origins.a.routes, "/pub/slow", update_midway)
    guest.allow({"domain": A, "path_prefix": before})
    (heard,) = guest.hold(say(A, 443, get(A, "/pub/slow"), sni=A))
    assert updated.wait(30 * SLOWNESS)
    assert heard.data.endswith(b"rest") == survives


def test_ambiguous_framing_gets_400_and_a_close(guest, origins):
    guest.allow(FRONT_A)
    start, hidden = f"POST / HTTP/1.1\r\nHost: {FRONT_A}\r\n", get(FRONT_B)
    chunked = start + "Transfer-Encoding: chunked\r\n\r\n"
    ambiguous = [
        start + "Content-Length: 0\r\nContent-Length: 50\r\n\r\n",
        start + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        start + "Content-Length: +0\r\n\r\n",
        start + "Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
        start + "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        chunked + "0x0\r\n\r\n",
        chunked + "1\r\nxy\r\n0\r\n\r\n",
        chunked + "1;\nx\r\n0\r\n\r\n",
        chunked + f"0\r\nHost: {FRONT_B}\r\n\r\n",
        start + f"X: y\nHost: {FRONT_B}\r\n\r\n",
        start + f"X: y\rHost: {FRONT_B}\r\n\r\n",
        start + f"X: y\r\n Host: {FRONT_B}\r\n\r\n",
        start + f"Host: {FRONT_B}\r\n\r\n",
        f"\n GET\t/ http/1.1\r\nHost: {FRONT_B}\r\n\r\n",
    ]
    control = start + "Transfer-Encoding: chunked\r\nConnection: close, host\r\n\r\n"
    *refused, plain, secure = guest.hold(
        *(say(FRONT_A, 80, text + hidden) for text in ambiguous),
        *(say(FRONT_A, 443, text + hidden, sni=FRONT_A) for text in ambiguous[1::4]),
        *both(FRONT_A, control + "02;x=y\r\nhi\r\n0\r\n\r\n"),
    )
    assert [(heard.statuses, heard.end) for heard in refused] == [([400], "closed")] * len(refused)
    assert plain.statuses == secure.statuses == [200]
    assert [(r.host, r.body) for r in origins.front.requests] == [(FRONT_A, b"hi")] * 2


def test_raw_bytes_flow_only_after_the_origin_agrees_to_websocket(guest, origins, monkeypatch):
    def switch(handler):
        handler.send_response(101)
        handler.send_header("Connection", "Upgrade")
        handler.send_header("Upgrade", handler.path.rpartition("/")[2])
        handler.end_headers()
        handler.wfile.write(handler.rfile.readline().upper())
        handler.close_connection = True

    monkeypatch.setitem(origins.front.routes, "/switch/", switch)
    guest.allow(FRONT_A)

    def upgrade(path, protocol="websocket"):
        return get(FRONT_A, path, f"Connection: Upgrade\r\nUpgrade: {protocol}\r\n")

    conversations = (
        upgrade("/switch/websocket") + "raw\n",
        upgrade("/declined") + get(FRONT_B),
        upgrade("/switch/h2c", "h2c") + get(FRONT_B),
        upgrade("/switch/h2c") + get(FRONT_B),
        f"CONNECT {FRONT_B}:80 HTTP/1.1\r\nHost: {FRONT_A}\r\n\r\n" + get(FRONT_B),
    )
    agreed, declined, unasked, other, tunnel = guest.hold(
        *(say(FRONT_A, 443, text, sni=FRONT_A) for text in conversations)
    )
    assert agreed.statuses == [101] and agreed.data.endswith(b"\r\n\r\nRAW\n")
    assert declined.statuses == [200, 403]
    assert unasked.statuses == other.statuses == [502]
    assert (tunnel.statuses, tunnel.reason) == ([403], "tunnel_denied")
    assert {request.host for request in origins.front.requests} == {FRONT_A}
    assert "Upgrade" not in dict(origins.front.requests[2].headers)


@pytest.mark.parametrize("interception", ["on", "off"])
def test_a_split_hello_gets_the_verdict_of_a_whole_one(guest, origins, interception):
    guest.allow(FRONT_A, tls_interception=interception)

    def forms(name):
        whole = client_hello(name)
        middle = whole.index(name.encode()) + 1
        yield [(whole, "^.{7}")]
        yield [(records(whole[5:], 1), "^.{7}")]
        yield [(whole[:1], 0.2), (whole[1:middle], 0.2), (whole[middle:], "^.{7}")]

    def name_extension(name):
        return struct.pack("!3HBH", 0, len(name) + 5, len(name) + 3, 0, len(name)) + name.encode()

    ech = client_hello(FRONT_A, struct.pack("!2H", 0xFE0D, 4) + bytes(4))
    *heard, two_names, hidden = guest.hold(
        *(say(FRONT_A, 443, *steps) for name in (FRONT_A, FRONT_B) for steps in forms(name)),
        say(FRONT_A, 443, client_hello(FRONT_A, name_extension(FRONT_B))),
        say(FRONT_A, 443, (ech, "^.{7}")),
    )
    assert [answer.data[:3] for answer in heard[:3]] == [b"\x16\x03\x03"] * 3
    assert [answer.data for answer in heard[3:]] == [ACCESS_DENIED] * 3
    assert two_names.data == DECODE_ERROR
    # Where the gateway answers the hello itself, the origin never sees the hidden one.
    assert hidden.data.startswith(b"\x16" if interception == "on" else ACCESS_DENIED)
    eventually(lambda: len(origins.front.connections) == (4 if interception == "on" else 3))


def test_an_exempt_name_passes_through_by_its_sni(guest, origins):
    guest.allow(A, FRONT_A, tls_interception_exemptions=[{"domain": FRONT_A}, {"domain": B}])
    exempt, other, denied = guest.hold(
        say(origins.b.address, 443, get(FRONT_A), sni=FRONT_A),
        say(A, 443, get(A), sni=A),
        say(origins.b.address, 443, get(B), sni=B),
    )
    assert exempt.data.endswith(b"front GET /\n") and not exempt.intercepted
    assert other.statuses == [200] and other.intercepted
    assert denied.end == "TLSV1_ALERT_ACCESS_DENIED" and origins.b.connections == []


def test_case_and_a_final_dot_change_nothing_and_lookalikes_fail(guest, origins):
    guest.allow(A, "*.front.test")
    lookalikes = [f"x{A}", f"{A}.other.test", "front.test", "xfront.test", f"{A}..", f"{A}\x00.x"]
    lookalikes += [f"{A}%2e", f"{B}#{A}", f"{A} {B}", "3405803786", "0xcb.0.113.10", "\xe0" + A[1:]]
    plain, secure, wildcard, nul_sni, *refused = guest.hold(
        say(A, 80, get("A.Example.TEST.")),
        say(A, 443, get(f"{A}."), sni="A.EXAMPLE.test."),
        say(A, 80, get(FRONT_B)),
        say(A, 443, client_hello(f"{A}-x").replace(b"test-x", b"test\x00x")),
        *(say(A, 80, get(name)) for name in lookalikes),
    )
    assert plain.statuses == secure.statuses == wildcard.statuses == [200]
    assert nul_sni.data == DECODE_ERROR
    assert [heard.statuses for heard in refused] == [[403]] * 4 + [[400]] * 8
    assert arrivals(origins.a) == [(A, "/")] * 2
    assert origins.resolver.names() <= {A, FRONT_B}


def expired_context(authority, name, directory):
    key, expired = authority.issue(name)[1], directory / "expired.pem"
    subject = ["-subj", "/CN=origin", "-addext", f"subjectAltName=DNS:{name}"]
    request = subprocess.check_output(["openssl", "req", "-new", "-key", key, *subject])
    signer = ["-CA", authority.file, "-CAkey", authority.dir / "ca.key"]
    terms = ["-days", "0", "-copy_extensions", "copy", "-out", expired]
    subprocess.run(["openssl", "x509", "-req", *signer, *terms], input=request, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(expired, key)
    return context


def test_an_origin_with_a_bad_certificate_gets_no_request(guest, origins, tmp_path):
    contexts = {
        "expired": expired_context(origins.authority, "expired.bad.test", tmp_path),
        "mismatch": origins.authority.context(B),
        "issuer": Authority(tmp_path).context("issuer.bad.test"),
    }
    bad = [origins.add_origin(label, f"{label}.bad.test") for label in contexts]
    for origin in bad:
        origin.tls = contexts[origin.label]
    guest.allow(A, "*.bad.test")
    *refused, control = guest.hold(
        *(say(name, 443, get(name), sni=name) for name in [*(origin.name for origin in bad), A])
    )
    assert control.statuses == [200]
    causes = (b"has expired", b"hostname mismatch", b"issuer certificate")
    for origin, heard, cause in zip(bad, refused, causes, strict=True):
        assert (heard.statuses, heard.reason) == ([502], "origin_unverified")
        assert cause in heard.data
        assert (origin.connections, origin.requests) == ([443], [])


def test_a_listed_port_carries_other_protocols_but_hides_no_http(guest, origins):
    origins.serve_tcp(origins.front.address, 8080, origins.front.serve_http)
    guest.allow({"domain": FRONT_A, "ports": [22, 8080]})
    request = get(FRONT_B)
    greeted, control, *refused = guest.hold(
        say(FRONT_A, 22, ("", "fixture"), ("no line end", "end"), ("\n", "\n")),
        say(FRONT_A, 8080, (get(FRONT_A)[:8], 0.5), get(FRONT_A)[8:]),
        say(FRONT_A, 8080, ("", 0.5), request),
        say(FRONT_A, 8080, (request[:8], 0.5), request[8:]),
    )
    assert greeted.data == b"SSH-2.0-fixture\r\nno line end\n"
    assert [heard.statuses for heard in (control, *refused)] == [[200], [403], [403]]
    assert arrivals(origins.front) == [(FRONT_A, "/")]


def test_an_open_network_leaves_tls_alone_and_refuses_denied_names(guest, origins):
    guest.set_policy({"egress": {"default_action": "allow", "deny": [{"domain": FRONT_B}]}})
    front = origins.front.address
    named, nameless, odd, by_host, by_sni = guest.hold(
        say(FRONT_A, 443, get(FRONT_A), sni=FRONT_A),
        say(front, 443, get(front), sni=""),
        say(front, 80, "get /odd HTTP/1.0\n\n"),
        say(front, 80, get(FRONT_B)),
        say(front, 443, get(FRONT_B), sni=FRONT_B),
    )
    assert named.statuses == nameless.statuses == odd.statuses == [200]
    assert not named.intercepted and not nameless.intercepted
    assert (by_host.statuses, by_sni.end) == ([403], "TLSV1_ALERT_ACCESS_DENIED")
    assert FRONT_B not in {request.host for request in origins.front.requests}


def test_a_403_names_the_rule_and_so_does_the_event(stack, origins):
    policy = allow({"domain": A, "ports": [80]}, "*.front.test")
    policy["egress"]["deny"] = [{"domain": FRONT_B}]
    guest = Guest(stack.api, stack.api.create(network_policy=policy))
    try:
        denied, wrong_port, _ = guest.hold(
            say(FRONT_A, 80, get(FRONT_B, "/no?token=hunter2")),
            say(A, 443, get(A), sni=A),
            say(FRONT_A, 443, get(FRONT_A, "/yes?token=hunter2"), sni=FRONT_A),
        )
        event = guest.event(protocol="http", host=FRONT_B, port=80, method="GET", path="/no")
        assert event["rule"] == f"egress.deny[0] domain {FRONT_B}"
        assert (denied.statuses, denied.reason) == ([403], event["reason"])
        assert denied.data.count(event["rule"].encode()) == 2

        assert wrong_port.statuses == [403]
        assert guest.event(protocol="tls", host=A)["rule"].encode() in wrong_port.data
        assert "egress.allow[1]" in guest.event(protocol="https", path="/yes")["rule"]
    finally:
        stack.api.delete(guest.id)
