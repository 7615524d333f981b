"""What the tests of the spaceport command's client verbs share."""

import contextlib
import http.server
import json
import os
import pty
import re
import subprocess
import threading
import uuid

from harness import BIN_DIR
from harness.stack import SANITIZER_REPORT
from harness.waiting import SLOWNESS

SPACEPORT = BIN_DIR / "spaceport"
NO_SETTINGS = {"PATH": os.environ["PATH"], "SPACE_DIR": "/nonexistent"}


def bare(*args, input=b"", **env):
    """Runs the command with no settings but these."""
    return subprocess.run(
        [SPACEPORT, *args], input=input, env=NO_SETTINGS | env, capture_output=True, timeout=60
    )


@contextlib.contextmanager
def running(stack, *args):
    with subprocess.Popen(
        [SPACEPORT, *args],
        env=stack.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def on_terminal(argv, env, cwd=None, timeout=120):
    """The exit code, and what stays on the terminal that has the command's output and errors."""
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs, "wb") as terminal:
            process = subprocess.Popen(
                ["timeout", str(timeout * SLOWNESS), *argv],
                env={**env, "TERM": "xterm"},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=terminal,
                stderr=terminal,
            )
        shown = b""
        # A terminal that nobody else has open reads as an error.
        with contextlib.suppress(OSError):
            while piece := screen.read(4096):
                shown += piece
    lines = re.sub(r"[^\n\f]*\r\x1b\[K", "", shown.decode().replace("\r\n", "\n"))
    assert not SANITIZER_REPORT.search(lines), lines
    return process.wait(), lines


def text(stack, *args, **options):
    return stack.cli(*args, **options).stdout.decode().strip()


def ids_named(stack, name):
    return text(stack, "ls", "-q", "-f", f"name={name}").split()


def reserve_name(stack):
    """A fixture: a name for sandboxes, which are deleted afterwards."""
    name = f"cli-{uuid.uuid4().hex[:8]}"
    yield name
    stack.cli("rm", "-f", name, *ids_named(stack, name), check=False)


def serve_fake_api():
    """A fixture: a server that gives queued (status, JSON or bytes) replies, and notes requests."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.json = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "0")
            server.requests.append(self)
            status, body = server.replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_POST = do_PATCH = do_DELETE = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.env = {"SPACE_API_URL": server.url, "SPACE_API_TOKEN": "t"}
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()
