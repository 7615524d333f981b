"""Sandboxes whose memory, disk and processes can be told to be whole."""

from harness import eventually
from harness.waiting import SLOWNESS

FINGERPRINT = "cat disk /dev/shm/memory /proc/$(cat pid)/cmdline | md5sum"
FILL = (
    "sleep 1000000 >/dev/null 2>&1 & echo $! >pid; "
    "until grep -q ^sleep /proc/$!/cmdline; do :; done; "
    "for f in disk /dev/shm/memory; do head -c 1M /dev/urandom >$f; done"
)


def sh(api, sandbox, script, **fields):
    result = api.run(sandbox, script, **fields)
    assert result.exit_code == 0 and not result.stderr, result
    return result.stdout.decode().strip()


def fill(api, sandbox):
    """Gives what fingerprint() will give as long as nothing is lost."""
    return sh(api, sandbox, f"{FILL}; {FINGERPRINT}")


def fingerprint(api, sandbox):
    return sh(api, sandbox, FINGERPRINT)


def await_state(api, sandbox, state):
    eventually(lambda: api.get(sandbox)["state"] == state, 300 * SLOWNESS)
