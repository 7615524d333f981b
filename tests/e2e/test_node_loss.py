"""Losses of nodes at awkward moments, which are set up in the database. The nodes are simulated."""

import time
import uuid

import pytest
from benchmarks.control_plane import simulated_node

from harness import eventually
from test_replicas import cluster_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def standing_cluster():
    with cluster_of([simulated_node(name) for name in "ab"], SPACE_WARM_POOL_SIZE=0) as running:
        yield running


@pytest.fixture
def cluster(standing_cluster):
    """A node that has been lost comes back at its next heartbeat."""
    standing_cluster.plane.wait_for_nodes(2)
    standing_cluster.open_only("a")
    return standing_cluster


def loss_of(name):
    return f"""SELECT lose_node(id, last_heartbeat)
               FROM (SELECT * FROM nodes WHERE name = '{name}' FOR NO KEY UPDATE) n;"""


def local_capture(sandbox, capture):
    """Its upload is put off."""
    return f"""INSERT INTO captures (id, type, node_id, vcpus, memory_mib, size_bytes, held_until)
               SELECT '{capture}', 'full', node_id, vcpus, memory_mib, 1, now() + interval '1 h'
               FROM sandboxes WHERE id = '{sandbox[-36:]}';"""


def half_a_move(sandbox, operation):
    """It has been suspended, and has yet to arrive."""
    return f"""INSERT INTO operations (id, org_id, sandbox_id, verb, next_verb, origin, args,
                                       from_state, attempts, started_at)
               SELECT '{operation}', org_id, id, 'migrate', 'arrive', 'drain',
                      jsonb_build_object('from', node_id), 'suspended', 1, now()
               FROM sandboxes WHERE id = '{sandbox[-36:]}';
               UPDATE sandboxes SET state = 'restoring', parked_from = 'running'
               WHERE id = '{sandbox[-36:]}';"""


def column(cluster, table, row, expression):
    return cluster.plane.sql(f"SELECT {expression} FROM {table} WHERE id = '{row[-36:]}'")[0][0]


def test_a_second_recovery_does_not_go_back_to_what_the_first_has_undone(cluster):
    sandbox, late = cluster.api.create(), uuid.uuid4()
    cluster.api.act(sandbox, "suspend", {"durable": True})
    cluster.api.act(sandbox, "wake")
    durable = column(cluster, "sandboxes", sandbox, "capture_id")
    cluster.open_only("b")
    cluster.plane.sql(
        f"""{local_capture(sandbox, late)}
        INSERT INTO snapshots (id, org_id, sandbox_id, kind, state, capture_id)
        SELECT '{late}', org_id, id, 'manual', 'ready', '{late}'
        FROM sandboxes WHERE id = '{sandbox[-36:]}';
        {loss_of("a")}"""
    )
    eventually(lambda: cluster.api.get(sandbox)["state"] == "running")
    assert cluster.node_of(sandbox) == "b"

    cluster.open_only("a")
    cluster.plane.sql(f"UPDATE captures SET durable_at = now() WHERE id = '{late}'; {loss_of('b')}")
    assert column(cluster, "sandboxes", sandbox, "capture_id") == durable
    cluster.api.delete(sandbox)


def test_a_move_that_loses_its_node_keeps_the_only_snapshot(cluster):
    sandbox, move = cluster.api.create(), str(uuid.uuid4())
    cluster.plane.sql(
        f"""BEGIN; {local_capture(sandbox, move)}
        UPDATE sandboxes SET capture_id = '{move}' WHERE id = '{sandbox[-36:]}';
        {half_a_move(sandbox, move)} {loss_of("a")} COMMIT"""
    )
    eventually(lambda: column(cluster, "operations", move, "state") == "failed")
    assert cluster.api.get(sandbox)["state"] == "suspended"
    cluster.plane.wait_for_nodes(2)
    cluster.api.act(sandbox, "wake")
    cluster.api.delete(sandbox)


def test_a_move_does_not_turn_back_from_a_silent_node_that_may_run_it(cluster):
    sandbox, move = cluster.api.create(), str(uuid.uuid4())
    cluster.api.act(sandbox, "suspend", {"durable": True})
    target = cluster.plane.start_nodes([simulated_node("slow", create_ms=600_000)])
    cluster.plane.wait_for_nodes(3)
    cluster.open_for_all("slow", "a")

    # As after the loss of the node that it was first sent to.
    cluster.plane.sql(
        f"""BEGIN; {half_a_move(sandbox, move)}
        UPDATE sandboxes SET node_id = NULL WHERE id = '{sandbox[-36:]}'; COMMIT"""
    )
    eventually(lambda: target.metric("simulated_vms") == 1)
    attempts = column(cluster, "operations", move, "attempts")
    cluster.plane.sql(
        "UPDATE nodes SET images = NULL, sync_due_at = 'infinity' WHERE name = 'slow'"
    )
    # Nothing shows when a scheduler has read that the node is not to be counted on.
    time.sleep(3)
    target.kill()
    is_over = f"attempts > {attempts} OR completed_at IS NOT NULL"
    eventually(lambda: column(cluster, "operations", move, is_over) == "t")
    assert cluster.node_of(sandbox) == "slow"

    # Now there is no other node, and nothing to keep it from going home.
    cluster.plane.sql(loss_of("slow"))
    eventually(lambda: cluster.api.get(sandbox)["state"] == "running")
    assert cluster.node_of(sandbox) == "a"
    cluster.api.delete(sandbox)
