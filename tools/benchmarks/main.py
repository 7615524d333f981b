"""Measures Spaceport against its baselines.

It starts private stacks, which get your SPACE_* settings, and removes them afterwards. The method
is in docs/performance.md.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from benchmarks import (
    builds,
    burst,
    capture,
    chart,
    command,
    containers,
    create,
    e2b,
    gateway,
    host,
    injection,
    keystroke,
    lifecycle,
    loaded,
    rounds,
    scale,
    streams,
    templates,
    transfer,
    volumes,
)
from benchmarks.host import BenchError, say
from benchmarks.options import Options, whole_number


class Section(Protocol):
    @property
    def PROGRAMS(self) -> Mapping[str, str]:  # noqa: N802
        """Those that it runs, with their Debian packages."""

    def measure(self, options: Options, work_dir: Path) -> dict[str, Any]: ...

    def render(self, results: Mapping[str, Any]) -> str: ...


SECTIONS: dict[str, Section] = {
    "create": create,
    "lifecycle": lifecycle,
    "command": command,
    "burst": burst,
    "loaded": loaded,
    "rounds": rounds,
    "capture": capture,
    "builds": builds,
    "volumes": volumes,
    "templates": templates,
    "gateway": gateway,
    "injection": injection,
    "transfer": transfer,
    "keystroke": keystroke,
    "streams": streams,
    "e2b": e2b,
    "scale": scale,
}


def measure(names: Sequence[str], options: Options, work_dir: Path) -> dict[str, dict[str, Any]]:
    results = {}
    for name in names:
        say(f"section {name}")
        (work_dir / name).mkdir()
        results[name] = SECTIONS[name].measure(options, work_dir / name)
        shutil.rmtree(work_dir / name)
    return results


def as_json(results: Mapping[str, Mapping[str, Any]]) -> str:
    """Version 1 has the figures of `create` at its top level."""
    others = {name: figures for name, figures in results.items() if name != "create"}
    whole = {"version": 1, "host": host.describe(), **results.get("create", {}), **others}
    return json.dumps(whole, indent=2)


def as_text(results: Mapping[str, Mapping[str, Any]]) -> str:
    parts = (f"== {name}: {SECTIONS[name].render(figures)}" for name, figures in results.items())
    return "\n\n".join([host.describe(), *parts])


def check_host(names: Sequence[str], build: Path) -> None:
    if os.geteuid() != 0:
        raise BenchError("this needs root: sudo tools/bench")
    for name in names:
        for program, package in {"ip": "iproute2", **SECTIONS[name].PROGRAMS}.items():
            if not shutil.which(program):
                raise BenchError(f"{program} is missing: apt install {package}")
    if not (build / "bin/spaceport").exists():
        raise BenchError(f"{build} has no bin/spaceport: run tools/quickstart, or give --build")
    with contextlib.suppress(FileNotFoundError):
        cache = (build / "CMakeCache.txt").read_text()
        if re.search(r"^SPACE_(SANITIZE|FUZZ):BOOL=(ON|1|TRUE|YES)$", cache, re.M | re.I):
            raise BenchError(f"{build} is built with sanitizers, so its times would mean nothing")


def section_name(text: str) -> str:
    if text not in SECTIONS:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(SECTIONS)}")
    return text


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        type=section_name,
        metavar="SECTION",
        help=f"any of {', '.join(SECTIONS)} (all)",
    )
    add("--runs", type=whole_number(1), metavar="N", help="samples of each kind (by section)")
    add("--json", action="store_true", help="print JSON, with every sample")
    add(
        "--chart",
        nargs="+",
        type=Path,
        metavar="JSON",
        help="measure nothing: print an SVG chart of these reports",
    )
    add(
        "--skip",
        action="append",
        default=[],
        choices=list(containers.OPTIONAL),
        help="a baseline for `create` to leave out",
    )
    add("--idle", type=whole_number(1), default=30, metavar="S", help="seconds of idling (30)")
    add(
        "--patience",
        type=whole_number(0),
        default=5,
        metavar="S",
        help="the most seconds to wait for a quiet machine before a sample (5)",
    )
    add(
        "--build",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "build",
        metavar="DIR",
        help="the build directory (build)",
    )
    return parser.parse_args()


def main() -> int:
    given = parse_options()
    options = Options(
        given.build.resolve(), given.runs, given.idle, given.patience, tuple(given.skip)
    )
    names = [name for name in SECTIONS if name in (given.sections or SECTIONS)]
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    # A run that is told to stop still takes its stacks down.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    work_dir = None
    try:
        if given.chart:
            print(chart.draw_files(given.chart))
            return 0
        check_host(names, options.build)
        host.enter_closed_network()
        work_dir = Path(tempfile.mkdtemp(prefix="spaceport-bench-", dir="/var/tmp"))
        results = measure(names, options, work_dir)
    except (BenchError, OSError, subprocess.TimeoutExpired) as error:
        say(str(error))
        if work_dir:
            say(f"the stacks' logs are kept in {work_dir}")
        return 1
    except KeyboardInterrupt:
        if work_dir:
            shutil.rmtree(work_dir)
        return 130
    shutil.rmtree(work_dir)
    print(as_json(results) if given.json else as_text(results))
    return 0
