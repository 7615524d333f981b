"""A bash or a node that takes one cell after another, for shell_kernel.py.

It writes a cell's output to its standard streams, and then one line of JSON to a third pipe.
"""

import codecs
import contextlib
import ctypes
import json
import os
import queue
import re
import selectors
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1
PIPE_BYTES = 1 << 16
SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

_prctl = ctypes.CDLL(None).prctl


def stand_apart() -> None:
    """In a kernel's child: it is spared the kernel's interrupts, and does not outlive it."""
    os.setpgid(0, 0)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Shell:
    name: str

    def __init__(self) -> None:
        replies, self._reply_fd = os.pipe()
        self._events: queue.Queue[tuple[str, Any]] = queue.Queue(64)
        self._is_listening = True
        try:
            self._process = subprocess.Popen(
                self._command(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[self._reply_fd],
                preexec_fn=stand_apart,
            )
        except OSError:
            os.close(replies)
            raise
        finally:
            os.close(self._reply_fd)
        threading.Thread(target=self._pump, args=[replies], daemon=True).start()

    def _command(self) -> list[str]:
        raise NotImplementedError

    def start(self) -> list[tuple[str, Any]]:
        """Waits until it can take a cell, and returns what it did until then."""
        return list(self.events())

    def submit(self, code: str, changed: dict[str, str], call_env: dict[str, str]) -> None:
        raise NotImplementedError

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _write(self, text: str) -> None:
        assert self._process.stdin
        self._is_listening = True
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(text.encode())
            self._process.stdin.flush()

    def _pump(self, replies: int) -> None:
        """Also between cells, or what runs in the background would block on its output."""
        assert self._process.stdout and self._process.stderr
        streams = {self._process.stdout.fileno(): "stdout", self._process.stderr.fileno(): "stderr"}
        decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in streams}
        ended = os.pidfd_open(self._process.pid)
        selector = selectors.PollSelector()
        for fd in (*streams, replies, ended):
            os.set_blocking(fd, False)
            selector.register(fd, selectors.EVENT_READ)

        def read(fd: int) -> bytes:
            with contextlib.suppress(BlockingIOError, KeyError):
                if data := os.read(fd, PIPE_BYTES):
                    return data
                selector.unregister(fd)
            return b""

        reply = bytearray()
        while True:
            has_ended = any(key.fd == ended for key, _ in selector.select())
            reply += read(replies)
            # After the reply, so that all of the cell's output is in the pipes by now.
            for fd, name in streams.items():
                if (text := decoders[fd].decode(read(fd))) and self._is_listening:
                    self._events.put((name, text))
            if reply.endswith(b"\n"):
                if self._is_listening:
                    self._is_listening = False
                    self._events.put(("reply", json.loads(reply.splitlines()[0])))
                reply.clear()
            if has_ended:
                break
        os.close(ended)
        os.close(replies)
        self._events.put(("exit", self._process.wait()))

    def events(self) -> Iterator[tuple[str, Any]]:
        """Of "stdout" and "stderr", and at last one "reply", or "exit" if it has ended."""
        while True:
            event = self._events.get()
            yield event
            if event[0] in ("reply", "exit"):
                return

    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def close(self) -> None:
        self._signal(signal.SIGKILL)


class Bash(Shell):
    """Interactive, since only then does SIGINT end a command and spare the shell."""

    name = "bash"

    def _command(self) -> list[str]:
        return ["bash", "--norc", "--noediting", "+H", "+m", "+o", "history", "-i"]

    def start(self) -> list[tuple[str, Any]]:
        self._cell = tempfile.TemporaryFile()
        # The descriptor moves to where a script's own will not collide with it.
        report = """printf '{"status": %d}\\n' $? >&254; PS1= PS2="""
        self._write(
            f"exec 254>&{self._reply_fd} {self._reply_fd}>&-; unset HISTFILE; "
            f"readonly PROMPT_COMMAND={shlex.quote(report)}\n"
        )
        return super().start()

    def submit(self, code: str, changed: dict[str, str], call_env: dict[str, str]) -> None:
        def assignments(variables: dict[str, str]) -> list[str]:
            # In hexadecimal, so that the request is one line. Bash cannot set other names.
            return [
                name + "=$'" + "".join(f"\\x{byte:02x}" for byte in value.encode()) + "'"
                for name, value in variables.items()
                if SHELL_NAME.fullmatch(name)
            ]

        self._cell.seek(0)
        self._cell.truncate()
        self._cell.write(code.encode())
        self._cell.flush()
        exports = "".join(f"export {assignment}; " for assignment in assignments(changed))
        source = f"builtin source /proc/{os.getpid()}/fd/{self._cell.fileno()} </dev/null"
        self._write(f"{exports}{' '.join(assignments(call_env))} {source}\n")


class Node(Shell):
    name = "node"

    def _command(self) -> list[str]:
        return [
            "node",
            "--no-warnings",
            str(Path(__file__).with_name("repl.js")),
            str(self._reply_fd),
        ]

    def submit(self, code: str, changed: dict[str, str], call_env: dict[str, str]) -> None:
        self._write(json.dumps({"code": code, "changed": changed, "callEnv": call_env}) + "\n")

    def interrupt(self) -> None:
        """Its children get the signal. It may be too busy to see one, so its thread is told."""
        super().interrupt()
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b'{"interrupt": true}\n')
