"""Runs scenarios with the SDKs of this interpreter. harness/sdk.py is the other side.

It imports the SDKs once, and forks for each socket that it is sent. So a scenario starts at once,
and inherits nothing from the one before.
"""

import ast
import asyncio
import contextlib
import importlib
import inspect
import os
import pickle
import re
import signal
import socket
import sys
import threading
import time
import traceback
import types

import e2b
import e2b_code_interpreter
from python_surface import surface

SURFACE = surface()


class Package:
    """A package, where `Sandbox` means `AsyncSandbox` if the scenario is asynchronous."""

    def __init__(self, module, is_async):
        self.module = module
        self.is_async = is_async

    def __getattr__(self, name):
        twin = getattr(self.module, f"Async{name}", None) if self.is_async else None
        return twin or getattr(self.module, name)


class Sdk(Package):
    """A scenario's first argument."""

    def __init__(self, is_async, is_new):
        super().__init__(e2b, is_async)
        self.is_new = is_new
        self.interpreter = Package(e2b_code_interpreter, is_async)
        self.sleep = asyncio.sleep if is_async else time.sleep

    @contextlib.contextmanager
    def raises(self, kind, match=""):
        caught = types.SimpleNamespace()
        try:
            yield caught
        except kind as error:
            assert re.search(match, str(error)), f"{match!r} is not in {error!r}"
            caught.value = error
        else:
            raise AssertionError(f"did not raise {kind}")

    def eventually(self, predicate, timeout=60):
        """The predicate's first true result. It may return an awaitable."""
        deadline = time.monotonic() + timeout

        def wait():
            while not (result := predicate()):
                assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
                time.sleep(0.05)
            return result

        async def wait_async():
            while not (result := await settle(predicate())):
                assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
                await asyncio.sleep(0.05)
            return result

        return wait_async() if self.is_async else wait()


async def settle(value):
    return await value if inspect.isawaitable(value) else value


class ExplainAssertions(ast.NodeTransformer):
    """A comparison that fails shows both of its sides."""

    def visit_Assert(self, node):
        test = node.test
        if node.msg is None and isinstance(test, ast.Compare) and len(test.ops) == 1:
            test.left = ast.NamedExpr(ast.Name("_left", ast.Store()), test.left)
            test.comparators = [ast.NamedExpr(ast.Name("_right", ast.Store()), *test.comparators)]
            message = r"'\n left: %.2000r\nright: %.2000r' % (_left, _right)"
            node.msg = ast.parse(message, mode="eval").body
            for part in ast.walk(node.msg):
                ast.copy_location(part, node)
        return node


class MakeSynchronous(ast.NodeTransformer):
    def visit_Await(self, node):
        return self.visit(node.value)

    def visit_comprehension(self, node):
        node.is_async = 0
        return self.generic_visit(node)

    def _retype(self, node):
        kind = getattr(ast, type(node).__name__.removeprefix("Async"))
        return ast.copy_location(kind(**dict(ast.iter_fields(self.generic_visit(node)))), node)

    visit_AsyncFunctionDef = visit_AsyncWith = visit_AsyncFor = _retype


def define(path, line, source, is_async, namespace):
    """Compiled under its own file and line, which tracebacks then show."""
    indented = source[0].isspace()
    tree = ast.parse("if True:\n" * indented + source)
    ast.increment_lineno(tree, line - 1 - indented)
    node = tree.body[0].body[0] if indented else tree.body[0]
    node.decorator_list = []
    tree = ExplainAssertions().visit(ast.Module([node], []))
    tree = tree if is_async else MakeSynchronous().visit(tree)
    exec(compile(ast.fix_missing_locations(tree), path, "exec"), namespace)
    return namespace[node.name]


def run(stream):
    lock = threading.Lock()

    def send(*message):
        stream.write(pickle.dumps(message))
        stream.flush()

    def callback(name):
        def call(*args, **kwargs):
            with lock:
                send("call", name, args, kwargs)
                return pickle.load(stream)

        return call

    send("pid", os.getpid())
    job = pickle.load(stream)
    os.environ.clear()
    os.environ.update(job["env"])
    os.chdir(job["cwd"])

    # Only entries to functions are traced, and the SDKs are left as they are.
    entered = set()

    def trace(frame, event, argument):
        entered.add(frame.f_code)

    try:
        scopes = {}
        for scope, name, kind, value in job["names"]:
            namespace = scopes.setdefault(scope, {"__name__": "scenario"})
            if kind == "source":
                home = scopes.setdefault(value[0], {"__name__": "scenario"})
                namespace[name] = define(*value, job["is_async"], home)
            else:
                load = {"module": importlib.import_module, "value": pickle.loads}
                namespace[name] = load.get(kind, callback)(value)
        threading.settrace(trace)
        sys.settrace(trace)
        result = scopes[None]["scenario"](Sdk(job["is_async"], job["is_new"]), *job["args"])
        result = asyncio.run(result) if job["is_async"] else result
        sys.settrace(None)
        called = set().union(*(SURFACE.get(code, ()) for code in list(entered)))
        outcome = ("done", result, called)
        pickle.dumps(outcome)
    except BaseException:
        outcome = ("failed", traceback.format_exc())
    sys.stdout.flush()
    send(*outcome)


def main():
    control = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        peer, output = descriptors
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                control.close()
                os.dup2(output, 1)
                os.dup2(output, 2)
                run(socket.socket(fileno=peer).makefile("rwb"))
            finally:
                os._exit(0)
        os.close(peer)
        os.close(output)


main()
