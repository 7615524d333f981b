"""Which public methods of E2B's clients the tests have called. Only a test that passes counts.

test_e2b_coverage.py judges one run. Each test's latest calls are also kept in build-sdks/calls/,
for tools/sdk-coverage.
"""

import concurrent.futures
import hashlib
import re
import subprocess
from pathlib import Path

import pytest

from harness.stack import REPO_DIR

SDKS_DIR = (REPO_DIR / "build-sdks").resolve()
CALLS_DIR = SDKS_DIR / "calls"
DRIVERS_DIR = Path(__file__).with_name("drivers")
NODE = SDKS_DIR / "npm/bin/node"
NODE_MODULES = SDKS_DIR / "npm/node_modules"
CLI = NODE_MODULES / "@e2b/cli/dist/index.js"
CHECK_FILE = "test_e2b_coverage.py"

# What Spaceport leaves out, and refuses by name.
LEFT_OUT = {
    "mcp": r"\S+ .*\.(get_mcp_\w+|getMcp\w+|add_mcp_server|addMcpServer)",
    "iam": r"\S+ .*\.(iam_token|iamToken)( \(static\))?",
    "hosted accounts": r"cli auth \w+",
}

CALLS = pytest.StashKey[set[str]]()


def python_of(version):
    return SDKS_DIR / f"python-{version}/bin/python"


def is_installed():
    return (SDKS_DIR / "installed").exists()


def _output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env={}, check=True).stdout


def _cli_verbs(*words):
    _, _, commands = _output(NODE, CLI, *words, "--help").partition("\nCommands:\n")
    names = [name for name in re.findall(r"^  (\w[\w-]*)", commands, re.M) if name != "help"]
    if not names:
        return [" ".join(words)]
    # A line that shows options or operands is a verb's.
    plain = re.findall(r"^  (\w[\w-]*)\S* [\[<]", commands, re.M)
    groups = [verb for name in names if name not in plain for verb in _cli_verbs(*words, name)]
    return [" ".join((*words, name)) for name in names if name in plain] + groups


def surface():
    """Every public method and verb, as "CLIENT NAME"."""

    def python(version):
        return _output(python_of(version), "-B", DRIVERS_DIR / "python_surface.py").splitlines()

    listers = {
        "python-old": lambda: python("old"),
        "python-new": lambda: python("new"),
        "npm": lambda: _output(NODE, DRIVERS_DIR / "node_driver.mjs", NODE_MODULES).splitlines(),
        "cli": _cli_verbs,
    }
    kept = CALLS_DIR / "surface"
    sources = [SDKS_DIR / "installed", Path(__file__), *DRIVERS_DIR.glob("*.*")]
    stamp = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
    if kept.exists() and (lines := kept.read_text().splitlines())[:1] == [stamp]:
        return set(lines[1:])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = {client: pool.submit(lister) for client, lister in listers.items()}
    names = {f"{client} {name}" for client, job in jobs.items() for name in job.result()}
    CALLS_DIR.mkdir(exist_ok=True)
    kept.write_text("\n".join([stamp, *names]))
    return names


def uncovered(names, calls):
    permitted = re.compile("|".join(LEFT_OUT.values()))
    return sorted(name for name in names - calls if not permitted.fullmatch(name))


def kept_calls():
    return {line for path in CALLS_DIR.glob("*.txt") for line in path.read_text().splitlines()}


def calls_of(item):
    return item.stash.setdefault(CALLS, set())


def _uses_sdks(item):
    return "driver_arguments" in getattr(item, "fixturenames", ())


class Recorder:
    """A pytest plugin."""

    def __init__(self):
        self.calls = set()
        self.files = set()
        self.not_run = set()
        self.notice = None

    def pytest_itemcollected(self, item):
        self.files.add(item.path.name)
        if _uses_sdks(item):
            self.not_run.add(item.nodeid)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items.sort(key=lambda item: item.path.name == CHECK_FILE)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item):
        report = (yield).get_result()
        if report.when != "call" or report.skipped or not _uses_sdks(item):
            return
        self.not_run.discard(item.nodeid)
        calls = calls_of(item) if report.passed else set()
        self.calls |= calls
        CALLS_DIR.mkdir(exist_ok=True)
        name = hashlib.sha256(item.nodeid.encode()).hexdigest()[:16]
        (CALLS_DIR / f"{name}.txt").write_text("\n".join(calls))

    def gaps(self, config):
        """In words, what this run lacks of the tests that drive the clients."""
        files = {path.name for path in (REPO_DIR / "tests/e2e").glob("test_e2b_*.py")} - self.files
        gaps = {
            f"{len(self.not_run)} of their tests did not run": self.not_run,
            f"{len(files)} of their files were not collected": files,
            "tests were chosen by name": any("::" in argument for argument in config.args),
        }
        return [words for words, present in gaps.items() if present]

    def pytest_terminal_summary(self, terminalreporter):
        if self.notice:
            terminalreporter.write_line(f"*** {self.notice} ***", yellow=True, bold=True)
