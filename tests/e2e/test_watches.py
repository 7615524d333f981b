"""File watches and change tracking, in real guests."""

import base64
import json
import uuid
from urllib.parse import urljoin

import pytest
from websockets.sync.client import connect

from cli_support import running
from harness import eventually
from harness.waiting import SLOWNESS
from terminals_support import open_socket

ODD = "\"$(printf 'odd\\n\\377')\""


class Guest:
    def __init__(self, stack, sandbox_id):
        self.api, self.id = stack.api, sandbox_id
        self.dir = f"/tmp/{uuid.uuid4().hex}"
        self.post("files:mkdir", path=self.dir).expect(200)

    def post(self, route, **body):
        return self.api.request("POST", f"/v1/sandboxes/{self.id}/{route}", body)

    def sh(self, script, **fields):
        result = self.api.run(self.id, ["sh", "-ec", script], cwd=self.dir, **fields)
        assert result.exit_code == 0, result
        return result.stdout

    def session(self, **body):
        return self.post("file-watch-sessions", **{"path": self.dir, **body}).expect(201)

    def watch(self, **body):
        stream = self.api.events(self.session(**body))
        assert next(stream).type == "attached"
        return stream

    def refusal(self, session):
        url = urljoin(self.api.data_plane_url, session["attach"]["events_url"])
        return self.api.request("GET", url, token=session["attach"]["token"])

    def until(self, stream, last):
        """The kinds and relative paths of the events, up to the first for that path."""
        seen = []
        while not seen or seen[-1][1] != last:
            event = next(stream)
            assert event.type == "file_event" and event.data["seq"] == int(event.id), event
            seen.append((event.data["kind"], event.data["path"].removeprefix(f"{self.dir}/")))
        return seen

    def modified(self, **body):
        reply = self.post("files:modified", **body).expect(200)
        files = reply["files"]
        return reply, {file["path"].removeprefix(f"{self.dir}/"): file["kinds"] for file in files}


@pytest.fixture(scope="module")
def shared(stack):
    sandbox_id = stack.api.create()
    yield sandbox_id
    stack.api.delete(sandbox_id)


@pytest.fixture
def guest(stack, shared):
    return Guest(stack, shared)


def test_each_kind_of_change_is_reported_in_order(guest):
    guest.sh("mkdir below")
    with guest.watch() as stream:
        guest.sh(f"echo >a; chmod 600 a; mv a b; rm b; echo >below/unseen; mkdir end {ODD}")
        assert guest.until(stream, "end") == [
            ("created", "a"),
            ("modified", "a"),
            ("chmod", "a"),
            ("renamed", "a"),
            ("renamed", "b"),
            ("removed", "b"),
            ("created", "end"),
        ]
        odd = next(stream).data
        assert base64.b64decode(odd["path_base64"]) == f"{guest.dir}/odd\n".encode() + b"\xff"
        guest.sh('rm -r "$PWD"', user="root")
        *_, last, closed = stream
        assert (last.data["kind"], last.data["path"]) == ("removed", guest.dir)
        assert closed.data == {"type": "closed", "reason": "backend_closed"}
        assert int(closed.id) == int(last.id) + 1


def test_a_recursive_watch_follows_new_and_moved_directories(guest):
    guest.sh("mkdir -p in/old out/tree; : >out/tree/brought; ln -s ../out in/link")
    with guest.watch(path=f"{guest.dir}/in/", recursive=True) as stream:
        guest.sh("mkdir -p in/a/b/c; : >in/a/b/c/deep")
        guest.until(stream, "in/a/b/c/deep")
        guest.sh("mv out/tree in/old; mv in/a out")
        assert ("created", "in/old/tree/brought") in guest.until(stream, "in/a")
        guest.sh(": >out/a/b/unseen; : >out/unseen; : >in/old/tree/end")
        assert guest.until(stream, "in/old/tree/end") == [("created", "in/old/tree/end")]


def test_a_file_is_followed_when_it_is_replaced(guest):
    path = f"{guest.dir}/file"
    guest.post("files:write", path=path, data_base64="YQ==").expect(200)
    with guest.watch(path=path) as stream:
        guest.post("files:write", path=f"{path}-other", data_base64="YQ==").expect(200)
        guest.post("files:write", path=path, data_base64="Yg==").expect(200)
        guest.post("files:remove", path=path).expect(200)
        assert guest.until(stream, "file") == [("modified", "file")]
        assert guest.until(stream, "file") == [("removed", "file")]


def test_a_websocket_gets_the_events_until_its_session_is_revoked(guest):
    session = guest.session()
    assert session["id"].startswith("watch_") and session["target_path"] == guest.dir
    url = urljoin(guest.api.data_plane_url, session["attach"]["url"]).replace("http", "ws", 1)
    with connect(url, proxy=None) as socket:

        def receive():
            return json.loads(socket.recv(60 * SLOWNESS))

        socket.send(json.dumps({"type": "attach", "token": session["attach"]["token"]}))
        socket.send(json.dumps({"type": "heartbeat", "seq": 7}))
        assert receive()["type"] == "attached"
        assert receive() == {"type": "control_accepted", "seq": 7}
        guest.post("files:mkdir", path=f"{guest.dir}/new").expect(200)
        path = f"{guest.dir}/new"
        assert receive() == {"type": "file_event", "seq": 1, "kind": "created", "path": path}
        guest.api.request("DELETE", f"/v1/sandboxes/{guest.id}/sessions/{session['id']}")
        assert receive() == {"type": "closed", "reason": "revoked"}


def test_a_websocket_does_not_take_a_missing_path_for_a_missing_session(guest):
    with open_socket(guest.api, guest.session(path="missing")) as socket:
        error = socket.next()
    assert (error["code"], error["status"]) == ("backend_stream_error", 404)


def test_a_resume_says_that_nothing_is_replayed(guest):
    with guest.api.events(guest.session(), last_event_id=41) as stream:
        _, resync = next(stream), next(stream)
        assert (resync.id, resync.data["reason"]) == ("42", "cursor_replay_unavailable")


def test_bad_requests_name_their_cause(guest):
    missing = guest.refusal(guest.session(path="missing")).expect(404)["error"]
    assert "/home/user/missing" in missing["message"]
    assert missing["details"] == [{"key": "resource", "value": "path"}]
    for route, body, status in (
        ("file-watch-sessions", {"path": ""}, 400),
        ("file-watch-sessions", {"path": "/tmp", "recursive": "yes"}, 422),
        ("files:changes_enable", {"roots": ["/missing"]}, 404),
        ("files:changes_enable", {"roots": ["/tmp"] * 17}, 400),
        ("files:changes_enable", {"include_globs": [1]}, 400),
        ("files:changes_enable", {"user": "nobody-at-all"}, 400),
        ("files:modified", {"window_seconds": 1, "since": "2030-01-01T00:00:00Z"}, 400),
        ("files:modified", {"cursor": "x"}, 400),
    ):
        guest.post(route, **body).expect(status)


def test_watches_are_limited_and_a_closed_one_makes_room(guest):
    def count():
        return int(guest.sh("ls -l /proc/1/fd | grep -c inotify || true", user="root"))

    session, before = guest.session(), count()
    streams = [guest.api.events(session) for _ in range(32)]
    assert "32 open watches" in guest.refusal(session).expect(429)["error"]["message"]
    for stream in streams:
        stream.close()
    eventually(lambda: count() <= before)
    guest.watch().close()


def test_changes_are_listed_by_cursor_time_and_glob(guest):
    guest.sh("mkdir src; echo >src/old.c; echo >gone.c")
    config = {"roots": [guest.dir], "include_globs": ["*.c"], "exclude_globs": ["build"]}
    enabled = guest.post("files:changes_enable", **config).expect(200)
    guest.sh(
        "mkdir -p new/deep build .git; echo >>src/old.c; rm gone.c; "
        "touch new/deep/a.c note.txt build/b.c .git/c.c"
    )
    first, files = guest.modified()
    assert files.keys() == {"src/old.c", "gone.c", "new/deep/a.c"}
    assert (files["src/old.c"], files["gone.c"]) == (["modified"], ["removed"])
    assert first["files"][0]["root"] == guest.dir and not first["overflowed"]

    assert guest.post("files:changes_enable", **config).expect(200) == enabled
    guest.sh("chmod 600 src/old.c")
    second, files = guest.modified(cursor=first["cursor"])
    assert files == {"src/old.c": ["chmod"]} and not second["overflowed"]
    assert guest.modified(cursor=second["cursor"])[1] == {}
    assert guest.modified(since=second["files"][0]["last_modified_at"])[1].keys() <= files.keys()
    assert len(guest.modified(since="2000-01-01T00:00:00Z")[1]) == 3
    assert len(guest.modified(window_seconds=3600)[1]) == 3
    eventually(lambda: guest.modified(window_seconds=1)[1] == {})

    # While a process is still inside, the kernel does not say that the root is gone.
    guest.sh('sleep 600 >/dev/null 2>&1 & rm -r "$PWD"; mkdir "$PWD"; : >"$PWD/back.c"')
    assert guest.modified(cursor=second["cursor"])[1]["back.c"] == ["created"]
    assert guest.post("files:changes_disable").expect(200)["monitoring_enabled"] is False
    off, files = guest.modified(cursor=second["cursor"])
    assert (off["monitoring_enabled"], off["overflowed"], files) == (False, True, {})


def test_the_kernels_limits_are_reported(stack, sandbox):
    guest = Guest(stack, sandbox)
    limits = "/proc/sys/fs/inotify"
    guest.sh(f"echo 8 >{limits}/max_queued_events; echo 20 >{limits}/max_user_watches", user="root")
    guest.post("files:changes_enable", roots=[guest.dir]).expect(200)
    with guest.watch() as stream:
        guest.sh("touch $(seq 500)")
        resync = next(event for event in stream if event.type != "file_event")
        assert resync.data["reason"] == "file_watch_restarted"
        flooded, _ = guest.modified()
        assert flooded["overflowed"] and flooded["retained_since"] > flooded["observed_since"]
        guest.sh(": >end")
        assert any(event.data.get("path") == f"{guest.dir}/end" for event in stream)
    calm, files = guest.modified(cursor=flooded["cursor"])
    assert files == {"end": ["created"]} and not calm["overflowed"]

    guest.sh("mkdir $(seq -f d%g 30)")
    assert guest.modified(cursor=guest.modified()[0]["cursor"])[0]["overflowed"]
    error = guest.refusal(guest.session(recursive=True)).expect(400)["error"]
    assert "max_user_watches" in error["message"]


def test_both_outlast_a_suspend_and_say_what_they_missed(stack, sandbox):
    guest = Guest(stack, sandbox)
    guest.post("files:changes_enable").expect(200)
    guest.sh(": >~/before")
    with guest.watch() as stream:
        stack.api.act(sandbox, "suspend")
        assert next(stream).type == "backend_reconnecting"
        assert stack.api.get(sandbox)["state"] == "suspended"
        stack.api.act(sandbox, "wake")
        assert next(stream).type == "backend_reconnected"
        assert next(stream).data["reason"] == "file_watch_restarted"
        guest.sh(": >after")
        assert guest.until(stream, "after") == [("created", "after")]
        reply, files = guest.modified()
        assert files.keys() == {"/home/user/before", "after"} and not reply["overflowed"]
        stack.api.delete(sandbox)
        assert [event.type for event in stream][-2:] == ["error", "closed"]


@pytest.mark.slow
def test_a_fork_inherits_the_changes_and_a_rollback_voids_cursors(stack, sandbox):
    guest = Guest(stack, sandbox)
    guest.post("files:changes_enable", roots=[guest.dir]).expect(200)
    guest.sh(": >kept")
    snapshot = stack.api.snapshot(sandbox)
    (child,) = stack.api.fork(sandbox)
    try:
        assert f"{guest.dir}/kept" in Guest(stack, child).modified()[1]
    finally:
        stack.api.delete(child)
    guest.sh(": >undone")
    cursor = guest.modified()[0]["cursor"]
    stack.api.act(sandbox, "rollback", {"snapshot_name": snapshot, "auto_restart": True})
    assert guest.modified(cursor=cursor)[0]["overflowed"]
    assert guest.modified()[1].keys() == {"kept"}


def test_the_watch_verb_prints_changes_until_the_directory_goes(stack, guest):
    with running(stack, "watch", "-r", f"{guest.id}:{guest.dir}") as process:
        assert b"watching" in process.stderr.readline()
        guest.sh('mkdir "$(printf \'a\\033b\')"; rm -r "$PWD"')
        assert process.stdout.read().decode().splitlines() == [
            f"created   {guest.dir}/a?b",
            f"removed   {guest.dir}/a?b",
            f"removed   {guest.dir}",
        ]
        assert process.wait() == 0
    result = stack.cli("watch", f"{guest.id}:/missing", check=False)
    assert result.returncode == 125 and b"No such file" in result.stderr
