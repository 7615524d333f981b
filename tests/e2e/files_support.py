"""A client of one sandbox's file routes, and tar archives to send to it."""

import base64
import contextlib
import http.client
import io
import os
import tarfile
from urllib.parse import urlencode, urlsplit

from harness.waiting import SLOWNESS


def b64(data):
    return base64.b64encode(data).decode()


class Files:
    def __init__(self, api, sandbox):
        self.api, self.sandbox = api, sandbox

    def call(self, verb, key=None, **body):
        options = {"key": key} if key else {}
        return self.api.request(
            "POST", f"/v1/sandboxes/{self.sandbox}/files:{verb}", body, **options
        )

    def ok(self, verb, **body):
        return self.call(verb, **body).expect(200)

    def url(self, path, route="", **query):
        named = {"path_base64": b64(path)} if isinstance(path, bytes) else {"path": path}
        return f"/v1/sandboxes/{self.sandbox}/files{route}?{urlencode({**named, **query})}"

    def get(self, path, route="", headers=None, **query):
        return self.api.request("GET", self.url(path, route, **query), headers=headers)

    def put(self, path, data, route="", headers=None, **query):
        sent = {"content-type": "application/octet-stream", **(headers or {})}
        return self.api.request("PUT", self.url(path, route, **query), body=data, headers=sent)

    def read(self, path, **query):
        response = self.get(path, **query)
        assert response.status == 200, response
        return response.body

    def names(self, path):
        return [entry["name"] for entry in self.ok("list", path=path)["entries"]]

    def sh(self, script, **fields):
        result = self.api.run(self.sandbox, script, **fields)
        assert result.exit_code == 0, result
        return result.stdout

    @contextlib.contextmanager
    def begin(self, method, path, route="", length=None, **query):
        """A connection that has sent the head of a request."""
        netloc = urlsplit(self.api.url).netloc
        with contextlib.closing(http.client.HTTPConnection(netloc, timeout=300 * SLOWNESS)) as peer:
            peer.putrequest(method, self.url(path, route, **query))
            peer.putheader("Authorization", f"Bearer {self.api.token}")
            if length is not None:
                peer.putheader("Content-Length", str(length))
            peer.endheaders()
            yield peer


def member(name, data=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(os.fsdecode(name))
    info.type, info.size = kind, len(data)
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def pack(*members, form=tarfile.PAX_FORMAT):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def unpack(data):
    """Each member and a file's bytes, by name."""
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        return {
            info.name: (info, archive.extractfile(info).read() if info.isreg() else None)
            for info in archive
        }
