"""Sandboxes from releases: their settings, servers, pools and storage."""

import pytest

from api_support import administrator, new_tenant
from harness import eventually
from harness.vms import metric
from harness.waiting import SLOWNESS
from templates_support import create_error, pools_of, publish, stopped_disk, tag, variants
from tenancy_support import ADMIN

# It tells each of its starts from the others, and is ready only after a while.
SERVER = ["sh", "-c", "sleep 1; echo $$ $GREETING $RANDOM$(date +%N) >/dev/shm/up; exec sleep 9999"]
SETTINGS = {
    "env": {"GREETING": "hello", "OTHER": "template", "SSL_CERT_FILE": "/own.pem"},
    "user": "daemon",
    "workdir": "/made/here",
    "start": SERVER,
    "ready": ["test", "-s", "/dev/shm/up"],
    "memory_mib": 256,
}
SHOW = "echo $(id -un) $PWD $GREETING $OTHER $(cat /marker)"
PREPARE = "echo built >/marker; echo '# own' >/own.pem"


def sh(api, box, script, **fields):
    result = api.run(box, script, **fields)
    assert result.exit_code == 0, result
    return result.stdout.decode().strip()


def server_of(api, box):
    return sh(api, box, "read pid rest </dev/shm/up && test -d /proc/$pid && echo $rest")


def test_a_release_gives_its_settings_and_server_and_can_be_deleted_under_them(stack, tenant):
    api = tenant.api
    source, capture = stopped_disk(stack, api, PREPARE)
    digest = publish(stack, tenant.org_id, "app", capture, "v1", **SETTINGS)
    api.delete(source)
    box = api.create(template="app:v1", env={"OTHER": "sandbox"})
    made = api.get(box)
    assert (made["template_digest"], made["resources"]["memory_mib"]) == (digest, 256)
    server = server_of(api, box)
    assert server.startswith("hello ")
    assert sh(api, box, SHOW) == "daemon /made/here hello sandbox built"
    assert sh(api, box, "echo $USER $PWD", user="root", cwd="..") == "root /made"
    ours = "".join(api.request("GET", "/v1/egress/ca").expect(200)["certificates"])
    assert sh(api, box, "cat $SSL_CERT_FILE") == "# own\n" + ours.strip()
    file = {"path": "/tmp/a", "data_base64": ""}
    api.request("POST", f"/v1/sandboxes/{box}/files:write", file).expect(200)
    assert sh(api, box, "stat -c %U /tmp/a") == "daemon"

    # The server was started once, before the base snapshot.
    assert server_of(api, api.create(template=f"app@sha256:{digest[:12]}")) == server
    assert api.request("DELETE", "/v1/templates/app").status == 204
    stack.sql("SELECT drop_unused_contents()")
    assert "no template" in create_error(api, "app:v1")["message"]
    assert stack.sql(f"SELECT state, holders FROM captures WHERE id = '{capture}'") == [
        ["ready", "1"]
    ]
    assert sh(api, box, SHOW) == "daemon /made/here hello sandbox built"


@pytest.mark.slow
def test_a_release_outlives_the_pool_and_its_sandboxes_outlive_the_release(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    tenant = new_tenant(stack)
    api = tenant.api
    source, capture = stopped_disk(stack, api, PREPARE)
    digest = publish(stack, tenant.org_id, "app", capture, **SETTINGS)
    assert publish(stack, tenant.org_id, "app", capture, **SETTINGS) == digest
    assert publish(stack, tenant.org_id, "app", capture, "plain") != digest
    api.delete(source)
    eventually(lambda: variants(api, "app")["app:latest"]["durable"], 300 * SLOWNESS)
    stack.down()
    stack.wipe_pool()
    stack.up()
    api.url, api.data_plane_url = stack.api_url, stack.data_plane_url

    box = api.create(template="app")
    server = server_of(api, box)
    eventually(lambda: variants(api, "app")["app:latest"]["has_base_snapshot"], 60)
    tag(api, "app", "app:plain").expect(200)
    assert variants(api, "app")["app:latest"]["content_hash"] != api.get(box)["template_digest"]
    snapshot = api.snapshot(box)
    assert api.request("DELETE", "/v1/templates/app").status == 204

    [child] = api.fork(box)
    api.act(child, "suspend")
    api.act(child, "wake")
    assert server_of(api, child) == server
    for each in (box, child):
        api.delete(each)
    stack.sql("SELECT drop_unused_contents()")
    box = api.create(snapshot_id=snapshot)
    api.act(box, "stop")
    api.act(box, "start")
    assert sh(api, box, SHOW) == "daemon /made/here hello template built"
    eventually(lambda: api.run(box, ["test", "-s", "/dev/shm/up"]).exit_code == 0)
    assert server_of(api, box) != server

    api.delete(box)
    api.request("DELETE", f"/v1/snapshots/{snapshot}")
    eventually(lambda: stack.sql("SELECT count(*) FROM captures") == [["0"]], 120)
    assert not (stack.dir / "objects/snapshots" / capture).exists()


@pytest.mark.slow
def test_a_root_with_no_shell_and_no_accounts_is_a_template(stack, tenant):
    api = tenant.api
    script = "rm -rf /etc /home /root /usr/bin/sh /usr/bin/dash /usr/bin/bash /usr/bin/python*"
    # The files that the agent covers cannot be removed.
    _, capture = stopped_disk(stack, api, f"{script}; true")
    publish(stack, tenant.org_id, "bare", capture)
    box = api.create(template="bare")
    assert api.run(box, ["id", "-u"]).stdout == b"0\n"
    assert api.run(box, ["pwd"]).stdout == b"/\n"
    ours = "".join(api.request("GET", "/v1/egress/ca").expect(200)["certificates"])
    bundle = api.run(box, ["printenv", "SSL_CERT_FILE"]).stdout.decode().strip()
    assert api.run(box, ["cat", bundle]).stdout.decode() == ours
    api.request("POST", f"/v1/sandboxes/{box}/files:list", {"path": "/"}).expect(200)


@pytest.mark.slow
def test_a_server_that_does_not_come_up_is_reported_with_its_output(stack, tenant):
    _, capture = stopped_disk(stack, tenant.api, "true")
    never = {"ready": ["sh", "-c", "echo not yet; exit 7"], "ready_timeout_s": 5}
    for config, words in [
        (
            {**never, "start": ["sh", "-c", "echo no port >&2; exit 3"]},
            "exited with 3; its last output: no port",
        ),
        (never, "not ready within 5 s"),
        ({"ready": ["sleep", "999"], "ready_timeout_s": 1}, "still running"),
        ({"start": ["true"], "user": "nobody-at-all"}, "nobody-at-all"),
    ]:
        publish(stack, tenant.org_id, "broken", capture, **config)
        error = create_error(tenant.api, "broken")
        assert error["reason"] == "template_not_ready"
        assert words in error["message"]
    tenant.api.request("DELETE", "/v1/templates/broken")


@pytest.mark.slow
def test_a_policy_follows_the_tag_and_a_broken_pool_holds_up_no_other(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 1})
    tenant, operator = new_tenant(stack), administrator(stack)
    api = tenant.api
    _, capture = stopped_disk(stack, api, PREPARE)
    publish(stack, tenant.org_id, "broken", capture, start=["false"], ready=["false"])
    first = publish(stack, tenant.org_id, "app", capture, **SETTINGS)
    size = {"org_id": tenant.org_id, "vcpu": 1, "memory_mib": 192}
    body = {**size, "template_name": "broken", "target_ready_slots": 1}
    operator.request("PUT", f"{ADMIN}/warm-pools", body).expect(200)
    body = {**size, "template_name": "app", "retain_releases": 1}
    body |= {"min_ready_slots": 1, "max_ready_slots": 2}
    operator.request("PUT", f"{ADMIN}/warm-pool-policies", body).expect(200)

    def wait_for(**wanted):
        eventually(
            lambda: any(
                wanted.items() <= pool.items() for pool in pools_of(operator, tenant.org_id)
            ),
            300 * SLOWNESS,
        )

    def hits():
        return metric(stack, "vm-manager", 'space_pool_claims_total{result="hit"}')

    wait_for(content_hash=first, ready_slots=1)
    before, box = hits(), api.create(template="app")
    assert (hits(), api.get(box)["resources"]["memory_mib"]) == (before + 1, 192)
    assert server_of(api, box).startswith("hello ")
    api.create(template="app")
    wait_for(content_hash=first, target_ready_slots=2, claimed_slots=2)
    problem = eventually(lambda: pools_of(operator, tenant.org_id)[0]["problem"], 300 * SLOWNESS)
    assert "the start command exited with 1" in problem
    assert stack.sql("SELECT state, problem FROM nodes") == [["ready", ""]]

    second = publish(stack, tenant.org_id, "app", capture)
    wait_for(content_hash=second, ready_slots=1)
    assert first not in [pool["content_hash"] for pool in pools_of(operator, tenant.org_id)]
    eventually(lambda: metric(stack, "vm-manager", "space_warm_vms") == 2)
