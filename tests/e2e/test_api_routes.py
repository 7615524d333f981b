"""Every route of the contract is served or refused by name, and OpenAPI tells the truth."""

import re

from api_support import (
    NO_UUID,
    SEED,
    SSE,
    administrator,
    attach,
    flat_error,
    nested_error,
    new_tenant,
    record_egress,
)

SB = "/v1/sandboxes/{sandbox_id}"
ADMIN = "/admin/api/v1"
VOLUME = "/v1/volumes/{volume_id}"
PROJECT = "/orgs/{org_id}/projects/{project_id}"


def each(methods, prefix, suffixes=""):
    return [f"{m} {prefix}{s}" for m in methods.split() for s in suffixes.split() or [""]]


def build_routes(prefix):
    builds = f"{prefix}/templates/{{template_name}}/builds"
    return [
        *each("GET POST", builds),
        *each("GET", builds, "/{job_id} /{job_id}/logs"),
        f"POST {builds}/{{job_id}}:cancel",
        f"GET {prefix}/builds",
        f"DELETE {prefix}/build-cache",
    ]


SUPPORTED = [
    *each("POST", SB, ":pause :suspend :wake"),
    "POST /v1/sandboxes",
    "GET /v1/sandboxes",
    f"GET {SB}",
    f"DELETE {SB}",
    "GET /v1/operations/{operation_id}",
    f"POST {SB}/commands",
    f"GET {SB}/processes",
    f"GET {SB}/processes/{{process_id}}",
    f"POST {SB}/processes/{{process_id}}:signal",
    f"POST {SB}/processes/{{process_id}}:kill",
    "GET /v1/sessions/{session_id}/events",
]
INCUBATING = [
    *each("POST", SB, ":resume :restore :stop :start :kill :fork :checkpoint :rollback"),
    *each("POST", SB, ":enable_snapshots :disable_snapshots :set_timeout /snapshots /egress-check"),
    *each("GET", SB, "/stats /snapshots /snapshots/{snapshot_id} /network-policy"),
    *each("GET", SB, "/egress-events /egress-suggestion"),
    *each("GET", "/v1", "/snapshots /snapshots/{snapshot_id} /egress/ca"),
    f"PATCH {SB}",
    "DELETE /v1/snapshots/{snapshot_id}",
    f"POST {SB}/processes/{{process_id}}:attach",
    "GET /v1/operations/{operation_id}/events",
    f"POST {SB}/process-sessions",
    f"GET {SB}/sessions",
    f"GET {SB}/sessions/{{session_id}}",
    f"DELETE {SB}/sessions/{{session_id}}",
    f"POST {SB}/sessions/{{session_id}}:renew",
    "GET /v1/templates",
    *each("GET DELETE", "/v1/templates/{template_name}"),
    *each("PUT DELETE", "/v1/templates/{template_name}/tags/{tag}"),
    "DELETE /v1/templates/{template_name}/releases/{digest}",
    "POST /v1/blobs/{sha256}:renew",
    "POST /v1/blobs",
    *build_routes("/v1"),
    *each("GET DELETE", "/v1/blobs/{sha256}"),
    *each("GET", "/v1", "/projects /quota"),
    *each("GET POST", "/v1/credentials"),
    *each("GET DELETE", "/v1/credentials/{credential_id}"),
    "POST /v1/credentials/{credential_id}:rotate",
    "POST /v1/credential-references",
    "DELETE /v1/credential-references/{credential_id}",
    *each("POST", SB, "/terminal-sessions /file-watch-sessions /port-sessions"),
    *each("POST", f"{SB}/files:", "stat list read write write_batch mkdir remove rename"),
    *each("POST", f"{SB}/files:", "changes_enable changes_disable modified"),
    *each("GET PUT", SB, "/files /files/tar"),
    *each("GET POST", "/v1/volumes"),
    *each("GET DELETE", "/v1", "/volumes/{volume_id} /volume-snapshots/{volume_snapshot_id}"),
    f"POST {VOLUME}/snapshots",
    "GET /v1/volume-snapshots",
    *each("POST", f"{VOLUME}/files:", "stat list read write write_batch mkdir remove rename"),
    *each("GET PUT", VOLUME, "/files /files/tar"),
    f"GET {SB}/ports",
    *each("POST", f"{SB}/ports/{{port}}", "/open /close"),
    *each("GET POST", SB, "/previews"),
    *each("GET DELETE", SB, "/previews/{preview_id}"),
    "GET /v1/sessions/{session_id}/attach",
    "POST /v1/sessions/{session_id}/stdin",
    *each("GET POST PUT PATCH DELETE", "/v1/sessions/{session_id}/proxy/{rest}"),
]
OPEN = ["/healthz", "/readyz", "/llms.txt", "/openapi-m1.json", "/openapi.json"]
OTHERS = [
    *(f"GET {path}" for path in OPEN),
    "GET /openapi-full.json",
    "POST /auth/v1/sessions",
    "GET /auth/v1/me",
    "DELETE /auth/v1/session",
    *each("GET", SB, "/lifecycle-events /metrics-stream"),
    *each("GET PUT", ADMIN, "/orgs/{org_id}/egress-deny"),
    *each("GET POST", ADMIN, "/templates"),
    *each("GET PATCH DELETE", ADMIN, "/templates/{template_name}"),
    *build_routes(ADMIN),
    f"GET {ADMIN}/template-releases",
    f"PUT {ADMIN}/template-releases/{{release_id}}/tag",
    *each("GET PUT", ADMIN, "/warm-pools /warm-pool-policies"),
    f"DELETE {ADMIN}/warm-pools/{{pool_id}}",
    f"POST {ADMIN}/egress/ca:rotate",
    f"POST {ADMIN}/orgs/{{org_id}}/api-keys",
    f"GET {ADMIN}/orgs/{{org_id}}/api-keys",
    f"DELETE {ADMIN}/orgs/{{org_id}}/api-keys/{{key_id}}",
    f"GET {ADMIN}/nodes",
    f"GET {ADMIN}/nodes/{{node_id}}",
    *each("POST", f"{ADMIN}/nodes/{{node_id}}", ":cordon :drain :undrain :terminate"),
    f"POST {SB}/protocol-sessions",
    "POST /auth/v1/password",
    *each("GET POST", ADMIN, "/orgs /orgs/{org_id}/users /orgs/{org_id}/projects"),
    *each("GET PATCH DELETE", ADMIN, f"/orgs/{{org_id}} /users/{{user_id}} {PROJECT}"),
    *each("GET PATCH", ADMIN, f"/orgs/{{org_id}}/quota {PROJECT}/quota"),
    f"GET {ADMIN}{PROJECT}/members",
    *each("PUT DELETE", ADMIN, f"{PROJECT}/members/{{user_id}}"),
    *each("GET", ADMIN, "/sandboxes /operations /operations/{operation_id}"),
    *each("GET DELETE", ADMIN, "/sandboxes/{sandbox_id}"),
    *each("GET", ADMIN, "/audit-events /audit-events:export"),
]

# By a word that the refusal must give as its reason.
REFUSED = {
    "recovery": [f"GET {SB}/process-execution", f"POST {SB}/recovery-commands"],
    "base snapshot policies": each("GET", ADMIN, "/templates/x/base-snapshot-policy"),
    "nodes": each("GET", ADMIN, "/node-groups"),
}


def call(api, route, **options):
    """With well-formed ids that name nothing."""
    method, path = route.split()
    prefixes = {
        "sandbox_id": "sbx_",
        "operation_id": "op_",
        "session_id": "proc_",
        "snapshot_id": "snap_",
        "preview_id": "pv_",
    }
    path = path.replace("{port}", "80").replace("{digest}", "0" * 64)
    path = re.sub(r"\{(\w+)\}", lambda name: prefixes.get(name[1], "") + NO_UUID, path)
    if path.startswith("/v1/sessions/"):
        path = api.data_plane_url + path
    return api.request(method, path, **options)


def test_the_openapi_documents_list_what_is_served(stack):
    guide = stack.api.request("GET", "/llms.txt").body.decode()
    for path, routes in [
        ("/openapi-m1.json", SUPPORTED),
        ("/openapi.json", SUPPORTED + INCUBATING),
        ("/openapi-full.json", SUPPORTED + INCUBATING + OTHERS),
    ]:
        document = stack.api.request("GET", path).expect(200)
        assert document["openapi"].startswith("3.1")
        paths = document["paths"]
        assert {f"{m.upper()} {path}" for path in paths for m in paths[path]} == set(routes)
        for route in routes:
            assert re.sub(r"\w+ (.*)\{rest\}", r"* \1*", f"`{route}`") in guide


def test_each_served_route_is_there(stack):
    for route in SUPPORTED + INCUBATING + OTHERS:
        response = call(stack.api, route, token=None)
        expected = {"POST /auth/v1/sessions": 415, **{f"GET {path}": 200 for path in OPEN}}
        # A WebSocket may bring its token in its first frame, so there the handshake is missed.
        expected["GET /v1/sessions/{session_id}/attach"] = 400
        assert response.status == expected.get(route, 401), route
    for base in (stack.api_url, stack.data_plane_url):
        assert stack.api.request("GET", base + "/healthz").body == b"ok"
        assert stack.api.request("GET", base + "/readyz").body == b"ok"


def test_each_other_route_of_the_contract_is_refused_with_a_reason(stack):
    for reason, routes in REFUSED.items():
        for route in routes:
            response = call(stack.api, route)
            check = nested_error if " /v1/sessions/" in route else flat_error
            expected = (404, "not_found") if reason == "recovery" else (400, "invalid_request")
            assert check(response, *expected) == {"reason": "not_supported"}, route
            assert reason in response.body.decode().split("does not support")[1], route


def test_unknown_routes_methods_actions_and_ids(stack):
    api = stack.api
    flat_error(call(api, "GET /v1/nothing"), 404, "not_found")
    flat_error(call(api, f"GET {SB}"), 404, "not_found")
    wrong_method = call(api, "PUT /v1/sandboxes")
    flat_error(wrong_method, 405, "invalid_request")
    assert wrong_method.headers["Allow"] == "POST, GET"
    for route in [
        f"POST {SB}:delete",
        f"POST {SB}/processes/x:dance",
        f"GET /v1/sandboxes/{NO_UUID}",
        f"GET /v1/sandboxes/op_{NO_UUID}",
        "GET /v1/operations/op_1",
        f"GET {SB}/sessions/x",
        f"GET {SB}/processes/{'x' * 129}",
    ]:
        flat_error(call(api, route), 400, "invalid_request")

    token = "dpt_" + "0" * 64
    nested_error(call(api, "GET /v1/sessions/x/events", token=token), 400, "invalid_request")
    nested_error(call(api, "GET /v1/sessions/{session_id}/events", token=token), 404, "not_found")


def test_request_ids_are_echoed_only_if_they_are_safe(stack):
    def request_id(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return stack.api.request("GET", "/api/v1/templates", headers=headers).headers[
            "x-request-id"
        ]

    assert request_id(x_request_id="a.B_1:-", x_correlation_id="other") == "a.B_1:-"
    assert request_id(x_correlation_id="c" * 128) == "c" * 128
    for unsafe in ("", "a b", "<a>", "x" * 129):
        assert re.fullmatch("req_[0-9a-f-]{36}", request_id(x_request_id=unsafe))


TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def check_schema(schemas, schema, value, where):
    """As much of JSON Schema as our documents use. A field that they do not name is an error."""
    if "anyOf" in schema:
        if value is not None:
            check_schema(schemas, schema["anyOf"][0], value, where)
        return
    if "$ref" in schema:
        schema = schemas[schema["$ref"].split("/")[-1]]
    if "type" not in schema:
        assert value in schema["enum"], where
        return
    names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    assert type(value) in [TYPES.get(name, type(None)) for name in names], where
    if isinstance(value, str):
        assert re.search(schema.get("pattern", ""), value), where
        assert value in schema.get("enum", [value]), where
    elif isinstance(value, list):
        for item in value:
            check_schema(schemas, schema["items"], item, where + "[]")
    elif isinstance(value, dict) and "properties" in schema:
        assert set(schema.get("required", [])) <= set(value) <= set(schema["properties"]), where
        for key, item in value.items():
            check_schema(schemas, schema["properties"][key], item, f"{where}.{key}")


def test_every_json_response_has_its_documented_shape(stack):
    tenant = new_tenant(stack)
    api = tenant.api
    document = api.request("GET", "/openapi-full.json").expect(200)
    unchecked = {
        operation["operationId"]: (method.upper(), path, int(status), content["application/json"])
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        for status, response in operation["responses"].items()
        if status != "default" and "application/json" in (content := response.get("content", {}))
    }
    ids = {"org_id": tenant.org_id, "template_name": "seed", "port": 80}
    operator = administrator(stack)
    # It needs an outside store, and answers as create_credential does.
    assert unchecked.pop("create_credential_reference")[3] == unchecked["create_credential"][3]

    def check(name, body=None, client=api, query="", **options):
        method, path, status, content = unchecked.pop(name)
        base = api.data_plane_url if path.startswith("/v1/sessions/") else ""
        options["body"] = body if isinstance(body, bytes) else None
        options["json"] = None if isinstance(body, bytes) else body
        options["headers"] = {"Accept": "application/json"}
        value = client.request(method, base + path.format(**ids) + query, **options).expect(status)
        if status == 202 and "operation_id" in value and "operation" not in value:
            value["operation"] = api.wait(value["operation_id"])
        if status == 202 and "job_id" not in value:
            assert value.get("operation", value)["state"] == "succeeded", value
        check_schema(document["components"]["schemas"], content["schema"], value, name)
        assert not isinstance(value, dict) or value.get("data") != [], name
        return value

    check("log_in", {"email": "root@local", "password": stack.password})
    check("create_api_key", {"name": "a", "allowed_surfaces": ["native"]})
    ids["node_id"] = check("list_nodes", client=operator)["data"][0]["id"]
    # The only node cannot be terminated.
    assert unchecked.pop("terminate_node")[3] == unchecked["get_node"][3]
    try:
        for name in ("get_node", "cordon_node", "drain_node"):
            check(name, client=operator)
    finally:
        check("undrain_node", client=operator)
    made = check("create_org", {"name": f"other-{tenant.org_id}"}, operator)
    assert operator.request("DELETE", f"{ADMIN}/orgs/{made['id']}").status == 204
    check("update_org", {"name": f"renamed-{tenant.org_id}"}, operator)
    check("set_org_quota", {"vcpus": 100}, operator)
    user = {"email": f"{tenant.org_id}@example.test", "password": "a long enough password"}
    ids["user_id"] = check("create_user", user)["id"]
    check("update_user", {"role": "member"})
    ids["project_id"] = check("create_project", {"name": "a"})["id"]
    check("update_project", {"name": "b"})
    check("set_project_quota", {"sandboxes": 1})
    api.request("PUT", f"{ADMIN}{PROJECT}/members/{{user_id}}".format(**ids))
    secret = {"name": "a", "value": "b" * 16, "allowed_hosts": ["a.example.test"]}
    ids["credential_id"] = check("create_credential", secret)["credential_reference_id"]
    check("rotate_credential", {"value": "c" * 16})
    rules = [{"domain": "a.example.test", "ports": [22, "80-90"]}, {"cidr": "192.0.2.0/24"}]
    policy = {"egress": {"default_action": "deny", "allow": rules}}
    check("set_template_defaults", {"network_policy": policy, "default_auto_lifecycle": {}})
    check("create_template", {"name": "mine", "description": "Mine."})
    ids.update(template_name="mine", tag="latest")
    ids["release_id"] = check("put_template_tag", {"source": "seed"})["id"]
    ids["template_name"] = "seed"
    check("tag_release", {"tag": "v1"})
    pool = {"org_id": tenant.org_id, "template_name": "mine", "vcpu": 1, "memory_mib": 128}
    pool["enabled"] = False
    check("put_pool", {**pool, "target_ready_slots": 1}, operator)
    bounds = {"min_ready_slots": 1, "max_ready_slots": 2, "retain_releases": 1}
    check("put_pool_policy", {**pool, **bounds}, operator)
    check("list_pools", client=operator)
    check("list_pool_policies", client=operator)
    ids["sha256"] = check("upload_blob", b"a")["sha256"]
    recipe = {"recipe": {"origin": {"from_template": {"base": "no-such-template"}}}}
    check("create_build", recipe)
    ids["job_id"] = check("admin_create_build", recipe)["job_id"]
    # A stream ends with the build, which has a log by then.
    api.request("GET", "/v1/templates/seed/builds/{job_id}/logs".format(**ids), headers=SSE)
    check("set_egress_deny", {"rules": [{"domain": "b.example.test"}]})
    ids.update(check("create_sandbox", {**SEED, "idle_timeout": "1h"}))
    record_egress(stack, ids["sandbox_id"], ("dns", "b.example.test", 0), ("udp", "192.0.2.1", 7))
    check("create_process_session", {"command": ["true"]})
    check("create_terminal_session")
    check("create_file_watch_session", {"path": "/tmp"})
    check("enable_changes")
    file = {"path": "/tmp/a", "data_base64": "YQ=="}
    check("write_file", file)
    check("write_files", {"entries": [file]})
    check("upload_file", b"a", query="?path=/tmp/b")
    check("upload_tar", bytes(1024), query="?path=/tmp")
    check("rename_file", {"old_path": "/tmp/b", "new_path": "/tmp/c"})
    for name in ("make_directory", "stat_file", "list_files"):
        check(name, {"path": "/tmp"})
    check("remove_file", {"path": "/tmp/c"})
    check("list_modified")
    ids["volume_id"] = check("create_volume", {"size_mib": 16})["target_id"]
    check("make_volume_directory", {"path": "/tmp"})
    check("write_volume_file", file)
    check("write_volume_files", {"entries": [file]})
    check("upload_volume_file", b"a", query="?path=/tmp/b")
    check("upload_volume_tar", bytes(1024), query="?path=/tmp")
    check("rename_volume_file", {"old_path": "/tmp/b", "new_path": "/tmp/c"})
    for name in ("stat_volume_file", "list_volume_files", "remove_volume_file"):
        check(name, {"path": "/tmp/c" if "remove" in name else "/tmp"})
    ids["volume_snapshot_id"] = check("create_volume_snapshot")["id"]
    for name in ("get_volume", "list_volumes", "delete_volume", "get_volume_snapshot"):
        check(name)
    check("list_volume_snapshots")
    api.request("DELETE", "/v1/volume-snapshots/{volume_snapshot_id}".format(**ids))
    check("open_port")
    check("create_port_session", {"port": 80, "protocol": "http"})
    check("create_protocol_session", {"port": 80, "protocol": "cdp"})
    ids["preview_id"] = check("create_preview", {"port": 80})["id"]
    handle = check("create_command", {"command": ["sleep", "600"], "stdin": True})
    ids.update(handle)
    check("write_stdin", b"a", token=handle["attach"]["token"])
    with api.events(handle) as events:
        next(events)
    check("list_processes")
    check("signal_process", {"signal": 18})
    check("kill_process")
    attach(api, handle)
    check("check_egress", {"url": "https://a.example.test"})
    check("set_sandbox_timeout", {"timeout": "2h"})
    check("update_sandbox", {"metadata": {"a": 1}})
    check("rotate_egress_ca", client=operator)
    ids["snapshot_id"] = check("create_snapshot", {"label": "one"})["snapshot_id"]
    parent, [ids["sandbox_id"]] = ids["sandbox_id"], check("fork_sandbox")["sandbox_ids"]
    check("delete_any_sandbox")
    ids["sandbox_id"] = parent
    check("enable_snapshots_sandbox")
    check("checkpoint_sandbox")
    last = ["pause", "resume", "suspend", "get", "restore", "disable_snapshots", "wake", "start"]
    last = [f"{verb}_sandbox" for verb in (*last, "stop", "kill", "rollback", "delete")]
    for name in [name for name in unchecked if name not in ("revoke_session", *last)]:
        check(name)
    check("revoke_session")
    for name in last:
        check(name, {"snapshot_name": "one"} if name == "rollback_sandbox" else None)
    assert api.request("DELETE", f"/v1/snapshots/{ids['snapshot_id']}").status == 204
