"""One kernel's process, and the server's connection to it."""

import asyncio
import contextlib
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.connect import write_connection_file

from .setting import KEY, Setting

Listener = Callable[[str, dict[str, Any]], None]

MODULES = {
    "python": "python_kernel",
    "javascript": "shell_kernel",
    "typescript": "shell_kernel",
    "bash": "shell_kernel",
}

_sockets = zmq.asyncio.Context()
# A kernel drops what its subscriber has no room for, and that could be the end of a cell.
_sockets.setsockopt(zmq.RCVHWM, 0)


class KernelDied(Exception):
    pass


def _kill_session(leader: int) -> None:
    """A kernel, and what its cells have left running."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)


class Kernel:
    """It starts in the background, and runs until `life` is done. close() must be awaited."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._client = AsyncKernelClient(context=_sockets)
        self._process: asyncio.subprocess.Process | None = None
        self._listeners: dict[str, Listener] = {}
        self._ready = asyncio.get_running_loop().create_future()
        self.life = asyncio.create_task(self._live())

    async def _live(self) -> str:
        """Returns how it ended."""
        directory = Path(tempfile.mkdtemp(prefix="spaceport-kernel-", dir="/dev/shm"))
        tasks = []
        try:
            process = self._process = await self._spawn(directory)
            tasks = [asyncio.create_task(job) for job in (self._dispatch(), self._greet())]
            status = await process.wait()
        except OSError as error:
            return f"could not start: {error}"
        finally:
            for task in tasks:
                task.cancel()
            if self._process:
                _kill_session(self._process.pid)
                self._client.shell_channel.stop()
                self._client.iopub_channel.stop()
            shutil.rmtree(directory, ignore_errors=True)
        if status == -signal.SIGKILL:
            return "was killed, perhaps for want of memory"
        return f"exited with {status}" if status >= 0 else f"died of signal {-status}"

    async def _spawn(self, directory: Path) -> asyncio.subprocess.Process:
        path, _ = write_connection_file(
            str(directory / "connection.json"),
            transport="ipc",
            ip=str(directory / "socket"),
            key=secrets.token_hex().encode(),
        )
        self._client.load_connection_file(path)
        # It starts in our own directory, and so imports nothing from a context's.
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", f"{__package__}.{MODULES[self._language]}"),
            *(self._language, "-f", path),
            cwd=Path(__file__).parents[1],
            env={**os.environ, "JPY_PARENT_PID": str(os.getpid())},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )

    async def _greet(self) -> None:
        """Asks until we hear it publish, since a subscription takes a moment. Drops replies."""
        while not self._ready.done():
            self._client.kernel_info()
            await self._client.shell_channel.get_msg()
            await asyncio.wait([self._ready], timeout=0.5)
        while True:
            with contextlib.suppress(ValueError):
                await self._client.shell_channel.get_msg()

    async def _dispatch(self) -> None:
        while True:
            try:
                message = await self._client.iopub_channel.get_msg()
            except ValueError:
                continue  # An interrupt has cut it short.
            if not self._ready.done() and message["parent_header"]:
                self._ready.set_result(None)
            if listener := self._listeners.get(message["parent_header"].get("msg_id")):
                listener(message["msg_type"], message["content"])
            await asyncio.sleep(0)

    async def _unless_dead(self, wanted: asyncio.Future[None]) -> None:
        either: list[asyncio.Future[Any]] = [wanted, self.life]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not wanted.done():
            raise KernelDied("was stopped" if self.life.cancelled() else self.life.result())

    async def wait_ready(self) -> None:
        await self._unless_dead(self._ready)

    async def execute(self, code: str, setting: Setting | None, listener: Listener) -> None:
        """Until the kernel is idle again. Without a setting, the cell leaves no history."""
        await self.wait_ready()
        idle = asyncio.get_running_loop().create_future()

        def hear(kind: str, content: dict[str, Any]) -> None:
            if kind != "status":
                listener(kind, content)
            elif content["execution_state"] == "idle" and not idle.done():
                idle.set_result(None)

        request = self._client.session.msg(
            "execute_request",
            {"code": code, "silent": not setting, "allow_stdin": False, "stop_on_error": False},
            metadata={KEY: setting},
        )
        self._listeners[request["msg_id"]] = hear
        try:
            self._client.shell_channel.send(request)
            await self._unless_dead(idle)
        finally:
            del self._listeners[request["msg_id"]]

    def interrupt(self) -> None:
        if self._process and not self.life.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGINT)

    async def close(self) -> None:
        self.life.cancel()
        await asyncio.wait([self.life])
