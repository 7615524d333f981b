"""Container images that tests make, registries that serve them, and ways to look into a disk."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import socket
import stat
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

from harness import eventually, rpc

OCI = "application/vnd.oci.image"
MTIME = 1_600_000_000
# cap_net_raw=ep, as setcap writes it.
NET_RAW = bytes.fromhex("0100000200200000000000000000000000000000")
LOGIN = ("puller", "open sesame")


def run(*argv, **options):
    result = subprocess.run([*map(str, argv)], capture_output=True, check=False, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout


def entry(name, kind=tarfile.REGTYPE, data=b"", xattrs=None, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), MTIME
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for key, value in (xattrs or {}).items():
        info.pax_headers[f"SCHILY.xattr.{key}"] = value.decode("utf-8", "surrogateescape")
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def file(name, data=b"", **fields):
    return entry(name, data=data, **fields)


def directory(name, **fields):
    return entry(name, tarfile.DIRTYPE, **fields)


def symlink(name, target, **fields):
    return entry(name, tarfile.SYMTYPE, linkname=target, **fields)


def hardlink(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def busybox(*applets):
    """A layer with the static busybox, under each of these names."""
    program = file("bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755)
    return tar(directory("bin"), program, *(hardlink(f"bin/{a}", "bin/busybox") for a in applets))


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def compress(data, kind):
    if kind == "gzip":
        return gzip.compress(data, 1, mtime=0)
    return run(kind, "-c", input=data) if kind else data


class Layout:
    """An OCI layout, in memory. `blobs` is by digest, and `tags` has descriptors."""

    def __init__(self):
        self.blobs, self.tags = {}, {}

    def put(self, kind, content, **more):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blobs[digest(data)] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data), **more}

    def image(self, layers, compression="gzip", architecture="amd64", diff_ids=None, **settings):
        rootfs = {"type": "layers", "diff_ids": diff_ids or [*map(digest, layers)]}
        platform = {"os": "linux", "architecture": architecture}
        kind = f"{OCI}.layer.v1.tar" + (f"+{compression}" if compression else "")
        config = {**platform, "config": settings, "rootfs": rootfs}
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.put(f"{OCI}.config.v1+json", config),
            "layers": [self.put(kind, compress(layer, compression)) for layer in layers],
        }
        return self.put(manifest["mediaType"], manifest, platform=platform)

    def index(self, *images):
        kind = f"{OCI}.index.v1+json"
        return self.put(kind, {"schemaVersion": 2, "mediaType": kind, "manifests": images})

    def files(self):
        named = [
            {**image, "annotations": {"org.opencontainers.image.ref.name": tag}}
            for tag, image in self.tags.items()
        ]
        return {
            "oci-layout": b'{"imageLayoutVersion":"1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": named}).encode(),
            **{f"blobs/{name.replace(':', '/')}": data for name, data in self.blobs.items()},
        }

    def write(self, path):
        for name, data in self.files().items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
        return path

    def archive(self):
        return tar(*(file(name, data) for name, data in self.files().items()))


def layout_of(layers, **options):
    """With one image, "latest"."""
    layout = Layout()
    layout.tags["latest"] = layout.image(layers, **options)
    return layout


class Registry:
    """The distribution's own server, among the origins, with TLS. With `closed` it wants LOGIN."""

    def __init__(self, origins, path, name, closed=False):
        self.address = origins.add_host(name)
        self.name, self.path, self.closed = name, path, closed
        certificate, key = origins.authority.issue(name)
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(path / "data")}},
            "http": {
                "addr": f"{self.address}:443",
                "tls": {"certificate": str(certificate), "key": str(key)},
            },
        }
        if closed:
            hashed = run("perl", "-e", "print crypt($ARGV[0], $ARGV[1])", LOGIN[1], BCRYPT_SALT)
            (path / "users").write_bytes(LOGIN[0].encode() + b":" + hashed + b"\n")
            settings["auth"] = {"htpasswd": {"realm": "test", "path": str(path / "users")}}
        (path / "config.yml").write_text(json.dumps(settings))
        with origins.inside(), (path / "log").open("wb") as log:
            command = ["docker-registry", "serve", path / "config.yml"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(self._listens)

    def _listens(self):
        assert self.process.poll() is None, (self.path / "log").read_text()
        with contextlib.suppress(OSError), socket.create_connection((self.address, 443)):
            return True

    def push(self, layout_dir, name, *options):
        """The layout's "latest". Returns the reference."""
        login = ["--dest-creds", ":".join(LOGIN)] if self.closed else []
        skopeo(
            *("--all", "--dest-tls-verify=false", *login, *options),
            *(f"oci:{layout_dir}:latest", f"docker://{self.address}/{name}"),
        )
        return f"{self.name}/{name}"

    def close(self):
        self.process.kill()
        self.process.wait()


BCRYPT_SALT = "$2y$04$" + "a" * 21 + "e"


def skopeo(*args):
    env = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}
    run("skopeo", "--insecure-policy", "copy", "--quiet", *args, env=env)


def serve_layout(origin, layout, repository, guard=None):
    """A registry of the test's own. `guard` sees each request first, and may answer it."""

    def route(handler):
        if guard and guard(handler):
            return
        name = handler.path.rpartition("/")[2]
        name = layout.tags[name]["digest"] if name in layout.tags else name
        if name in layout.blobs:
            handler.reply(layout.blobs[name])
        else:
            handler.reply(b'{"errors":[{"message":"nothing \\u001b[31mhere"}]}', 404)

    origin.routes[f"/v2/{repository}/"] = route
    return f"{origin.name}/{repository}"


def basic(username, password):
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


class Importer:
    """The store's calls for images, as the scheduler makes them."""

    def __init__(self, stack):
        self.stack = stack
        self.made = []

    def _call(self, method, request_type, request, reply_type):
        socket_path = self.stack.run_dir / "store/rpc.sock"
        replies = rpc.call(socket_path, f"images.Images/{method}", request_type, request)
        text = rpc.decode(reply_type, replies[-1])
        fields = {}
        for name, value in re.findall(r"^ *(\w+): (.*)$", text, re.MULTILINE):
            fields.setdefault(name, []).append(value.strip('"'))
        return fields

    def _source(self, source, name="", login=None, deny=None):
        words = [f"tenant_deny: {json.dumps(json.dumps(deny or []))}"]
        if isinstance(source, bytes):
            sha256 = self.stack.api.request("POST", "/v1/blobs", body=source).expect(201)["sha256"]
            [[blob]] = self.stack.sql(
                f"SELECT id FROM blobs WHERE sha256 = '{sha256}' AND org_id IS NOT NULL LIMIT 1"
            )
            words += [f'blob {{ blob_id: "{blob}" size_bytes: {len(source)} sha256: "{sha256}" }}']
        words += [f"reference: {json.dumps(name if isinstance(source, bytes) else source)}"]
        if login:
            names = ("username", "password", "registry")
            pairs = (f"{n}: {json.dumps(v)}" for n, v in zip(names, login, strict=False))
            words += [f"logins {{ {' '.join(pairs)} }}"]
        return " ".join(words)

    def resolve(self, reference, **options):
        source = self._source(reference, **options)
        return self._call("Resolve", "images.Source", source, "images.Image")

    def __call__(self, source, snapshot=None, **options):
        """`source` is a reference, or an archive's bytes. Gives each field's values, and "disk"."""
        snapshot = snapshot or f"test-{uuid.uuid4()}"
        self.made.append(snapshot)
        request = f'snapshot_id: "{snapshot}" source {{ {self._source(source, **options)} }}'
        image = self._call("Import", "images.ImportRequest", request, "images.ImportProgress")
        return {**image, "disk": self.stack.pool_dir / "store/snapshots" / snapshot / "disk"}

    def refusal(self, source, **options):
        """The error of an import that must fail, and leave no snapshot."""
        try:
            self(source, **options)
        except rpc.RpcError as error:
            assert not (self.stack.pool_dir / "store/snapshots" / self.made.pop()).exists()
            return error
        raise AssertionError("the image was imported")

    def close(self):
        for snapshot in self.made:
            rpc.Node(self.stack).delete_snapshot(snapshot)


def describe_tree(root):
    """All that an unpacker decides, by path."""
    found, first_names = {}, {}
    for parent, directories, files in os.walk(root):
        directories.sort()
        for path in (os.path.join(parent, name) for name in sorted(directories + files)):
            info, name = os.lstat(path), os.path.relpath(path, root)
            keys = os.listxattr(path, follow_symlinks=False)
            found[name] = about = {
                "mode": oct(info.st_mode),
                "owner": [info.st_uid, info.st_gid],
                "xattrs": {k: os.getxattr(path, k, follow_symlinks=False).hex() for k in keys},
                "mtime": info.st_mtime_ns,
                "device": info.st_rdev,
                "same file as": first_names.setdefault(info.st_ino, name),
            }
            if stat.S_ISLNK(info.st_mode):
                about["target"] = os.readlink(path)
            elif stat.S_ISREG(info.st_mode):
                about.update(content=digest(Path(path).read_bytes()), links=info.st_nlink)
    return found


def describe_disk(disk, scratch):
    """The same as the kernel sees it, in a disk that passes a check. No guest has written to it."""
    run("e2fsck", "-fn", disk)
    script = 'mount -o ro,loop,noload,nosuid,nodev "$1" "$2" && exec "$3" "$4" "$2"'
    place = scratch / f"mount-{uuid.uuid4()}"
    place.mkdir()
    arguments = (disk, place, sys.executable, __file__)
    found = json.loads(run("unshare", "--mount", "sh", "-c", script, "sh", *arguments))
    assert found.pop("lost+found")["mode"] == "0o40700"
    return found


def describe_by_umoci(layout_dir, scratch):
    bundle = scratch / f"bundle-{uuid.uuid4()}"
    run("umoci", "raw", "unpack", "--image", f"{layout_dir}:latest", bundle)
    return json.loads(json.dumps(describe_tree(bundle)))


def read_file(disk, path):
    return run("debugfs", "-R", f"cat {path}", disk)


if __name__ == "__main__":
    json.dump(describe_tree(sys.argv[1]), sys.stdout)
