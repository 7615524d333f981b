"""Ports: exposures, sessions for HTTP, TCP and CDP, and `spaceport forward`."""

import contextlib
import http.client
import json
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import websockets

from api_support import flat_error, nested_error
from cli_support import running, text
from harness import eventually
from harness.waiting import SLOWNESS
from ports_support import (
    ECHO,
    TIMEOUT_S,
    UNUSED,
    WEB,
    WEB_ETH0,
    WEB_V6,
    event,
    read_to_end,
    served_sandbox,
    session_door,
    wait_until_no_connection,
)

BULK = random.Random(7).randbytes((6 << 20) // SLOWNESS)


@pytest.fixture(scope="module")
def box(stack):
    with served_sandbox(stack) as sandbox:
        yield sandbox


@pytest.fixture
def door(stack, box):
    return session_door(stack.api, box)


def change_port(api, sandbox, port, change, body=None, **options):
    return api.request("POST", f"/v1/sandboxes/{sandbox}/ports/{port}/{change}", body, **options)


def test_a_session_reaches_servers_on_either_loopback_and_on_eth0(stack, box):
    for port in (WEB, WEB_V6, WEB_ETH0):
        door = session_door(stack.api, box, port)
        assert door.seen("")["target"] == "/"
    session = door.record
    assert session["id"].startswith("port_") and session["scopes"] == ["port:connect"]
    assert (session["target_port"], session["target_protocol"]) == (WEB_ETH0, "http")
    assert session["attach"]["url"] == f"/v1/sessions/{session['id']}/proxy"
    used = stack.api.request("GET", f"/v1/sandboxes/{box}/sessions/{session['id']}").expect(200)
    assert (session["state"], used["state"]) == ("pending", "open")

    refusal = session_door(stack.api, box, UNUSED).request("/")
    assert nested_error(refusal, 502, "upstream_error") == {"reason": "port_unreachable"}
    assert f"nothing listens on port {UNUSED}" in refusal.json["error"]["message"]


def test_a_request_arrives_as_it_was_sent_but_for_our_token(door):
    for target in ("/a%2Fb/../c:d//e?x=%ff&token=mine", "/%ff%00", "/q?" + "&".join("a" * 200)):
        assert door.seen(target)["target"] == target
    assert door.seen("?only=query")["target"] == "/?only=query"
    sent = {"X-Mine": "1", "Connection": "X-Hop", "X-Hop": "1", "X-Forwarded-For": "192.0.2.1"}
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"):
        seen = door.seen(method=method, body="hello", headers=sent)
        assert (seen["method"], seen["body"]) == (method, "hello")
    assert seen["headers"] == {
        "host": door.address.netloc,
        "accept-encoding": "identity",
        "x-mine": "1",
        "x-forwarded-host": door.address.netloc,
        "x-forwarded-proto": "http",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-prefix": door.prefix,
        "content-length": "5",
        "connection": "close",
    }
    assert door.seen(method="POST", body=iter([b"in ", b"chunks"]))["body"] == "in chunks"


def test_only_the_sessions_own_token_opens_it(stack, box, door):
    token = door.record["attach"]["token"]
    other = session_door(stack.api, box).headers["Authorization"]
    nested_error(door.request("/", headers={"Authorization": None}), 401, "unauthorized")
    nested_error(door.request("/", headers={"Authorization": other}), 403, "forbidden")
    key = {"Authorization": f"Bearer {stack.token}"}
    nested_error(door.request("/", headers=key), 400, "invalid_request")
    nested_error(door.request(f"/?anything={token}"), 400, "invalid_request")
    path = f"/v1/sandboxes/{box}/sessions/{door.record['id']}:renew"
    renewed = stack.api.request("POST", path).expect(200)["attach"]["token"]
    assert door.seen(headers={"Authorization": f"Bearer {renewed}"})

    command = stack.api.command(box, ["true"])
    door.prefix = f"/v1/sessions/{command['session_id']}/proxy"
    bearer = {"Authorization": f"Bearer {command['attach']['token']}"}
    nested_error(door.request("/", headers=bearer), 400, "invalid_request")


def test_bad_sessions_are_refused(stack, box, tenant):
    def create(route, api=stack.api, **body):
        return api.request("POST", f"/v1/sandboxes/{box}/{route}-sessions", body)

    for route, body, field in [
        ("port", {"port": 0, "protocol": "http"}, "port"),
        ("port", {"port": 65536, "protocol": "tcp"}, "port"),
        ("port", {"port": 1, "protocol": "cdp"}, "protocol"),
        ("protocol", {"port": 1, "protocol": "http"}, "protocol"),
        ("port", {"port": 1, "protocol": "http", "host_header": "a\r\nB: c"}, "host_header"),
    ]:
        assert flat_error(create(route, **body), 400, "invalid_request") == {"field": field}
    flat_error(create("port", port="80", protocol="http"), 422, "invalid_request")
    flat_error(create("port", tenant.api, port=80, protocol="http"), 404, "not_found")


def test_the_host_can_be_rewritten(stack, box):
    door = session_door(stack.api, box, host_header="localhost:3000")
    seen = door.seen(headers={"Origin": f"http://{door.address.netloc}"})["headers"]
    assert (seen["host"], seen["origin"]) == ("localhost:3000", "http://localhost:3000")
    redirect = b"HTTP/1.1 302 X\r\nLocation: http://localhost:3000/next\r\n\r\n"
    location = door.request("/raw", "POST", redirect).headers["Location"]
    assert location == f"http://{door.address.netloc}{door.prefix}/next"


def test_replies_of_every_framing_share_one_connection(door):
    cases = [
        ("GET", b"HTTP/1.0 200 X\r\n\r\nuntil the end", 200, b"until the end"),
        (
            "GET",
            b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
            200,
            b"a",
        ),
        ("HEAD", b"HTTP/1.1 200 X\r\nContent-Length: 9\r\n\r\n", 200, b""),
        ("GET", b"HTTP/1.1 304 X\r\nContent-Length: 9\r\n\r\n", 304, b""),
        ("GET", b"HTTP/1.1 103 X\r\nLink: a\r\n\r\nHTTP/1.1 204\r\n\r\n", 204, b""),
        ("GET", b"HTTP/1.1 418 X\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 X\r\n\r\n", 418, b"a"),
        ("GET", b"HTTP/1.1 200 X\r\nContent-Length: 4\r\n\r\nlast", 200, b"last"),
    ]
    with contextlib.closing(door.connection()) as connection:
        connection.connect()
        first = connection.sock
        for method, raw, status, body in cases:
            connection.request(method, f"{door.prefix}/raw?{raw.hex()}", headers=door.headers)
            response = connection.getresponse()
            assert (response.status, response.read()) == (status, body)
            assert connection.sock is first


def test_a_server_that_talks_nonsense_gets_a_502_or_is_cut_short(door):
    ok = b"HTTP/1.1 200 X\r\n"
    for raw in [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        ok + b"Cut: off",
        ok + b"Big: " + b"a" * 40000 + b"\r\n\r\n",
        ok + b"A: b\nSet-Cookie: c=d\r\n\r\n",
        ok + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        b"HTTP/1.1 100 X\r\n\r\n" * 50 + ok + b"\r\n",
    ]:
        details = nested_error(door.request("/raw", "POST", raw), 502, "upstream_error")
        assert details == {"reason": "bad_reply"}, raw[:80]
    for raw in [
        ok + b"Content-Length: 9\r\n\r\nshort",
        ok + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
        ok + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\nxyz\r\n",
    ]:
        with pytest.raises(http.client.IncompleteRead):
            door.request("/raw", "POST", raw)


def test_bodies_flow_both_ways_at_once(door):
    with door.send_head("/mirror", "POST", {"Content-Length": len(BULK)}) as peer:
        peer.sendall(BULK[:10])
        response = http.client.HTTPResponse(peer)
        response.begin()
        assert response.read(10) == BULK[:10]
        with ThreadPoolExecutor() as pool:
            pool.submit(peer.sendall, BULK[10:])
            assert response.read() == BULK[10:]


def test_an_early_answer_outlives_the_upload_that_it_refuses(door):
    with door.send_head("/refuse", "POST", {"Content-Length": 1 << 30}) as peer:
        peer.sendall(bytes(1 << 16))
        answer = read_to_end(peer)
    assert answer.startswith(b"HTTP/1.1 413") and answer.endswith(b"too much")


def test_a_client_that_reads_nothing_holds_the_server_back(stack, door):
    with door.open("/zeros?4096") as response:
        assert response.read(1) == b"\0"

        def stalled():
            before = door.seen("/state").get("sent_mib", 0)
            time.sleep(0.5)
            return door.seen("/state").get("sent_mib", 0) == before and [before]

        assert eventually(stalled)[0] < 48
    wait_until_no_connection(stack)


def test_events_arrive_at_once_and_the_server_learns_of_the_clients_end(stack, door):
    with door.open("/events") as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        assert response.readline() == b"data: first\n"
        assert door.seen("/state")["streams"] == 1
    eventually(lambda: door.seen("/state")["streams"] == 0)
    wait_until_no_connection(stack)


def test_websockets_pass_with_the_token_in_either_header(door):
    token = door.record["attach"]["token"]
    for headers, offered, picked in [
        ({}, None, None),
        ({"Authorization": "Basic YTpi"}, [token, "chat"], "chat"),
        ({"Authorization": None}, [token], token),
    ]:
        with door.websocket("/ws?a=b", headers, subprotocols=offered) as websocket:
            request = websocket.recv(TIMEOUT_S)
            assert "dpt_" not in request and websocket.subprotocol == picked
            seen = json.loads(request)
            assert seen["target"] == "/ws?a=b"
            assert seen["headers"].get("authorization") == headers.get("Authorization")
            websocket.send(BULK[:200000])
            assert websocket.recv(TIMEOUT_S) == BULK[:200000]
        assert websocket.close_code == 1000


def test_a_cdp_session_lists_urls_that_lead_through_it(stack, box):
    door = session_door(stack.api, box, protocol="cdp")
    assert door.record["id"].startswith("proto_") and door.record["kind"] == "protocol"
    url = door.seen("/json/version")["webSocketDebuggerUrl"]
    assert url == f"ws://{door.address.netloc}{door.prefix}/devtools/browser/1"
    with door.websocket("/devtools/browser/1", {"Origin": "http://example.test"}) as websocket:
        headers = event(websocket)["headers"]
    assert headers["host"] == f"localhost:{WEB}" and "origin" not in headers


def test_a_tcp_session_carries_bytes_and_the_end_of_input(stack, box):
    door = session_door(stack.api, box, ECHO, "tcp")
    with door.websocket("/attach") as websocket, door.websocket("/attach") as second:
        assert event(websocket)["type"] == event(second)["type"] == "attached"
        second.send(json.dumps({"type": "input", "seq": 1, "data_base64": ""}))
        assert event(second)["code"] == "input_not_supported"
        second.send(json.dumps({"type": "close"}))
        assert event(second) == {"type": "closed", "reason": "client_closed"}

        websocket.send(b"\0\xff")
        websocket.send(json.dumps({"type": "close_stdin", "seq": 1}))
        messages = list(websocket)
    assert b"".join(m for m in messages if isinstance(m, bytes)) == b"\0\xff2 bytes"
    assert json.loads(messages[-1]) == {"type": "closed", "reason": "backend_closed"}

    with session_door(stack.api, box, UNUSED, "tcp").websocket("/attach") as websocket:
        assert "nothing listens" in event(websocket)["message"]


def test_revoking_a_session_ends_its_connections(stack, box, door):
    tcp = session_door(stack.api, box, ECHO, "tcp")
    with (
        door.open("/events") as events,
        door.websocket("/ws") as websocket,
        tcp.websocket("/attach") as raw,
    ):
        event(websocket), event(raw)
        for session in (door.record, tcp.record):
            stack.api.request("DELETE", f"/v1/sandboxes/{box}/sessions/{session['id']}").expect(200)
        with pytest.raises(http.client.IncompleteRead):
            events.read()
        with pytest.raises(websockets.ConnectionClosed):
            websocket.recv(TIMEOUT_S)
        assert event(raw) == {"type": "closed", "reason": "revoked"}
    nested_error(door.request("/"), 401, "unauthorized")


def test_closing_a_port_ends_its_connections_until_it_is_opened(stack, box):
    door = session_door(stack.api, box, WEB_V6)
    with door.open("/events") as events:
        stack.cli("port", "close", box, WEB_V6)
        with pytest.raises(http.client.IncompleteRead):
            events.read()
    assert nested_error(door.request("/"), 403, "forbidden") == {"reason": "port_closed"}
    assert text(stack, "port", "ls", box).splitlines()[1].split()[:2] == [str(WEB_V6), "closed"]
    assert session_door(stack.api, box).seen()
    stack.cli("port", "open", box, WEB_V6)
    assert door.seen()


def test_exposures_are_listed_limited_and_safe_to_repeat(stack, sandbox, tenant):
    api, path = stack.api, f"/v1/sandboxes/{sandbox}/ports"
    assert api.request("GET", path).expect(200) == {"exposures": []}
    body = {"protocol": "http", "visibility": "public"}
    opened = change_port(api, sandbox, 80, "open", body, key=sandbox).expect(200)["exposure"]
    assert opened.items() >= {"port": 80, "desired_state": "open", **body}.items()
    closed = change_port(api, sandbox, 80, "close").expect(200)["exposure"]
    assert closed.items() >= {"desired_state": "closed", "apply_state": "applied", **body}.items()
    change_port(api, sandbox, 80, "open", body, key=sandbox).expect(200)
    assert api.request("GET", path).expect(200) == {"exposures": [closed]}
    conflict = change_port(api, sandbox, 81, "open", body, key=sandbox)
    flat_error(conflict, 409, "idempotency_conflict")

    for port, bad in [(0, None), (65536, None), ("x", None), (1, {"visibility": "all"})]:
        flat_error(change_port(api, sandbox, port, "open", bad), 400, "invalid_request")
    flat_error(change_port(tenant.api, sandbox, 80, "open"), 404, "not_found")
    flat_error(tenant.api.request("GET", path), 404, "not_found")

    stack.sql(
        "INSERT INTO port_exposures (sandbox_id, port, is_open) "
        f"SELECT '{sandbox.removeprefix('sbx_')}', n, true FROM generate_series(1000, 1124) n"
    )
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda port: change_port(api, sandbox, port, "open"), range(1, 9))
        assert sorted(reply.status for reply in replies) == [200] * 3 + [429] * 5
    change_port(api, sandbox, 1000, "open").expect(200)


def test_forward_carries_many_connections_and_cleans_up(stack, box):
    def exchange(address, data):
        with socket.create_connection(address, TIMEOUT_S) as peer, ThreadPoolExecutor() as pool:
            answer = pool.submit(read_to_end, peer)
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            return answer.result() == data + b"%d bytes" % len(data)

    def open_sessions():
        sessions = stack.api.request("GET", f"/v1/sandboxes/{box}/sessions?kind=port").expect(200)
        return sum(session["state"] != "revoked" for session in sessions["data"])

    before = open_sessions()
    with running(stack, "forward", box, f"0:{ECHO}", f"0:{UNUSED}") as process:
        lines = [process.stdout.readline().decode().split() for _ in range(2)]
        assert [line[1:] for line in lines] == [["->", str(ECHO)], ["->", str(UNUSED)]]
        echo, unused = (("127.0.0.1", int(line[0].removeprefix("127.0.0.1:"))) for line in lines)
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(exchange, [echo] * 8, [BULK, b"", *[BULK[:999]] * 6]))

        with socket.create_connection(unused, TIMEOUT_S) as peer:
            with pytest.raises(ConnectionResetError):
                peer.recv(1)
        assert f"nothing listens on port {UNUSED}" in process.stderr.readline().decode()

        taken = stack.cli("forward", box, f"{echo[1]}:1", check=False)
        assert taken.returncode == 125 and b"Address already in use" in taken.stderr

        with socket.create_connection(echo, TIMEOUT_S) as peer:
            peer.sendall(b"a")
            assert peer.recv(1) == b"a"
            process.send_signal(signal.SIGINT)
            assert (process.wait(TIMEOUT_S), process.stderr.read()) == (130, b"")
    assert open_sessions() == before
    wait_until_no_connection(stack)


@pytest.mark.slow
def test_connections_to_ports_are_limited_and_leave_room_for_commands(stack, box, door):
    eventually(lambda: door.seen("/state")["streams"] == 0)
    wait_until_no_connection(stack)
    with contextlib.ExitStack() as held:
        for _ in range(256):
            assert held.enter_context(door.open("/events")).status == 200
        nested_error(door.request("/"), 429, "rate_limited")
        assert stack.api.run(box, "echo room").stdout == b"room\n"
    eventually(lambda: door.request("/state").json.get("streams") == 0, timeout=120)
