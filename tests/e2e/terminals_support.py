"""Clients for the tests of terminals: a session's WebSocket, and a pane of tmux."""

import base64
import contextlib
import json
import shlex
import subprocess

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness import eventually
from harness.waiting import SLOWNESS

WAIT_S = 60 * SLOWNESS


def terminal(api, sandbox, **body):
    return api.request("POST", f"/v1/sandboxes/{sandbox}/terminal-sessions", body).expect(201)


def socket_url(api, session, query=""):
    return api.data_plane_url.replace("http", "ws", 1) + session["attach"]["url"] + query


def bearer(session):
    return {"Authorization": f"Bearer {session['attach']['token']}"}


class Socket:
    """Keeps all that it has read: `events` without the output, and `output`."""

    def __init__(self, connection):
        self.connection = connection
        self.events = []
        self.output = b""
        self.last_output = None

    def send(self, type, **fields):
        self.connection.send(json.dumps({"type": type, **fields}))

    def type(self, data, seq=0):
        self.send("input", seq=seq, data_base64=base64.b64encode(data).decode())

    def next(self):
        event = json.loads(self.connection.recv(WAIT_S))
        if event["type"] in ("stdout", "stderr"):
            self.output += base64.b64decode(event["data_base64"])
            self.last_output = event
        else:
            self.events.append(event)
        return event

    def until(self, type, **fields):
        """The next such event. An error that was not asked for fails the test."""
        while True:
            event = self.next()
            if event["type"] == type and fields.items() <= event.items():
                return event
            assert event["type"] != "error", event

    def until_output(self, text):
        while text not in self.output:
            event = self.next()
            assert event["type"] != "error", event

    def close_code(self):
        """Reads to the end."""
        with contextlib.suppress(ConnectionClosed):
            while True:
                self.next()
        return self.connection.close_code

    def types(self):
        return [event["type"] for event in self.events]


@contextlib.contextmanager
def open_socket(api, session, query="", **options):
    options.setdefault("additional_headers", bearer(session))
    url = socket_url(api, session, query)
    with connect(
        url, proxy=None, open_timeout=WAIT_S, close_timeout=2, ping_interval=None, **options
    ) as connection:
        yield Socket(connection)


@contextlib.contextmanager
def attached(api, session, query=""):
    with open_socket(api, session, query) as socket:
        socket.until("process_started")
        yield socket


def write_stdin(api, session, body, query="", **options):
    url = api.data_plane_url + session["attach"]["url"].removesuffix("attach") + "stdin" + query
    headers = {"content-type": "application/octet-stream"}
    token = options.pop("token", session["attach"]["token"])
    return api.request("POST", url, body=body, headers=headers, token=token, **options)


class Pane:
    """A tmux server of its own, whose one pane runs dash: that leaves a terminal as it finds it."""

    def __init__(self, directory, env):
        self._command = ["tmux", "-u", "-f", "/dev/null", "-S", str(directory / "tmux")]
        self._env = {**env, "PS1": "local> ", "LANG": "C.UTF-8"}
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", "dash", "-i")
        self.wait_for("local>")

    def tmux(self, *args):
        done = subprocess.run([*self._command, *args], env=self._env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def close(self):
        self.tmux("kill-server")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, line):
        """`line` is text, or a list of words."""
        self.tmux("send-keys", "-l", line if isinstance(line, str) else shlex.join(map(str, line)))
        self.press("Enter")

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def wait_for(self, text):
        try:
            eventually(lambda: text in self.screen(), 60)
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{self.screen()}") from None

    def show(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def modes(self):
        return subprocess.check_output(["stty", "-g", "-F", self.show("pane_tty")])
