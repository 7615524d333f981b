"""IPython's kernel, with each call's setting, its own random state, and results as data."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp

from . import display
from .randomness import Reseeder
from .setting import Follower


@contextlib.contextmanager
def _with_variables(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    try:
        os.environ.update(variables)
        time.tzset()
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class PythonKernel(IPythonKernel):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._follower = Follower()
        self._reseeder = Reseeder()
        display.install(self.shell)

    async def do_execute(self, *args: Any, **options: Any) -> Any:
        self._reseeder.reseed_if_copied()
        try:
            changed, call_env = self._follower.follow(self.get_parent())
        except OSError as error:
            print(f"The context's directory cannot be entered: {error}", file=sys.stderr)
            changed, call_env = self._follower.follow(self.get_parent())
        sys.path[:0] = filter(None, changed.get("PYTHONPATH", "").split(os.pathsep))
        with _with_variables(call_env):
            return await super().do_execute(*args, **options)


if __name__ == "__main__":
    IPKernelApp.launch_instance(
        [*sys.argv[2:], "--HistoryManager.enabled=False", "--InteractiveShell.colors=NoColor"],
        kernel_class=PythonKernel,
    )
