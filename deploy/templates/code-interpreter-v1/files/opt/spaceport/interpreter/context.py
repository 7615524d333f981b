"""A context: a kernel that runs one cell at a time, and is replaced if it dies."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from typing import Any

from . import events
from .events import STATE_LOST
from .kernel import Kernel, KernelDied
from .setting import Setting

MAX_BACKLOG_BYTES = 128 << 20
INTERRUPT_EVERY_S = 10


class Execution:
    """One cell's lines, between its kernel and its client."""

    def __init__(self) -> None:
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._backlog_bytes = 0
        self.has_begun = asyncio.Event()
        self.is_abandoned = asyncio.Event()

    def emit(self, event: events.Event) -> None:
        if self.is_abandoned.is_set():
            return
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self.is_abandoned.set()
            why = f"the client is over {MAX_BACKLOG_BYTES >> 20} MiB behind the cell's output"
            event = events.error("OutputLimitError", f"{why}, so the cell was interrupted")
        line = events.encode(event)
        self._backlog_bytes += len(line)
        self._lines.put_nowait(line)

    def hear(self, kind: str, content: dict[str, Any]) -> None:
        if kind == "execute_input":
            self.has_begun.set()
        if event := events.translate(kind, content):
            self.emit(event)

    def end(self) -> None:
        self._lines.put_nowait(events.encode({"type": "end_of_execution"}))
        self._lines.put_nowait(None)

    async def lines(self) -> AsyncIterator[bytes]:
        while line := await self._lines.get():
            self._backlog_bytes -= len(line)
            yield line


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._kernel = Kernel(language)
        self._is_closed = False
        self._turn = asyncio.Lock()
        self._jobs: set[asyncio.Task[None]] = set()

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def warm(self, code: str) -> None:
        """Runs a cell that leaves no history. Raises RuntimeError if it fails."""
        errors = []

        def hear(kind: str, content: dict[str, Any]) -> None:
            if kind == "error":
                errors.append(events.translate(kind, content))

        async with self._turn:
            await self._kernel.execute(code, None, hear)
        if errors:
            raise RuntimeError(f"the {self.language} kernel does not work: {errors}")

    def submit(self, code: str, setting: Setting) -> Execution:
        """The cell runs in its turn. Once it is abandoned, it is interrupted or never starts."""
        execution = Execution()
        job = asyncio.create_task(self._run(code, setting, execution))
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        job.add_done_callback(lambda _: execution.end())
        return execution

    async def _run(self, code: str, setting: Setting, execution: Execution) -> None:
        async with self._turn:
            if self._is_closed:
                return execution.emit(events.error("ContextRemoved", "the context was removed"))
            if self._kernel.life.done() and not execution.is_abandoned.is_set():
                notice = f"The idle kernel {self._kernel.life.result()}. {STATE_LOST}\n"
                execution.hear("stream", {"name": "stderr", "text": notice})
                self._kernel = Kernel(self.language)
            kernel = self._kernel
            interrupter = asyncio.create_task(self._interrupt_if_abandoned(kernel, execution))
            try:
                await kernel.wait_ready()
                if not execution.is_abandoned.is_set():
                    await kernel.execute(code, setting, execution.hear)
            except KernelDied as death:
                execution.emit(self._recover(kernel, death))
            finally:
                interrupter.cancel()

    def _recover(self, kernel: Kernel, death: KernelDied) -> events.Event:
        if self._is_closed:
            return events.error("ContextRemoved", "the context was removed")
        if kernel is not self._kernel:
            return events.error("ContextRestarted", "the context was restarted")
        self._kernel = Kernel(self.language)
        return events.error("KernelDied", f"The kernel {death}. {STATE_LOST}")

    @staticmethod
    async def _interrupt_if_abandoned(kernel: Kernel, execution: Execution) -> None:
        await execution.is_abandoned.wait()
        # A kernel ignores the signal until then.
        await execution.has_begun.wait()
        while True:
            kernel.interrupt()
            await asyncio.sleep(INTERRUPT_EVERY_S)

    async def restart(self) -> None:
        old, self._kernel = self._kernel, Kernel(self.language)
        await old.close()

    async def close(self) -> None:
        self._is_closed = True
        await self._kernel.close()
