"""What a sandbox must hold, by what has been acknowledged."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from soaking.native import Native
from soaking.patience import expect

DISK, MEMORY = "/home/user", "/dev/shm"


@dataclass
class Box:
    """A sandbox, or a snapshot of one. Nothing is synced, so even the disk's files are at first
    only in memory."""

    id: str
    files: dict[str, bytes] = field(default_factory=dict)

    def copy(self, new_id: str) -> "Box":
        return Box(new_id, dict(self.files))

    def lose_memory(self) -> None:
        self.files = {path: data for path, data in self.files.items() if path.startswith(DISK)}

    def check(self, via: Native) -> None:
        expect(via.state(self.id), "running", f"the state of {self.id}")
        check_files(via, self.id, f"{DISK}/soak* {MEMORY}/soak*", self.files)


def check_files(via: Native, sandbox: str, patterns: str, files: Mapping[str, bytes]) -> None:
    """The patterns must match just these files."""
    script = f'for f in {patterns}; do [ ! -e $f ] || set -- "$@" $f; done; md5sum "$@" /dev/null'
    lines = via.run(sandbox, script).decode().splitlines()[:-1]
    found = {path: digest for digest, path in map(str.split, lines)}
    wanted = {path: hashlib.md5(data).hexdigest() for path, data in files.items()}
    expect(dict(sorted(found.items())), dict(sorted(wanted.items())), f"the files of {sandbox}")
