"""Malformed, oversized and stalled requests, limits, and a database that is away."""

import contextlib
import http.client
import json
import re
import socket
import struct
import tempfile
from pathlib import Path

import pytest

from api_support import (
    MISSING,
    NO_UUID,
    SSE,
    attach,
    connect,
    flat_error,
    nested_error,
    replica,
)
from harness import eventually
from harness.api import Response

MIB = 1 << 20


def read_response(peer):
    with http.client.HTTPResponse(peer) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


def post_head(api, *fields):
    lines = [
        "POST /v1/sandboxes HTTP/1.1",
        "Host: h",
        f"Authorization: Bearer {api.token}",
        "Content-Type: application/json",
        "Idempotency-Key: never-accepted",
        *fields,
    ]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


BAD_BODIES = {
    "empty": (b"", 400, "empty"),
    "cut short": (b'{"template":', 400, "line 1"),
    "not UTF-8": (b'{"template":"\xff"}', 400, "0xff"),
    "NUL": (b'{"template":"seed","name":"\\u0000"}', 400, "NUL"),
    "repeated key": (b'{"template":"a","template":"b"}', 400, "duplicate"),
    "deep": (b"[" * MIB, 400, "nested"),
    "deep in an unknown field": (b'{"template":"a","x":' + b"[" * 64 + b"]" * 64 + b"}", 400, "64"),
    "countless": (b"[" + b"{}," * 600000 + b"0]", 400, "65536 items"),
    "oversized": (b" " * (2 * MIB + 1), 413, "2097152"),
    "far oversized": (b" " * (32 * MIB), 413, "2097152"),
    "not an object": (b"[]", 422, "object"),
    "no template": (b"{}", 422, "template"),
    "wrong type": (b'{"template":"seed","env":{"A":1}}', 422, "env.A"),
    "bad value": (b'{"template":"seed","resources":{"vcpu":33}}', 400, "resources.vcpu"),
    "empty mount": (b'{"template":"seed","volume_mounts":[{}]}', 400, "volume_mounts"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_is_refused_with_its_cause(stack, case):
    body, status, cause = BAD_BODIES[case]
    response = stack.api.request("POST", "/v1/sandboxes", body=body)
    flat_error(response, status, "invalid_request")
    assert cause in response.json["message"]


def test_a_body_that_takes_no_egress_rules_has_fewer_items(stack):
    response = stack.api.request("POST", f"/v1/sandboxes/sbx_{NO_UUID}/commands", [0] * 16385)
    flat_error(response, 400, "invalid_request")
    assert "16384 items" in response.json["message"]


def test_a_body_at_the_limit_is_taken_if_it_says_that_it_is_json(stack):
    def post(**headers):
        body = ("\ufeff" + json.dumps(MISSING)).encode().ljust(2 * MIB)
        return stack.api.request("POST", "/v1/sandboxes", body=body, headers=headers)

    flat_error(post(**{"Content-Type": "text/plain"}), 415, "invalid_request")
    flat_error(post(**{"X-Space-Egress-Profiles": "+mirror"}), 400, "invalid_request")
    accepted = post(**{"Content-Type": "Application/JSON; charset=utf-8"}).expect(202)
    stack.api.delete(accepted["sandbox_id"])


def test_an_oversized_body_is_refused_before_it_is_sent_or_as_it_grows(stack):
    head = post_head(stack.api, f"Content-Length: {2**40}", "Expect: 100-continue")
    with connect(stack.api_url, head) as peer:
        assert peer.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 413"
    head = post_head(stack.api, "Transfer-Encoding: chunked")
    with connect(stack.api_url, head + (b"100000\r\n" + b" " * MIB + b"\r\n") * 3) as peer:
        flat_error(read_response(peer), 413, "invalid_request")


def test_malformed_http_gets_each_listeners_error_shape(stack):
    for request, status in [
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET /healthz HTTP/1.1\r\n\r\n", 400),
        (b"GET /%zz HTTP/1.1\r\nHost: h\r\n\r\n", 400),
        (post_head(stack.api, "Content-Length: 2", "Transfer-Encoding: chunked"), 400),
        (post_head(stack.api, "X: " + "x" * 40000), 431),
    ]:
        for url, check in [(stack.api_url, flat_error), (stack.data_plane_url, nested_error)]:
            with connect(url, request) as peer:
                check(read_response(peer), status, "invalid_request")
                assert peer.recv(1) == b""


def test_stalled_clients_time_out(stack, tmp_path):
    with (
        replica(stack, tmp_path, api_read_timeout_s=1) as api,
        connect(api.url) as silent,
        connect(api.url, b"GET /v1/sand") as head,
        connect(api.url, post_head(api, "Content-Length: 10") + b"{") as body,
    ):
        flat_error(read_response(head), 408, "invalid_request")
        flat_error(read_response(body), 408, "invalid_request")
        assert silent.recv(1) == b""


def test_stalled_clients_hold_nobody_up(stack, sandbox, tmp_path):
    limits = {"api_max_streams": 2, "api_max_connections": 4, "api_read_timeout_s": 3600}
    with replica(stack, tmp_path, **limits) as api, contextlib.ExitStack() as peers:
        flood = api.command(sandbox, ["head", "-c", "64M", "/dev/zero"])
        unread = peers.enter_context(api.events(flood))
        stalls = [
            b"",
            b"GET /",
            post_head(api, "Content-Length: 10"),
            b"GET /openapi.json HTTP/1.1\r\nHost: h\r\n\r\n" * 10,
        ]
        for data in stalls * 10:
            peers.enter_context(connect(api.url, data))
            peers.enter_context(connect(api.data_plane_url, data))
        assert api.run(sandbox, "echo through").stdout == b"through\n"
        assert [next(unread).type for _ in range(3)] == ["attached", "process_started", "stdout"]


def test_streams_are_limited_and_end_with_their_clients(stack, sandbox, tmp_path):
    with replica(stack, tmp_path, api_max_streams=1) as api:
        quiet, short = api.command(sandbox, ["sleep", "600"]), api.command(sandbox, ["true"])
        head = (
            f"GET {quiet['attach']['events_url']} HTTP/1.1\r\nHost: h\r\n"
            f"Authorization: Bearer {quiet['attach']['token']}\r\n\r\n"
        )
        for reset in (0, 1):
            with connect(api.data_plane_url, head.encode()) as peer:
                assert peer.recv(65536).startswith(b"HTTP/1.1 200")
                nested_error(attach(api, short), 429, "rate_limited")
                path = f"/v1/sandboxes/{sandbox}/lifecycle-events"
                flat_error(api.request("GET", path, headers=SSE), 429, "rate_limited")
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
            eventually(lambda: attach(api, short).status == 200)


def test_stopping_finishes_requests_and_cuts_streams_short(stack, sandbox, tmp_path):
    with replica(stack, tmp_path) as api:
        head = post_head(api, "Content-Length: 2", "Expect: 100-continue")
        with api.events(api.command(sandbox, ["sleep", "600"])) as events:
            with connect(api.url, head) as peer:
                assert peer.recv(100).startswith(b"HTTP/1.1 100")
                api.process.terminate()
                eventually(lambda: api.request("GET", "/readyz").status == 503)
                peer.sendall(b"{}")
                flat_error(read_response(peer), 422, "invalid_request")
            assert [event.type for event in events] == ["attached", "process_started"]
        api.process.wait(60)


def test_without_its_database_the_api_says_so(stack, tmp_path):
    with replica(stack, tmp_path, ready=False, database_url=f"host={tmp_path}") as api:
        assert api.request("GET", "/readyz").status == 503
        response = api.request("POST", "/v1/sandboxes", MISSING)
        flat_error(response, 503, "service_unavailable")
        assert int(response.headers["Retry-After"]) >= 1


def test_an_open_stream_outlasts_the_database(stack, sandbox, tmp_path):
    # The replica alone loses PostgreSQL, which it reaches through a link.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        link = Path(directory, "postgres")
        link.symlink_to(stack.run_dir / "postgres")
        url = f"{stack.settings_of('api')['SPACE_DATABASE_URL']} host={link} application_name=cut"
        with replica(stack, tmp_path, database_url=url, redis_address="unix:/none") as api:
            handle = api.command(sandbox, ["sh", "-c", "until test -e go; do sleep 1; done; echo"])
            with api.events(handle) as events:
                link.unlink()
                stack.sql(
                    "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
                    "WHERE application_name = 'cut'"
                )
                flat_error(api.request("GET", "/v1/sandboxes"), 503, "service_unavailable")
                nested_error(attach(api, handle), 503, "service_unavailable")
                stack.api.run(sandbox, "sleep 2; touch go")
                assert [event.type for event in events][2:] == [
                    "stdout",
                    "process_exited",
                    "closed",
                ]

            link.symlink_to(stack.run_dir / "postgres")
            path = f"/v1/sandboxes/{sandbox}/sessions/{handle['session_id']}"
            eventually(lambda: api.request("GET", path).expect(200)["state"] == "closed")


def test_metrics_count_requests_by_route(stack):
    def count():
        pattern = r'^space_api_requests_total\{route="get_template",status="404"\} (\d+)$'
        return sum(map(int, re.findall(pattern, stack.metrics("api"), re.MULTILINE)))

    before = count()
    flat_error(stack.api.request("GET", "/v1/templates/nothing"), 404, "not_found")
    assert count() == before + 1
