"""`spaceport cp`: against a guest, and against a server of the test's own that plays a hostile one.

Every name in a hostile archive aims at the test's temporary directory.
"""

import contextlib
import http.server
import io
import os
import pty
import random
import signal
import stat
import subprocess
import tarfile
import threading
import uuid
from types import SimpleNamespace

import pytest

from cli_support import NO_SETTINGS, SPACEPORT, bare
from harness import eventually

SANDBOX = "sbx_00000000-0000-7000-8000-000000000000"
TIME_NS = 1_600_000_000_123_456_789
ODD_NAMES = [
    b"new\nline",
    b"\xff\xfe",
    b"e\xcc\x81",
    b"\xc3\xa9",
    b"-rf",
    b" a:b%20?#\\ ",
    b"x" * 255,
]


@pytest.fixture(scope="module")
def guest(stack):
    sandbox_id = stack.api.create()
    yield sandbox_id
    stack.api.delete(sandbox_id)


@pytest.fixture
def remote(stack, guest):
    """A new directory in the guest, as an operand."""
    path = f"/tmp/{uuid.uuid4().hex}"
    stack.api.request("POST", f"/v1/sandboxes/{guest}/files:mkdir", {"path": path}).expect(200)
    return f"{guest}:{path}"


def describe(root):
    """All that a copy keeps, by relative path."""
    root, found, first_links = os.fsencode(root), {}, {}
    paths = [os.path.join(at, name) for at, dirs, files in os.walk(root) for name in dirs + files]
    for path in sorted([root, *paths]):
        status, name = os.lstat(path), os.path.relpath(path, root)
        contents = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                contents = file.read()
        same_as = first_links.setdefault(status.st_ino, name)
        found[name] = (oct(status.st_mode), status.st_mtime_ns, same_as, contents)
    return found


def refused(result, words):
    assert result.returncode == 125 and words in result.stderr.decode(), result


def test_a_tree_goes_in_and_out_unchanged(stack, remote, tmp_path):
    source = tmp_path / "source"
    (source / "locked" / "empty").mkdir(parents=True)
    (source / "big").write_bytes(random.Random(1).randbytes(1_500_001))
    (source / "locked" / "script").write_text("#!/bin/sh\n")
    (source / "locked" / "script").chmod(0o751)
    (source / "nothing").touch(0o400)
    os.link(source / "big", source / "locked" / "twin")
    (source / "dangling").symlink_to(os.fsdecode(b"../\xff/" + b"y" * 200))
    (source / "to-locked").symlink_to("locked")
    for name in ODD_NAMES:
        (source / os.fsdecode(name)).write_bytes(name)
    for name in describe(source):
        os.utime(source / os.fsdecode(name), ns=(TIME_NS, TIME_NS), follow_symlinks=False)
    (source / "locked").chmod(0o555)

    there = remote + os.fsdecode(b"/odd \xfd\n")
    assert stack.cli("cp", source, there, env={"LC_ALL": "C.UTF-8"}).stderr == b""
    for _ in range(2):
        stack.cli("cp", there, tmp_path, env={"LC_ALL": "C.UTF-8"})
        assert describe(tmp_path / os.fsdecode(b"odd \xfd\n")) == describe(source)


def test_the_destination_is_chosen_as_docker_does(stack, remote, tmp_path):
    source = tmp_path / "source"
    (source / "dir").mkdir(parents=True)
    (source / "dir" / "inner").write_text("inner")
    (source / "file").write_text("file")
    (source / "link").symlink_to("file")
    stack.cli("cp", source, remote)
    (tmp_path / "out").mkdir()
    stack.cli("cp", tmp_path / "out", f"{remote}/in")

    for origin, target in ((source, f"{remote}/in"), (f"{remote}/source", tmp_path / "out")):

        def copy(name, to, *options, origin=origin, target=target):
            return stack.cli("cp", *options, f"{origin}/{name}", f"{target}/{to}", check=False)

        for step in (
            ("file", ""),
            ("dir/inner", "renamed"),
            ("file", "renamed"),
            ("dir", "new/"),
            ("dir/", "new"),
            ("dir/.", "."),
            ("link", ""),
            ("link", "followed", "-L"),
        ):
            assert (result := copy(*step)).returncode == 0, result
        refused(copy("file", "missing/"), "there is no directory")
        refused(copy("dir", "file"), "by a directory")
        refused(copy("file", "missing/file"), "No such file")
        refused(copy("missing", ""), "No such file")

    stack.cli("cp", f"{remote}/in", tmp_path / "in")
    for side in ("in", "out"):
        assert {name: facts[3] for name, facts in describe(tmp_path / side).items()} == {
            b".": None,
            b"file": b"file",
            b"renamed": b"file",
            b"new": None,
            b"new/inner": b"inner",
            b"new/dir": None,
            b"new/dir/inner": b"inner",
            b"inner": b"inner",
            b"link": b"file",
            b"followed": b"file",
        }


def test_a_dash_is_a_tar_archive(stack, remote):
    stack.cli("cp", "-", remote, input=archive(entry("a/b", data=b"hello")))
    with tarfile.open(fileobj=io.BytesIO(stack.cli("cp", f"{remote}/a", "-").stdout)) as tar:
        assert tar.getnames() == ["a", "a/b"]
        assert tar.extractfile("a/b").read() == b"hello"


def test_the_user_decides_what_can_be_copied(stack, guest, remote, tmp_path):
    (tmp_path / "private").write_text("root's")
    (tmp_path / "private").chmod(0o600)
    refused(stack.cli("cp", tmp_path / "private", f"{guest}:/etc", check=False), "denied")
    stack.cli("cp", "-u", "root", tmp_path / "private", remote)
    refused(stack.cli("cp", remote, tmp_path / "some", check=False), 'private": Permission denied')
    stack.cli("cp", "-u", "root", remote, tmp_path / "all")
    assert (tmp_path / "all" / "private").read_text() == "root's"


def test_an_interrupted_upload_leaves_the_old_file(stack, remote, tmp_path):
    stack.cli("cp", "-", remote, input=archive(entry("file", data=b"old")))
    command = [SPACEPORT, "cp", "-", remote]
    with subprocess.Popen(command, env=stack.env, stdin=subprocess.PIPE) as process:
        process.stdin.write(archive(entry("first"), entry("file", data=bytes(2 << 20)))[: 1 << 20])
        process.stdin.flush()
        eventually(lambda: stack.cli("cp", f"{remote}/first", "-", check=False).returncode == 0)
        process.terminate()
        process.wait()
    stack.cli("cp", remote, tmp_path / "back")
    assert sorted(os.listdir(tmp_path / "back")) == ["file", "first"]
    assert (tmp_path / "back" / "file").read_bytes() == b"old"


def entry(name, kind=tarfile.REGTYPE, to="", mode=0o644, data=b""):
    info = tarfile.TarInfo(str(name))
    info.type, info.linkname, info.mode, info.size = kind, str(to), mode, len(data)
    info.uid = info.gid = 1234
    return info, data


def directory(name, mode=0o755):
    return entry(name, tarfile.DIRTYPE, mode=mode)


def archive(*entries):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


@pytest.fixture
def server():
    """Answers with `body`; then it waits for `go_on`, and ends cleanly unless `cut`."""
    plan = SimpleNamespace(body=b"", cut=False, go_on=threading.Event())
    plan.go_on.set()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(plan.body), plan.body))
                plan.go_on.wait(120)
                self.wfile.write(b"" if plan.cut else b"0\r\n\r\n")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        url = f"http://127.0.0.1:{listener.server_port}"
        plan.env = {"SPACE_API_URL": url, "SPACE_API_TOKEN": "t"}
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        yield plan
        plan.go_on.set()
        listener.shutdown()


def fetch(server, body, to, path="top"):
    server.body = body
    return bare("cp", f"{SANDBOX}:{path}", to, **server.env)


def test_an_archive_cannot_write_outside_the_target(server, tmp_path):
    outside, parent = tmp_path / "outside", tmp_path / "parent"
    outside.mkdir()
    (outside / "secret").write_text("secret")
    (parent / "top").mkdir(parents=True)
    (parent / "sibling").write_text("sibling")
    (parent / "top" / "planted").symlink_to(outside)
    (parent / "top" / "mine").write_text("mine")
    before = describe(outside), describe(parent / "sibling")

    door = entry("top/door", tarfile.SYMTYPE, outside)
    for words, *entries in (
        ('".."', entry("top/../sibling")),
        ('".."', entry("top/../../outside/secret")),
        ("not a relative name", entry(outside / "secret")),
        ("outside what was asked for", entry("sibling")),
        ("outside what was asked for", entry("topper")),
        ("symlink", door, entry("top/door/secret")),
        ("symlink", entry("top/planted/new")),
        ("by a directory", directory("top/planted", 0o777)),
        ("symlink", door, entry("top/link", tarfile.LNKTYPE, "top/door/secret")),
        ("not a relative name", entry("top/link", tarfile.LNKTYPE, outside / "secret")),
        ('".."', entry("top/link", tarfile.LNKTYPE, "top/../sibling")),
        ("not part of the copy", entry("top/link", tarfile.LNKTYPE, "top/mine")),
        ("the directory", directory("top/d", 0o777), entry("top/d", tarfile.SYMTYPE, outside)),
    ):
        refused(fetch(server, archive(directory("top"), *entries), parent), words)
        assert (describe(outside), describe(parent / "sibling")) == before
        assert sorted(os.listdir(parent)) == ["sibling", "top"]
        assert (outside / "secret").stat().st_nlink == 1


def test_links_in_the_target_are_replaced_and_not_written_through(server, tmp_path):
    secret, top = tmp_path / "secret", tmp_path / "top"
    secret.write_text("secret")
    top.mkdir(0o700)
    (top / "soft").symlink_to(secret)
    os.link(secret, top / "hard")
    body = archive(directory(".", 0o777), entry("./soft", data=b"1"), entry("./hard", data=b"2"))
    assert fetch(server, body, top, "top/.").returncode == 0
    assert [path.read_text() for path in (top / "soft", top / "hard")] == ["1", "2"]
    assert secret.read_text() == "secret"
    assert stat.S_IMODE(top.stat().st_mode) == 0o700


def test_the_sandbox_does_not_choose_the_name(server, tmp_path):
    assert fetch(server, archive(entry(".profile", data=b"x")), tmp_path).returncode == 0
    assert os.listdir(tmp_path) == ["top"]


def test_a_symlink_from_one_copy_does_not_steer_the_next(server, tmp_path):
    (tmp_path / "outside").mkdir()
    out = tmp_path / "out"
    assert fetch(server, archive(entry("top", tarfile.SYMTYPE, "outside")), out).returncode == 0
    refused(fetch(server, archive(entry("top")), out), "is a symlink")
    assert os.listdir(tmp_path / "outside") == []
    assert fetch(server, archive(entry("top")), f"{out}/").returncode == 0
    assert os.listdir(tmp_path / "outside") == ["top"]


def test_devices_owners_and_set_id_bits_do_not_come_along(server, tmp_path):
    body = archive(
        directory("top", 0o3775),
        entry("top/su", mode=0o6755),
        entry("top/\x1b[2Jdevice", tarfile.CHRTYPE),
        entry("top/fifo", tarfile.FIFOTYPE),
    )
    result = fetch(server, body, tmp_path)
    assert result.returncode == 0 and result.stderr.count(b"left out") == 2
    assert b"\x1b" not in result.stderr
    modes = {name: facts[0] for name, facts in describe(tmp_path / "top").items()}
    assert modes == {b".": "0o41775", b"su": "0o100755"}
    assert (tmp_path / "top" / "su").stat().st_uid == os.getuid()


def test_locked_directories_are_filled_without_roots_powers(server, tmp_path):
    powerless = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", SPACEPORT]
    for data in (b"first", b"again"):
        file = entry("top/in/file", mode=0o400, data=data)
        server.body = archive(directory("top", 0o500), directory("top/in", 0o555), file)
        command = [*powerless, "cp", f"{SANDBOX}:top", tmp_path]
        subprocess.run(command, env=NO_SETTINGS | server.env, check=True, timeout=60)
        assert (tmp_path / "top" / "in" / "file").read_bytes() == data
        assert stat.S_IMODE((tmp_path / "top").stat().st_mode) == 0o500


def test_a_broken_stream_fails_and_leaves_the_old_file(server, tmp_path):
    (tmp_path / "top").write_text("old")
    whole = archive(entry("top", data=bytes(100_000)))
    refused(fetch(server, whole[:50_000], tmp_path), "malformed archive")
    refused(fetch(server, b"garbage" * 200, tmp_path), "malformed archive")
    refused(fetch(server, bytes(1024), tmp_path), "malformed archive")
    server.cut = True
    refused(fetch(server, whole[:50_000], tmp_path), "cannot copy")
    assert os.listdir(tmp_path) == ["top"] and (tmp_path / "top").read_text() == "old"

    first = archive(directory("top"))[:512]
    refused(fetch(server, first, tmp_path / "new"), "cannot copy")
    refused(fetch(server, first + b"\nspaceport-error: it broke\n", tmp_path / "new"), "it broke")
    refused(fetch(server, whole, "-"), "cannot copy")


def test_a_terminal_shows_progress_and_ctrl_c_clears_up(server, tmp_path):
    (tmp_path / "top").write_text("old")
    server.body = archive(entry("top", data=bytes(1 << 20)))[:100_000]
    server.go_on.clear()
    screen, terminal = pty.openpty()
    with (
        open(screen, "rb", buffering=0) as shown,
        subprocess.Popen(
            [SPACEPORT, "cp", f"{SANDBOX}:top", tmp_path],
            env=NO_SETTINGS | server.env,
            stderr=terminal,
        ) as process,
    ):
        os.close(terminal)
        assert b"copying" in shown.read(100)
        eventually(lambda: len(os.listdir(tmp_path)) == 2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert os.listdir(tmp_path) == ["top"] and (tmp_path / "top").read_text() == "old"


def test_bad_operands_are_explained(server, tmp_path):
    refused(bare("cp", "a", "b", **server.env), "must be SANDBOX:PATH")
    refused(bare("cp", "a:x", "b:y", **server.env), "between sandboxes")
    os.mkfifo(tmp_path / "fifo")
    refused(fetch(server, b"", tmp_path / "fifo"), "neither a file nor a directory")
    refused(bare("cp", tmp_path / "fifo", f"{SANDBOX}:", **server.env), "no file, directory")
