"""Builds: their cache, their logs, and every way in which one can end."""

import base64
import json
import os
import signal

import pytest

import images_support as images
from api_support import flat_error, follow, new_tenant, tenant_with_cleanup
from builds_support import (
    FROM_SEED,
    Job,
    as_tenant,
    assert_nothing_left,
    build,
    holdings,
    submit,
    write_files,
)
from cli_support import running
from harness.origins import allow
from tenancy_support import ADMIN, audit_log, new_user

HANGS = "FROM seed\nRUN echo waiting; sleep 600"


def output(api, template, script):
    box = api.create(template=template)
    result = api.run(box, script)
    api.delete(box)
    assert result.exit_code == 0, result
    return result.stdout.decode()


def test_a_bad_request_is_refused_with_its_cause(stack, tenant, tmp_path):
    copies = "FROM seed\nCOPY a b"
    for body, status, words in [
        ({}, 422, "`recipe` or `dockerfile`"),
        ({"dockerfile": "FROM seed", "tags": []}, 422, "unknown field `tags`"),
        ({"dockerfile": "FROM seed\n\nONBUILD RUN a"}, 400, "line 3: the instruction ONBUILD"),
        ({"dockerfile": copies}, 400, "line 2 copies files"),
        ({"dockerfile": copies, "context": {"blob_sha256": "0" * 64}}, 400, "no blob"),
        ({"dockerfile": "FROM seed", "publish_tags": ["a b"]}, 400, "`publish_tags`"),
        ({"dockerfile": "FROM seed", "build_config": {"vcpu": 999}}, 400, "vcpu"),
        ({"dockerfile": "FROM seed", "start_command": ""}, 400, "`start_command`"),
        ({"recipe": {"origin": FROM_SEED, "steps": [{"run": {}}]}}, 400, "steps[0]: run"),
    ]:
        response = tenant.api.request("POST", f"{ADMIN}/templates/app/builds", body)
        assert words in response.expect(status)["message"], body

    write_files(tmp_path, {"Dockerfile": "FROM seed\r\nRUN --mount=type=ssh a\r\n"})
    result = stack.cli("template", "build", "-t", "a", tmp_path, env=as_tenant(tenant), check=False)
    assert result.returncode == 125
    assert b"Dockerfile: line 2: RUN --mount is supported only" in result.stderr

    member = new_user(stack, tenant.org_id)
    body = {"dockerfile": "FROM seed"}
    flat_error(member.request("POST", "/v1/templates/app/builds", body), 403, "forbidden")
    shared = tenant.api.request("POST", "/v1/templates/app/builds?shared=true", body)
    flat_error(shared, 403, "forbidden")
    assert tenant.api.request("GET", "/v1/builds").expect(200)["data"] == []


def test_a_request_that_is_repeated_makes_one_build(stack):
    api = new_tenant(stack).api
    body = {"recipe": {"origin": {"from_template": {"base": "browser"}}}}
    path, key = "/v1/templates/app/builds", {"Idempotency-Key": "once"}
    first, again = (api.request("POST", path, body, headers=key).expect(202) for _ in range(2))
    assert first == again
    assert api.request("POST", path, {**body, "force": True}, headers=key).status == 409
    ended = Job(api, f"{path}/{first['job_id']}").wait()
    assert ended["state"] == "failed" and "template install browser" in ended["error"]
    assert [event["target_id"] for event in audit_log(api, "action=build")] == [first["job_id"]]
    assert "template install browser" in submit(api, dockerfile="FROM browser").wait()["error"]


def test_a_failed_build_shows_its_step_and_output_and_leaves_nothing(stack, tenant):
    before = holdings(stack)
    dockerfile = "FROM seed\nARG WHO\n\nRUN printf '\\033[1m%s\\n' $WHO; echo broken >&2; exit 3"
    job = submit(tenant.api, dockerfile=dockerfile, build_args={"WHO": "wörld"})
    with follow(tenant.api, f"{job.path}/logs") as events:
        streamed = list(events)
    ended = job.get()
    assert (ended["state"], ended["error_reason"]) == ("failed", "step_failed")
    assert (ended["step"]["number"], ended["step"]["line"]) == (3, 4)
    assert ended["error"].startswith("step 3, line 4 (RUN printf") and "code 3" in ended["error"]
    assert [event.data for event in streamed] == job.log()
    assert (job.texts("stdout"), job.texts("stderr")) == (["wörld"], ["broken"])
    with follow(tenant.api, f"{job.path}/logs", Last_Event_ID=streamed[-2].id) as events:
        assert [event.data["kind"] for event in events] == ["error"]
    assert b"  | broken\n" in stack.cli("template", "logs", "app", env=as_tenant(tenant)).stdout
    assert_nothing_left(stack, tenant, job, before)


def test_a_canceled_build_leaves_nothing(stack, tenant):
    before = holdings(stack)
    job = submit(tenant.api, dockerfile=HANGS)
    job.await_output("waiting")
    [box] = tenant.api.request("GET", "/v1/sandboxes").expect(200)["data"]
    assert box["metadata"] == {"build": job.id}
    assert new_user(stack, tenant.org_id).request("GET", f"/v1/sandboxes/{box['id']}").status == 404

    stack.cli("template", "cancel", job.id[-12:], env=as_tenant(tenant))
    ended = job.wait()
    assert (ended["error_reason"], ended["step"]["number"]) == ("canceled", 2)
    assert_nothing_left(stack, tenant, job, before)


def test_a_built_template_runs_and_an_unchanged_rebuild_runs_nothing(stack, tenant, tmp_path):
    dockerfile = "FROM seed\nENV GREETING=hello\nWORKDIR /app\nCOPY name ."
    write_files(tmp_path, {"Dockerfile": dockerfile, "name": "world"})
    first = build(stack, tenant, "app", tmp_path)
    assert output(tenant.api, "app", "echo $GREETING $PWD $(cat name)") == "hello /app world\n"

    os.utime(tmp_path / "name", (1, 1))
    write_files(tmp_path, {"unrelated": "a"})
    again = build(stack, tenant, "app:v2", tmp_path)
    assert (first.cached_steps(), again.cached_steps()) == ([], [4])
    assert again.get()["content_hash"] == first.get()["content_hash"]
    assert stack.sql(f"SELECT 1 FROM build_sandboxes WHERE build_id = '{again.id}'") == []


@pytest.mark.slow
def test_only_the_steps_from_a_change_on_run_again(stack, tenant, tmp_path):
    stamp = "RUN cat /proc/sys/kernel/random/uuid >>/stamps"
    show = "cat /stamps"

    def rebuild(last, data, *options):
        files = {"Dockerfile": f"FROM seed\n{stamp}\nCOPY data /\n{stamp} # {last}", "data": data}
        return build(stack, tenant, "app", write_files(tmp_path, files), *options).cached_steps()

    assert rebuild("one", "a") == []
    first = output(tenant.api, "app", show).split()
    assert rebuild("two", "a") == [2, 3]
    second = output(tenant.api, "app", show).split()
    assert first[0] == second[0] and first[1] != second[1]
    assert rebuild("two", "b") == [2]
    assert rebuild("two", "b", "--no-cache") == []

    with tenant_with_cleanup(stack) as stranger:
        assert build(stack, stranger, "app", tmp_path).cached_steps() == []


@pytest.mark.slow
def test_a_recipe_builds_a_template_whose_server_is_running(stack, tenant):
    page = base64.b64encode(b"served\n").decode()
    blob = tenant.api.request("POST", "/v1/blobs", body=b"\0\xff" * 1_500_000).expect(201)
    app = {"command": "python3 -m http.server $PORT", "cwd": "/srv"}
    app["ready_command"] = "curl -sf localhost:$PORT"
    steps = [
        {"env": {"vars": {"PORT": "8123"}}},
        {"copy": {"inline_bytes_base64": page, "dest": "/srv/index.html"}},
        {"copy": {"blob_sha256": blob["sha256"], "dest": "/srv/", "source_path": "a/big"}},
        {"run": {"command": "id -un >/tmp/who", "user": "user"}},
        {"set_runtime": {"schema_version": 1, "apps": [app]}},
    ]
    recipe = {"metadata": {"description": "A site."}, "origin": FROM_SEED, "steps": steps}
    size = {"memory_mib": 384}
    ended = submit(tenant.api, "site", recipe=recipe, publish_tags=["v1"], default_size=size).wait()
    assert (ended["state"], ended["error"]) == ("succeeded", None)
    assert tenant.api.request("GET", "/v1/templates/site").json["description"] == "A site."
    script = "curl -s localhost:8123; wc -c </srv/big; cat /tmp/who"
    box = tenant.api.create(template="site:v1")
    assert tenant.api.run(box, script).stdout.split() == [b"served", b"3000000", b"user"]
    assert stack.sql(f"SELECT memory_mib FROM sandboxes WHERE id = '{box[4:]}'") == [["384"]]

    child = {"origin": {"from_template": {"base": "site:v1"}}}
    commands = {"start_command": "echo cannot start; exit 7", "ready_command": "false"}
    ended = submit(tenant.api, "broken", recipe=child, ready_timeout_s=20, **commands).wait()
    assert ended["state"] == "publish_failed" and "cannot start" in ended["error"]
    assert tenant.api.request("GET", "/v1/templates/broken").status == 404


@pytest.mark.slow
def test_a_copy_between_stages_outgrows_every_buffer_on_its_way(tenant):
    dockerfile = """FROM seed AS maker
RUN mkdir /out && head -c 48M /dev/urandom >/out/big && cd /out && sha256sum big >sum
FROM seed
COPY --from=maker /out /in
RUN cd /in && sha256sum -c sum
COPY --from=maker /out/missing /in
"""
    job = submit(tenant.api, dockerfile=dockerfile)
    assert "/out/missing is not in the stage" in job.wait()["error"]
    assert job.texts("stdout") == ["big: OK"]
    assert tenant.api.request("GET", "/v1/sandboxes").expect(200)["data"] == []


@pytest.mark.slow
def test_the_guests_own_mounts_do_not_get_in_a_steps_way(stack, tenant, tmp_path):
    root = images.tar(
        images.file("etc/hosts", b"replaced"),
        images.file("etc/beside", b"kept"),
        images.directory("run/server", uid=1234, mode=0o750),
    )
    dockerfile = """FROM seed
ADD root.tar /
USER user
RUN sudo mkdir -p /var/run/made/below && sudo chown user /run/made && echo mine >/dev/stdout
"""
    write_files(tmp_path, {"Dockerfile": dockerfile, "root.tar": root})
    assert build(stack, tenant, "app", tmp_path).texts("stdout") == ["mine"]
    script = "cd /run; stat -c '%u %a' server made made/below lock; cat /etc/beside"
    lines = output(tenant.api, "app", f"{script}; grep replaced /etc/hosts || true").splitlines()
    assert lines == ["1234 750", "1000 755", "0 755", "0 1777", "kept"]


@pytest.mark.slow
def test_steps_obey_the_egress_policy(tenant, origins):
    fetch = "curl -sSf -o /dev/null https://{}.example.test/"
    dockerfile = f"FROM seed\nRUN {fetch.format('a')} && ({fetch.format('b')} || (sleep 3; false))"
    job = submit(tenant.api, dockerfile=dockerfile, network_policy=allow("a.example.test"))
    assert job.wait()["error_reason"] == "step_failed"
    assert (len(origins.a.requests), origins.b.requests) == (1, [])
    assert any("refused b.example.test" in text for text in job.texts("info"))


@pytest.mark.slow
def test_a_registry_password_is_used_but_never_stored(stack, tenant, origins, tmp_path):
    layout = images.layout_of([images.busybox("sh", "echo")], Env=["A=from the image"])
    user, password = images.LOGIN
    stored = []

    def guard(handler):
        stored.extend(stack.sql(f"SELECT b::text FROM builds b WHERE org_id = '{tenant.org_id}'"))
        if handler.headers["Authorization"] == images.basic(user, password):
            return False
        handler.reply(b"{}", 401, **{"WWW-Authenticate": 'Basic realm="test"'})
        return True

    reference = images.serve_layout(origins.a, layout, "private", guard)
    write_files(tmp_path, {"Dockerfile": f"FROM {reference}\nRUN echo $A"})
    words = ("template", "build", "-t", "app", tmp_path)
    assert stack.cli(*words, env=as_tenant(tenant), check=False).returncode == 1
    words += ("--login", f"{user}@{origins.a.name}")
    result = stack.cli(*words, input=f"{password}\r\n".encode(), env=as_tenant(tenant))
    assert b"  | from the image\n" in result.stderr
    assert stored and password not in json.dumps(stored)
    assert not any(password in stack.log(name) for name in ("api", "scheduler", "store", "broker"))

    origins.a.requests.clear()
    stack.cli(*words, input=password.encode(), env=as_tenant(tenant))
    layer = json.loads(layout.blobs[layout.tags["latest"]["digest"]])["layers"][0]["digest"]
    assert origins.a.requests and layer not in repr(origins.a.requests)


@pytest.mark.slow
def test_ctrl_c_cancels_the_build(stack, tmp_path):
    write_files(tmp_path, {"Dockerfile": HANGS})
    with running(stack, "template", "build", "-m", "512M", "-t", "stopped", tmp_path) as process:
        while b"| waiting" not in (line := process.stderr.readline()):
            assert line
        process.send_signal(signal.SIGINT)
        assert b"the build was canceled" in process.stderr.read()
        assert process.wait() == 130


@pytest.mark.slow
def test_endless_output_is_cut_but_its_end_is_kept(tenant):
    job = submit(tenant.api, dockerfile="FROM seed\nRUN seq -f %01000g 6000; false")
    job.wait()
    lines = job.texts("stdout")
    assert 3000 < len(lines) < 5000 and int(lines[-1]) == 6000
    assert any(f"{6000 - len(lines)} lines are left out" in text for text in job.texts("info"))


@pytest.mark.slow
def test_a_step_counts_against_the_quota(stack, tenant):
    stack.sql(f"""UPDATE orgs SET quota = '{{"sandboxes": 0}}' WHERE id = '{tenant.org_id}'""")
    assert submit(tenant.api, dockerfile=HANGS).wait()["error_reason"] == "quota_exceeded"


@pytest.mark.slow
def test_a_build_goes_on_from_its_cache_after_any_crash(new_stack):
    stack = new_stack()
    tenant, before = new_tenant(stack), holdings(stack)
    job = submit(tenant.api, dockerfile=HANGS.replace("\n", "\nRUN echo first\n"), force=True)
    for times, service in enumerate(["scheduler", "vm-manager"], 1):
        job.await_output("waiting", times)
        stack.kill(service)
    job.await_output("waiting", 3)
    stack.down()
    stack.up()
    job.await_output("waiting", 4)
    assert job.texts("stdout").count("first") == 1
    assert len(tenant.api.request("GET", "/v1/sandboxes").expect(200)["data"]) == 1

    tenant.api.request("POST", f"{job.path}:cancel").expect(200)
    stack.kill("scheduler")
    assert job.wait()["error_reason"] == "canceled"
    assert_nothing_left(stack, tenant, job, before)


@pytest.mark.slow
def test_a_build_that_takes_too_long_is_ended(new_stack):
    stack = new_stack({"SPACE_BUILD_TIMEOUT_S": 5})
    tenant, before = new_tenant(stack), holdings(stack)
    job = submit(tenant.api, dockerfile=HANGS)
    assert job.wait()["error_reason"] == "timed_out"
    assert_nothing_left(stack, tenant, job, before)
