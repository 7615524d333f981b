"""Drives E2B's own clients, unmodified, against a stack. docs/development.md has an example.

Each runs in a process of its own, with what `spaceport env` prints. `stack`, `env` and `cwd` are
attributes of each driver, which a test may change before it runs something.
"""

import ast
import contextlib
import functools
import inspect
import json
import os
import pickle
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import pytest

from harness import sdk_coverage
from harness.sdk_coverage import CLI, DRIVERS_DIR, NODE, NODE_MODULES, python_of
from harness.waiting import SLOWNESS

TIMEOUT_S = 600 * SLOWNESS
# Without any of these a client would turn to E2B's own hosts.
ADDRESSES = ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "E2B_DOMAIN")


@functools.cache
def _printed_environment(stack, token):
    # Given roots of the caller's, it would leave a merged copy in their home.
    printed = stack.cli("env", env={"SSL_CERT_FILE": "", "NODE_EXTRA_CA_CERTS": ""})
    words = shlex.split(printed.stdout.decode(), comments=True)
    return dict(word.split("=", 1) for word in words if "=" in word)


class Driver:
    def __init__(self, stack, cwd, calls):
        self.stack = stack
        self.cwd = cwd
        self.env = {}  # Added to the stack's. None removes a variable.
        self.calls = calls

    def environment(self):
        env = {
            "PATH": f"{NODE.parent}:{os.environ['PATH']}",
            "HOME": self.cwd,
            "LANG": "C.UTF-8",
            "NO_COLOR": 1,
            **_printed_environment(self.stack, self.stack.token),
            **self.env,
        }
        assert all(env.get(name) for name in ADDRESSES), env
        return {name: str(value) for name, value in env.items() if value is not None}

    def _converse(self, sdk, receive, send, callbacks, output):
        """Answers the scenario's calls until it ends, and returns its result."""
        __tracebackhide__ = True
        try:
            while (message := receive())[0] == "call":
                _, name, args, kwargs = message
                send(callbacks[name](*args, **kwargs))
        except (EOFError, ConnectionError, TimeoutError) as error:
            message = ("failed", f"the scenario did not finish: {error!r}")
        finally:
            output.seek(0)
            print(output.read().decode(errors="replace"), end="")
        if message[0] == "failed":
            pytest.fail(f"{sdk}: {message[1]}", pytrace=False)
        self.calls.update(f"{sdk} {name}" for name in message[2])
        return message[1]


class ForkServer:
    """python_driver.py, with one version of the SDKs loaded."""

    def __init__(self, version):
        self.control, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [python_of(version), "-B", DRIVERS_DIR / "python_driver.py", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={"LANG": "C.UTF-8"},
            )

    def close(self):
        self.control.close()
        self.process.wait(60)


def _names_in(code):
    nested = (_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return set(code.co_names).union(*nested)


def _pack(scope, name, thing, names, callbacks):
    """Adds to `names` how the driver is to get `thing`, after all that it refers to."""
    if (scope, name) in names:
        return
    names[scope, name] = None
    if inspect.iscoroutinefunction(thing) or inspect.isasyncgenfunction(thing):
        code = thing.__code__
        # Attributes are among a code object's names, and may be spelt like a global.
        lines, line = inspect.getsourcelines(thing)
        source = "".join(lines)
        tree = ast.parse("if True:\n" * source[0].isspace() + source)
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        outer = {key: thing.__globals__[key] for key in _names_in(code) & thing.__globals__.keys()}
        for key, cell in zip(code.co_freevars, thing.__closure__ or (), strict=True):
            outer[key] = cell.cell_contents
        for key in used & outer.keys():
            _pack(code.co_filename, key, outer[key], names, callbacks)
        how = ("source", (code.co_filename, line, source))
    elif inspect.ismodule(thing):
        how = ("module", thing.__name__)
    elif callable(thing) and not _is_standard(thing):
        callbacks[f"{scope}:{name}"] = thing
        how = ("callback", f"{scope}:{name}")
    else:
        assert _is_standard(type(thing)), f"a scenario cannot use `{name}`: wrap it in a function"
        how = ("value", pickle.dumps(thing))
    del names[scope, name]
    names[scope, name] = how


def _is_standard(thing):
    module = getattr(thing, "__module__", None) or ""
    return module.partition(".")[0] in sys.stdlib_module_names and not inspect.ismethod(thing)


class Python(Driver):
    """One version of the Python SDKs, in one flavour."""

    def __init__(self, stack, cwd, calls, server, version, is_async):
        super().__init__(stack, cwd, calls)
        self.server = server
        self.version = version
        self.is_new = version == "new"
        self.is_async = is_async

    def run(self, scenario, *args):
        """Runs `async def scenario(sdk, *args)` and returns its result. It works as a decorator.

        For the synchronous flavour every `async` and `await` is taken out first. Of the names
        around it, the scenario gets modules, copies of plain values, and other `async def`s, which
        are treated like itself. Any other function stays here, and is called without `await`.
        """
        __tracebackhide__ = True
        assert inspect.iscoroutinefunction(scenario), "a scenario is an `async def`"
        names, callbacks = {}, {}
        _pack(None, "scenario", scenario, names, callbacks)
        ours, theirs = socket.socketpair()
        ours.settimeout(TIMEOUT_S)
        with ours, ours.makefile("rwb") as stream, tempfile.TemporaryFile() as output:
            with theirs:
                socket.send_fds(self.server.control, [b"."], [theirs.fileno(), output.fileno()])

            def send(message):
                stream.write(pickle.dumps(message))
                stream.flush()

            child = os.pidfd_open(pickle.load(stream)[1])
            try:
                send(
                    {
                        "env": self.environment(),
                        "cwd": str(self.cwd),
                        "names": [(*key, *how) for key, how in names.items()],
                        "args": args,
                        "is_async": self.is_async,
                        "is_new": self.is_new,
                    }
                )
                sdk = f"python-{self.version}"
                return self._converse(sdk, lambda: pickle.load(stream), send, callbacks, output)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(child, signal.SIGKILL)
                os.close(child)

    def script(self, path, *args):
        """Runs a whole program, and returns its output. Its calls are not recorded."""
        return _run_program([python_of(self.version), path, *args], self).stdout


class JavaScript(Driver):
    """The npm SDKs."""

    def run(self, source, **values):
        """Runs the body of an async function, and returns its result by way of JSON.

        In its scope are all that `e2b` exports, `interpreter`, `assert`, `require`, `sleep(ms)`,
        `eventually(predicate)`, `raises(Class, /message/, promiseOrFunction)` and `values`. Those
        that are functions stay here, and are called with `await`.
        """
        __tracebackhide__ = True
        callbacks = {name: value for name, value in values.items() if callable(value)}
        path = Path(sys._getframe(1).f_code.co_filename)
        before, found, _ = path.read_text().partition(source)
        job = {
            "source": source,
            "path": str(path) if found else "scenario",
            "line": before.count("\n") + 1 if found else 1,
            "values": {name: value for name, value in values.items() if name not in callbacks},
            "callbacks": list(callbacks),
        }
        ours, theirs = socket.socketpair()
        ours.settimeout(TIMEOUT_S)
        with ours, ours.makefile("rwb") as stream, tempfile.TemporaryFile() as output:
            with theirs:
                process = subprocess.Popen(
                    [NODE, DRIVERS_DIR / "node_driver.mjs", NODE_MODULES, str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=self.environment(),
                    cwd=self.cwd,
                )

            def send(message):
                stream.write(json.dumps(message, default=str).encode() + b"\n")
                stream.flush()

            def receive():
                if not (line := stream.readline()):
                    raise EOFError
                return json.loads(line)

            try:
                send(job)
                return self._converse("npm", receive, send, callbacks, output)
            finally:
                process.kill()
                process.wait()

    def script(self, path, *args):
        """Runs a copy of a whole program beside the packages, and returns its output."""
        (self.cwd / "node_modules").symlink_to(NODE_MODULES)
        (self.cwd / path.name).write_text(path.read_text())
        return _run_program([NODE, path.name, *args], self).stdout


class Cli(Driver):
    """The `e2b` command."""

    def command(self, *args):
        """The arguments, for a test that starts it itself, with environment() and in `cwd`."""
        words = [str(arg) for arg in args]
        if not {"-h", "--help"} & set(words):
            self.calls.update(f"cli {' '.join(words[:length])}" for length in (1, 2, 3))
        return [str(NODE), str(CLI), *words]

    def run(self, *args, input="", check=True):
        """Verbs count as covered under their full names: `sandbox list`, not `sbx ls`."""
        __tracebackhide__ = True
        return _run_program(self.command(*args), self, input, check)


def _run_program(command, driver, input="", check=True):
    __tracebackhide__ = True
    result = subprocess.run(
        command,
        input=input,
        capture_output=True,
        text=True,
        env=driver.environment(),
        cwd=driver.cwd,
        timeout=TIMEOUT_S,
        check=False,
    )
    assert not check or result.returncode == 0, (
        f"{command[1:]} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    )
    return result


@pytest.fixture(scope="session")
def sdks():
    """Starts each version's server when it is first asked for."""
    if not sdk_coverage.is_installed():
        pytest.skip("E2B's SDKs are not in build-sdks/: run `sudo tools/test install`")
    with contextlib.ExitStack() as cleanup:
        yield functools.cache(
            lambda version: cleanup.enter_context(contextlib.closing(ForkServer(version)))
        )


@pytest.fixture
def sdk_stack(stack):
    """The stack that the drivers use. A module with one of its own overrides this."""
    return stack


@pytest.fixture
def driver_arguments(request, sdks, sdk_stack, tmp_path):
    return sdk_stack, tmp_path, sdk_coverage.calls_of(request.node)


def _python_fixture(*flavours):
    def fixture(request, sdks, driver_arguments):
        version, flavour = request.param.split("-")
        return Python(*driver_arguments, sdks(version), version, flavour == "async")

    return pytest.fixture(params=flavours)(fixture)


py = _python_fixture("old-sync", "old-async", "new-sync", "new-async")
py_old = _python_fixture("old-sync", "old-async")
py_new = _python_fixture("new-sync", "new-async")
py_one = _python_fixture("new-sync")


@pytest.fixture
def js(driver_arguments):
    return JavaScript(*driver_arguments)


@pytest.fixture
def e2b_cli(driver_arguments):
    return Cli(*driver_arguments)
