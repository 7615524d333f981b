"""Harming a stack, and using it all the same."""

import base64
import contextlib
import http.client
import os
import signal
import uuid
from pathlib import Path

from harness import eventually

PATIENCE_S = 240


def insist(stack, method, path, body=None):
    """Repeats a request under one idempotency key until the api has an answer."""
    key = str(uuid.uuid4())

    def answer():
        with contextlib.suppress(OSError, http.client.HTTPException):
            response = stack.api.request(method, path, body, key=key)
            return response if response.status != 503 else None

    return eventually(answer, PATIENCE_S)


class Reader:
    """Follows a command's output, and resumes wherever the stream is cut."""

    def __init__(self, stack, sandbox, script):
        self.stack = stack
        body = {"command": ["sh", "-c", script]}
        self.handle = insist(stack, "POST", f"/v1/sandboxes/{sandbox}/commands", body).expect(201)
        self.output = b""
        self.last_id = None
        self.exited = None

    def _read(self):
        try:
            stream = self.stack.api.events(self.handle, self.last_id)
        except (OSError, http.client.HTTPException):
            return False
        except AssertionError as refusal:
            assert "attach: 503" in str(refusal)
            return False
        with stream:
            for event in stream:
                assert event.type != "resync_required"
                if event.type == "stdout":
                    self.output += base64.b64decode(event.data["data_base64"])
                    self.last_id = event.id
                elif event.type == "process_exited":
                    self.exited = event.data
        return self.exited

    def finish(self):
        assert eventually(self._read, PATIENCE_S)["exit_code"] == 0
        return self.output.decode()


def helper_pid(stack, service):
    pid = stack.pid(service)
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


def prepare_blow(stack, victim):
    """Looks up whom to kill ahead, so that the blow itself is instant."""
    if victim == "FLUSHALL":
        return lambda: stack.redis("FLUSHALL")
    service, _, helper = victim.partition("'s ")
    pid = eventually(lambda: helper_pid(stack, service)) if helper else stack.pid(service)
    return lambda: os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def stopped(stack, service):
    pid = stack.pid(service)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def creates_queued(stack):
    """Keeps the api from taking warm VMs itself, so that creates go through the scheduler."""
    lock = "pg_advisory_lock(hashtext('spaceport claims'))"
    with stack.sql_session(f"SELECT {lock}"):
        yield
