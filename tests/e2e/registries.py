"""Routes that make an origin a git server, and a source of one small package for each manager."""

import base64
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile


def serve_files(origin, files):
    """`files` maps a path to its bytes, or to its type and bytes. They are added to the routes."""

    def route(handler):
        found = files.get(handler.path)
        if found is None:
            return handler.reply(b"", 404)
        kind, body = found if isinstance(found, tuple) else ("application/octet-stream", found)
        handler.reply(body, content_type=kind)

    origin.routes.update({f"/{path.split('/')[1]}/": route for path in files})


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as out:
        for name, content in files.items():
            out.writestr(name, content)
    return archive.getvalue()


def git_route(root):
    """Smart HTTP for the repositories in `root`, under /git/."""

    def route(handler):
        path, _, query = handler.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "guest",
            "REQUEST_METHOD": handler.command,
            "PATH_INFO": path.removeprefix("/git"),
            "QUERY_STRING": query,
            "CONTENT_TYPE": handler.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": handler.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": handler.headers.get("git-protocol", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], env=env, input=handler.body)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        handler.reply(body, int(headers.pop("Status", "200")[:3]), **headers)

    return route


def behind_password(route, passwords):
    """Serves only requests whose basic login has one of the passwords."""

    def guarded(handler):
        scheme, _, login = handler.headers.get("authorization", "").partition(" ")
        if scheme == "Basic" and base64.b64decode(login).decode().partition(":")[2] in passwords:
            route(handler)
        else:
            handler.reply(b"", 401, www_authenticate="Basic")

    return guarded


def python_wheel(module, source):
    """The file name and the bytes of version 1.0 of a package with one module."""
    info = f"{module}-1.0.dist-info"
    files = {
        f"{module}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    return f"{module}-1.0-py3-none-any.whl", zipped(files)


def python_index():
    name, wheel = python_wheel("greeting", "print('hello from the wheel')\n")
    link = f'<a href="../{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
    page = f"<!DOCTYPE html><html><body>{link}</body></html>".encode()
    return {"/simple/greeting/": ("text/html", page), f"/simple/{name}": wheel}


def npm_registry(url):
    manifest = {"name": "greeting", "version": "1.0.0"}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as out:
        contents = {
            "package.json": json.dumps(manifest),
            "index.js": "console.log('hello from npm')",
        }
        for name, content in contents.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(content)
            out.addfile(entry, io.BytesIO(content.encode()))
    digest = base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
    manifest["dist"] = {"tarball": f"{url}/npm/greeting.tgz", "integrity": f"sha512-{digest}"}
    index = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    return {
        "/npm/greeting": ("application/json", json.dumps(index).encode()),
        "/npm/greeting.tgz": archive.getvalue(),
    }


def apt_repository(work_dir):
    control = (
        "Package: greeting\nVersion: 1.0\nArchitecture: all\n"
        "Maintainer: Tests <tests@example.test>\nDescription: a greeting\n"
    )
    root = work_dir / "greeting"
    for path, content in {"DEBIAN/control": control, "opt/greeting": "hello from apt\n"}.items():
        (root / path).parent.mkdir(0o755, parents=True)
        (root / path).write_text(content)
    subprocess.run(["dpkg-deb", "-Zgzip", "--build", root], check=True, capture_output=True)
    package = root.with_suffix(".deb").read_bytes()
    index = f"{control}Filename: greeting.deb\nSize: {len(package)}\n"
    index += f"SHA256: {hashlib.sha256(package).hexdigest()}\n"
    return {"/apt/main/Packages": index.encode(), "/apt/greeting.deb": package}


def go_proxy():
    module = "module example.test/greeting\n"
    prefix, inside = "/go/example.test/greeting/@v/v1.0.0", "example.test/greeting@v1.0.0"
    return {
        f"{prefix}.info": b'{"Version": "v1.0.0"}',
        f"{prefix}.mod": module.encode(),
        f"{prefix}.zip": zipped({f"{inside}/go.mod": module, f"{inside}/text": "hello from go\n"}),
    }
