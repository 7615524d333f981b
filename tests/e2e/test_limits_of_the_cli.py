"""The limits that the spaceport command keeps by itself."""

import contextlib
import http.server
import json
import subprocess
import sys
import tarfile
import threading

import pytest

from api_support import NO_UUID
from cli_support import NO_SETTINGS, SPACEPORT, bare
from limits_support import MIB, spread

pytestmark = pytest.mark.slow

# A process's peak begins at its parent's, and pytest's can be gigabytes. So a small one asks.
PRINT_PEAK_KIB = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, timeout=300)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


@contextlib.contextmanager
def serving(status, pieces):
    """Gives the settings for a server of ours, which answers one request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.writelines(pieces)

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield {
                "SPACE_API_URL": f"http://127.0.0.1:{server.server_port}",
                "SPACE_API_TOKEN": "t",
            }
        finally:
            server.shutdown()


def directories(size):
    """The headers of each directory on the way to a path of this size."""
    path = "top"
    for part in [0, *spread(size - 3, 250)]:
        path += "/".ljust(part, "d") if part else ""
        info = tarfile.TarInfo(path)
        info.type, info.mode = tarfile.DIRTYPE, 0o755
        yield info.tobuf(tarfile.GNU_FORMAT)


def copy_out(pieces, target):
    """The exit code, the errors, and the peak of memory in MiB."""
    # Or else freed memory would stay resident.
    sanitizer = {"ASAN_OPTIONS": "quarantine_size_mb=1:malloc_context_size=0"}
    with serving(200, pieces) as settings:
        argv = [sys.executable, "-c", PRINT_PEAK_KIB, SPACEPORT, "cp", f"sbx_{NO_UUID}:top", target]
        env = NO_SETTINGS | settings | sanitizer
        result = subprocess.run(argv, env=env, capture_output=True, text=True)
    return result.returncode, result.stderr, int(result.stdout) >> 10


def test_a_copy_out_has_paths_of_4095_bytes(tmp_path):
    assert copy_out([*directories(4095), bytes(1024)], tmp_path)[:2] == (0, "")
    for size in (4096, 100_000):
        code, errors, _ = copy_out([*directories(size), bytes(1024)], tmp_path)
        assert code == 125 and "over 4095 bytes" in errors, errors


def test_a_copy_out_stops_at_512_mib_of_memory(tmp_path):
    """A directory costs its path too, each time that it comes: here 4,000 bytes in all."""
    *parents, last = directories(3919)
    assert copy_out([*parents, *[last * 1000] * 133, bytes(1024)], tmp_path)[:2] == (0, "")
    code, errors, peak_mib = copy_out([*parents, *[last * 1000] * 10000], tmp_path)
    assert code == 125 and "too many files" in errors, errors
    assert 400 < peak_mib < 900


def test_a_policy_file_has_2_mib():
    done = {"sandbox_id": "sbx_1", "operation_id": "op_1", "operation": {"state": "succeeded"}}
    policy = b'{"egress": {"default_action": "deny"}}'
    with serving(202, [json.dumps(done).encode()]) as settings:
        taken, *refused = (
            bare("create", "--policy", "-", input=policy.ljust(size), **settings)
            for size in (2 * MIB, 2 * MIB + 1, 128 * MIB)
        )
    assert taken.returncode == 0, taken.stderr
    for result in refused:
        assert result.returncode == 125 and b"2097152" in result.stderr, result.stderr


def test_a_stacks_directory_has_3839_bytes(tmp_path):
    def is_too_long(size):
        parts = spread(size - len(str(tmp_path)), 199)
        path = str(tmp_path) + "".join("/".ljust(part, "d") for part in parts)
        return b"over 3839 bytes" in bare("status", "--dir", path).stderr

    assert [*map(is_too_long, (3839, 3840, 100_000))] == [False, True, True]


def test_a_passphrase_has_at_least_12_bytes(tmp_path):
    def errors(size):
        (tmp_path / "phrase").write_text("x" * size + "\n")
        options = ("--passphrase-file", tmp_path / "phrase", "--dir", tmp_path / "stack")
        return bare("backup", *options, tmp_path / "backup").stderr

    assert b"there is no stack" in errors(12)
    assert b"12" in errors(11) and errors(0) == errors(11) != errors(12)
