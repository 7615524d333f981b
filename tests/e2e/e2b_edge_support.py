"""What the tests of E2B's network options and port hosts share."""

import contextlib
import shlex

from e2b_control_support import native_id


def exports(stack, **env):
    """What `spaceport env` prints."""
    words = shlex.split(stack.cli("env", env=env).stdout.decode())
    return dict(word.split("=", 1) for word in words if word != "export")


def try_create(api, **fields):
    return api.request("POST", "/v2/sandboxes", {"templateID": "seed", "timeout": 3600, **fields})


@contextlib.contextmanager
def created(api, **fields):
    """The reply to a create."""
    made = try_create(api, **fields).expect(201)
    try:
        yield made
    finally:
        api.request("DELETE", f"/sandboxes/{made['sandboxID']}")


def curl(api, sandbox_id, *requests):
    """One run of curl, since each costs an emulated guest much. Gives each request's output."""
    argv = ["curl"]
    for words in requests:
        argv += ["-s", "-w", "%{http_code}\x1e", *shlex.split(words), "--next"]
    return api.run(native_id(sandbox_id), argv[:-1]).stdout.decode("latin-1").split("\x1e")[:-1]
