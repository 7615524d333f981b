"""When and how the agent installs the interception CA. test_clients.py shows who then trusts it."""

import time

import pytest

from harness import eventually
from harness.api import Api
from harness.origins import allow
from harness.vms import metric

CA_FILE = "/etc/spaceport/ca.pem"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def sh(stack, box, script):
    result = stack.api.run(box, script, user="root")
    assert result.exit_code == 0, result
    return result.stdout.decode()


def published(stack):
    certificates = stack.api.request("GET", "/v1/egress/ca").expect(200)["certificates"]
    return "".join(certificates)


def rotate(stack, **body):
    login = {"email": "root@local", "password": stack.password}
    token = stack.api.request("POST", "/auth/v1/sessions", login).expect(200)["token"]
    admin = Api(stack.api_url, stack.data_plane_url, token)
    admin.request("POST", "/admin/api/v1/egress/ca:rotate", body).expect(200)


def test_the_ca_is_there_before_the_create(stack):
    eventually(lambda: metric(stack, "vm-manager", "space_warm_vms") > 0)
    started = time.time()
    box = stack.api.create()
    try:
        assert sh(stack, box, f"cat {CA_FILE}") == published(stack)
        assert float(sh(stack, box, f"date -r {BUNDLE} +%s.%N")) < started
        assert int(sh(stack, box, f"grep -c BEGIN {BUNDLE}")) > 100
    finally:
        stack.api.delete(box)


@pytest.mark.slow
def test_a_rotation_reaches_running_guests_and_old_snapshots(new_stack, authority, origins):
    stack = new_stack(authority.settings)
    api, policy, first = stack.api, allow("*.front.test", origins.a.name), published(stack)
    box, blocked = api.create(network_policy=policy), api.create()
    sh(stack, box, f"cp {CA_FILE} /first.pem")
    # It starts no command through the agent, so only a wake can bring it the new CA.
    watcher = f"until [ $(hostname) != $old ]; do sleep .1; done; cp {CA_FILE} /at-thaw.pem"
    sh(stack, box, f"old=$(hostname); ({watcher}) >/dev/null 2>&1 &")
    snapshot = api.snapshot(box)
    sh(stack, blocked, f"mv {BUNDLE} /bundle; mkfifo {BUNDLE}")

    rotate(stack)
    assert published(stack) != first
    eventually(lambda: sh(stack, box, f"cat {CA_FILE}") == published(stack))
    assert sh(stack, box, f"curl -sS https://{origins.a.name}") == "A GET /\n"
    # As a program does that read its trust before the rotation.
    old_trust = "--cacert /first.pem --capath /nonexistent"
    assert sh(stack, box, f"curl -sS {old_trust} https://a.front.test") == "front GET /\n"

    revived = api.create(snapshot_id=snapshot, network_policy=policy)
    eventually(lambda: sh(stack, revived, "cat /at-thaw.pem || true") == published(stack))
    assert sh(stack, revived, "curl -sS https://b.front.test") == "front GET /\n"

    # An installer that is stuck keeps no command from running.
    assert sh(stack, blocked, f"cat {CA_FILE}") == first
    sh(stack, blocked, f"mv /bundle {BUNDLE}")
    rotate(stack)
    eventually(lambda: sh(stack, blocked, f"cat {CA_FILE}") == published(stack))
