"""Placement, pools and replicas: two of each service of the control plane, and simulated nodes."""

import contextlib
import shutil
import tempfile
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from benchmarks import control_plane
from benchmarks.control_plane import simulated_node

from api_support import follow
from harness import Api, eventually, rpc
from harness.stack import BUILD_DIR, SANITIZER_REPORT

COLD = {"resources": {"memory_mib": 256}}


class Cluster:
    def __init__(self, plane, nodes, **scheduler_settings):
        self.plane = plane
        self.ids = {node["name"]: node["id"] for node in nodes}
        self.brokers = [plane.start("broker") for _ in range(2)]
        self.schedulers = [plane.start("scheduler", **scheduler_settings) for _ in range(2)]
        apis = [plane.start("api") for _ in range(2)]
        for api in apis:
            plane.log_in(api)
        self.admin = Api(apis[0].url, "", plane.token)
        key = {"name": "test", "allowed_surfaces": ["native", "ecw"]}
        made = self.admin.request("POST", f"/admin/api/v1/orgs/{plane.org_id}/api-keys", key)
        self.api, self.other_api = (Api(api.url, "", made.json["secret"]) for api in apis)
        self.nodes = plane.start_nodes(nodes)
        plane.wait_for_nodes(len(nodes))

    def node_of(self, sandbox):
        query = "SELECT n.name FROM nodes n JOIN sandboxes s ON n.id = node_id WHERE s.id = '{}'"
        return self.plane.sql(query.format(sandbox[-36:]))[0][0]

    def open_only(self, *names):
        self.plane.sql(
            "UPDATE nodes SET scheduling_status ="
            f" CASE WHEN name = ANY ('{{{','.join(names)}}}') THEN 'active' ELSE 'cordoned' END"
        )

    def open_for_all(self, *names):
        """Also waits until both schedulers know. Their number must differ from that before."""
        self.open_only(*names)
        for scheduler in self.schedulers:
            eventually(lambda s=scheduler: s.metric("space_nodes_taking_work") == len(names))

    def total(self, series):
        return sum(scheduler.metric(series) for scheduler in self.schedulers)


@contextlib.contextmanager
def cluster_of(nodes, **scheduler_settings):
    parent = Path(tempfile.mkdtemp(prefix="spaceport-test-", dir="/var/tmp"))
    parent.chmod(0o711)
    try:
        with control_plane.running(BUILD_DIR, parent / "plane") as plane:
            yield Cluster(plane, nodes, **scheduler_settings)
        for service in plane.services:
            assert not SANITIZER_REPORT.search(service.log_path.read_text()), service.name
    finally:
        shutil.rmtree(parent)


@pytest.fixture(scope="module")
def cluster():
    nodes = [
        simulated_node("a"),
        simulated_node("b"),
        simulated_node("other-cpu", cpu_model="Another CPU"),
        simulated_node("emulator", runtime="qemu-emulated"),
        simulated_node("full", disk_full=True, memory_mib=1 << 30),
        simulated_node("tiny", memory_mib=128),
    ]
    with cluster_of(nodes, SPACE_WARM_POOL_SIZE=0) as running:
        yield running


def test_an_event_caused_through_one_api_reaches_a_reader_on_another(cluster):
    cluster.open_only("a")
    sandbox = cluster.api.create()
    with follow(cluster.other_api, f"/v1/sandboxes/{sandbox}/lifecycle-events") as stream:
        assert [next(stream).type for _ in range(3)][-1] == "operation.completed"
        for verb, state in (("pause", "paused"), ("resume", "running")):
            operation = cluster.api.act(sandbox, verb)
            seen = [next(stream).data for _ in range(3)]
            assert {event["operation_id"] for event in seen} == {operation["id"]}
            assert seen[-1]["event"]["sandbox_state"] == state


def test_a_node_that_refuses_leads_to_another_and_the_last_refusal_stands(cluster):
    cluster.open_only("full", "tiny")
    refused = cluster.api.finish(cluster.api.request("POST", "/v1/sandboxes", {"template": "seed"}))
    assert refused["state"] == "failed" and " is full" in str(refused)
    assert cluster.nodes.metric('simulated_creates_total{result="refused"}') == 2

    cluster.open_only("full", "tiny", "a")
    assert {cluster.node_of(cluster.api.create(**COLD)) for _ in range(4)} == {"a"}


@pytest.mark.slow
def test_a_sandbox_wakes_where_it_was_or_else_on_a_like_cpu(cluster):
    cluster.open_only("a")
    sandbox = cluster.api.create()
    cluster.api.act(sandbox, "suspend", {"durable": True})
    cluster.open_for_all("b", "other-cpu", "emulator")
    for _ in range(3):
        cluster.api.act(sandbox, "wake")
        assert cluster.node_of(sandbox) == "b"
        cluster.api.act(sandbox, "suspend", {"durable": True})
        cluster.open_for_all("a", "b", "other-cpu", "emulator")

    cluster.open_only("other-cpu", "emulator")
    wake = cluster.api.submit(sandbox, "wake").expect(202)["operation_id"]
    waiting = "waiting for a node that can restore its memory"
    eventually(lambda: waiting in str(cluster.api.request("GET", f"/v1/operations/{wake}").json))
    cluster.open_only("a", "other-cpu", "emulator")
    assert cluster.api.wait(wake)["state"] == "succeeded"
    assert cluster.node_of(sandbox) == "a"


@pytest.mark.slow
def test_an_emulating_node_is_used_only_for_want_of_another(cluster):
    cluster.open_for_all()
    cluster.open_for_all("a", "emulator")
    assert {cluster.node_of(cluster.api.create(**COLD)) for _ in range(6)} == {"a"}
    cluster.open_only("emulator")
    assert cluster.api.get(cluster.api.create())["runtime"] == "qemu-emulated"


def test_one_scheduler_leads_and_both_work(cluster):
    cluster.open_only("a", "b")
    before = [s.metric("space_operation_seconds_count") for s in cluster.schedulers]
    for _ in range(6):
        cluster.api.create()
    for scheduler, count in zip(cluster.schedulers, before, strict=True):
        assert scheduler.metric("space_operation_seconds_count") > count
    eventually(lambda: cluster.total("space_scheduler_leads") == 1)


def test_lists_find_the_same_by_every_filter(cluster):
    cluster.open_only("a")
    run = uuid.uuid4().hex
    values = {"text": "7", "number": 7, "other": 70, "flag": True}
    made = {
        name: cluster.api.create(
            name=name, metadata={"run": run, "name": name, "a": value, "b": 1, "c": 2, "d": 3}
        )
        for name, value in values.items()
    }

    def listed(query):
        found = cluster.api.request("GET", f"/v1/sandboxes?metadata.run={run}&{query}").expect(200)
        return [sandbox["id"] for sandbox in found["data"]]

    assert listed("metadata.a=7") == [made["number"], made["text"]]
    assert listed("metadata.a=true&template=seed&state=running") == [made["flag"]]
    assert listed("metadata.a=70&metadata.b=1&metadata.c=2&metadata.d=3") == [made["other"]]
    assert listed("metadata.a=70&metadata.b=1&metadata.c=2&metadata.d=4") == []
    assert listed("metadata.a=07") == listed("template=seed:v2") == []

    for order, names in (("asc", list(values)), ("desc", list(reversed(values)))):
        path = f"/v2/sandboxes?metadata=run%3D{run}&limit=1&order={order}"
        headers, cursor = {"X-API-Key": cluster.api.token}, ""
        for name in names:
            page = cluster.api.request("GET", path + cursor, headers=headers, token=None)
            assert [box["metadata"]["name"] for box in page.expect(200)] == [name]
            cursor = f"&nextToken={page.headers['X-Next-Token']}"
        assert "X-Next-Token" not in page.headers


@pytest.mark.slow
def test_a_pool_follows_demand_and_leaves_a_cordoned_node():
    with cluster_of([simulated_node(name) for name in "abcde"], SPACE_WARM_POOL_SIZE=0) as cluster:

        def warm():
            rows = cluster.plane.sql("SELECT name, warm_count FROM nodes WHERE warm_count > 0")
            return {name: int(count) for name, count in rows}

        policy = {"template_name": "seed", "vcpu": 2, "memory_mib": 1024, "retain_releases": 1}
        policy |= {"min_ready_slots": 1, "max_ready_slots": 6, "max_warming_slots": 2}
        cluster.admin.request("PUT", "/admin/api/v1/warm-pool-policies", policy).expect(200)
        [home] = eventually(warm)

        def finds_it_warm():
            before = cluster.nodes.metric('simulated_creates_total{result="warm"}')
            cluster.api.create(resources={"vcpu": 2, "memory_mib": 1024})
            return cluster.nodes.metric('simulated_creates_total{result="warm"}') > before

        eventually(
            lambda: finds_it_warm() and cluster.total('space_placements_total{reason="warm"}')
        )
        for _ in range(6):
            finds_it_warm()
        eventually(lambda: list(warm().values()) == [3, 3] and home in warm())
        ready = "SELECT sum(ready) FROM warm_pools"
        eventually(lambda: cluster.plane.sql(ready) == [["6"]])

        cluster.open_only(*(set("abcde") - {home}))
        eventually(lambda: len(warm()) == 2 and home not in warm())


@pytest.mark.slow
def test_killing_one_of_two_schedulers_loses_nothing_and_doubles_nothing():
    nodes = [simulated_node(name, create_ms=3000) for name in "abcdef"]
    with cluster_of(nodes) as cluster:
        # The nodes report to the first. Have the second lead, since its chores must move too.
        survivor, victim = cluster.schedulers

        def victim_leads():
            if victim.metric("space_scheduler_leads"):
                return True
            cluster.plane.sql("UPDATE chore_lease SET holder = gen_random_uuid(), until = now()")
            return False

        eventually(victim_leads, 120)
        with ThreadPoolExecutor(30) as clients:
            futures = [clients.submit(cluster.api.create) for _ in range(30)]
            eventually(lambda: cluster.nodes.metric("simulated_vms") == 30)
            victim.kill()
            sandboxes = [future.result() for future in futures]

        assert cluster.nodes.metric('simulated_creates_total{result="repeated"}') > 0
        assert cluster.nodes.metric("simulated_vms") == 30
        placed = Counter(map(cluster.node_of, sandboxes))
        query = "SELECT name, sandbox_count FROM nodes WHERE sandbox_count > 0"
        eventually(lambda: {name: int(n) for name, n in cluster.plane.sql(query)} == placed)
        eventually(lambda: survivor.metric("space_scheduler_leads"))

        cluster.plane.sql(
            "UPDATE sandboxes SET lifecycle = jsonb_set(lifecycle, '{stages,0,after_s}', '1')"
        )
        eventually(lambda: cluster.nodes.metric("simulated_vms") == 0)
        fired = "SELECT count(*) FROM operations WHERE origin = 'idle'"
        assert cluster.plane.sql(fired) == [["30"]]


@pytest.mark.slow
def test_killing_one_of_two_brokers_loses_nothing():
    with cluster_of([simulated_node("a")]) as cluster:
        sandbox = cluster.api.create()[-36:]

        def call(broker, method, request_type, request):
            socket = Path(broker.settings["SPACE_BROKER_ADDRESS"].removeprefix("unix:"))
            return rpc.call(socket, f"broker.Broker/{method}", request_type, request)[0]

        first, second = cluster.brokers
        trust = call(first, "GetTrust", "common.Empty", "")
        assert call(second, "GetTrust", "common.Empty", "") == trust
        rotated = call(first, "Rotate", "broker.RotateRequest", f'id: "{uuid.uuid4()}"')
        secret = {"name": "key", "value": "open-sesame", "allowed_hosts": ["example.test"]}
        cluster.admin.request("POST", "/v1/credentials", secret).expect(201)
        event = (
            f'events {{ sandbox_id: "{sandbox}" protocol: "tcp" host: "example.test" count: 1 }}'
        )
        batch = f'batch_id: "{uuid.uuid4()}" {event}'
        call(first, "RecordEvents", "broker.EventList", batch)
        first.kill()

        # As a gateway does that has had no answer.
        call(second, "RecordEvents", "broker.EventList", batch)
        assert cluster.plane.sql("SELECT count(*) FROM egress_events") == [["1"]]
        assert call(second, "GetTrust", "common.Empty", "") == rotated != trust
        use = f'sandbox_id: "{sandbox}" host: "example.test" port: 443 secrets {{ name: "key" }}'
        request = f"use {{ {use} }}"
        assert b"open-sesame" in call(second, "UseSecrets", "broker.UseRequest", request)
