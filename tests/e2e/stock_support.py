"""Installing a stock template, in tests that have no network."""

import shutil

import pytest

from harness import BIN_DIR, BUILD_DIR
from harness.waiting import SLOWNESS
from images_support import run

# Like mmdebstrap, it cannot do with descriptors that were left open.
ASSEMBLE = """#!/bin/sh
! ls -l /proc/$$/fd | grep -E ' ([3-9]|[0-9][0-9]) -> (socket|anon)' >&2 || exit 1
exec cat "$STOCK/$1.tar.zst"
"""


def install_stock(stack, name, scratch, env=None):
    """The command gets an `assemble` that was run beforehand."""
    archive = BUILD_DIR / f"stock/{name}.tar.zst"
    if not archive.exists():
        pytest.skip(f"{name} was NOT run: sudo deploy/templates/assemble {name} >{archive}")
    recipes = shutil.copytree(BUILD_DIR / "deploy/templates", scratch / "deploy/templates")
    (recipes / "assemble").write_text(ASSEMBLE)
    (scratch / "bin").mkdir()
    program = shutil.copy(BIN_DIR / "spaceport", scratch / "bin")
    env = {**stack.env, **(env or {}), "STOCK": str(archive.parent)}
    run(program, "template", "install", name, env=env, timeout=1800 * SLOWNESS)
