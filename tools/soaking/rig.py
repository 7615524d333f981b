"""A private stack, with an S3 server and an origin for its guests."""

import contextlib
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import Stack, s3
from harness.origins import Authority, Handler, Origins
from soaking import worker

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
WARM_VMS = 2
SETTINGS = {
    "SPACE_WARM_POOL_SIZE": WARM_VMS,
    # What would otherwise take minutes to come round, or many builds.
    "SPACE_OBJECT_GC_INTERVAL_S": 3,
    "SPACE_VOLUME_HELPER_IDLE_S": 1,
    "SPACE_BASE_SNAPSHOTS_MAX": 1,
}


@dataclass
class Rig:
    stack: Stack
    bucket: s3.Bucket
    relay: s3.Relay
    # The Authorization that the origin got, by the request's path.
    tokens: dict[str, str | None]
    is_sanitized: bool


def _is_sanitized(build: Path) -> bool:
    return bool(re.search(rb"__asan_init", (build / "bin/spaceport").read_bytes()))


@contextlib.contextmanager
def running(directory: Path, build: Path, runtime: str, workers: int) -> Iterator[Rig]:
    """The caller is in a closed network. Taking the stack down fails if it leaves anything on the
    host, or a sanitizer's report in a log."""
    with contextlib.ExitStack() as cleanup:
        for name in ("authority", "s3"):
            (directory / name).mkdir()
        authority = Authority(directory / "authority")
        seaweed = s3.Seaweed(directory / "s3", authority.issue("localhost"))
        cleanup.callback(seaweed.close)
        relay = cleanup.enter_context(contextlib.closing(s3.Relay(seaweed.port)))
        origins = cleanup.enter_context(contextlib.closing(Origins(authority)))
        tokens: dict[str, str | None] = {}

        def note_token(request: Handler) -> None:
            tokens[request.path] = request.headers["authorization"]
            origins.forget()
            request.reply(b"")

        origins.a.routes["/soak/"] = note_token
        bucket = seaweed.new_bucket()
        settings = {
            **SETTINGS,
            **authority.settings,
            **bucket.settings(relay.port),
            "SPACE_RUNTIME": runtime,
            "SPACE_NODE_MEMORY_MIB": 512 * (worker.VMS * workers + 1),
            "SPACE_VOLUME_HELPERS": workers,
        }
        # With a size the pool is an image, so filling it cannot fill the host's filesystem.
        stack = Stack(directory / "stack", settings, ["--pool-size", f"{4 + workers}G"], build)
        cleanup.callback(stack.down, "--discard")
        try:
            stack.up()
            yield Rig(stack, bucket, relay, tokens, _is_sanitized(build))
        finally:
            for stop in STOP_SIGNALS:
                signal.signal(stop, signal.SIG_IGN)
