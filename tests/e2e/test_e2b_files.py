"""Files and watches through E2B's clients."""

import base64
import datetime
import gzip
import hashlib
import io
import re
import urllib.error
import urllib.request
import uuid
import zlib
from pathlib import Path
from urllib.parse import quote

import pytest

from e2b_envd_support import Envd, running_envd

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


@pytest.fixture(scope="module")
def envd(stack):
    with running_envd(stack) as made:
        made.run("sudo mkdir /small && sudo mount -t tmpfs -o size=64k none /small")
        yield made


@pytest.fixture
def top():
    """A directory's name that no other test has."""
    return uuid.uuid4().hex[:8]


def form(*parts):
    head = b'--edge\r\nContent-Disposition: form-data; name="%s"; filename="%s"\r\n\r\n%s\r\n'
    return b"".join(head % part for part in parts) + b"--edge--\r\n"


def test_files_are_written_read_listed_moved_and_removed(py, envd, top):
    sandbox_id = envd.id

    @py.run
    async def _(sdk):
        files = (await sdk.Sandbox.connect(sandbox_id)).files
        base = f"/home/user/{top}"
        written = await files.write(f"~/{top}/a/é", "tëxt")
        assert (written.name, written.path) == ("é", f"{base}/a/é")
        assert await files.read(f"{top}/a/é") == "tëxt"
        odd = f'{top}/a-"b"\\c'
        both = [{"path": odd, "data": b"\0\r\n--"}, {"path": f"{base}/B", "data": io.BytesIO()}]
        assert [each.path for each in await files.write_files(both)] == [
            f"/home/user/{odd}",
            f"{base}/B",
        ]
        assert await files.read(odd, format="bytes") == b"\0\r\n--"
        assert await files.read(f"{base}/B") == ""
        large = bytes(range(256)) * 2000
        await files.write(f"{top}/B", large, gzip=True, use_octet_stream=True)
        pieces = await files.read(f"{top}/B", format="stream", gzip=True)
        assert b"".join([piece async for piece in pieces]) == large

        listed = [each.path.removeprefix(base) for each in await files.list(top, depth=2)]
        assert listed == ["/B", "/a", "/a/é", '/a-"b"\\c']
        info = await files.get_info(f"{top}/a/é")
        assert (info.type, info.size, info.mode) == (sdk.FileType.FILE, 5, 0o644)
        assert (info.permissions, info.owner, info.group) == ("-rw-r--r--", "user", "user")
        assert info.modified_time.year >= datetime.date.today().year - 1

        assert [await files.make_dir(f"{top}/x/y") for _ in range(2)] == [True, False]
        moved = await files.rename(f"{top}/x", f"{top}/new/z")
        assert (moved.path, moved.type) == (f"{base}/new/z", sdk.FileType.DIR)

        await files.write(f"/opt/{top}/users", "")
        await files.write(top, "secret", user="root")
        assert (await files.get_info(f"/opt/{top}")).owner == "user"
        assert (await files.get_info(f"/root/{top}")).owner == "root"
        assert await files.read(f"/root/{top}") == "secret"

        for missing in (files.read, files.get_info, files.list):
            with sdk.raises(sdk.FileNotFoundException, "nowhere"):
                await missing("nowhere")
        with sdk.raises(sdk.FileNotFoundException):
            await files.rename("nowhere", "elsewhere")
        for misuse, path in [(files.read, top), (files.list, odd), (files.make_dir, odd)]:
            with sdk.raises(sdk.InvalidArgumentException, "directory"):
                await misuse(path)
        with sdk.raises(sdk.InvalidArgumentException, "directory"):
            await files.write(top, "")
        for refused in (files.read, files.list):
            with sdk.raises(sdk.AuthenticationException, "no-one"):
                await refused(top, user="no-one")
        with sdk.raises(sdk.NotEnoughSpaceException):
            await files.write("/small/file", bytes(4 << 20))

        for _ in range(2):
            await files.remove(top)
        assert await files.exists(top) is False


def test_metadata_symlinks_and_streams(py_new, envd, top):
    sandbox_id = envd.id
    envd.run(f"mkdir {top} && cd {top} && ln -s . here && ln -s nowhere dangling")

    @py_new.run
    async def _(sdk):
        files = (await sdk.Sandbox.connect(sandbox_id)).files
        path = f"{top}/file"

        async def pieces():
            for piece in (b"one", b"two"):
                yield piece

        written = await files.write(path, pieces(), metadata={"Kind": "a b", "old": ""})
        assert written.metadata == {"kind": "a b", "old": ""}
        assert (await files.get_info(path)).metadata == written.metadata
        with sdk.raises(sdk.InvalidArgumentException, "metadata"):
            await files.write(path, "", metadata={"a": "x" * 4090})
        assert await files.read(path) == "onetwo"
        await files.write(path, "", metadata={"new": "1"})

        dangling, file, here = await files.list(top)
        assert (file.metadata, file.symlink_target) == ({"new": "1"}, None)
        assert (here.type, here.symlink_target) == (sdk.FileType.SYMLINK, f"/home/user/{top}")
        assert here.symlink_target_type == sdk.FileType.DIR
        assert (dangling.symlink_target, dangling.symlink_target_type) == ("nowhere", None)

        reader = await files.read("/bin/bash", format="stream")
        await (reader.aclose() if sdk.is_async else reader.close())


def test_a_directory_is_watched(py, envd, top):
    sandbox_id = envd.id

    @py.run
    async def _(sdk):
        files = (await sdk.Sandbox.connect(sandbox_id)).files
        events = []
        options = {"on_event": events.append} if sdk.is_async else {}
        if sdk.is_new:
            options.update(include_entry=True, allow_network_mounts=True)
        with sdk.raises(sdk.FileNotFoundException):
            await files.watch_dir(top, **options)
        with sdk.raises(sdk.InvalidArgumentException, "not a directory"):
            await files.watch_dir("/etc/passwd", **options)

        async def see(kind, name):
            def found():
                if not sdk.is_async:
                    events.extend(watch.get_new_events())
                return [each for each in events if (each.type.value, each.name) == (kind, name)]

            return (await sdk.eventually(found))[0]

        await files.make_dir(top)
        watch = await files.watch_dir(f"~/{top}", recursive=True, **options)
        await files.make_dir(f"{top}/sub")
        await see("create", "sub")
        await files.write(f"{top}/sub/a", "text")
        await see("create", "sub/a")
        written = await see("write", "sub/a")
        assert not sdk.is_new or (written.entry.size, written.entry.owner) == (4, "user")
        await files.rename(f"{top}/sub/a", f"{top}/b")
        await see("rename", "sub/a")
        await see("create", "b")
        await files.remove(f"{top}/b")
        await see("remove", "b")
        await watch.stop()
        assert {each.name for each in events} == {"sub", "sub/a", "b"}


def fetch(url, body=None):
    request = urllib.request.Request(url, body, {"Content-Type": "application/octet-stream"})
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def test_signed_urls_need_no_token(py, envd, top):
    sandbox_id = envd.id

    @py.run
    async def urls(sdk):
        box = await sdk.Sandbox.connect(sandbox_id)
        path = f"{top}/a b+c"
        return (
            box.upload_url(path, use_signature_expiration=600),
            box.download_url(path, user="user"),
            box.download_url(path, use_signature_expiration=-10),
        )

    upload, download, expired = urls
    assert fetch(upload, b"signed")[0] == 200
    assert fetch(download) == (200, "signed")
    assert fetch(upload)[0] == fetch(download, b"other")[0] == 401
    assert fetch(download.replace(top, "other"))[0] == 401
    status, text = fetch(expired)
    assert status == 401 and "expired" in text


def test_a_page_of_any_origin_can_use_a_signed_url(stack, envd, top):
    digest = hashlib.sha256(f"{top}:write::{envd.token}".encode()).digest()
    signature = quote("v1_" + base64.b64encode(digest).decode().rstrip("="))

    def ask(method, query, body=None, **headers):
        path = f"/files?path={top}&{query}"
        return stack.api.request(method, path, body=body, headers=headers, token=None, key=None)

    asked = {"Access-Control-Request-Headers": "Content-Type,e2b-sandbox-id, x-metadata-a"}
    preflight = ask("OPTIONS", f"signature={signature}", **asked)
    assert preflight.headers["access-control-allow-headers"] == "Content-Type, x-metadata-a"
    raw = {"Content-Type": "application/octet-stream"}
    for response, status, origins in [
        (preflight, 204, ["*"]),
        (ask("POST", f"signature={signature}", b"a", **raw), 200, ["*"]),
        (ask("POST", f"signature={signature}", b"a"), 400, ["*"]),
        (ask("GET", f"signature={signature}&signature_expiration=1"), 401, ["*"]),
        (ask("GET", f"signature={signature}", **{"E2b-Sandbox-Id": "gone"}), 502, ["*"]),
        (ask("OPTIONS", "", **asked), 403, []),
        (envd.download(top), 200, []),
    ]:
        allowed = response.headers.get_all("access-control-allow-origin", [])
        assert (response.status, allowed) == (status, origins)


def test_javascript_handles_files(js, envd, top):
    js.run(
        r"""
        const box = await Sandbox.connect(id)
        const { files } = box
        const events = []
        assert.equal(await files.makeDir(top), true)
        assert.equal(await files.makeDir(top), false)
        const watch = await files.watchDir(top, (each) => events.push(each), { includeEntry: true })

        const written = await files.write(`${top}/a`, 'tëxt', { metadata: { Kind: 'note' } })
        assert.deepEqual(written.metadata, { kind: 'note' })
        const event = await eventually(() => events.find((each) => each.type === 'write'))
        assert.deepEqual([event.name, event.entry.metadata], ['a', { kind: 'note' }])
        await watch.stop()

        const odd = `${top}/"b"\\c`
        await files.writeFiles([{ path: odd, data: 'odd' }, { path: `${top}/d/e`, data: '' }])
        assert.equal(await files.read(odd), 'odd')
        assert.deepEqual((await files.list(top)).map((each) => each.name), ['"b"\\c', 'a', 'd'])
        await files.write(`${top}/a`, new Blob(['x'.repeat(300000)]).stream(), { gzip: true })
        const stream = await files.read(`${top}/a`, { format: 'stream' })
        assert.equal((await new Response(stream).text()).length, 300000)
        assert.equal((await files.rename(`${top}/a`, `${top}/f`)).size, 300000)
        assert.equal((await files.getInfo(`${top}/d`)).permissions, 'drwxr-xr-x')

        const body = new FormData()
        body.append('file', new Blob(['signed']), 'ignored')
        const sent = await fetch(await box.uploadUrl(`${top}/g`), { method: 'POST', body })
        assert.equal(sent.status, 200)
        assert.equal(await (await fetch(await box.downloadUrl(`${top}/g`))).text(), 'signed')

        await raises(FileNotFoundError, /nowhere/, files.read('nowhere'))
        await raises(FileNotFoundError, /nowhere/, files.watchDir('nowhere', () => {}))
        await raises(InvalidArgumentError, /directory/, files.read(top))
        await raises(AuthenticationError, /no-one/, files.list(top, { user: 'no-one' }))
        await raises(NotEnoughSpaceError, /space/, files.write('/small/a', 'x'.repeat(4 << 20)))
        await files.remove(top)
        assert.equal(await files.exists(top), false)
        """,
        id=envd.id,
        top=top,
    )


def test_a_download_has_ranges_and_cannot_run_as_a_page(envd, top):
    envd.upload(b"<p>0123456789", path=f'{top}/é".html').expect(200)
    part = envd.download(f'{top}/é".html', {"Range": "bytes=3-5"})
    assert (part.status, part.body, part.headers["Content-Range"]) == (206, b"012", "bytes 3-5/13")
    assert part.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%A9%22.html"
    assert part.headers["Content-Type"] == "application/octet-stream"
    assert envd.download(f'{top}/é".html', {"Range": "bytes=13-"}).status == 416


def test_a_bad_upload_is_refused_and_leaves_the_file_as_it_was(envd, top):
    whole = gzip.compress(form((b"note", b"", b"x"), (b"file", top.encode(), b"kept")))
    envd.upload(whole, {**FORM, "Content-Encoding": "gzip"}).expect(200)
    zipped, as_gzip = gzip.compress(b"other"), {"Content-Encoding": "gzip"}
    for body, headers, words in [
        (zipped[:-1], as_gzip, "ends too soon"),
        (zipped[:-8] + bytes(8), as_gzip, "not sound gzip"),
        (b"", {"Content-Encoding": "br"}, "Content-Encoding"),
        (b"", {"Content-Type": "text/plain"}, "Content-Type"),
        (b"", {"Content-Type": "multipart/form-data"}, "boundary"),
        (b"", {"X-Metadata-a": "x" * 4096}, "4096"),
        (form((b"file", b"", b"other"))[:-12], FORM, "last boundary"),
        (form((b"note", b"", b"other")), FORM, "no part"),
        (gzip.compress(bytes(2 << 20)), {**FORM, **as_gzip}, "no file's"),
    ]:
        assert words in envd.upload(body, headers, path=top).expect(400)["message"]
    assert "`path`" in envd.upload(b"").expect(400)["message"]
    assert "empty" in envd.filesystem("Remove", {}).expect(400)["message"]
    assert envd.download(top).body == b"kept"


def peak_memory_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


@pytest.mark.slow
def test_a_body_that_inflates_beyond_the_disk_is_507_and_takes_no_memory(new_stack):
    # Without ASan's quarantine, which would hold on to what is freed.
    stack = new_stack(env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    envd = Envd(stack, stack.api.create())
    envd.run("sudo fallocate -l $(($(df -B1 --output=avail / | tail -1) - (256 << 20))) /filler")
    packer = zlib.compressobj(wbits=31)
    body = b"".join(packer.compress(bytes(1 << 20)) for _ in range(512)) + packer.flush()
    before = peak_memory_mib(stack.pid("api"))
    assert envd.upload(body, {"Content-Encoding": "gzip"}, path="large").expect(507)["code"] == 507
    assert peak_memory_mib(stack.pid("api")) - before < 64
    assert envd.download("large").status == 404
    envd.upload(b"there is room again", path="small").expect(200)


@pytest.mark.slow
def test_a_polled_watcher_outlives_a_pause_and_the_api_and_tells_of_losses(new_stack):
    stack = new_stack()
    envd = Envd(stack, stack.api.create())
    envd.run("mkdir watched")
    watcher = envd.filesystem("CreateWatcher", {"path": "watched"}).expect(200)

    def take():
        events = envd.filesystem("GetWatcherEvents", watcher).expect(200)["events"]
        return [(event["type"], event["name"]) for event in events]

    envd.run("mkdir watched/before")
    envd.control("pause", {})
    stack.kill("api")
    stack.wait_ready()
    envd.control("connect", {"timeout": 600})
    envd.run("chmod 700 watched/before")
    assert take() == [("EVENT_TYPE_CREATE", "before"), ("EVENT_TYPE_CHMOD", "before")]
    assert take() == []

    envd.run("cd watched; seq 700 | xargs mkdir")
    assert take() == [("EVENT_TYPE_CREATE", str(number)) for number in range(1, 701)]
    envd.run("cd watched; seq 1000 7000 | xargs touch")
    assert envd.filesystem("GetWatcherEvents", watcher).expect(500)["code"] == "data_loss"
    assert take() == []

    envd.filesystem("RemoveWatcher", watcher).expect(200)
    envd.filesystem("GetWatcherEvents", watcher).expect(404)
    for _ in range(64):
        envd.filesystem("CreateWatcher", {"path": "watched"}).expect(200)
    assert "64" in envd.filesystem("CreateWatcher", {"path": "watched"}).expect(429)["message"]


def test_a_streamed_watch_ends_at_its_timeout_or_with_its_directory(envd, top):
    envd.filesystem("MakeDir", {"path": top}).expect(200)
    *_, end = envd.call("WatchDir", {"path": top}, {"Connect-Timeout-Ms": "300"})
    assert end["error"]["code"] == "deadline_exceeded"
    with envd.stream("WatchDir", {"path": top}) as stream:
        assert next(stream) == {"start": {}}
        envd.filesystem("Remove", {"path": top}).expect(200)
        assert list(stream) == [{"filesystem": {"name": ".", "type": "EVENT_TYPE_REMOVE"}}, {}]
