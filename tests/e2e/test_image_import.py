"""From images to disks, by the store's own calls. No guest runs here."""

import concurrent.futures
import contextlib
import json
import os
import random
import select
import signal
import socket
import struct
import tarfile
import urllib.parse
from pathlib import Path

import pytest

from harness import eventually, host, rpc
from harness.origins import NODE_ADDRESS
from images_support import (
    LOGIN,
    NET_RAW,
    Importer,
    Layout,
    Registry,
    basic,
    compress,
    describe_by_umoci,
    describe_disk,
    digest,
    directory,
    entry,
    file,
    hardlink,
    layout_of,
    read_file,
    run,
    serve_layout,
    skopeo,
    symlink,
    tar,
)

HELLO = tar(file("hello", b"world"))
# The owner, the user 1234, the group, the mask and others.
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *rule)
    for rule in [(1, 6, -1), (2, 4, 1234), (4, 4, -1), (16, 4, -1), (32, 4, -1)]
)
AWKWARD_LAYERS = [
    tar(
        directory("./"),
        *map(directory, ["usr", "usr/bin", "etc", "old", "old/deep", "shut", "shut/in", "many"]),
        directory("tmp", mode=0o1777),
        directory("was-dir", uid=5, xattrs={"user.lower": b"1"}),
        directory("kept", xattrs={"user.lower": b"1"}),
        symlink("bin", "usr/bin"),
        symlink("sbin", "/usr/bin"),
        file("usr/bin/ping", b"ping", mode=0o4755, xattrs={"security.capability": NET_RAW}),
        hardlink("usr/bin/ping6", "usr/bin/ping"),
        file("etc/shared", b"first"),
        hardlink("etc/twin", "etc/shared"),
        file("etc/far", uid=3_000_000, gid=70_000, mtime=4_500_000_000.25, mode=0),
        file("etc/acl", xattrs={"system.posix_acl_access": ACL}),
        file("etc/notes", xattrs={"user.long": b"x" * 3000, "trusted.a": b"\0\xff"}),
        *(file(name, b"x") for name in ["old/a", "old/deep/b", "shut/a", "shut/in/b", "was-file"]),
        *(file(name) for name in ["was-dir/a", "kept/a", "again", "e\u0301", "\u00e9", "\udcff"]),
        *(file(f"many/{'n' * (i % 250)}{i}") for i in range(700)),
        file("._fork", b"not a part of anything"),
        file("large", random.Random(1).randbytes(3_000_001) + bytes(3 << 20) + b"end"),
        *(symlink(f"link{size}", "t" * size, uid=7) for size in (59, 60, 61, 4000)),
        symlink("dangling", "../../nowhere"),
        entry("etc/fifo", tarfile.FIFOTYPE),
        entry("etc/char", tarfile.CHRTYPE, devmajor=511, devminor=70_000),
        entry("etc/block", tarfile.BLKTYPE, devmajor=240, devminor=3),
    ),
    tar(),
    tar(
        file(".wh.old"),
        file(".wh.never-was"),
        file("shut/before", b"same layer"),
        file("shut/.wh..wh..opq"),
        file("shut/after"),
        file("again", b"new"),
        file(".wh.again"),
        file("bin/through", b"relative link"),
        file("sbin/through-too", b"absolute link"),
        hardlink("etc/late", "bin/ping"),
        file("etc/shared", b"second"),
        file("was-dir", b"now a file"),
        directory("was-file"),
        directory("kept", mode=0o700, gid=9, xattrs={"user.upper": b"2"}),
        file("/etc/../absolute"),
    ),
]


@pytest.fixture
def importer(stack):
    with contextlib.closing(Importer(stack)) as made:
        yield made


@pytest.fixture(scope="module")
def registry(standing_origins, tmp_path_factory):
    path = tmp_path_factory.mktemp("registry")
    with contextlib.closing(Registry(standing_origins, path, "closed.example.test", True)) as made:
        yield made


@pytest.fixture
def home(origins):
    """An origin to be a registry at, with no routes left over."""
    routes = {each: dict(each.routes) for each in (origins.a, origins.b)}
    yield origins.a
    for each, before in routes.items():
        each.routes = before


def test_the_tree_equals_umocis(importer, registry, tmp_path):
    settings = {"Env": ["A=b c", "BARE"], "WorkingDir": "/etc", "User": "7:8", "Cmd": ["x", "y"]}
    layout = layout_of(AWKWARD_LAYERS, **settings).write(tmp_path / "layout")
    image = importer(registry.push(layout, "team/awkward:1"), login=LOGIN)
    assert describe_disk(image["disk"], tmp_path) == describe_by_umoci(layout, tmp_path)
    assert (image["env"], image["workdir"], image["user"]) == (["A=b c"], ["/etc"], ["7:8"])
    assert image["cmd"] == ["x", "y"]


def test_every_form_of_an_image_gives_the_same_disk(importer, registry, tmp_path):
    layers = [tar(file("a", b"1"), file("b", b"2")), tar(file(".wh.a")), HELLO, HELLO]
    layout = layout_of(layers, Env=["A=1"])
    source = layout.write(tmp_path / "layout")
    skopeo(f"oci:{source}:latest", f"docker-archive:{tmp_path}/saved.tar:example.test/app:1")
    saved = (tmp_path / "saved.tar").read_bytes()
    several = Layout()
    foreign = several.image([HELLO], architecture="arm64")
    several.tags["latest"] = several.index(foreign, several.image(layers, "zstd", Env=["A=1"]))
    indexed = registry.push(several.write(tmp_path / "several"), "several", "--preserve-digests")

    images = [
        importer(registry.push(source, "docker:v2", "--format", "v2s2"), login=LOGIN),
        importer(indexed, login=LOGIN),
        importer(several.archive()),
        importer(layout_of(layers, compression="", Env=["A=1"]).archive()),
        importer(saved),
        importer(compress(saved, "gzip"), name="app:1"),
    ]
    assert set(describe_disk(images[0]["disk"], tmp_path)) == {"b", "hello"}
    for image in images[1:]:
        assert image["digest"] == images[0]["digest"]
        run("cmp", image["disk"], images[0]["disk"])

    resolved = importer.resolve(indexed, login=LOGIN)
    assert resolved["digest"] == images[0]["digest"]
    assert importer(resolved["pinned_reference"][0], login=LOGIN)["digest"] == resolved["digest"]
    assert importer(layout_of(layers, Env=["A=2"]).archive())["digest"] != resolved["digest"]


def test_a_root_filesystem_and_an_empty_one(importer, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "manifest.json").write_text('{"name": "a web app"}')
    with (root / "holes").open("wb") as holes:
        for offset in (5 << 20, 9 << 20):
            holes.seek(offset)
            holes.write(b"data")
        holes.truncate(12 << 20)
    for form, compression in [("gnu", "xz"), ("pax", "zstd"), ("gnu", "")]:
        archive = run("tar", "-cS", f"--format={form}", "-C", root, ".")
        tree = describe_disk(importer(compress(archive, compression))["disk"], tmp_path)
        assert set(tree) == {"manifest.json", "holes"}
        assert tree["holes"]["content"] == digest((root / "holes").read_bytes())
    assert describe_disk(importer("")["disk"], tmp_path) == {}


def test_a_missing_working_directory_is_made(importer, tmp_path):
    image = importer(layout_of([HELLO], WorkingDir="srv/app").archive())
    assert image["workdir"] == ["/srv/app"]
    assert describe_disk(image["disk"], tmp_path)["srv/app"]["mode"] == "0o40755"


def test_a_repeated_import_reports_what_it_made(importer, home):
    layout = layout_of([HELLO], Env=["A=1"])
    reference = serve_layout(home, layout, "moving")
    first = importer(reference)
    layout.tags["latest"] = layout.image([HELLO], Env=["A=2"])
    assert importer(reference, snapshot=importer.made[0])["env"] == first["env"] == ["A=1"]


def test_an_archive_of_several_images_needs_a_name(importer):
    layout = Layout()
    layout.tags = {name: layout.image([tar(file("is", name.encode()))]) for name in ("one", "two")}
    assert "name one of: one, two" in str(importer.refusal(layout.archive()))
    assert 'no image "three", only one, two' in str(
        importer.refusal(layout.archive(), name="three")
    )
    assert read_file(importer(layout.archive(), name="two")["disk"], "is") == b"two"


def test_entries_that_climb_out_are_refused(importer, tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("untouched")
    tmp_path.chmod(0o777)
    victim.chmod(0o666)
    up = "../" * 12
    for entries, cause in [
        ([file(f"{up}{victim}", b"x")], "climbs out"),
        ([file("a/../../x")], "climbs out"),
        ([symlink("out", f"{up}{tmp_path}"), file("out/victim", b"x")], "climbs out"),
        ([symlink("out", f"/{up}{tmp_path}"), file("out/.wh.victim")], "climbs out"),
        ([hardlink("link", f"{up}{victim}")], "climbs out"),
        ([hardlink("link", str(victim))], "no file of the image"),
        ([file(".wh...")], "whiteout must name a file"),
        ([symlink("a", "b"), symlink("b", "a"), file("a/x")], "over 40 symlinks"),
    ]:
        error = importer.refusal(layout_of([HELLO, tar(*entries)]).archive())
        assert error.code == "invalid" and cause in str(error)
        assert f'layer 2: the entry "{entries[-1][0].name}"' in str(error)

    # An absolute link leads to the image's own root.
    image = importer(tar(symlink("out", str(tmp_path)), file("out/victim", b"inside")))
    assert read_file(image["disk"], victim) == b"inside"
    assert os.listdir(tmp_path) == ["victim"] and victim.read_text() == "untouched"


def test_what_is_no_usable_image_is_refused_with_its_cause(importer, tmp_path):
    with (tmp_path / "bomb").open("wb") as bomb:
        bomb.truncate(1 << 40)
    foreign = Layout()
    foreign.tags["latest"] = foreign.index(foreign.image([HELLO], architecture="arm64"))
    tampered = layout_of([HELLO], compression="")
    tampered.blobs[digest(HELLO)] = HELLO.replace(b"world", b"wOrld")
    for archive, cause in [
        (run("tar", "-cS", "-C", tmp_path, "bomb"), "SPACE_IMAGE_MAX_MIB"),
        (b"FROM scratch\n" * 100, "it is no tar"),
        (b"", "the archive is empty"),
        (tar(file("a", bytes(9000)))[:5000], "cut short"),
        (compress(tar(file("a", os.urandom(9000))), "gzip")[:5000], "cannot decompress"),
        (foreign.archive(), "not offered for linux/amd64, only linux/arm64"),
        (tampered.archive(), "does not match its digest"),
        (layout_of([HELLO], diff_ids=[digest(b"")]).archive(), "layer 1: it does not match"),
        (layout_of([HELLO], WorkingDir="/hello").archive(), "WorkingDir"),
        (tar(file("a", xattrs={"user.a": b"x" * 5000})), "attributes take over 4 KiB"),
    ]:
        assert cause in str(importer.refusal(archive))


def test_a_registry_wants_its_own_login(importer, registry, tmp_path):
    reference = registry.push(layout_of([HELLO]).write(tmp_path), "private")
    assert "wants a login" in str(importer.refusal(reference))
    assert "wants a login" in str(importer.refusal(reference, login=(*LOGIN, "other.test")))
    assert "refuses the login" in str(importer.refusal(reference, login=(LOGIN[0], "guess")))
    missing = importer.refusal(f"{reference}:2", login=LOGIN)
    assert (missing.code, missing.reason) == ("not_found", "registry")
    assert importer(reference, login=(*LOGIN, registry.name))
    assert LOGIN[1] not in importer.stack.log("store")
    assert "SPACE_DEFAULT_REGISTRY" in str(importer.refusal("debian:13"))


def test_tokens_are_fetched_renewed_and_kept_from_other_hosts(importer, origins, home):
    layout, tokens = layout_of([HELLO]), []

    def issue(handler):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(handler.path).query)
        if query != {"scope": ["repository:a/b:pull"], "service": ["x, y"]}:
            return handler.reply(b"", 400)
        if handler.headers["authorization"] not in (None, basic(*LOGIN)):
            return handler.reply(b"", 401)
        tokens.append(f"token-{len(tokens)}")
        handler.reply(json.dumps({"access_token": tokens[-1]}).encode())

    def guard(handler):
        if handler.headers["authorization"] != f"Bearer {tokens[-1] if tokens else ''}":
            challenge = f'Bearer realm="https://{origins.b.name}/token",service="x, y",scope="all"'
            handler.reply(b"", 401, www_authenticate=challenge)
        elif "/blobs/" in handler.path:
            tokens.append("it has run out")
            handler.reply(b"", 307, location=f"https://{origins.b.name}{handler.path}?signed")
        else:
            return False
        return True

    origins.b.routes["/token"] = issue
    origins.b.routes["/v2/"] = lambda h: h.reply(layout.blobs[h.path[:-7].rpartition("/")[2]])
    reference = serve_layout(home, layout, "a/b", guard)
    for login in (None, LOGIN):
        assert read_file(importer(reference, login=login)["disk"], "hello") == b"world"
    assert "refuses the login" in str(importer.refusal(reference, login=("a", "b")))
    downloads = [request for request in origins.b.requests if "/blobs/" in request.target]
    assert len(downloads) == 4
    assert not any("Authorization" in dict(request.headers) for request in downloads)


def test_a_registry_is_not_believed(importer, home):
    layout = layout_of([HELLO], compression="")
    reference = serve_layout(home, layout, "liar")
    pinned = layout.tags["latest"]["digest"]
    config = json.loads(layout.blobs[pinned])["config"]["digest"]
    for name, forged, cause in [
        (digest(HELLO), HELLO.replace(b"world", b"wOrld"), "does not match its digest"),
        (digest(HELLO), HELLO * 2, "bytes that were expected"),
        (config, layout.blobs[config].replace(b"linux", b"linuX"), "does not match its digest"),
        (pinned, layout.blobs[pinned] + b" ", "does not match its digest"),
    ]:
        genuine, layout.blobs[name] = layout.blobs[name], forged
        error = importer.refusal(f"{reference}@{pinned}")
        assert error.reason == "registry" and cause in str(error)
        layout.blobs[name] = genuine
    assert "status 404: nothing ?[31mhere" in str(importer.refusal(f"{reference}:missing"))


@pytest.mark.slow
def test_a_download_that_breaks_off_starts_again(importer, home):
    troubles = ["cut", 503]

    def guard(handler):
        if not handler.path.endswith(digest(HELLO)) or not troubles:
            return False
        if (trouble := troubles.pop()) == "cut":
            handler.reply(b"garbage", content_length=str(len(HELLO)))
            handler.close_connection = True
        else:
            handler.reply(b"", trouble)
        return True

    reference = serve_layout(home, layout_of([HELLO], compression=""), "flaky", guard)
    assert read_file(importer(reference)["disk"], "hello") == b"world" and not troubles


def test_every_hop_obeys_the_gateways_address_rules(importer, origins, home):
    layout = layout_of([HELLO])
    listed = origins.add_origin("listed", "listed.registry.test", address="10.99.0.21")
    unlisted = origins.add_origin("unlisted", "unlisted.registry.test", address="10.99.0.221")
    assert importer(serve_layout(listed, layout, "app"))
    serve_layout(unlisted, layout, "app")

    def redirect(handler):
        handler.reply(b"", 302, location=f"{target}/v2/app/manifests/latest")

    def challenge(handler):
        handler.reply(b"", 401, www_authenticate=f'Bearer realm="{target}/token"')

    home.routes.update({"/v2/redirect/": redirect, "/v2/challenge/": challenge})
    with socket.create_server((NODE_ADDRESS, 0)) as own:
        for place, deny, cause in [
            (unlisted.name, [], "not in SPACE_GATEWAY_PRIVATE_CIDRS"),
            (unlisted.address, [], "not in SPACE_GATEWAY_PRIVATE_CIDRS"),
            (f"{NODE_ADDRESS}:{own.getsockname()[1]}", [], "the node's own addresses"),
            (origins.b.name, [{"domain": origins.b.name}], "tenant_deny"),
            (origins.b.name, [{"ip": origins.b.address}], "tenant_deny"),
        ]:
            target = f"https://{place}"
            for reference in (f"{place}/app", f"{home.name}/redirect", f"{home.name}/challenge"):
                error = importer.refusal(reference, deny=deny)
                assert error.code == "forbidden" and cause in str(error), reference
        assert select.select([own], [], [], 0)[0] == []

    for target, cause in [  # noqa: B007
        (f"http://{origins.b.name}", "not encrypted"),
        (f"ftp://{origins.b.name}", "no plain https:// URL"),
        (f"https://{home.name}/v2/redirect", "redirects over 8 times"),
    ]:
        assert cause in str(importer.refusal(f"{home.name}/redirect"))
    assert unlisted.connections == origins.b.connections == []

    origins.resolver.records["impostor.registry.test"] = [listed.address]
    assert "certificate" in str(importer.refusal("impostor.registry.test/app"))


def unpackers(stack):
    return [pid for pid, name in stack.processes().items() if name.startswith("spaceport-unpac")]


@pytest.mark.slow
def test_bombs_are_refused_and_leave_nothing(new_stack):
    stack = new_stack({"SPACE_IMAGE_MAX_MIB": 64, "SPACE_IMAGE_MAX_ENTRIES": 1000})
    importer = Importer(stack)
    zeros = tar(file("zeros", bytes(40 << 20)))
    assert importer(layout_of([zeros]).archive())
    for archive, limit in [
        (layout_of([zeros, zeros]).archive(), "SPACE_IMAGE_MAX_MIB"),
        (compress(bytes(1 << 30), "zstd"), "SPACE_IMAGE_MAX_MIB"),
        (compress(compress(zeros + zeros, "gzip"), "gzip"), "SPACE_IMAGE_MAX_MIB"),
        (tar(*(file(str(i)) for i in range(1001))), "SPACE_IMAGE_MAX_ENTRIES"),
        (tar(*(file(f"{i}/" * 600 + "a") for i in range(2))), "SPACE_IMAGE_MAX_ENTRIES"),
    ]:
        error = importer.refusal(archive)
        assert error.code == "too_large" and limit in str(error)
    assert os.listdir(stack.pool_dir / "store/incoming") == []
    eventually(lambda: len(unpackers(stack)) == 1)


@pytest.mark.slow
def test_the_unpacker_has_nothing_and_is_ended_in_time(new_stack):
    settings = {"SPACE_IMPORT_TIMEOUT_S": 5, "SPACE_IMAGE_MAX_MIB": 65536}
    stack = new_stack({**settings, "SPACE_S3_SECRET_ACCESS_KEY": "hidden"})
    endless = compress(bytes(1 << 30), "zstd") * 63
    with concurrent.futures.ThreadPoolExecutor() as pool:
        outcome = pool.submit(Importer(stack).refusal, endless)

        def confined():
            return [p for p in unpackers(stack) if host.process_status(p).get("Seccomp") == "2"]

        [worker] = eventually(confined)
        os.kill(worker, signal.SIGSTOP)
        status, process = host.process_status(worker), Path(f"/proc/{worker}")
        assert "0" not in status["Uid"].split() and int(status["CapBnd"], 16) == 0
        assert (process / "environ").read_bytes() == b""
        # The work file, the disk and its socket; and stderr, for a sanitizer.
        assert len([fd for fd in os.listdir(process / "fd") if fd != "2"]) == 3
        assert "SPACE_IMPORT_TIMEOUT_S" in str(outcome.result())
    eventually(lambda: len(unpackers(stack)) == 1)


@pytest.mark.slow
def test_the_operators_registries_and_proxy(new_stack, authority, origins, home):
    tunnels = []

    def tunnel(peer):
        with peer.makefile("rb", buffering=0) as stream:
            head = b"".join(iter(stream.readline, b"\r\n")).decode()
        tunnels.append(head)
        address, port = head.split()[1].split(":")
        assert address == home.address
        with origins.inside():
            far = socket.create_connection((address, int(port)))
        with far:
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while ready := select.select([peer, far], [], [], 30)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                (far if ready[0] is peer else peer).sendall(data)

    proxy = origins.add_host()
    origins.serve_tcp(proxy, 3128, tunnel)
    stack = new_stack(
        {
            **authority.settings,
            "SPACE_DEFAULT_REGISTRY": "hub.example.test/library",
            "SPACE_REGISTRY_MIRRORS": f" hub.example.test = {home.name},",
            "SPACE_INSECURE_REGISTRIES": home.name,
            "SPACE_EGRESS_DENY": origins.b.name,
            "SPACE_GATEWAY_UPSTREAM_PROXY": f"{proxy}:3128",
            "SPACE_GATEWAY_UPSTREAM_LOGIN": "me:100%",
        }
    )
    serve_layout(home, layout_of([HELLO]), "library/app")
    [pinned] = Importer(stack)("app")["pinned_reference"]
    assert pinned.startswith("hub.example.test/library/app@sha256:")
    assert home.requests and not any(request.tls for request in home.requests)
    assert len(tunnels) == len(home.connections) and basic("me", "100%") in tunnels[0]
    assert "SPACE_EGRESS_DENY" in str(Importer(stack).refusal(f"{origins.b.name}/app"))


@pytest.mark.slow
def test_a_large_tree(importer):
    crowd = [file(f"flat/{i}") for i in range(40_000)] + [directory(f"{i}") for i in range(66_000)]
    large = random.Random(2).randbytes(1 << 20) * 700
    image = importer(compress(tar(*crowd, file("large", large)), "zstd"))
    run("e2fsck", "-fn", image["disk"])
    assert image["file_count"] == ["106003"]
    assert digest(read_file(image["disk"], "large")) == digest(large)


@pytest.mark.slow
def test_an_image_that_does_not_fit_leaves_the_pool_usable(new_stack):
    large = random.Random(2).randbytes(1 << 20) * 700
    stack = new_stack(args=["--pool-size", "2G"])
    error = Importer(stack).refusal(compress(tar(file("large", large)), "zstd"))
    assert (error.code, error.reason) == ("capacity", "disk_full")

    # So small a pool may have no room for metadata until btrfs has taken its empty chunks back.
    def imports():
        with contextlib.suppress(rpc.RpcError):
            return Importer(stack)(HELLO)

    eventually(imports, 120)
