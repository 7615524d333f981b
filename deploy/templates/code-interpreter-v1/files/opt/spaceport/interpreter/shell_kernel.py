"""The Jupyter kernel for bash, JavaScript and TypeScript.

Its bash or node starts with the first cell, and so within a sandbox. One from the base snapshot
would give every sandbox the same random numbers, and node's `crypto` cannot be reseeded.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel

from .events import STATE_LOST
from .setting import Follower
from .shell import Bash, Node, Shell, stand_apart

MODULE_SYNTAX = re.compile(r"\b(import|export)\b")


class CellError(Exception):
    """Its arguments are a name, a value and a traceback."""


class Compiler:
    """compile.js, which takes seconds to load and holds nothing of a sandbox's."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._env = dict(os.environ)

    def compile(self, code: str, language: str) -> str:
        if not self._process or self._process.poll() is not None:
            self._process = subprocess.Popen(
                ["node", Path(__file__).with_name("compile.js")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
                env=self._env,
                preexec_fn=stand_apart,
            )
        assert self._process.stdin and self._process.stdout
        print(
            json.dumps({"code": code, "language": language}), file=self._process.stdin, flush=True
        )
        if not (line := self._process.stdout.readline()):
            raise CellError("KernelDied", "the TypeScript compiler has died", "")
        reply = json.loads(line)
        if "error" in reply:
            raise CellError("SyntaxError", reply["error"], f"SyntaxError: {reply['error']}")
        return str(reply["code"])


class ShellKernel(Kernel):
    implementation = "spaceport"
    implementation_version = "1"
    banner = ""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._language = sys.argv[1]
        self.language_info = {"name": self._language}
        self._follower = Follower()
        self._compiler = Compiler()
        self._shell: Shell | None = None
        self._busy_shell: Shell | None = None
        self._is_interrupted = False

    def pre_handler_hook(self) -> None:
        """An interrupt is passed on, instead of being raised here."""
        self._is_interrupted = False
        signal.signal(signal.SIGINT, self._interrupt)

    def post_handler_hook(self) -> None:
        pass

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True
        if self._busy_shell:
            self._busy_shell.interrupt()

    def _publish(self, kind: str, **content: object) -> None:
        self.send_response(self.iopub_socket, kind, content)

    def _started_shell(self) -> Shell:
        if self._shell and self._shell.has_ended():
            notice = f"The idle {self._shell.name} has ended. {STATE_LOST}\n"
            self._publish("stream", name="stderr", text=notice)
            self._shell = None
        if not self._shell:
            shell = Bash() if self._language == "bash" else Node()
            *output, (kind, _) = shell.start()
            if kind == "exit":
                printed = "".join(text for _, text in output)
                raise CellError("KernelDied", f"{shell.name} could not start", printed)
            self._shell = shell
        return self._shell

    def _run(self, code: str) -> None:
        if self._language == "typescript" or (
            self._language == "javascript" and MODULE_SYNTAX.search(code)
        ):
            code = self._compiler.compile(code, self._language)
        # Only now, since each change is told once and must reach the shell.
        changed, call_env = self._follower.follow(self.get_parent())
        shell = self._started_shell()
        shell.submit("" if self._is_interrupted else code, changed, call_env)
        self._busy_shell = shell
        for kind, value in shell.events():
            if kind in ("stdout", "stderr"):
                self._publish("stream", name=kind, text=value)
        if kind == "exit":
            self._shell = None
            if value or shell.name != "bash":
                ending = f"exited with {value}" if value >= 0 else f"died of signal {-value}"
                raise CellError("KernelDied", f"The {shell.name} {ending}. {STATE_LOST}", "")
        elif value.get("status"):
            raise CellError("ExitStatus", str(value["status"]), f"exit status {value['status']}")
        elif "error" in value:
            raise CellError(*value["error"])
        elif "data" in value:
            count = self.execution_count
            self._publish("execute_result", execution_count=count, data=value["data"], metadata={})

    async def do_execute(self, code: str, silent: bool, *args: Any, **options: Any) -> Any:
        reply = {"status": "ok", "execution_count": self.execution_count}
        try:
            try:
                self._run(code)
            except OSError as error:
                raise CellError(type(error).__name__, str(error), "") from None
        except CellError as error:
            name, value, traceback = error.args
            failure = {"ename": name, "evalue": value, "traceback": [traceback]}
            self._publish("error", **failure)
            reply.update(failure, status="error")
        finally:
            self._busy_shell = None
        # That was the server's warm-up.
        if silent and self._shell:
            self._shell.close()
            self._shell = None
        return reply


if __name__ == "__main__":
    IPKernelApp.launch_instance(sys.argv[2:], kernel_class=ShellKernel)
