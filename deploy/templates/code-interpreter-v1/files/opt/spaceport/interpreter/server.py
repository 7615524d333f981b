"""The HTTP service that E2B's code interpreter SDKs call.

It listens on loopback and checks no token: the api does, and adds the sandbox's variables. The SDKs
send no token to /contexts, so nothing in a request to it may ever be run.
"""

import argparse
import asyncio
import base64
import contextlib
import json
import os
import signal
import sys
from typing import Any

from aiohttp import web

from .context import Context
from .kernel import MODULES, KernelDied

ENVIRONMENT_HEADER = "Spaceport-Environment"
HEALTH_WAIT_S = 20
MAX_CONTEXTS = 32
MAX_BODY_BYTES = 64 << 20
MAX_HEADER_BYTES = 1 << 20
ALIASES = {"js": "javascript", "ts": "typescript"}
LEFT_OUT = {"r": "R", "java": "Java"}
# Each reads into memory what a sandbox's first cell would wait for.
WARM_UP = {
    "python": f"__import__('{__package__}.display').display.warm_up()",
    "javascript": "1",
    "typescript": "const one: number = 1",
    "bash": "true",
}


def _refuse(message: str) -> web.HTTPException:
    return web.HTTPBadRequest(text=message.encode(errors="backslashreplace").decode())


async def _read_body(request: web.Request) -> dict[str, Any]:
    try:
        body = json.loads(await request.read() or "{}")
    except (ValueError, RecursionError) as error:
        raise _refuse(f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise _refuse("the body must be a JSON object")
    return body


def _is_text(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _text(body: dict[str, Any], name: str) -> str:
    value = body.get(name)
    if value is not None and not _is_text(value):
        raise _refuse(f"{name} must be a string of Unicode")
    return value or ""


def _language(body: dict[str, Any]) -> str:
    name = _text(body, "language").strip().lower() or "python"
    name = ALIASES.get(name, name)
    offered = f"the languages are {', '.join(MODULES)}"
    if name in LEFT_OUT:
        raise _refuse(f"Spaceport does not support the {LEFT_OUT[name]} kernel: {offered}")
    if name not in MODULES:
        raise _refuse(f"unknown language {name[:64]!r}: {offered}")
    return name


def _variables(value: object, what: str) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise _refuse(f"{what} must be an object of strings")
    for name, text in value.items():
        if not _is_text(name) or not name or "=" in name or "\0" in name:
            raise _refuse(f"{what}: {name[:64]!r} cannot be a variable's name")
        if not _is_text(text) or "\0" in text:
            raise _refuse(f"{what}: the value of {name[:64]!r} must be a string with no NUL")
    return value


def _sandbox_variables(request: web.Request) -> dict[str, str]:
    if ENVIRONMENT_HEADER not in request.headers:
        return {}
    try:
        value = json.loads(base64.b64decode(request.headers[ENVIRONMENT_HEADER]))
    except (ValueError, RecursionError):
        raise _refuse(f"{ENVIRONMENT_HEADER} must be JSON in base64") from None
    return _variables(value, ENVIRONMENT_HEADER)


class Server:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._contexts: dict[str, Context] = {}
        self._default_ids: dict[str, str] = {}
        self._is_warm = asyncio.Event()

    def _add(self, language: str, cwd: str) -> Context:
        if len(self._contexts) >= MAX_CONTEXTS:
            raise web.HTTPTooManyRequests(text=f"a sandbox has at most {MAX_CONTEXTS} contexts")
        context = Context(language, cwd)
        self._contexts[context.id] = context
        return context

    def _default(self, language: str) -> Context:
        if self._default_ids.get(language) not in self._contexts:
            self._default_ids[language] = self._add(language, self._cwd).id
        return self._contexts[self._default_ids[language]]

    def _find(self, context_id: str) -> Context:
        if context_id not in self._contexts:
            raise web.HTTPNotFound(text=f"context {context_id[:64]!r} not found")
        return self._contexts[context_id]

    async def warm(self) -> None:
        """A failure leaves it serving: after a cold start, the cause may be a user's package."""
        try:
            await asyncio.gather(*(self._default(name).warm(WARM_UP[name]) for name in MODULES))
            self._is_warm.set()
        except (RuntimeError, KernelDied) as error:
            print(f"the kernels could not be warmed: {error!r}", file=sys.stderr)

    async def close(self) -> None:
        await asyncio.gather(*(context.close() for context in self._contexts.values()))

    async def health(self, _: web.Request) -> web.Response:
        """It waits, or under emulation the ready command's retries would slow the kernels down."""
        try:
            await asyncio.wait_for(self._is_warm.wait(), HEALTH_WAIT_S)
        except asyncio.TimeoutError:
            raise web.HTTPServiceUnavailable(text="the kernels are starting") from None
        return web.Response(text="OK")

    async def execute(self, request: web.Request) -> web.StreamResponse:
        body = await _read_body(request)
        if body.get("code") is None:
            raise _refuse("code is required")
        code, context_id = _text(body, "code"), _text(body, "context_id")
        if context_id and body.get("language"):
            raise _refuse("give context_id or language, not both")
        sandbox_env = _sandbox_variables(request)
        call_env = _variables(body.get("env_vars"), "env_vars")
        context = self._find(context_id) if context_id else self._default(_language(body))

        execution = context.submit(
            code, {"cwd": context.cwd, "sandbox_env": sandbox_env, "call_env": call_env}
        )
        # No keepalives: a client's timeout may be one of silence.
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                async for line in execution.lines():
                    await response.write(line)
        finally:
            execution.is_abandoned.set()
        return response

    async def create_context(self, request: web.Request) -> web.Response:
        body = await _read_body(request)
        cwd = os.path.join(self._cwd, _text(body, "cwd") or self._cwd)
        if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
            raise _refuse(f"cwd {cwd[:256]!r} is not a directory that the user can enter")
        return web.json_response(self._add(_language(body), cwd).describe())

    async def list_contexts(self, _: web.Request) -> web.Response:
        return web.json_response([context.describe() for context in self._contexts.values()])

    async def restart_context(self, request: web.Request) -> web.Response:
        await self._find(request.match_info["id"]).restart()
        return web.json_response(None)

    async def remove_context(self, request: web.Request) -> web.Response:
        await self._contexts.pop(self._find(request.match_info["id"]).id).close()
        return web.json_response(None)


async def serve(port: int, cwd: str) -> None:
    server = Server(cwd)
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/health", server.health)
    app.router.add_post("/execute", server.execute)
    app.router.add_get("/contexts", server.list_contexts)
    app.router.add_post("/contexts", server.create_context)
    app.router.add_post("/contexts/{id}/restart", server.restart_context)
    app.router.add_delete("/contexts/{id}", server.remove_context)
    # A handler is cancelled when its client leaves, which is how a cell is interrupted.
    runner = web.AppRunner(
        app, handler_cancellation=True, access_log=None, max_field_size=MAX_HEADER_BYTES
    )
    await runner.setup()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await server.warm()
        await stop.wait()
    finally:
        await server.close()
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=49999)
    parser.add_argument("--cwd", required=True, help="of the default contexts")
    options = parser.parse_args()
    asyncio.run(serve(options.port, options.cwd))


if __name__ == "__main__":
    main()
