"""Where a cell runs. The server sends this in the metadata of each execute_request."""

import os
from typing import Any, TypedDict

KEY = "spaceport"


class Setting(TypedDict):
    cwd: str
    sandbox_env: dict[str, str]
    call_env: dict[str, str]


class Follower:
    """A kernel's side. It applies only what has changed, so what cells have changed stays."""

    def __init__(self) -> None:
        # It was meant for this kernel, and not for one that a cell starts.
        os.environ.pop("JPY_PARENT_PID", None)
        self._cwd = ""
        self._env: dict[str, str] = {}

    def follow(self, request: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
        """Updates this process. Returns the sandbox's new variables, and those of this call."""
        setting: Setting | None = request.get("metadata", {}).get(KEY)
        if setting is None:
            return {}, {}
        if setting["cwd"] != self._cwd:
            self._cwd = setting["cwd"]
            os.chdir(self._cwd)
            os.environ["PWD"] = self._cwd
        changed = dict(setting["sandbox_env"].items() - self._env.items())
        self._env.update(changed)
        os.environ.update(changed)
        return changed, setting["call_env"]
