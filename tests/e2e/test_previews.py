"""Preview links, as a browser and a script use them. test_preview_browser.py has a real browser."""

import http.client
import json
import re
import time
from urllib.parse import urlsplit

import pytest
import websockets

from api_support import flat_error, replica
from cli_support import text
from harness import eventually
from ports_support import (
    TIMEOUT_S,
    UNUSED,
    WEB,
    browser_door,
    event,
    link_door,
    new_link,
    revoke_link,
    served_sandbox,
    session_door,
)

HTML = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def box(stack):
    with served_sandbox(stack) as sandbox:
        yield sandbox


@pytest.fixture
def link(stack, box):
    return new_link(stack.api, box)


def refusal(response, status):
    assert response.status == status and response.headers["X-Space-Error"], response
    return response.body.decode()


def test_the_token_becomes_a_cookie_and_neither_reaches_the_server(stack, link):
    port, token = urlsplit(stack.data_plane_url).port, link["token"]
    assert re.fullmatch(rf"http://[0-9a-f]{{32}}\.localhost:{port}", link["origin"])
    assert link["url"] == f"{link['origin']}/?spaceport_token={token}"
    door = link_door(stack.api, link)
    assert "private" in refusal(door.request("/"), 401)

    opened = door.request(f"//example.test/a?b=1&spaceport_token={token}&c", headers=HTML)
    assert opened.status == 303 and opened.body == b""
    assert opened.headers["Location"] == f"{link['origin']}//example.test/a?b=1&c"
    cookie, *attributes = opened.headers["Set-Cookie"].split("; ")
    assert token.removeprefix("pvt_") not in cookie
    assert [a for a in attributes if "Max-Age" not in a] == ["Path=/", "HttpOnly", "SameSite=Lax"]

    planted = "spaceport_preview=" + "0" * 64
    sent = {"Cookie": f"a=1; {planted}; {cookie}; b=2", "Referer": link["url"]}
    response = door.request("/echo", headers={**sent, "Authorization": "Bearer the-apps-own"})
    seen = response.expect(200)["headers"]
    assert seen["cookie"] == "a=1; b=2" and "referer" not in seen
    assert seen["authorization"] == "Bearer the-apps-own"
    assert seen["host"] == urlsplit(link["origin"]).netloc
    assert response.headers["Cache-Control"] == "private"

    by_url = door.seen(f"/echo?spaceport_token={token}&a=%2F%ff")
    by_header = door.seen(headers={"X-Space-Preview-Token": token})
    with door.websocket("/ws", {"Cookie": cookie, "Origin": link["origin"]}) as websocket:
        by_socket = event(websocket)
    assert by_url["target"] == "/echo?a=%2F%ff"
    everything = json.dumps([seen, by_url, by_header, by_socket])
    assert not re.search("[0-9a-f]{64}", everything), everything

    stored = str(stack.sql("SELECT * FROM previews")) + str(stack.sql("SELECT * FROM audit_events"))
    for secret in (token.removeprefix("pvt_"), cookie.split("=")[1]):
        assert secret not in stored + stack.log("api")


def test_a_link_has_its_own_origin_and_secrets(stack, box, link):
    mine, other = browser_door(stack.api, link), new_link(stack.api, box)
    assert other["origin"] != link["origin"]
    stranger = link_door(stack.api, other)
    refusal(stranger.request("/", headers={"Cookie": mine.headers["Cookie"]}), 401)
    refusal(stranger.request(f"/?spaceport_token={link['token']}", headers=HTML), 401)
    refusal(stranger.request("/", headers={"Authorization": f"Bearer {stack.token}"}), 401)
    refusal(mine.request("/", headers={"Host": "0" * 32 + ".localhost"}), 404)

    for path in ("/healthz", "/v1/sessions/x/events"):
        assert mine.seen(path)["target"] == path
    management = stack.api.request("GET", "/echo", headers=mine.headers)
    flat_error(management, 404, "not_found")
    # As it is behind `ssh -L 9999:...`.
    moved = urlsplit(link["origin"]).hostname + ":9999"
    opened = mine.request("/?" + urlsplit(link["url"]).query, headers={"Host": moved, **HTML})
    assert opened.headers["Location"] == f"http://{moved}/"


def test_other_sites_and_service_workers_cannot_use_the_cookie(stack, link):
    door = browser_door(stack.api, link)
    for headers in [
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors", **HTML},
        {"Service-Worker": "script"},
    ]:
        refusal(door.request("/", headers=headers), 403)
    assert door.seen(headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert door.seen(headers={"Origin": "null", "Sec-Fetch-Site": "same-origin"})


def test_the_server_cannot_set_our_cookie_or_one_for_other_links(stack, link):
    raw = (
        "HTTP/1.1 200 X\r\nSet-Cookie: spaceport_preview=x\r\n"
        "Set-Cookie: a=1; Domain=localhost; Path=/\r\nSet-Cookie: b=2\r\n"
        'Clear-Site-Data: "cookies"\r\nX-Space-Error: forged\r\nX-Accel-Redirect: /a\r\n\r\n'
    )
    headers = browser_door(stack.api, link).request("/raw", "POST", raw).headers
    assert headers.get_all("Set-Cookie") == ["a=1; Path=/", "b=2"]
    assert set(headers) == {"Date", "Set-Cookie", "Cache-Control", "Transfer-Encoding"}


def test_revoked_and_expired_links_are_refused_and_their_connections_end(stack, box, link):
    def expire(short):
        stack.sql(
            "UPDATE previews SET expires_at = now() + interval '1.5 s' "
            f"WHERE id = '{short['id'].removeprefix('pv_')}'"
        )
        stack.redis("PUBLISH", "spaceport:changes", box.removeprefix("sbx_"))

    for ended, end, word in [
        (link, lambda it: revoke_link(stack.api, it), "revoked"),
        (new_link(stack.api, box), expire, "expired"),
    ]:
        door = browser_door(stack.api, ended)
        with door.open("/events") as events, door.websocket("/ws") as websocket:
            event(websocket)
            end(ended)
            with pytest.raises(websockets.ConnectionClosed):
                websocket.recv(TIMEOUT_S)
            with pytest.raises(http.client.IncompleteRead):
                events.read()
        assert word in refusal(door.request("/"), 410)
        assert word in refusal(door.request("/?" + urlsplit(ended["url"]).query, headers=HTML), 410)
        path = f"/v1/sandboxes/{box}/previews/{ended['id']}"
        shown = stack.api.request("GET", path).expect(200)
        assert (shown["state"], shown["url"], shown["token"]) == (word, None, None)


def test_links_are_checked_limited_audited_and_safe_to_repeat(stack, sandbox, tenant):
    api, path = stack.api, f"/v1/sandboxes/{sandbox}/previews"
    for field, value in [
        ("port", 0),
        ("lifetime", "31d"),
        ("lifetime", "soon"),
        ("visibility", "all"),
        ("host_header", "a b"),
    ]:
        refused = api.request("POST", path, {"port": 1, field: value})
        assert flat_error(refused, 400, "invalid_request") == {"field": field}
    flat_error(api.request("POST", path, {"port": 1, "ttl": "1s"}), 422, "invalid_request")
    flat_error(tenant.api.request("POST", path, {"port": 1}), 404, "not_found")

    def create():
        return api.request("POST", path, {"port": UNUSED}, key=sandbox)

    first = create().expect(201)
    old = browser_door(api, first)
    again = create().expect(201)
    assert again["origin"] == first["origin"] and again["token"] != first["token"]
    refusal(old.request("/"), 401)
    starting = browser_door(api, again).request("/")
    assert f"nothing listens on port {UNUSED}" in refusal(starting, 502)
    assert starting.headers["Refresh"] == "2"

    flat_error(tenant.api.request("DELETE", f"{path}/{first['id']}"), 404, "not_found")
    api.request("POST", f"/v1/sandboxes/{sandbox}/ports/{UNUSED}/close").expect(200)
    assert "closed" in refusal(browser_door(api, again).request("/"), 403)
    flat_error(api.request("POST", path, {"port": UNUSED}), 403, "forbidden")
    assert revoke_link(api, first) == revoke_link(api, first)
    flat_error(create(), 409, "conflict")
    id = first["id"].removeprefix("pv_")
    actions = stack.sql(f"SELECT DISTINCT action FROM audit_events WHERE target_id = '{id}'")
    assert sorted(actions) == [["preview.create"], ["preview.revoke"]]

    stack.sql(
        "INSERT INTO previews (id, sandbox_id, port, label, wakes, expires_at) "
        f"SELECT uuid7(), '{sandbox.removeprefix('sbx_')}', 1, uuid7(), true, 'tomorrow'::date + 1 "
        "FROM generate_series(1, 127)"
    )
    last = new_link(api, sandbox)
    flat_error(api.request("POST", path, {"port": 1}), 429, "quota_exceeded")
    page = api.request("GET", path).expect(200)
    rest = api.request("GET", f"{path}?cursor={page['next_cursor']}").expect(200)
    assert len(page["data"] + rest["data"]) == 129
    api.delete(sandbox)
    refusal(link_door(api, last).request("/"), 404)


def test_a_link_is_neither_made_nor_revoked_without_its_audit_row(stack, box, link):
    api, path = stack.api, f"/v1/sandboxes/{box}/previews"
    before = api.request("GET", path).expect(200)
    stack.sql(
        "ALTER TABLE audit_events ADD CONSTRAINT test_outage"
        " CHECK (action NOT LIKE 'preview.%') NOT VALID"
    )
    try:
        api.request("POST", path, {"port": WEB, "visibility": "public"}).expect(500)
        api.request("DELETE", f"{path}/{link['id']}").expect(500)
    finally:
        stack.sql("ALTER TABLE audit_events DROP CONSTRAINT test_outage")
    assert api.request("GET", path).expect(200) == before


def test_the_command_makes_lists_and_revokes_links(stack, box):
    options = ["--public", "--lifetime", "90m", "--host-header", "localhost:1", "--no-wake"]
    made = json.loads(text(stack, "preview", box, WEB, "--json", *options))
    assert (made["url"], made["token"], made["wake"]) == (made["origin"] + "/", None, False)
    assert link_door(stack.api, made).seen()["headers"]["host"] == "localhost:1"
    lifetime = f"SELECT expires_at - created_at FROM previews WHERE id = '{made['id'][3:]}'"
    assert stack.sql(lifetime) == [["01:30:00"]]

    url = text(stack, "preview", box, WEB)
    origin = url.split("/?")[0]
    assert text(stack, "preview", "rm", box, url, made["id"][-12:]).split()[0] == origin
    rows = [line.split() for line in text(stack, "preview", "ls", box).splitlines()[1:3]]
    assert [(*row[1:4], row[5]) for row in rows] == [
        (str(WEB), "revoked", "private", origin),
        (str(WEB), "revoked", "public", made["origin"]),
    ]
    assert b"is not a port" in stack.cli("preview", box, "http", check=False).stderr


def test_a_real_domain_gets_secure_cookies_and_public_links_can_be_off(stack, box, tmp_path):
    public = new_link(stack.api, box, visibility="public")
    settings = {"preview_url": "https://preview.example.test/", "preview_public": 0}
    with replica(stack, tmp_path, **settings) as api:
        link = new_link(api, box)
        assert re.fullmatch(r"https://[0-9a-f]{32}\.preview\.example\.test", link["origin"])
        door = browser_door(api, link)
        assert door.headers["Cookie"].startswith("__Host-")
        seen = door.seen()["headers"]
        assert seen["x-forwarded-proto"] == "https" and "cookie" not in seen

        path = f"/v1/sandboxes/{box}/previews"
        flat_error(api.request("POST", path, {"port": 1, "visibility": "public"}), 403, "forbidden")
        public = api.request("GET", f"{path}/{public['id']}").expect(200)
        refusal(link_door(api, public).request("/"), 403)

        with door.open("/events") as events:
            revoke_link(stack.api, link)  # by the other process
            with pytest.raises(http.client.IncompleteRead):
                events.read()
        # It must stop cleanly with connections open.
        still_open = browser_door(api, new_link(api, box)).websocket("/ws")
    still_open.close()


def test_a_link_survives_a_suspend_and_wakes_the_sandbox(stack, box, link):
    api, door = stack.api, browser_door(stack.api, link)
    passive, session = browser_door(api, new_link(api, box, wake=False)), session_door(api, box)
    started = door.seen("/state")["started"]
    with door.websocket("/ws") as websocket:
        event(websocket)
        api.act(box, "suspend")
        with pytest.raises(websockets.ConnectionClosed):
            websocket.recv(TIMEOUT_S)

    refusal(link_door(api, link).request("/"), 401)
    assert "suspended" in refusal(passive.request("/"), 409)
    assert session.request("/").status == 409
    assert api.get(box)["state"] == "suspended"
    eventually(lambda: door.request("/state").status != 503, timeout=120)
    for way in (door, passive, session):
        assert way.seen("/state")["started"] == started
    eventually(lambda: door.seen("/state")["streams"] == 0)


@pytest.mark.slow
def test_an_open_connection_defers_idle_rules_and_a_stop_is_not_undone(stack):
    api = stack.api
    with served_sandbox(stack) as sandbox:
        door = browser_door(api, new_link(api, sandbox))
        rules = {
            "condition_sets": {"access_idle": {"kind": "inactivity", "activity_source": "access"}},
            "stages": [{"condition_set": "access_idle", "at": "2s", "action": "pause"}],
        }
        with door.open("/events"):
            api.act(sandbox, "update", {"auto_lifecycle": {"mode": "set", "policy": rules}})
            time.sleep(5)
            assert api.get(sandbox)["state"] == "running"
        eventually(lambda: api.get(sandbox)["state"] == "paused")
        assert door.seen()
        api.act(sandbox, "stop")
        assert "stopped" in refusal(door.request("/"), 409)
