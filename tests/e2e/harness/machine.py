"""Commands in a machine made of namespaces, for the tests of systemd and of Docker."""

import subprocess

from benchmarks.enclosure import Enclosure

from harness.stack import COMMAND_TIMEOUT_S

PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def run(*command: object, check: bool = True, **options: object) -> str:
    """What the command printed."""
    result = subprocess.run(
        [str(word) for word in command],
        **{"stdin": subprocess.DEVNULL, "timeout": 3 * COMMAND_TIMEOUT_S, **options},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    assert not check or result.returncode == 0, (
        f"{command} gave {result.returncode}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    )
    return result.stdout


class Machine(Enclosure):
    def run(self, *command: object, check: bool = True) -> str:
        environment = {"PATH": PATH, "HOME": "/root", "ASAN_OPTIONS": "detect_leaks=0"}
        enter = ["nsenter", f"--target={self.pid}", "--all"]
        return run(*enter, *command, check=check, env=environment)

    def sh(self, script: str) -> str:
        return self.run("bash", "-euo", "pipefail", "-c", script)

    def wait(self) -> None:
        self._process.wait(COMMAND_TIMEOUT_S)
