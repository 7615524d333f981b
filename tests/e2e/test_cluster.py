"""Two nodes, each in a network namespace, with real VMs, mutual TLS and a real S3 server."""

import contextlib
import datetime
import json
import shutil
import signal
import socketserver
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from builds_support import write_files
from harness import s3
from harness.cluster import WITNESS, Cluster
from harness.origins import allow
from harness.vms import Vm, bare, metric
from harness.waiting import SLOWNESS, eventually
from test_suspend import output, text_of
from test_volumes import new_volume, rw

pytestmark = pytest.mark.slow

LEASE_S = 12 * SLOWNESS
PATIENCE_S = 180
SETTINGS = {
    "SPACE_NODE_LEASE_S": LEASE_S,
    "SPACE_WARM_POOL_SIZE": 0,
    "SPACE_DEFAULT_MEMORY_MIB": 256,
    "SPACE_API_RECONNECT_S": 600,
}

COUNTER = """
import os, sys, time
count = 0
while not os.path.exists("/dev/shm/enough"):
    count += 1
    print(count, flush=True)
    time.sleep(0.05)
print(count, file=sys.stderr)
"""

# Tells the witness that it runs, for as long as it does.
TICKER = """
import socket, sys, time
while True:
    try:
        with socket.create_connection((sys.argv[1], int(sys.argv[2])), 5) as witness:
            while True:
                witness.sendall(b"tick\\n")
                witness.recv(1) or witness.close()
                time.sleep(0.1)
    except OSError:
        time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def standing_cluster(authority):
    if not s3.WEED:
        pytest.skip("NOT TESTED ON TWO NODES: there is no weed; see tools/lib/seaweedfs.sh")
    top = Path(tempfile.mkdtemp(prefix="spaceport-test-", dir="/var/tmp"))
    top.chmod(0o711)
    (top / "s3").mkdir(0o700)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, top)
        seaweed = s3.Seaweed(top / "s3", authority.issue("localhost"), "0.0.0.0")
        cleanup.callback(seaweed.close)
        cluster = Cluster(top / "cluster", seaweed.new_bucket(), SETTINGS)
        cleanup.callback(cluster.close)
        cluster.boot()
        cluster.add_node("one")
        cluster.add_node("two")
        yield cluster


@pytest.fixture
def cluster(standing_cluster):
    """With both nodes ready and empty, before and after. What it logs shows if the test fails."""
    cluster = standing_cluster
    before = cluster.logs()
    try:
        for node in cluster.nodes:
            node.wait_ready()
        yield cluster
    finally:
        for path, text in cluster.logs().items():
            print(f"== {path}", *text[len(before.get(path, "")) :].splitlines()[-25:], sep="\n")
    for node in cluster.nodes:
        node.heal()
        node.ask("undrain")
    for sandbox in cluster.api.request("GET", "/v1/sandboxes").expect(200)["data"]:
        cluster.api.delete(sandbox["id"])
    for node in cluster.nodes:
        eventually(lambda node=node: not node.vmms() and not disks(node), PATIENCE_S)


def disks(node):
    return {path.name for path in node.pool_dir.glob("store/vms/*")}


def snapshots(node):
    found = node.pool_dir.glob("store/snapshots/*")
    return {path.name for path in found if not path.name.startswith("base-")}


@contextlib.contextmanager
def only(node):
    """Meanwhile no other node takes work."""
    others = [other for other in node.cluster.nodes if other is not node]
    for other in others:
        other.ask("cordon")
    yield
    for other in others:
        other.ask("undrain")


def create_on(node, **fields):
    with only(node):
        sandbox = node.cluster.api.create(**fields)
    assert node.cluster.node_of(sandbox) is node
    return sandbox


def await_state(api, sandbox, state):
    return eventually(lambda: (got := api.get(sandbox))["state"] == state and got, PATIENCE_S)


def lifecycle(api, sandbox, kind):
    path = f"/v1/sandboxes/{sandbox}/lifecycle-events?limit=100"
    events = api.request("GET", path).expect(200)["data"]
    return [event for event in events if event["event"]["kind"] == kind]


def instant(text):
    return datetime.datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


class Witness(socketserver.ThreadingTCPServer):
    """Notes when a guest's tick arrives from each node, which no partition prevents."""

    daemon_threads = True
    block_on_close = False

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                for _ in self.rfile:
                    self.server.ticks.append((time.time(), self.client_address[0]))
                    self.wfile.write(b".")

    def __init__(self):
        super().__init__((WITNESS, 0), self.Handler)
        self.ticks = []

    def start_ticker(self, node, **fields):
        sandbox = create_on(node, network_policy=allow(WITNESS), **fields)
        script = f'setsid python3 -c "$0" {WITNESS} {self.server_address[1]} >/dev/null 2>&1 &'
        output(node.cluster.api, sandbox, ["sh", "-c", script, TICKER])
        self.await_tick(node)
        return sandbox

    def times(self, node):
        return [when for when, address in self.ticks if address == node.address]

    def await_tick(self, node):
        count = len(self.times(node))
        eventually(lambda: len(self.times(node)) > count, PATIENCE_S)


@pytest.fixture
def witness(cluster):
    with Witness() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_sandbox_suspended_on_one_node_wakes_on_the_other(cluster):
    api, (one, two) = cluster.api, cluster.nodes
    listed = json.loads(cluster.cli("node", "ls", "--json").stdout)
    assert {(node["name"], node["state"]) for node in listed} == {
        ("one", "ready"),
        ("two", "ready"),
    }
    assert "SCHEDULING" in cluster.cli("node", "ls").stdout

    sandbox = create_on(one, volume_mounts=[rw(new_volume(api))])
    script = "echo a >/dev/shm/f; echo b >f; echo c >/data/f; setsid sleep 9999 >&- 2>&- & echo $!"
    pid = output(api, sandbox, script).strip()
    api.act(sandbox, "suspend")
    with only(two):
        api.act(sandbox, "wake")
    assert cluster.node_of(sandbox) is two
    assert output(api, sandbox, f"cat /dev/shm/f f /data/f /proc/{pid}/comm").split() == [
        *"abc",
        "sleep",
    ]

    # A checkpoint is on its node alone, until it is needed elsewhere.
    other = create_on(one)
    api.act(other, "checkpoint", {"name": "empty"})
    output(api, other, "touch f")
    with only(two):
        api.act(other, "rollback", {"snapshot_name": "empty", "auto_restart": True})
    assert cluster.node_of(other) is two
    assert output(api, other, "ls") == ""

    api.delete(other)
    api.delete(sandbox)
    eventually(lambda: len(cluster.sql("SELECT FROM captures WHERE type = 'full'")) == 0, 60)
    cluster.sql("UPDATE nodes SET sync_due_at = now()")
    eventually(
        lambda: (
            snapshots(one) | snapshots(two)
            <= {row[0] for row in cluster.sql("SELECT id FROM captures")}
        ),
        PATIENCE_S,
    )


def test_a_drain_keeps_processes_and_streams(cluster):
    api, (one, two) = cluster.api, cluster.nodes
    sandbox, paused = create_on(one), create_on(one)
    api.act(paused, "checkpoint", {"name": "local"})
    api.act(paused, "pause")
    cluster.sql(
        "UPDATE sandboxes SET deadline_action = 'delete', run_timeout_s = 9999,"
        f" deadline_at = now() + interval '2 h' WHERE id = '{bare(sandbox)}'"
    )
    deadline = api.get(sandbox)["expires_at"]

    stream = api.events(api.command(sandbox, ["python3", "-c", COUNTER]))
    events = []
    with stream, ThreadPoolExecutor(1) as thread:
        reading = thread.submit(lambda: [events.append(event) for event in stream])
        try:
            eventually(lambda: text_of(events, "stdout"), PATIENCE_S)
            drained = cluster.cli("node", "drain", "one")
            assert drained.returncode == 0, drained.stderr
            assert "2 sandboxes" in drained.stderr
            output(api, sandbox, "touch /dev/shm/enough")
        except BaseException:
            api.delete(sandbox)
            raise
        reading.result()

    kinds = [event.type for event in events]
    assert kinds.count("process_started") == kinds.count("process_exited") == 1
    assert "resync_required" not in kinds
    counted = int(text_of(events, "stderr"))
    assert text_of(events, "stdout").split() == [str(n + 1) for n in range(counted)]
    nodes = [event.data["current_node_id"] for event in events if "current_node_id" in event.data]
    assert (nodes[0], nodes[-1]) == (one.id, two.id)

    assert cluster.node_of(sandbox) is cluster.node_of(paused) is two
    await_state(api, paused, "paused")
    assert api.get(sandbox)["expires_at"] == deadline
    assert lifecycle(api, sandbox, "migrate_sandbox")[-1]["event"]["sandbox_state"] == "running"
    assert one.get()["drain_phase"] == "drained"
    assert (
        cluster.sql(
            f"SELECT 1 FROM captures WHERE node_id = '{one.id}' AND durable_at IS NULL"
            " AND state = 'ready'"
        )
        == []
    )
    eventually(lambda: not one.vmms())
    assert cluster.node_of(api.create()) is two


def test_a_node_that_drains_itself_is_told_what_cannot_move(cluster):
    api, (one, two) = cluster.api, cluster.nodes
    sandbox = create_on(one)
    vmm = Vm.of(one, sandbox).pid
    two.ask("cordon")
    refused = one.drain_itself()
    assert refused.returncode == 1, refused
    assert f"{sandbox}: it cannot move" in refused.stdout
    assert one.get()["drain_phase"] == "blocked"
    assert one.get()["drain"]["problems"][0]["sandbox_id"] == sandbox
    assert Vm.of(one, sandbox).pid == vmm

    forced = one.drain_itself("--force")
    assert forced.returncode == 0, forced
    assert api.get(sandbox)["saved_state"]["durable"]

    # A node's own drain ends when it starts again, and an operator's cordon does not.
    for node in cluster.nodes:
        node.stop("vm-manager")
        node.start("vm-manager")
        node.wait_ready()
    assert two.drain_itself("--undo").returncode == 0
    assert [node.get()["scheduling_status"] for node in cluster.nodes] == ["active", "cordoned"]
    api.act(sandbox, "wake")


def test_a_move_that_fails_leaves_the_sandbox_running_where_it_was(cluster):
    api, (one, two) = cluster.api, cluster.nodes
    sandbox = create_on(one)
    output(api, sandbox, "echo kept >/dev/shm/f")
    two.stop("store")
    try:
        one.ask("drain")
        [problem] = eventually(lambda: one.get()["drain"]["problems"], PATIENCE_S)
        one.ask("cordon")
    finally:
        two.start("store")
    assert problem["sandbox_id"] == sandbox
    assert cluster.node_of(sandbox) is one
    assert output(api, sandbox, "cat /dev/shm/f") == "kept\n"


@pytest.mark.parametrize("fate", ["cut off", "without vm-manager"])
def test_a_sandbox_never_runs_in_two_places(cluster, witness, fate):
    api, (one, two) = cluster.api, cluster.nodes
    sandbox = witness.start_ticker(one)
    output(api, sandbox, "echo saved >f")
    snapshot_id = api.snapshot(sandbox, durable=True)
    output(api, sandbox, "echo unsaved >f; sync")
    unsaved = create_on(one)
    output(api, unsaved, "echo rescued >f; sync")
    old_vm = Vm.of(one, sandbox)

    if fate == "cut off":
        one.cut_off()
    else:
        one.stop("vm-manager", signal.SIGKILL)
    try:
        witness.await_tick(one)
        witness.await_tick(two)
        assert one.get()["state"] == "lost"
        assert set(one.vmms().values()) == {"T"}

        recovery = await_state(api, sandbox, "running")["last_recovery"]
        assert (recovery["outcome"], recovery["node_id"]) == ("recovered", one.id)
        taken = api.request("GET", f"/v1/snapshots/{snapshot_id}").expect(200)
        assert taken["created_at"] <= recovery["lost_from"] <= taken["durable_at"]
        assert max(witness.times(one)) < instant(recovery["lost_until"]) + 2 * SLOWNESS
        assert lifecycle(api, sandbox, "recover_sandbox")[0]["event"]["recovery"] == recovery
        assert output(api, sandbox, "cat f") == "saved\n"

        failed = await_state(api, unsaved, "failed")
        assert "no durable snapshot" in failed["failure_reason"]
        assert failed["last_recovery"]["outcome"] == "failed"
    finally:
        one.heal()
        if fate != "cut off":
            one.start("vm-manager")

    one.wait_ready()
    eventually(lambda: not one.vmms() and old_vm.id not in disks(one), PATIENCE_S)
    witness.await_tick(two)
    assert max(witness.times(one)) < min(witness.times(two))

    # The node has come back with the disk that had no snapshot.
    api.act(unsaved, "stop")
    with only(one):
        api.act(unsaved, "start")
    assert output(api, unsaved, "cat f") == "rescued\n"


def test_a_lost_node_cannot_change_a_volume(cluster):
    api, (one, _) = cluster.api, cluster.nodes
    volume = new_volume(api)
    writer = create_on(one, volume_mounts=[rw(volume)])
    output(api, writer, "echo first >/data/f")
    api.snapshot(writer, durable=True)
    output(api, writer, "echo second >/data/f")
    api.request("POST", f"/v1/volumes/{volume}/snapshots", {}).expect(201)
    eventually(lambda: not cluster.sql("SELECT 1 FROM pending_uploads"), PATIENCE_S)
    output(api, writer, "echo lost >/data/f; sync")

    one.cut_off()
    recovery = eventually(lambda: api.get(writer).get("last_recovery"), PATIENCE_S)
    assert (recovery["outcome"], recovery["keeps_memory"]) == ("recovered", False)
    await_state(api, writer, "running")
    assert output(api, writer, "cat /data/f; echo third >/data/f") == "second\n"
    one.heal()
    one.wait_ready()
    eventually(lambda: not one.vmms() and not disks(one), PATIENCE_S)
    api.delete(writer)
    reader = create_on(one, volume_mounts=[rw(volume)])
    assert output(api, reader, "cat /data/f") == "third\n"


@pytest.mark.parametrize("part", ["scheduler", "postgres"])
def test_an_outage_of_the_control_plane_only_pauses_sandboxes(cluster, witness, part):
    api, (one, _) = cluster.api, cluster.nodes
    sandbox = witness.start_ticker(one)
    epochs = cluster.sql("SELECT epoch FROM nodes ORDER BY id")
    vmm = Vm.of(one, sandbox).pid
    cluster.stop(part)
    try:
        eventually(lambda: one.vmms() == {vmm: "T"}, PATIENCE_S)
        time.sleep(LEASE_S)
    finally:
        cluster.start_postgres() if part == "postgres" else cluster.start(part)
    witness.await_tick(one)
    for node in cluster.nodes:
        node.wait_ready()
    assert output(api, sandbox, "echo on") == "on\n"
    assert Vm.of(one, sandbox).pid == vmm
    assert "last_recovery" not in api.get(sandbox)
    assert cluster.sql("SELECT epoch FROM nodes ORDER BY id") == epochs


def test_a_template_built_on_one_node_runs_on_the_other(cluster, tmp_path):
    api, (one, two) = cluster.api, cluster.nodes
    write_files(tmp_path, {"Dockerfile": "FROM seed\nCOPY f /f\n", "f": "built\n"})
    with only(one):
        built = cluster.cli("template", "build", "-m", "256M", "-t", "app", tmp_path)
    assert built.returncode == 0, built.stderr
    assert output(api, create_on(two, template="app"), "cat /f") == "built\n"


def test_a_terminated_node_is_lost(cluster):
    extra = cluster.add_node("three")
    eventually(extra.get, PATIENCE_S)
    lost = metric(cluster, "scheduler", "space_nodes_lost_total")
    assert cluster.cli("node", "terminate", "three").returncode == 0
    eventually(lambda: extra.get()["state"] == "lost", PATIENCE_S)
    eventually(lambda: metric(cluster, "scheduler", "space_nodes_lost_total") == lost + 1)
    cluster.nodes.remove(extra)
    extra.close()
