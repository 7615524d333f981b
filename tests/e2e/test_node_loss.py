"""Losses of nodes at awkward moments, which are set up in the database. The nodes are simulated."""

import re
import time
import uuid

import pytest
from benchmarks.control_plane import SEED_DIGEST, simulated_node

from harness import eventually
from harness.stack import REPO_DIR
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


def recoverable(cluster):
    """It runs on `a` with a deadline, and would be recovered on `b`."""
    sandbox = cluster.api.create()
    cluster.api.act(sandbox, "suspend", {"durable": True})
    cluster.api.act(sandbox, "wake")
    cluster.plane.sql(
        f"SELECT move_deadline('{cluster.plane.org_id}', '{sandbox[-36:]}', 900, false)"
    )
    cluster.open_only("b")
    return sandbox


def wait_until_settled(cluster, sandbox):
    eventually(lambda: column(cluster, "sandboxes", sandbox, "has_open_operation(id)") == "f")


def test_a_recovery_keeps_the_run_and_a_deadline_that_has_passed_takes_effect(cluster):
    sandbox, run = recoverable(cluster), "(state, run_started_at, deadline_at)"
    before = column(cluster, "sandboxes", sandbox, run)
    cluster.plane.sql(loss_of("a"))
    wait_until_settled(cluster, sandbox)
    assert column(cluster, "sandboxes", sandbox, run) == before

    cluster.open_only("a")
    cluster.plane.sql(
        f"""BEGIN; UPDATE sandboxes SET deadline_at = now() WHERE id = '{sandbox[-36:]}';
        {loss_of("b")} COMMIT"""
    )
    wait_until_settled(cluster, sandbox)
    eventually(lambda: cluster.api.get(sandbox)["state"] == "suspended")
    cluster.api.delete(sandbox)


def test_a_paused_sandbox_that_is_lost_just_after_its_move_is_paused_again(cluster):
    sandbox, move = recoverable(cluster), uuid.uuid4()
    cluster.plane.sql(
        f"""BEGIN; {half_a_move(sandbox, move)}
        UPDATE operations SET next_verb = 'pause', from_state = 'running' WHERE id = '{move}';
        UPDATE sandboxes SET state = 'pausing', parked_from = 'paused' WHERE id = '{sandbox[-36:]}';
        {loss_of("a")} COMMIT"""
    )
    wait_until_settled(cluster, sandbox)
    assert cluster.api.get(sandbox)["state"] == "paused"
    cluster.api.delete(sandbox)


def start_move(cluster, sandbox):
    cluster.plane.sql(
        f"""SELECT enqueue_operation(id, uuid7(), 'migrate',
                                     jsonb_build_object('from', node_id), 'drain')
        FROM sandboxes WHERE id = '{sandbox[-36:]}'"""
    )


def test_a_paused_sandbox_gets_no_deadline_from_a_move(cluster):
    sandbox = recoverable(cluster)
    cluster.api.act(sandbox, "pause")
    cluster.open_for_all()
    cluster.open_for_all("b")
    start_move(cluster, sandbox)
    wait_until_settled(cluster, sandbox)
    assert cluster.node_of(sandbox) == "b"
    assert column(cluster, "sandboxes", sandbox, "(state, deadline_at)") == "(paused,)"
    cluster.api.delete(sandbox)


def test_a_move_does_not_go_to_a_node_that_has_just_been_cordoned(cluster):
    sandbox = recoverable(cluster)
    cluster.open_for_all()
    cluster.open_for_all("b")
    cluster.open_only()
    start_move(cluster, sandbox)
    wait_until_settled(cluster, sandbox)
    assert cluster.node_of(sandbox) == "a"
    assert cluster.api.get(sandbox)["state"] == "running"
    cluster.api.delete(sandbox)


def test_a_drain_waits_for_a_sandbox_that_has_yet_to_arrive(cluster):
    sandbox, move = recoverable(cluster), uuid.uuid4()
    left = (
        f"SELECT count(*) FROM nodes n, left_on(n) s WHERE name = 'a' AND s.id = '{sandbox[-36:]}';"
    )
    counts = cluster.plane.sql(
        f"""BEGIN; {half_a_move(sandbox, move)}
        UPDATE sandboxes SET node_id = (SELECT id FROM nodes WHERE name = 'b')
        WHERE id = '{sandbox[-36:]}';
        {left} UPDATE operations SET completed_at = now() WHERE id = '{move}'; {left} ROLLBACK"""
    )
    assert counts == [["1"], ["0"]]
    cluster.api.delete(sandbox)


def test_an_upgrade_dates_the_rollbacks_from_before_it(cluster):
    script = (REPO_DIR / "libshared/db/migrations/0027_recovery.sql").read_text()
    dating = re.search(r"^UPDATE sandboxes s SET rewound_at[^;]*;", script, re.M)[0]
    sandbox = cluster.api.create()
    cluster.api.act(sandbox, "suspend", {"durable": True})
    cluster.api.act(sandbox, "rollback", {"snapshot_name": "@last"})
    exact, row = column(cluster, "sandboxes", sandbox, "rewound_at"), sandbox[-36:]
    for dropping in ("", f"DELETE FROM operations WHERE sandbox_id = '{row}';"):
        cluster.plane.sql(
            f"UPDATE sandboxes SET rewound_at = NULL WHERE id = '{row}'; {dropping} {dating}"
        )
        assert column(cluster, "sandboxes", sandbox, f"rewound_at >= '{exact}'") == "t"
    cluster.api.delete(sandbox)


def test_a_create_that_is_overtaken_by_its_discard_starts_nothing():
    nodes = [simulated_node("a"), simulated_node("late", delays_creates=True)]
    with cluster_of(nodes, SPACE_WARM_POOL_SIZE=0) as cluster:
        cluster.open_only("a")
        sandbox = cluster.api.create()
        cluster.open_for_all("a", "late")
        start_move(cluster, sandbox)
        wait_until_settled(cluster, sandbox)
        assert cluster.node_of(sandbox) == "a"
        assert cluster.nodes.metric('simulated_creates_total{result="stale"}') == 1
        assert cluster.nodes.metric("simulated_vms") == 1


def test_a_node_that_comes_back_with_older_images_leaves_the_tag_alone():
    with cluster_of([simulated_node("old")], SPACE_WARM_POOL_SIZE=0) as cluster:
        plane, newer = cluster.plane, "beef" * 16
        process = plane.start_nodes([simulated_node("new", image=newer)])
        plane.wait_for_nodes(2)
        plane.sql(loss_of("old"))
        plane.wait_for_nodes(2)
        assert plane.sql("SELECT resolve_template('seed')") == [[newer]]

        # Unless no node has the newer ones.
        process.kill()
        plane.sql(loss_of("new") + loss_of("old"))
        plane.wait_for_nodes(1)
        assert plane.sql("SELECT resolve_template('seed')") == [[SEED_DIGEST]]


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
