"""The file verbs, raw streams and tar streams, against real guests."""

import base64
import contextlib
import hashlib
import http.client
import os
import random
import re
import subprocess
import tarfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from api_support import flat_error, replica
from files_support import Files, b64, member, pack, unpack
from harness import SERVICES, eventually
from harness.waiting import SLOWNESS

MIB = 1 << 20
NAMES = [
    b"new\nline",
    b"\xff\xfe not utf-8",
    b"-rf",
    b" spaces ",
    b"%41+&=?#",
    b"back\\slash\"'",
    b"\x01\x1b[31m\x7f",
    b"._resource",
    b"~",
    "caf\u00e9".encode(),
    "cafe\u0301".encode(),
    "\u212a\u1100\u1161\U0001f680".encode(),
    b"\xed\xa0\xbd\xed\xb8\x80",
    b"x" * 255,
    b"\xfe" * 255,
    bytes(set(range(1, 256)) - {ord("/")}),
]
# A FUSE server that mounts its argument and never answers.
HUNG_MOUNT = """
import ctypes, os, sys, time
fd = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={fd},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
assert ctypes.CDLL(None).mount(b"hung", sys.argv[1].encode(), b"fuse", 0, options) == 0
if child := os.fork():
    print(child)
else:
    time.sleep(3600)
"""


@pytest.fixture(scope="module")
def files(stack):
    sandbox = stack.api.create()
    yield Files(stack.api, sandbox)
    stack.api.delete(sandbox)


@pytest.fixture
def here(files):
    """A new directory."""
    path = f"/home/user/{uuid.uuid4().hex}"
    files.ok("mkdir", path=path)
    return path


def missing(response):
    return flat_error(response, 404, "not_found") == {"resource": "path"}


def invalid(response):
    flat_error(response, 400, "invalid_request")
    return response.json["message"]


def agent_threads(files):
    return len(files.names("/proc/1/task")) - 1  # less the one that lists them


def test_stat_and_list_describe_what_a_shell_made(files, here):
    files.sh(
        "mkdir -p a/b a-z; printf hello >a/f; chmod 640 a/f; ln a/f hard; ln -s a/f link;"
        "mkfifo pipe; touch -d 2001-02-03T04:05:06.789Z a/f; : >a/b/deep",
        cwd=here,
    )
    assert files.ok("stat", path=f"{here}/a/f")["entry"] == {
        "path": f"{here}/a/f",
        "name": "f",
        "file_type": "file",
        "size_bytes": 5,
        "mode": 0o640,
        "modified_at": "2001-02-03T04:05:06.789Z",
        "owner_uid": 1000,
        "owner_gid": 1000,
        "symlink_target": None,
        "link_count": 2,
    }
    link = files.ok("stat", path=f"{here}/link")["entry"]
    assert (link["file_type"], link["symlink_target"]) == ("symlink", "a/f")
    assert files.ok("stat", path=f"{here}/link", follow=True)["entry"]["size_bytes"] == 5
    assert files.ok("stat", path=Path(here).name + "/")["entry"]["path"] == here

    def listed(**body):
        entries = files.ok("list", path=here, **body)["entries"]
        return [(entry["path"].removeprefix(here), entry["file_type"][0]) for entry in entries]

    rest = [("/a-z", "d"), ("/hard", "f"), ("/link", "s"), ("/pipe", "o")]
    assert listed() == [("/a", "d"), *rest]
    assert listed(depth=2) == [("/a", "d"), ("/a/b", "d"), ("/a/f", "f"), *rest]
    assert "not a directory" in invalid(files.call("list", path=f"{here}/hard"))


@pytest.mark.slow
def test_a_list_has_at_most_10000_entries(files, here):
    files.sh(f"mount -t tmpfs none {here}; cd {here}; seq 10000 | xargs touch", user="root")
    assert len(files.names(here)) == 10000
    files.put(f"{here}/one-more", b"").expect(200)
    assert "10000" in invalid(files.call("list", path=here))


def test_a_missing_path_is_told_from_a_missing_sandbox(files, here):
    gone = f"{here}/no/such"
    assert missing(files.call("stat", path=gone))
    assert missing(files.call("list", path=gone))
    assert missing(files.call("read", path=gone, length=1))
    assert missing(files.call("write", path=gone, data_base64=""))
    assert missing(files.call("mkdir", path=gone, parents=False))
    assert missing(files.call("rename", old_path=gone, new_path=f"{here}/x"))
    for route in ("", "/tar"):
        assert missing(files.get(gone, route))
        assert missing(files.put(gone, pack(member("x")), route))
    nowhere = Files(files.api, f"sbx_{uuid.uuid4()}")
    assert flat_error(nowhere.call("stat", path="/"), 404, "not_found") == {}


@pytest.mark.parametrize(
    ("verb", "body", "cause"),
    [
        ("stat", {}, "`path` is required"),
        ("stat", {"path": 1}, "must be a string"),
        ("stat", {"path": ""}, "1 to 4095"),
        ("stat", {"path": "x" * 4096}, "1 to 4095"),
        ("stat", {"path": "x" * 256}, "too long"),
        ("stat", {"path": "/", "path_base64": "Lw=="}, "not both"),
        ("stat", {"path_base64": b64(b"a\0b")}, "no NUL"),
        ("stat", {"path": "/", "user": "nobody-at-all"}, "no user"),
        ("list", {"path": "/", "depth": 0}, "`depth`"),
        ("read", {"path": "/etc/passwd"}, "`length` is required"),
        ("read", {"path": "/etc/passwd", "length": 16 * MIB + 1}, "`length`"),
        ("read", {"path": "/etc/passwd", "length": 1, "offset": -1}, "`offset`"),
        ("read", {"path": "/etc", "length": 1}, "a directory"),
        ("read", {"path": "/dev/zero", "length": 1}, "not a regular file"),
        ("write", {"path": "x", "data_base64": "a"}, "base64"),
        ("write", {"path": "/tmp", "data_base64": ""}, "a directory"),
        ("write", {"path": "x/", "data_base64": ""}, "a directory"),
        ("write_batch", {"entries": [{"path": "x", "data_base64": ""}] * 257}, "256"),
        ("write_batch", {"entries": [{"path": "x", "data_base64": "AAAA" * MIB}]}, "3 MiB"),
        (
            "write_batch",
            {"entries": [{"path": "x", "data_base64": "", "append": True}], "parents": True},
            "`append`",
        ),
        ("remove", {"path": "/", "recursive": True}, "cannot remove"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_cause(files, verb, body, cause):
    assert cause in invalid(files.call(verb, **body))


def test_writes_and_reads(files, here):
    path = f"{here}/a/b/file"
    assert files.ok("write", path=path, data_base64=b64(b"one"), parents=True) == {
        "bytes_written": 3
    }
    files.ok("write", path=path, data_base64=b64(b"\0two"), append=True)
    for offset, length, data in ((0, 100, b"one\0two"), (2, 3, b"e\0t"), (99, 1, b"")):
        response = files.call("read", path=path, offset=offset, length=length)
        assert (response.status, response.body) == (200, data)
        assert response.headers["content-type"] == "application/octet-stream"

    entries = [{"path": f"{here}/{n % 3}/{n}", "data_base64": b64(b"%d" % n)} for n in range(256)]
    assert files.ok("write_batch", entries=entries, parents=True) == {"files_written": 256}
    seen = files.sh("stat -c '%a %U' a a/b/file; cat 0/255; find [012] -type f | wc -l", cwd=here)
    assert seen == b"755 user\n644 user\n255256\n"


@pytest.mark.slow
def test_a_write_takes_16_mib_and_no_more(files, here):
    data = random.Random(1).randbytes(16 * MIB)
    files.ok("write", path=f"{here}/f", data_base64=b64(data))
    assert "16 MiB" in invalid(files.call("write", path=f"{here}/f", data_base64=b64(data + b"!")))
    assert files.call("read", path=f"{here}/f", length=16 * MIB).body == data


def test_mkdir_remove_and_rename(files, here):
    for _ in range(2):
        assert files.ok("mkdir", path=f"{here}/a/b") == {"ok": True}
    files.sh("mkdir kept; : >kept/f; : >f; ln -s ../../kept a/b/link; ln -s kept link", cwd=here)
    for verb, body in (
        ("mkdir", {"path": f"{here}/f"}),
        ("remove", {"path": f"{here}/a"}),
        ("rename", {"old_path": f"{here}/a", "new_path": f"{here}/kept"}),
        ("rename", {"old_path": f"{here}/f", "new_path": f"{here}/kept"}),
        ("rename", {"old_path": f"{here}/kept", "new_path": f"{here}/f"}),
    ):
        flat_error(files.call(verb, **body), 409, "conflict")
    files.ok("rename", old_path=f"{here}/a", new_path=f"{here}/z")
    for path in ("z", "z", "link/"):
        assert files.ok("remove", path=f"{here}/{path}", recursive=True) == {"ok": True}
    assert files.names(here) == ["f", "kept"] and files.names(f"{here}/kept") == ["f"]


def test_calls_have_the_rights_of_their_user_and_no_more(files, here):
    files.sh(
        "echo secret >root; chmod 600 root; echo old >readable; mkdir -m 700 closed; : >closed/f;"
        "echo shared >group; chgrp 4242 group; chmod 640 group;"
        "echo extra:x:4242:user >>/etc/group",
        cwd=here,
        user="root",
    )
    for response in (
        files.get(f"{here}/root"),
        files.put(f"{here}/readable", b"new"),
        files.put("/etc/new", b""),
        files.get(f"{here}/closed", "/tar"),
        files.call("list", path=f"{here}/closed"),
        files.call("remove", path=f"{here}/closed", recursive=True),
    ):
        flat_error(response, 403, "forbidden")
    assert files.read(f"{here}/group") == b"shared\n"
    assert files.read(f"{here}/root", user="root") == b"secret\n"
    assert files.ok("stat", path=".", user="root")["entry"]["path"] == "/root/."
    assert len(files.ok("list", path=here, depth=2)["entries"]) == 4

    # Users side by side do not share an identity.
    def owner(n):
        user = ("user", "root")[n % 2]
        files.put(f"{here}/{n}", b"", user=user).expect(200)
        return files.ok("stat", path=f"{here}/{n}")["entry"]["owner_uid"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(owner, range(16))) == [1000, 0] * 8


def test_a_replaced_file_keeps_its_mode_owner_and_symlinks(files, here):
    files.sh("echo old >f; chmod 750 f; ln -s f link; ln -s absent dangling", cwd=here)
    files.sh("echo old >theirs; chmod 666 theirs", cwd=here, user="root")
    files.put(f"{here}/link", b"new", user="root").expect(200)
    files.put(f"{here}/dangling", b"made", mode="4711", mtime="-1.25").expect(200)
    files.put(f"{here}/theirs", b"my").expect(200)
    seen = files.sh("stat -c '%n %a %U %s' *", cwd=here).decode().splitlines()
    assert seen == [
        "absent 4711 user 4",
        "dangling 777 user 6",
        "f 750 user 3",
        "link 777 user 1",
        "theirs 666 root 2",
    ]
    headers = files.get(f"{here}/absent").headers
    assert (headers["x-file-mode"], headers["x-file-mtime"]) == ("4711", "-1.250000000")


def test_mounted_and_generated_files(files):
    hosts = files.read("/etc/hosts") + b"127.0.0.1 added.example.test\n"
    files.put("/etc/hosts", hosts, user="root").expect(200)
    files.put("/proc/sys/vm/swappiness", b"17\n", user="root").expect(200)
    assert files.sh("cat /etc/hosts /proc/sys/vm/swappiness") == hosts + b"17\n"
    assert files.read("/proc/sys/vm/swappiness") == b"17\n"
    assert files.read("/sys/class/net/lo/mtu") == b"65536\n"


def test_a_key_replays_a_write_and_refuses_another_request(files, here):
    key = str(uuid.uuid4())
    append = {"path": f"{here}/log", "data_base64": b64(b"x" * 200_000), "append": True}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: files.ok("write", key=key, **append), range(4)))
    assert replies == [{"bytes_written": 200_000}] * 4
    files.ok("write", key=key, parents=False, unknown=1, **append)
    assert len(files.read(f"{here}/log")) == 200_000
    other = {**append, "data_base64": b64(b"y" * 200_000)}
    flat_error(files.call("write", key=key, **other), 409, "idempotency_conflict")

    # The same key is free on another route. A rename is replayed, and a mkdir is run again.
    for _ in range(2):
        files.ok("rename", key=key, old_path=f"{here}/log", new_path=f"{here}/moved")
        files.ok("mkdir", key=key, path=f"{here}/d")
        assert files.names(here) == ["d", "moved"]
        files.ok("remove", key=key, path=f"{here}/d")
    flat_error(files.call("mkdir", key=key, path=f"{here}/e"), 409, "idempotency_conflict")
    url = f"/v1/sandboxes/{files.sandbox}/files:write"
    assert "Idempotency-Key" in invalid(files.api.request("POST", url, append, key=None))


def test_a_batch_that_failed_halfway_goes_on_from_there(files, here):
    key = str(uuid.uuid4())
    entries = [
        {"path": f"{here}/{name}", "data_base64": b64(b"x"), "append": True}
        for name in ("first", "later/second")
    ]
    assert missing(files.call("write_batch", key=key, entries=entries))
    files.ok("mkdir", path=f"{here}/later")
    assert files.ok("write_batch", key=key, entries=entries) == {"files_written": 2}
    assert [files.read(entry["path"]) for entry in entries] == [b"x", b"x"]


def test_ranges(files, here):
    path, data = f"{here}/f", random.Random(2).randbytes(300_000)
    assert files.put(path, iter([data[:7], data[7:]])).expect(200) == {"bytes_written": len(data)}
    for asked, first, last in (
        ("0-0", 0, 0),
        ("1000-199999", 1000, 199_999),
        ("299990-", 299_990, 299_999),
        ("-5", 299_995, 299_999),
        ("-999999", 0, 299_999),
        ("5-999999", 5, 299_999),
    ):
        response = files.get(path, headers={"Range": f"bytes={asked}"})
        assert (response.status, response.body) == (206, data[first : last + 1])
        assert response.headers["content-range"] == f"bytes {first}-{last}/300000"
    beyond = files.get(path, headers={"Range": "bytes=300000-"})
    assert (beyond.status, beyond.headers["content-range"]) == (416, "bytes */300000")
    assert files.get(path, headers={"Range": "bytes=0-1,5-6"}).body == data
    head = files.api.request("HEAD", files.url(path))
    assert (head.headers["content-length"], head.body) == ("300000", b"")

    resume = {"Range": "bytes=10-", "If-Range": head.headers["etag"]}
    assert files.get(path, headers=resume).status == 206
    files.put(path, b"abc", headers={"Content-Range": "bytes 2-4/*"}).expect(200)
    files.put(path, b"end", append="true").expect(200)
    changed = files.get(path, headers=resume)
    assert (changed.status, changed.body) == (200, data[:2] + b"abc" + data[5:] + b"end")
    assert "Content-Range" in invalid(
        files.put(path, b"ab", headers={"Content-Range": "bytes 2-4/*"})
    )
    for query in ({"mode": "999"}, {"mtime": "soon"}, {"parents": "perhaps"}):
        assert f"`{next(iter(query))}`" in invalid(files.put(path, b"", **query))


@pytest.mark.parametrize("form", ["replace", "append", "tar"])
def test_an_interrupted_upload_leaves_the_old_file(files, here, form):
    files.put(f"{here}/f", b"old").expect(200)
    body = pack(member("f", bytes(2 * MIB)))
    target = (here, "/tar") if form == "tar" else (f"{here}/f", "")
    append = {"append": "true"} if form == "append" else {}

    def bytes_in_open_files():
        entries = files.ok("list", path="/proc/1/fd", user="root")["entries"]
        return sum(
            files.ok("stat", path=entry["path"], user="root", follow=True)["entry"]["size_bytes"]
            for entry in entries
            if here in entry["symlink_target"]
        )

    with files.begin("PUT", *target, length=len(body), **append) as peer:
        peer.send(body[:MIB])
        eventually(lambda: bytes_in_open_files() > MIB // 2)
        assert form == "append" or files.read(f"{here}/f") == b"old"
    eventually(lambda: agent_threads(files) == 1)
    assert files.read(f"{here}/f") == b"old" and files.names(here) == ["f"]


def test_any_name_round_trips(files, here):
    def name_of(entry, field):
        twin = entry.get(f"{field}_base64")
        return base64.b64decode(twin) if twin else entry[field].encode()

    root = here.encode()
    for name in NAMES:
        files.put(root + b"/a/" + name, name, parents="true").expect(200)
    script = "import os; print(sorted((n, open(n, 'rb').read()) for n in os.listdir(b'.')))"
    expected = sorted((name, name) for name in NAMES)
    assert files.sh(["python3", "-Sc", script], cwd=f"{here}/a").decode() == f"{expected}\n"
    entries = files.ok("list", path=f"{here}/a")["entries"]
    assert [name_of(entry, "name") for entry in entries] == sorted(NAMES)
    assert [files.read(name_of(entry, "path")) for entry in entries] == sorted(NAMES)
    assert files.read(f"{here}/a/new\nline") == b"new\nline"

    # Through our own archives and other writers', as names and as links' targets.
    links = [member(b"l/" + n, kind=tarfile.SYMTYPE, linkname=os.fsdecode(n)) for n in NAMES]
    members = [*(member(b"a/" + name, name) for name in NAMES), *links]
    for copy, archive in {
        "pax": pack(*members),
        "gnu": pack(*members, form=tarfile.GNU_FORMAT),
    }.items():
        files.put(f"{here}/{copy}", archive, "/tar", parents="true").expect(200)
        ours = files.read(f"{here}/{copy}/.", route="/tar")
        files.put(f"{here}/{copy}2", ours, "/tar", parents="true").expect(200)
        found = unpack(files.read(f"{here}/{copy}2/.", route="/tar"))
        assert len(found) == 2 * len(NAMES) + 3
        for name in NAMES:
            assert found[os.fsdecode(b"./a/" + name)][1] == name
            assert os.fsencode(found[os.fsdecode(b"./l/" + name)][0].linkname) == name


def test_a_tree_goes_in_and_out_through_gnu_tar(files, here, tmp_path):
    describe = r"find tree -printf '%p %y %m %T@ %n %l\n' | LC_ALL=C sort; cat tree/d/* | cksum"
    make = """
        mkdir -p tree/d tree/empty tree/sealed; cd tree
        seq 100000 >d/big; : >d/none; echo x >d/é; truncate -s 1M d/sparse; echo y >sealed/f
        chmod 2751 d/big; chmod 400 sealed/f; ln d/big hard; ln -s /nowhere link; mkfifo pipe
        touch -hd 2001-02-03T04:05:06.123456789Z link d/big d empty; chmod 555 sealed
    """

    def run(script, data=None, cwd=tmp_path):
        done = subprocess.run(["sh", "-ec", script], input=data, cwd=cwd, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout

    run(make)
    for _ in range(2):  # The second time over what is there.
        reply = files.put(here, run("tar -cS --format=pax tree"), "/tar").expect(200)
        assert reply["entries"] == 12
    assert files.sh(describe, cwd=here) == run(describe)
    (tmp_path / "back").mkdir()
    run("tar -xp", files.read(f"{here}/tree", route="/tar"), tmp_path / "back")
    assert run(describe, cwd=tmp_path / "back") == run(describe)

    def top(path, **query):
        name, (info, _) = next(iter(unpack(files.read(path, route="/tar", **query)).items()))
        return name, info.type

    files.sh("ln -s tree/d to-d", cwd=here)
    assert top(f"{here}/tree/hard") == ("hard", tarfile.REGTYPE)
    assert top(f"{here}/to-d") == ("to-d", tarfile.SYMTYPE)
    assert top(f"{here}/to-d", follow="true") == ("to-d", tarfile.DIRTYPE)
    assert top(f"{here}/to-d/.") == (".", tarfile.DIRTYPE)


def test_an_archive_stays_in_its_directory(files, here):
    files.put(f"{here}/outside", b"kept").expect(200)

    def link(name, target, kind=tarfile.SYMTYPE):
        return member(name, kind=kind, linkname=target)

    for members in (
        [member("../outside", b"lost")],
        [member(f"{here}/outside", b"lost")],
        [link("up", ".."), member("up/outside", b"lost")],
        [link("abs", here), member("abs/new/file")],
        [link("up", ".."), member("up", kind=tarfile.DIRTYPE, mode=0)],
        [link("hard", "../outside", tarfile.LNKTYPE)],
        [link("up", ".."), link("hard", "up/outside", tarfile.LNKTYPE)],
        [member("null", kind=tarfile.CHRTYPE, devmajor=1, devminor=3)],
    ):
        invalid(files.put(f"{here}/in", pack(*members), "/tar", parents="true", user="root"))
    replaced = pack(link("f", "../outside"), member("f", b"new"))
    files.put(f"{here}/in", replaced, "/tar", user="root").expect(200)
    assert files.read(f"{here}/in/f") == b"new" and files.read(f"{here}/outside") == b"kept"
    assert files.names(here) == ["in", "outside"]

    assert "tar stream" in invalid(files.put(here, b"not an archive" * 100, "/tar"))
    assert "tar stream" in invalid(
        files.put(here, pack(member("outside", bytes(999)))[:900], "/tar")
    )
    flat_error(files.put(here, pack(member("in")), "/tar"), 409, "conflict")
    assert files.read(f"{here}/outside") == b"kept" and files.names(here) == ["in", "outside"]


def test_a_download_that_fails_midway_is_cut_and_says_why(files, here):
    files.put(f"{here}/secret", b"x", user="root", mode="600").expect(200)
    with files.begin("GET", here, "/tar") as peer, pytest.raises(http.client.IncompleteRead) as cut:
        peer.getresponse().read()
    assert re.search(rb"\nspaceport-error: .*secret.*Permission denied\n$", cut.value.partial)


def test_a_full_disk_is_a_412_that_loses_nothing(files, here):
    files.sh(f"mount -t tmpfs -o size=2m,mode=777 none {here}", user="root")
    path, data = f"{here}/f", bytes(3 * MIB)
    files.put(path, b"old").expect(200)
    for response in (
        files.put(path, data),
        files.put(path, iter([data])),
        files.put(path, data, append="true"),
        files.put(here, pack(member("f", data)), "/tar"),
        files.call("write", path=path, data_base64=b64(data)),
    ):
        assert flat_error(response, 412, "failed_precondition") == {"reason": "disk_full"}
    assert files.read(path) == b"old" and files.names(here) == ["f"]
    files.put(path, bytes(MIB)).expect(200)


def test_a_fifo_or_a_hung_filesystem_holds_up_nothing_else(stack, files, here, tmp_path):
    files.sh("mkfifo pipe; mkdir hung", cwd=here)
    for response in (files.get(f"{here}/pipe"), files.put(f"{here}/pipe", b"x", append="true")):
        assert "not a regular file" in invalid(response)

    server = int(files.sh(["python3", "-Sc", HUNG_MOUNT, f"{here}/hung"], user="root"))
    with ThreadPoolExecutor(10) as pool:
        try:
            calls = [pool.submit(files.get, f"{here}/hung/{n}") for n in range(10)]
            eventually(lambda: agent_threads(files) == 11)
            assert files.sh("echo alive") == b"alive\n"
            with replica(stack, tmp_path, api_transfer_stall_s=1) as hasty:
                stalled = Files(hasty, files.sandbox).get(f"{here}/hung/x")
            assert flat_error(stalled, 503, "service_unavailable") == {"reason": "stalled"}
        finally:
            files.sh(f"kill -9 {server}; umount -l {here}/hung", user="root")
        assert [call.result().status for call in calls] == [412] * 10
    eventually(lambda: agent_threads(files) == 1)


def test_files_can_rescue_a_workload_that_has_run_out_of_everything(stack, sandbox):
    files = Files(stack.api, sandbox)
    with files.begin("PUT", "f", length=MIB) as peer:
        peer.send(bytes(MIB // 2))
        eventually(lambda: agent_threads(files) == 2)
        stack.api.run(sandbox, "kill -9 -1", user="root")
        peer.send(bytes(MIB // 2))
        assert peer.getresponse().status == 200

    files.sh("! fallocate -l 1T fill && ! cat /dev/zero >>fill")
    files.put("/sys/fs/cgroup/workload/pids.max", b"0", user="root").expect(200)
    refused = files.put("f", iter([b"x" * MIB] * 8))
    assert flat_error(refused, 412, "failed_precondition") == {"reason": "disk_full"}
    assert files.read("f") == bytes(MIB)
    files.ok("remove", path="fill")
    eventually(lambda: files.put("f", b"x" * MIB).status == 200)


@pytest.mark.slow
def test_calls_beyond_the_limit_wait_and_are_then_refused(files, here):
    with contextlib.ExitStack() as uploads:
        for n in range(63):
            uploads.enter_context(files.begin("PUT", f"{here}/{n}", length=MIB))
        eventually(lambda: agent_threads(files) == 64)
        uploads.enter_context(files.begin("PUT", f"{here}/last", length=MIB))
        eventually(lambda: files.sh("ls /proc/1/task | wc -l") == b"65\n")
        flat_error(files.call("stat", path=here), 429, "rate_limited")
    assert files.names(here) == []


@pytest.mark.slow
def test_a_suspend_cuts_an_upload_and_keeps_keys(stack, sandbox):
    files = Files(stack.api, sandbox)
    append = {"key": "once", "path": "f", "data_base64": b64(b"old"), "append": True}
    with files.begin("PUT", "f", length=4 * MIB) as peer:
        peer.send(bytes(MIB))
        eventually(lambda: agent_threads(files) == 2)
        files.ok("write", **append)
        stack.api.act(sandbox, "suspend")
        assert flat_error(files.get("f"), 409, "conflict")["state"] == "suspended"
        peer.send(bytes(1))
        assert peer.getresponse().status == 503
    stack.api.act(sandbox, "wake")
    eventually(lambda: agent_threads(files) == 1)
    other = {**append, "data_base64": ""}
    flat_error(files.call("write", **other), 409, "idempotency_conflict")
    assert files.read("f") == b"old"


@pytest.mark.slow
def test_a_slow_client_meets_no_deadline(stack, files, here, tmp_path):
    """Each transfer outlasts every timeout of the api several times over."""
    data = random.Random(3).randbytes(24 * MIB)
    stall_s = 4 * SLOWNESS
    timeouts = {
        "api_read_timeout_s": 1,
        "api_write_timeout_s": stall_s,
        "api_transfer_stall_s": stall_s,
    }
    with replica(stack, tmp_path, **timeouts) as api:
        slow = Files(api, files.sandbox)
        with slow.begin("PUT", f"{here}/f", length=len(data)) as peer:
            for start in range(0, len(data), 4 * MIB):
                time.sleep(2)
                peer.send(data[start : start + 4 * MIB])
            assert peer.getresponse().status == 200
        with slow.begin("GET", f"{here}/f") as peer:
            response, got = peer.getresponse(), b""
            while piece := response.read(4 * MIB):
                got += piece
                time.sleep(2)
    assert got == data


def anonymous_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024


@pytest.mark.slow
def test_2_gib_pass_through_a_small_guest_in_flat_memory(new_stack):
    # A sanitizer holds on to freed memory, up to this much.
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=8"
    stack = new_stack({"ASAN_OPTIONS": sanitizer})
    files = Files(stack.api, stack.api.create(resources={"memory_mib": 256}))
    size_mib = int(os.environ.get("SPACE_TEST_FILE_MIB", 2048 if SLOWNESS == 1 else 320))
    pids = {name: stack.pid(name) for name in SERVICES}
    before = {name: anonymous_mib(pid) for name, pid in pids.items()}

    def check_memory():
        for name, pid in pids.items():
            assert anonymous_mib(pid) < before[name] + 64, name

    block, sent, received = random.Random(4).randbytes(MIB - 8), hashlib.md5(), hashlib.md5()
    with files.begin("PUT", "big", length=size_mib * MIB) as peer:
        for n in range(size_mib):
            piece = n.to_bytes(8, "big") + block
            sent.update(piece)
            peer.send(piece)
            check_memory()
        assert peer.getresponse().read() == b'{"bytes_written":%d}\n' % (size_mib * MIB)
    with files.begin("GET", "big") as peer:
        response = peer.getresponse()
        time.sleep(5)  # A reader that stands still must not make anyone buffer.
        while piece := response.read(MIB):
            received.update(piece)
            check_memory()
    assert received.digest() == sent.digest()
    last = files.sh("stat -c %s big; tail -c 1M big")
    assert last == b"%d\n" % (size_mib * MIB) + (size_mib - 1).to_bytes(8, "big") + block
    agent_kib = re.search(rb"VmHWM:\s*(\d+)", files.read("/proc/1/status"))[1]
    assert int(agent_kib) < 16 * 1024
