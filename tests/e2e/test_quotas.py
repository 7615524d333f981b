"""Quotas are exact, whatever comes at once; and an organization's request rate is limited."""

import contextlib
import os
import random
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from api_support import SEED, administrator, flat_error, new_tenant, replica
from harness.api import Api
from tenancy_support import new_key, new_project, new_user, org_path


@pytest.fixture(scope="module")
def operator(stack):
    return administrator(stack)


@pytest.fixture(scope="module")
def replicas(stack, tmp_path_factory):
    """Two api processes that answer without waiting for the operation."""
    logs = tmp_path_factory.mktemp("replicas")
    with replica(stack, logs, api_hold_ms=0) as one, replica(stack, logs, api_hold_ms=0) as other:
        yield one, other


def set_quota(operator, tenant, **limits):
    return operator.request("PATCH", f"{org_path(tenant)}/quota", limits).expect(200)


def usage(api):
    return api.request("GET", "/v1/quota").expect(200)["usage"]


def at_once(replicas, token, requests):
    """Sends (method, path, body) over both replicas. Gives each one's response, or None if it was
    refused over a quota."""

    def send(index):
        api = Api(replicas[index % 2].url, "", token)
        response = api.request(*requests[index])
        if response.status == 202:
            return response
        flat_error(response, 429, "quota_exceeded")
        assert "Retry-After" not in response.headers
        return None

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(send, range(len(requests))))


def test_concurrent_creates_and_forks_stop_at_the_quota(operator, replicas, tenant):
    api = tenant.api
    parent = api.create()
    set_quota(operator, tenant, vcpus=4)
    requests = [("POST", "/v1/sandboxes", SEED), ("POST", f"/v1/sandboxes/{parent}:fork", {})] * 8
    requests[2], requests[3] = requests[3], requests[2]
    accepted = [response for response in at_once(replicas, api.token, requests) if response]
    assert [api.finish(response)["state"] for response in accepted] == ["succeeded"] * 3
    sandboxes = api.request("GET", "/v1/sandboxes").expect(200)["data"]
    assert [sandbox["state"] for sandbox in sandboxes] == ["running"] * 4

    # A suspended sandbox keeps its share, so that no wake is refused. A stopped one does not.
    api.act(parent, "suspend")
    assert usage(api)["vcpus"] == 4
    api.act(parent, "kill")
    assert usage(api)["vcpus"] == 3
    api.create()
    refusal = api.submit(parent, "start")
    flat_error(refusal, 429, "quota_exceeded")
    assert "quota of 4 vCPUs: 4 in use, 1 more needed" in refusal.json["message"]

    # Being over a lowered quota stops nothing that takes no more.
    set_quota(operator, tenant, vcpus=1, sandboxes=1)
    api.act(sandboxes[0]["id"], "kill")
    assert set_quota(operator, tenant, vcpus=None)["quota"]["vcpus"] is None


def test_a_rollback_to_anothers_snapshot_minds_projects_and_quotas(stack, operator, tenant):
    api, red = tenant.api, new_key(stack, tenant, project_id=new_project(tenant, "red"))
    large = red.create(resources={"vcpu": 2})
    target = {"snapshot_name": red.snapshot(large)}
    red.delete(large)

    member, outside = new_user(stack, tenant.org_id), api.create(resources={"vcpu": 2})
    assert member.attempt(outside, "rollback", target)["terminal_error_code"] == "not_found"
    api.delete(outside)

    small = red.create()
    set_quota(operator, tenant, vcpus=1)
    flat_error(red.submit(small, "rollback", target), 429, "quota_exceeded")
    set_quota(operator, tenant, vcpus=2)
    red.act(small, "rollback", target)
    assert usage(api)["vcpus"] == 2


@contextlib.contextmanager
def standing_still(stack, tenant):
    """No operation runs, so what is accepted keeps all that it has reserved, and costs no VM."""
    scheduler = stack.pid("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        yield
    finally:
        try:
            stack.sql(
                f"DELETE FROM snapshots WHERE org_id = '{tenant.org_id}';"
                f"DELETE FROM sandboxes WHERE org_id = '{tenant.org_id}'"
            )
        finally:
            os.kill(scheduler, signal.SIGCONT)


def insert_sandboxes(stack, tenant, project, states):
    ids = [str(uuid.uuid4()) for _ in states]
    rows = (
        f"('{id}', '{tenant.org_id}', '{project}', '{state}', 'seed', 1, 100, 1000, NULL)"
        for id, state in zip(ids, states, strict=True)
    )
    stack.sql(
        "INSERT INTO sandboxes (id, org_id, project_id, state, template, vcpus, memory_mib,"
        f" disk_mib, idle_check_at) VALUES {', '.join(rows)}"
    )
    return [f"/v1/sandboxes/sbx_{id}" for id in ids]


def amounts(sandboxes=0, vcpus=0, memory_mib=0, storage_mib=0, snapshots=0):
    return dict(locals())


def random_request(rng, state, path):
    """A request about a sandbox of 1 vCPU, 100 MiB and a disk of 1000, and what it should cost."""
    size = {"vcpu": 2, "memory_mib": 128, "disk_mib": 500}
    choices = [(("POST", "/v1/sandboxes", {**SEED, "resources": size}), amounts(1, 2, 128, 500))]
    if state == "failed":
        choices += [(("POST", f"{path}:stop", None), amounts(1, 0, 0, 1000))] * 2
    else:
        choices += [
            (("POST", f"{path}:fork", {"count": 2}), amounts(2, 2, 200, 2000)),
            (("POST", f"{path}/snapshots", {}), amounts(0, 0, 0, 1100, 1)),
            (("POST", f"{path}:checkpoint", {}), amounts(0, 0, 0, 1100)),
        ]
    if state == "stopped":
        choices += [
            (("POST", f"{path}:start", None), amounts(0, 1, 100)),
            (("POST", f"{path}:rollback", {"snapshot_name": "@last"}), amounts(0, 1, 100)),
        ]
    if state == "suspended":
        resize = {"resources": {"vcpu": 3, "memory_mib": 200}}
        choices += [(("PATCH", path, resize), amounts(0, 2, 100))]
    return rng.choice(choices)


def slow(*seeds):
    return [pytest.param(seed, marks=pytest.mark.slow) for seed in seeds]


@pytest.mark.parametrize("seed", [0, 6, 2, 8, 4, *slow(5, 1, 7, 3, 9)])
def test_each_quota_admits_exactly_what_fits(stack, operator, replicas, seed):
    rng = random.Random(seed)
    kind = list(amounts())[seed % 5]
    tenant = new_tenant(stack)
    project = new_project(tenant, "red")
    key = new_key(stack, tenant, project_id=project)
    states = [rng.choice(["stopped", "stopped", "suspended", "failed"]) for _ in range(32)]
    with standing_still(stack, tenant):
        paths = insert_sandboxes(stack, tenant, project, states)
        requests, costs = zip(*map(random_request, [rng] * 32, states, paths), strict=True)
        before = usage(key)
        limit = before[kind] + sum(cost[kind] for cost in costs) // 2
        if seed < 5:
            set_quota(operator, tenant, **{kind: limit})
        else:
            path = f"{org_path(tenant)}/projects/{project}/quota"
            tenant.api.request("PATCH", path, {kind: limit}).expect(200)

        results = list(zip(at_once(replicas, key.token, requests), costs, strict=True))
        after = usage(key)
        assert after == usage(tenant.api)
    assert after == {
        name: before[name] + sum(cost[name] for response, cost in results if response)
        for name in before
    }
    refused = [cost[kind] for response, cost in results if not response]
    assert after[kind] <= limit < after[kind] + min(refused)


def test_a_flood_slows_only_its_own_organization(stack, operator):
    tenant, bystander = new_tenant(stack), new_tenant(stack)
    key = new_key(stack, tenant)
    set_quota(operator, tenant, requests_per_second=1)
    start = time.monotonic()
    responses = [key.request("GET", "/v1/sandboxes") for _ in range(30)]
    refusals = [response for response in responses if response.status != 200]
    assert 1 <= len(responses) - len(refusals) <= 1 + time.monotonic() - start
    assert flat_error(refusals[0], 429, "rate_limited") == {"reason": "request_rate"}
    assert refusals[0].headers["Retry-After"] == "1"

    bystander.api.request("GET", "/v1/sandboxes").expect(200)
    assert tenant.api.request("DELETE", f"{org_path(tenant)}/api-keys/{key.key_id}").status == 204
