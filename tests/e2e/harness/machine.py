"""A machine made of namespaces, for a systemd or a Docker engine that must not touch this one."""

import contextlib
import secrets
import subprocess
from pathlib import Path

from harness.stack import COMMAND_TIMEOUT_S
from harness.waiting import eventually

ENCLOSE = Path(__file__).with_name("enclose")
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


def _make_cgroups() -> list[Path]:
    """One in each hierarchy. With v1 they are beneath ours, and so within its limits."""
    name = f"spaceport-machine-{secrets.token_hex(4)}"
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    made = []
    for mount in Path("/proc/self/mounts").read_text().splitlines():
        _, point, kind, options, *_ = mount.split()
        if kind not in ("cgroup", "cgroup2") or not point.startswith("/sys/fs/cgroup"):
            continue
        ours = [path for _, names, path in lines if names.split(",")[0] in options.split(",")]
        parent = Path(point + (ours[0] if ours else ""))
        (parent / name).mkdir()
        made.append(parent / name)
        if kind == "cgroup" and "cpu" in options.split(","):
            # Otherwise all of the machine would weigh as much as one process.
            (parent / name / "cpu.shares").write_text(str(4 * 1024))
        if kind == "cgroup" and "cpuset" in options.split(","):
            for file in ("cpuset.cpus", "cpuset.mems"):
                (parent / name / file).write_text((parent / file).read_text())
    return made


def _remove_cgroups(top: Path) -> bool:
    for directory in [*sorted(top.glob("**/"), reverse=True), top]:
        with contextlib.suppress(OSError):
            directory.rmdir()
    return not top.exists()


class Machine:
    """It is up from here to close(), or until its first process ends."""

    def __init__(self, root: Path, log: Path, *command: object) -> None:
        self.cgroups = _make_cgroups()
        enter = 'until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
        words = ["sh", "-ec", enter, "sh", *self.cgroups, "--", ENCLOSE, root, *command]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [str(word) for word in words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

        def first_process() -> int | None:
            assert self._process.poll() is None, log.read_text()
            pid = self._process.pid
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                with contextlib.suppress(OSError):
                    if (
                        Path(f"/proc/{child}/comm").read_text().strip()
                        == Path(str(command[0])).name
                    ):
                        return int(child)
            return None

        try:
            self.pid = eventually(first_process, 120)
        except BaseException:
            self.close()
            raise

    def run(self, *command: object, check: bool = True) -> str:
        environment = {"PATH": PATH, "HOME": "/root", "ASAN_OPTIONS": "detect_leaks=0"}
        enter = ["nsenter", f"--target={self.pid}", "--all"]
        return run(*enter, *command, check=check, env=environment)

    def sh(self, script: str) -> str:
        return self.run("bash", "-euo", "pipefail", "-c", script)

    def wait(self) -> None:
        self._process.wait(COMMAND_TIMEOUT_S)

    def close(self) -> None:
        """Its processes, mounts and loop devices go with its namespaces."""
        self._process.kill()
        self._process.wait()
        while self.cgroups:
            eventually(lambda: _remove_cgroups(self.cgroups[-1]), 120)
            self.cgroups.pop()
