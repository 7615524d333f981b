"""A machine made of namespaces, for a systemd or a Docker engine that must not touch this one."""

import contextlib
import secrets
import subprocess
from pathlib import Path

from benchmarks import host

ENCLOSE = Path(__file__).resolve().parents[1] / "lib/enclose"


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


class Enclosure:
    """It is up from here to close(), or until its first process, `pid`, ends."""

    pid: int

    def __init__(self, root: Path, log: Path, *command: object) -> None:
        self.cgroups = _make_cgroups()
        enter = 'until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
        words = ["sh", "-ec", enter, "sh", *self.cgroups, "--", ENCLOSE, root, *command]
        self._log = log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [str(word) for word in words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            name = Path(str(command[0])).name
            host.wait_until(lambda: self._find_first_process(name), f"{name} to start")
        except BaseException:
            self.close()
            raise

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise host.BenchError(f"it has ended:\n{self._log.read_text(errors='replace')[-4000:]}")

    def close(self) -> None:
        """Its processes, mounts and loop devices go with its namespaces."""
        self._process.kill()
        self._process.wait()
        while self.cgroups:
            host.wait_until(lambda: _remove_cgroups(self.cgroups[-1]), "its cgroups to empty")
            self.cgroups.pop()

    def _find_first_process(self, name: str) -> bool:
        self.check_alive()
        pid = self._process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{child}/comm").read_text().strip() == name:
                    self.pid = int(child)
                    return True
        return False
