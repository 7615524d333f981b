"""What the tests of the documented limits share."""

import contextlib
import re
import time
from pathlib import Path

from harness import SERVICES, host
from harness.waiting import SLOWNESS

KIB, MIB = 1 << 10, 1 << 20
# Against a hang: a refusal takes milliseconds.
TIME_CAP_S = 60 * SLOWNESS
# ASan keeps what is freed, so under it this bounds all that a refusal allocates.
MEMORY_CAP_MIB = 96


class Caps:
    """On the time that a refusal takes, and on how far any service's peak memory rises."""

    def __init__(self, stack):
        units = stack.status()["services"]
        self.pids = {unit["name"]: unit["pid"] for unit in units if unit["name"] in SERVICES}

    def _peaks_mib(self):
        peaks = {name: host.process_status(pid)["VmHWM"] for name, pid in self.pids.items()}
        return {name: int(peak.split()[0]) >> 10 for name, peak in peaks.items()}

    @contextlib.contextmanager
    def __call__(self, memory_mib=MEMORY_CAP_MIB, time_s=TIME_CAP_S):
        for pid in self.pids.values():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts anew
        before, start = self._peaks_mib(), time.monotonic()
        yield
        assert time.monotonic() - start < time_s
        rises = {name: peak - before[name] for name, peak in self._peaks_mib().items()}
        assert max(rises.values()) <= memory_mib, rises


def assert_refused(response, cause, status=None):
    """With a 4xx, unless another status is given."""
    assert response.status == status if status else response.status // 100 == 4, response
    error = response.json
    assert re.search(cause, error.get("message") or error["error"]["message"]), response


def flood(caps, send, cause, status=None):
    with caps():
        for _ in range(10):
            assert_refused(send(), cause, status)


def spread(total, most):
    """Numbers of at most `most` that add up to `total`."""
    return [min(most, total - start) for start in range(0, total, most)]


def entries(count, value=""):
    return {f"k{number}": value for number in range(count)}


def filled(total_bytes, entry_bytes):
    """A map whose keys and values have this many bytes in all."""
    sizes = enumerate(spread(total_bytes, entry_bytes))
    return {f"k{number:03}"[:size]: "x" * (size - 4) for number, size in sizes}
