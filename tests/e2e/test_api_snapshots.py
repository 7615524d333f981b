"""Snapshots and forks as a client meets them: ids, lists, quotas, and whose they are."""

from concurrent.futures import ThreadPoolExecutor

from api_support import MISSING, NO_UUID, flat_error, replica, tenant_with_cleanup


def listed(api, path):
    return [item["id"] for item in api.request("GET", path).expect(200)["data"]]


def test_a_snapshot_outlives_its_sandbox_and_seeds_new_ones(tenant):
    api = tenant.api
    source = api.create(env={"FROM": "source"})
    base = f"/v1/sandboxes/{source}"
    api.run(source, "echo kept >/dev/shm/note")
    first = api.submit(source, "snapshot", {"label": "one"}, key="k")
    one = api.finish(first)["result"]["snapshot_id"]
    replayed = api.submit(source, "snapshot", {"label": "one", "durable": False}, key="k")
    assert first.json["snapshot_id"] == replayed.expect(202)["snapshot_id"] == one
    two = api.snapshot(source)
    checkpoint = api.act(source, "checkpoint")["result"]["snapshot_id"]

    assert listed(api, f"{base}/snapshots") == listed(api, "/v1/snapshots") == [two, one]
    assert listed(api, f"{base}/snapshots?kind=checkpoint") == [checkpoint]
    assert listed(api, "/v1/snapshots?label=one") == [one]
    assert listed(api, f"/v1/snapshots?sandbox_id=sbx_{NO_UUID}") == []
    cursor = api.request("GET", "/v1/snapshots?limit=1").expect(200)["next_cursor"]
    assert listed(api, f"/v1/snapshots?cursor={cursor}") == [one]
    shown = api.request("GET", f"{base}/snapshots/{one}").expect(200)
    assert (shown["state"], shown["snapshot_type"], shown["label"]) == ("ready", "full", "one")
    assert shown["resources"] == api.get(source)["resources"] and shown["size_bytes"] > 0

    def refusal(status, code, **body):
        return flat_error(api.request("POST", "/v1/sandboxes", body), status, code)

    assert refusal(412, "failed_precondition", snapshot_id=checkpoint) == {
        "reason": "snapshot_is_checkpoint"
    }
    for resources in ({"memory_mib": 256}, {"disk_mib": 9000}):
        details = refusal(400, "invalid_request", snapshot_id=one, resources=resources)
        assert details == {"reason": "snapshot_size"}

    api.delete(source)
    flat_error(api.request("GET", f"{base}/snapshots"), 404, "not_found")
    assert listed(api, f"/v1/snapshots?sandbox_id={source}") == [two, one]
    copy = api.create(snapshot_id=one)
    assert api.request("DELETE", f"/v1/snapshots/{one}").status == 204
    assert api.run(copy, "echo $FROM; cat /dev/shm/note").stdout == b"source\nkept\n"
    assert api.get(copy)["template"] == "seed"
    flat_error(api.request("GET", f"/v1/sandboxes/{copy}/snapshots/{two}"), 404, "not_found")
    flat_error(api.request("GET", f"/v1/snapshots/{one}"), 404, "not_found")
    refusal(404, "not_found", snapshot_id=one)


def test_another_organization_can_neither_see_nor_use_nor_change_them(stack, tenant):
    sandbox = tenant.api.create(network_policy={"egress": {"default_action": "deny"}})
    snapshot, base = tenant.api.snapshot(sandbox), f"/v1/sandboxes/{sandbox}"
    with tenant_with_cleanup(stack) as other:
        api = other.api
        assert listed(api, f"/v1/snapshots?sandbox_id={sandbox}") == []
        for method, path, body in [
            ("GET", f"/v1/snapshots/{snapshot}", None),
            ("DELETE", f"/v1/snapshots/{snapshot}", None),
            ("POST", "/v1/sandboxes", {"snapshot_id": snapshot}),
            ("PATCH", base, {"metadata": {}}),
            ("POST", f"{base}:set_timeout", {"timeout": "1s"}),
            ("POST", f"{base}/egress-check", {"url": "https://example.test"}),
            *(("POST", base + rest, None) for rest in (":pause", ":fork", "/snapshots")),
            ("POST", f"{base}/processes/x:attach", None),
            *(("GET", f"{base}/{rest}", None) for rest in ("snapshots", "stats", "metrics-stream")),
            *(("GET", f"{base}/egress-{rest}", None) for rest in ("events", "suggestion")),
            ("GET", f"{base}/network-policy", None),
        ]:
            flat_error(api.request(method, path, body), 404, "not_found")
        stolen = api.attempt(api.create(), "rollback", {"snapshot_name": snapshot})
        assert stolen["terminal_error_code"] == "not_found"
    assert listed(tenant.api, "/v1/snapshots") == [snapshot]


def test_a_fork_is_all_or_nothing_within_the_quota_and_can_be_replayed(stack, tenant, tmp_path):
    parent = tenant.api.create(name="p", env={"A": "b"}, metadata={"m": 1}, idle_timeout="2h")
    with replica(stack, tmp_path, sandbox_quota=4, snapshot_quota=1, api_hold_ms=0) as api:
        api.token = tenant.api.token

        def fork(key):
            return api.submit(parent, "fork", {"count": 2}, key=key)

        with ThreadPoolExecutor(4) as pool:
            responses = dict(zip("abcd", pool.map(fork, "abcd"), strict=True))
        [key] = [key for key, response in responses.items() if response.status == 202]
        accepted = responses.pop(key)
        for response in responses.values():
            flat_error(response, 429, "quota_exceeded")
        children = accepted.json["sandbox_ids"]
        # A command for a child that is still being made waits for it.
        handle = api.command(children[0], ["sh", "-c", "test $A = b"])
        results = [{"sandbox_id": child} for child in children]
        assert api.finish(accepted)["result"] == {"type": "fork", "results": results}
        with api.events(handle) as events:
            assert list(events)[-2].data["exit_code"] == 0
        assert fork(key).expect(202) == accepted.json
        assert sorted(listed(api, "/v1/sandboxes")) == [parent, *children]
        child = api.get(children[1])
        assert (child["parent_id"], child["name"], child["metadata"]) == (parent, None, {"m": 1})
        assert child["idle_timeout"] == "7200s"
        missing = api.request("POST", f"/v1/sandboxes/{children[1]}/processes/proc_none:attach")
        flat_error(missing, 404, "not_found")

        snapshot = api.snapshot(parent)
        flat_error(api.submit(parent, "snapshot"), 429, "quota_exceeded")
        api.request("DELETE", f"/v1/snapshots/{snapshot}")
        api.snapshot(parent)


def test_a_fork_or_snapshot_that_fails_leaves_nothing_that_counts(tenant):
    api = tenant.api
    failed = api.finish(api.request("POST", "/v1/sandboxes", MISSING))["target_id"]
    assert api.attempt(failed, "fork", {"count": 3})["terminal_error_code"] == "conflict"
    assert listed(api, "/v1/sandboxes?state=creating,running") == []
    accepted = api.submit(failed, "snapshot")
    assert api.finish(accepted)["state"] == "failed"
    snapshot = api.request("GET", f"/v1/snapshots/{accepted.json['snapshot_id']}").expect(200)
    assert snapshot["state"] == "failed" and "failed" in snapshot["failure_reason"]
    response = api.request("POST", "/v1/sandboxes", {"snapshot_id": snapshot["id"]})
    assert flat_error(response, 412, "failed_precondition") == {"reason": "snapshot_not_ready"}
    for body in ("[3]", '{"count":', '{"count":"2"}'):
        flat_error(
            api.request("POST", f"/v1/sandboxes/{failed}:fork", body=body), 400, "invalid_request"
        )
