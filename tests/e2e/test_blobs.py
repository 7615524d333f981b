"""Uploaded blobs."""

import hashlib
import http.client
import os
import socket
from urllib.parse import urlsplit

import pytest

from api_support import administrator, flat_error, new_tenant
from harness import eventually
from tenancy_support import ADMIN, audit_log, new_user

MIB = 1 << 20


def upload(api, data):
    return api.request("POST", "/v1/blobs", body=data)


def path_of(data):
    return f"/v1/blobs/{hashlib.sha256(data).hexdigest()}"


def rows(stack, tenant):
    query = f"SELECT id FROM blobs WHERE org_id = '{tenant.org_id}' ORDER BY used_at"
    return [row[0] for row in stack.sql(query)]


def stored(stack, blob_id):
    parts = sorted((stack.dir / "objects/blobs").glob(f"{blob_id}.*"))
    return b"".join(part.read_bytes() for part in parts)


def age(stack, data, interval):
    sha256 = hashlib.sha256(data).hexdigest()
    stack.sql(f"UPDATE blobs SET used_at = now() - interval '{interval}' WHERE sha256 = '{sha256}'")


def test_a_blob_is_named_by_its_content_and_kept_once(stack, tenant):
    data = os.urandom(4 * MIB + 1)
    blob = upload(tenant.api, data).expect(201)
    assert (f"/v1/blobs/{blob['sha256']}", blob["size_bytes"]) == (path_of(data), len(data))
    assert tenant.api.request("GET", path_of(data)).expect(200) == blob
    [first] = rows(stack, tenant)
    assert stored(stack, first) == data

    chunked = http.client.HTTPConnection(urlsplit(stack.api_url).netloc)
    headers = {"Authorization": f"Bearer {tenant.api.token}"}
    chunked.request("POST", "/v1/blobs", iter([data[:9], data[9:]]), headers)
    assert chunked.getresponse().status == 201
    chunked.close()
    assert rows(stack, tenant) == [first]
    renewed = tenant.api.request("POST", f"{path_of(data)}:renew").expect(200)
    assert renewed["created_at"] == blob["created_at"]
    assert renewed["expires_at"] > blob["expires_at"]

    assert tenant.api.request("DELETE", path_of(data)).status == 204
    flat_error(tenant.api.request("GET", path_of(data)), 404, "not_found")
    actions = [event["action"] for event in audit_log(tenant.api, "action=blob")]
    assert sorted(actions) == ["blob.delete", "blob.upload", "blob.upload"]


def test_uploads_that_are_refused_or_cut_off_leave_no_blob(stack, tenant):
    flat_error(upload(new_user(stack, tenant.org_id), b"a"), 403, "forbidden")
    headers = {"Content-Length": str(1 << 40)}
    too_large = tenant.api.request("POST", "/v1/blobs", body=b"", headers=headers)
    assert too_large.status == 413 and "SPACE_BLOB_MAX_MIB" in too_large.body.decode()
    flat_error(tenant.api.request("GET", "/v1/blobs/ABC"), 400, "invalid_request")

    url = urlsplit(stack.api_url)
    with socket.create_connection((url.hostname, url.port)) as peer:
        head = f"POST /v1/blobs HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {tenant.api.token}\r\n"
        peer.sendall(f"{head}Content-Length: {9 * MIB}\r\n\r\n".encode() + bytes(3 * MIB))
        eventually(lambda: rows(stack, tenant))
    eventually(lambda: not rows(stack, tenant))


@pytest.mark.slow
def test_blobs_make_way_expire_and_go_with_their_organization(new_stack):
    stack = new_stack({"SPACE_BLOB_ORG_MIB": 3})
    tenant, other = new_tenant(stack), new_tenant(stack)
    blobs = [os.urandom(MIB) for _ in range(4)]
    for data in blobs[:3]:
        upload(tenant.api, data).expect(201)
    ids = rows(stack, tenant)
    flat_error(upload(tenant.api, blobs[3]), 429, "quota_exceeded")
    upload(other.api, blobs[3]).expect(201)
    ids += rows(stack, other)

    age(stack, blobs[0], "3 hours")
    age(stack, blobs[1], "2 hours")
    upload(tenant.api, blobs[3]).expect(201)
    statuses = [tenant.api.request("GET", path_of(data)).status for data in blobs]
    assert statuses == [404, 200, 200, 200]

    age(stack, blobs[1], "25 hours")
    assert administrator(stack).request("DELETE", f"{ADMIN}/orgs/{other.org_id}").status == 204
    eventually(lambda: [bool(stored(stack, id)) for id in ids] == [False, False, True, False])
