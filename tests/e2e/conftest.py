"""Fixtures that give tests real stacks, in a network namespace that has only loopback."""

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from api_support import Tenant, tenant_with_cleanup
from harness import BIN_DIR, UNITS, Stack, host, sdk_coverage
from harness.origins import Authority, Origins

pytest_plugins = ["harness.sdk"]

LOG_TAIL_LINES = 15

live_stacks: list[Stack] = []


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(sdk_coverage.Recorder(), "sdk-coverage")


def pytest_sessionstart() -> None:
    if os.geteuid() != 0:
        raise pytest.UsageError("the end-to-end tests need root")
    if not (BIN_DIR / "spaceport").exists():
        raise pytest.UsageError(f"{BIN_DIR} has no spaceport: build it, or set SPACE_TEST_BUILD")
    host.enter_closed_network()
    # A run that is told to stop still takes its stacks down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    # A shell ignores SIGINT in its background jobs, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    report = (yield).get_result()
    if not report.failed:
        return
    for stack in live_stacks:
        for name in ("supervisor", *UNITS):
            if tail := stack.log(name).splitlines()[-LOG_TAIL_LINES:]:
                report.sections.append((f"{stack.dir}/logs/{name}.log", "\n".join(tail)))


@contextlib.contextmanager
def managed_stack(
    env: Mapping[str, object] | None = None, args: Sequence[str] = (), name: str = "stack"
) -> Iterator[Stack]:
    """A stack that is not up yet, and is down and deleted afterwards."""
    parent = Path(tempfile.mkdtemp(prefix="spaceport-test-", dir="/var/tmp"))
    stack = Stack(parent / name, env, args)
    live_stacks.append(stack)
    try:
        yield stack
    finally:
        live_stacks.remove(stack)
        try:
            stack.down("--discard")
        finally:
            shutil.rmtree(parent)


@pytest.fixture(scope="session")
def first_stack() -> Iterator[Stack]:
    """A stack that was up once and is down. The others start as copies of it, which spares each
    one initdb, the import of the images and the boot of a guest."""
    # With a size the pool is an image, which can be copied, even where /var/tmp is on btrfs.
    with managed_stack(args=["--pool-size", "32G"]) as first:
        first.up()
        first.down()
        yield first


@pytest.fixture(scope="session")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def standing_origins(authority: Authority) -> Iterator[Origins]:
    with contextlib.closing(Origins(authority)) as standing:
        yield standing


@pytest.fixture
def origins(standing_origins: Origins) -> Origins:
    """Servers that the shared stack can reach, as can any other that has authority.settings."""
    standing_origins.forget()
    return standing_origins


@pytest.fixture(scope="session")
def stack(first_stack: Stack, authority: Authority) -> Iterator[Stack]:
    """One stack for all the tests that leave it as they found it."""
    with managed_stack(authority.settings) as shared:
        shared.copy_from(first_stack)
        shared.up()
        yield shared


@pytest.fixture
def new_stack(request: pytest.FixtureRequest) -> Iterator[Callable[..., Stack]]:
    """Makes stacks for this test alone.

    With start=False the directory does not exist yet, and the test calls up() itself. One that is
    `fresh`, or has a pool size or images of its own, is made from nothing instead of copied.
    """
    with contextlib.ExitStack() as cleanup:

        def make(
            env: Mapping[str, object] | None = None,
            args: Sequence[str] = (),
            name: str = "stack",
            start: bool = True,
            fresh: bool = False,
        ) -> Stack:
            private = cleanup.enter_context(managed_stack(env, args, name))
            if not start:
                return private
            sized = any(str(arg).startswith("--pool-size") for arg in args)
            if not (fresh or sized or "SPACE_IMAGE_DIR" in private.settings):
                private.copy_from(request.getfixturevalue("first_stack"))
            private.up()
            return private

        yield make


@pytest.fixture
def sandbox(stack: Stack) -> Iterator[str]:
    sandbox_id = stack.api.create()
    yield sandbox_id
    stack.api.delete(sandbox_id)


@pytest.fixture
def tenant(stack: Stack) -> Iterator[Tenant]:
    """An organization of its own on the shared stack."""
    with tenant_with_cleanup(stack) as made:
        yield made
