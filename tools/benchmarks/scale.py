"""The control plane with 500 simulated nodes and 100,000 sandboxes, against a tenth of that."""

import contextlib
import functools
import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import control_plane, host, report
from benchmarks.client import Client
from benchmarks.control_plane import SEED_DIGEST, ControlPlane
from benchmarks.host import BenchError
from benchmarks.options import Options

RUNS = 15
PROGRAMS = {"redis-server": "redis-server", "psql": "postgresql"}
NODES = {"small": 50, "large": 500}
ROWS_PER_NODE = 200
RATE_TARGET = 200
RATIO_TARGET = 1.5
CLIENTS = 16
LOAD_SECONDS_PER_RUN = 2
WINDOW_S = 5
IDLE_S = 5
CATCH_UP_S = 1.0
CREATES_PER_SAMPLE = 10
TIMERS_PER_SAMPLE = 50
PAGE = 100
TIMER_PASSES = "space_timer_pass_seconds"

# Each with the number of sandboxes that it must give. The rare ones are the oldest.
LISTS = {
    "page": (f"/v1/sandboxes?limit={PAGE}", PAGE),
    "state": (f"/v1/sandboxes?limit={PAGE}&state=stopped", 20),
    "name": ("/v1/sandboxes?name=old-7", 1),
    "metadata": ("/v1/sandboxes?metadata.task=task-7", 1),
    "e2b": (f"/v2/sandboxes?limit={PAGE}", PAGE),
}
KINDS = {
    "placement": "placement",
    "create": "whole create",
    "page": "list a page",
    "state": "list by state",
    "name": "list by name",
    "metadata": "list by metadata",
    "e2b": "list, E2B",
    "timers": f"fire {TIMERS_PER_SAMPLE} timers",
    "no_timers": "find no timer",
}
TITLES = {f"{kind}_{size}": f"{title}, {size}" for kind, title in KINDS.items() for size in NODES}
TARGETS = {f"{kind}_large": (f"{kind}_small", RATIO_TARGET) for kind in KINDS}

# One organization has them all, which is the worst case for its quota and its lists. Half of them
# run, and the others have a durable capture each. All have an idle rule that is not due.
FILL = """
SET synchronous_commit = off;
UPDATE orgs SET quota = '{{"sandboxes": 1000000, "vcpus": 1000000}}';
CREATE TEMPORARY TABLE made AS
SELECT n, at, (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7'
               || substr(md5(n::text), 14))::uuid AS id,
       (ids)[1 + n / 2 % cardinality(ids)] AS node_id,
       CASE WHEN n <= 20 THEN 'stopped' WHEN n % 2 = 0 THEN 'running' ELSE 'suspended' END AS state
FROM generate_series(1, {rows}) n, CAST('{{{node_ids}}}' AS uuid[]) ids,
     LATERAL (SELECT now() - interval '2 h' + n * interval '10 ms') t (at);
INSERT INTO captures (id, type, node_id, vcpus, memory_mib, size_bytes, durable_at)
SELECT id, 'full', node_id, 1, 512, 1 << 26, at FROM made WHERE state <> 'running';
INSERT INTO sandboxes (id, org_id, project_id, name, state, template, template_digest, vcpus,
                       memory_mib, disk_mib, metadata, node_id, runtime, generation, capture_id,
                       created_at, lifecycle, idle_check_at)
SELECT id, '{org}', '{org}', 'old-' || n, state, 'seed', '{digest}', 1, 512, 8192,
       jsonb_build_object('task', 'task-' || n, 'team', 'bench'), node_id, 'firecracker', 1,
       CASE WHEN state <> 'running' THEN id END, at,
       '{{"wake_on": [], "stages": [{{"source": "access", "after_s": 21600, "action": "pause"}},
                                   {{"source": "access", "after_s": 86400, "action": "delete"}}]}}',
       now() + interval '6 h'
FROM made;
INSERT INTO operations (id, org_id, sandbox_id, verb, state, result_state, attempts, completed_at)
SELECT id, '{org}', id, 'create', 'succeeded', 'running', 1, at FROM made;
VACUUM ANALYZE;
CHECKPOINT;
SELECT node_id, id FROM made WHERE state = 'running';
"""


class Cluster:
    def __init__(self, plane: ControlPlane, node_count: int) -> None:
        self.plane = plane
        self.api = plane.start("api")
        plane.start("broker")
        plane.log_in(self.api)
        path = f"/admin/api/v1/orgs/{plane.org_id}/api-keys"
        key = {"name": "bench", "allowed_surfaces": ["native", "ecw"]}
        self.token = Client(self.api.url, plane.token).post(path, key)["secret"]
        self.client = Client(self.api.url, self.token)

        nodes = [control_plane.simulated_node(f"node-{i}") for i in range(node_count)]
        by_id = {node["id"]: node for node in nodes}
        script = FILL.format(
            rows=node_count * ROWS_PER_NODE,
            node_ids=",".join(by_id),
            org=plane.org_id,
            digest=SEED_DIGEST,
        )
        self.running = []
        for node_id, sandbox_id in plane.sql(script):
            by_id[node_id]["sandboxes"][sandbox_id] = 512
            self.running.append(sandbox_id)
        random.Random(1).shuffle(self.running)
        self.scheduler = plane.start("scheduler")
        self.nodes = plane.start_nodes(nodes)
        plane.wait_for_nodes(node_count)

    def mean_of(self, histogram: str, labels: str, count: int, cause: Callable[[], None]) -> float:
        """Of the scheduler's next observations, of which there are to be at least that many."""

        def read() -> list[float]:
            return self.scheduler.metrics(f"{histogram}_count{labels}", f"{histogram}_sum{labels}")

        count_before, sum_before = read()
        cause()
        host.wait_until(lambda: read()[0] >= count_before + count, histogram)
        count_after, sum_after = read()
        return (sum_after - sum_before) / (count_after - count_before)

    def make_timers_due(self) -> None:
        chosen = ",".join(self.running.pop() for _ in range(TIMERS_PER_SAMPLE))
        self.plane.sql(
            "UPDATE sandboxes SET accessed_at = now() - interval '7 h', idle_check_at = now()"
            f" WHERE id = ANY ('{{{chosen}}}')"
        )

    def time_list(self, kind: str) -> dict[str, float]:
        path, expected = LISTS[kind]
        is_e2b = kind == "e2b"
        headers = {"X-API-Key": self.token} if is_e2b else {"Authorization": f"Bearer {self.token}"}
        start = time.perf_counter()
        body = self.client.request("GET", path, None, headers).read()
        took = time.perf_counter() - start
        found = json.loads(body) if is_e2b else json.loads(body)["data"]
        if len(found) != expected:
            raise BenchError(f"{path} gave {len(found)} sandboxes, not {expected}")
        return {kind: took}

    def time_creates(self) -> dict[str, float]:
        creates = []

        def create_some() -> None:
            for _ in range(CREATES_PER_SAMPLE):
                start = time.perf_counter()
                create(self.client)
                creates.append(time.perf_counter() - start)

        placement = self.mean_of("space_placement_seconds", "", 1, create_some)
        return {"placement": placement, "create": report.percentile(creates, 50)}

    def time_no_timers(self) -> dict[str, float]:
        return {"no_timers": self.mean_of(TIMER_PASSES, '{found="none"}', 1, lambda: None)}

    def time_timers(self) -> dict[str, float]:
        took = self.mean_of(TIMER_PASSES, '{found="some"}', 1, self.make_timers_due)
        host.wait_until(lambda: not self.scheduler.metric("space_operations_running"), "pauses")
        return {"timers": took}

    def sample(self) -> dict[str, float]:
        """One of each kind, in shuffled order."""
        steps: list[Callable[[], dict[str, float]]] = [
            *(functools.partial(self.time_list, kind) for kind in LISTS),
            self.time_creates,
            self.time_no_timers,
            self.time_timers,
        ]
        random.shuffle(steps)
        self.client.reconnect()
        return {kind: took for step in steps for kind, took in step().items()}

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Between its turns it is frozen. So its samples bear its own heartbeats and chores, at
        their steady rate, and none of the other cluster's."""
        self.plane.thaw()
        time.sleep(CATCH_UP_S * (1 + random.random()))  # So not in step with the chores.
        yield
        self.plane.freeze()

    def idle_percent(self, seconds: float) -> float:
        before = self.plane.cpu_seconds()
        time.sleep(seconds)
        after = self.plane.cpu_seconds()
        return 100 * sum(after[name] - before[name] for name in after if name != "nodes") / seconds

    def load(self, seconds: int) -> dict[str, Any]:
        """Each client sends its next create when its last has succeeded."""
        vms, cpu = self.nodes.metric("simulated_vms"), self.plane.cpu_seconds()
        own_cpu, start = time.process_time(), time.perf_counter()

        def keep_creating(_: int) -> list[tuple[float, float]]:
            client, spans = Client(self.api.url, self.token), []
            while (sent := time.perf_counter() - start) < seconds:
                create(client)
                spans.append((sent, time.perf_counter() - start))
            return spans

        with ThreadPoolExecutor(CLIENTS) as clients:
            spans = [span for some in clients.map(keep_creating, range(CLIENTS)) for span in some]
        used = {name: now - cpu[name] for name, now in self.plane.cpu_seconds().items()}
        used["clients"] = time.process_time() - own_cpu
        if self.nodes.metric("simulated_vms") - vms != len(spans):
            raise BenchError("the nodes do not have one new VM for each create")

        window = min(WINDOW_S, seconds)
        slowest = min(
            sum(begin <= end < begin + window for _, end in spans)
            for begin in range(seconds - window + 1)
        )
        took = [end - sent for sent, end in spans]
        return {
            "seconds": seconds,
            "creates": len(spans),
            "per_second": sum(end < seconds for _, end in spans) / seconds,
            "slowest_per_second": slowest / window,
            "target": RATE_TARGET,
            "met": slowest / window >= RATE_TARGET,
            "latency_ms": {f"p{p}": 1000 * report.percentile(took, p) for p in report.PERCENTILES},
            "cpu_ms_per_create": {name: 1000 * total / len(spans) for name, total in used.items()},
        }


def create(client: Client) -> None:
    task = f"{random.getrandbits(64):x}"
    client.create(name=f"new-{task}", metadata={"task": task, "team": "bench"})


@contextlib.contextmanager
def cluster_of(size: str, options: Options, work_dir: Path) -> Iterator[Cluster]:
    host.say(f"filling the {size} cluster")
    with control_plane.running(options.build, work_dir / size) as plane:
        cluster = Cluster(plane, NODES[size])
        plane.freeze()
        yield cluster


def take_turns(
    clusters: Mapping[str, Cluster], runs: int, patience_s: float
) -> tuple[dict[str, list[float]], int]:
    """Gives the samples, and how many were noisy. A first run is discarded."""
    seconds: dict[str, list[float]] = defaultdict(list)
    noisy_samples = 0
    for run in range(runs + 1):
        for size in random.sample(list(clusters), len(clusters)):
            was_quiet = host.wait_for_quiet(patience_s)
            with clusters[size].turn():
                sample = clusters[size].sample()
            for kind, took in sample.items() if run > 0 else ():
                seconds[f"{kind}_{size}"].append(took)
                noisy_samples += not was_quiet
    return seconds, noisy_samples


def measure(options: Options, work_dir: Path) -> dict[str, Any]:
    runs = min(options.runs or RUNS, 90)  # Each uses up some of the small cluster's sandboxes.
    for directory in (work_dir, work_dir.parent):
        directory.chmod(0o711)
    with contextlib.ExitStack() as exits:
        clusters = {
            size: exits.enter_context(cluster_of(size, options, work_dir))
            for size in reversed(NODES)  # The small one is soon filled, so neither waits long.
        }
        host.say(f"{runs} runs")
        seconds, noisy_samples = take_turns(clusters, runs, options.patience)
        idle = {}
        for size, cluster in clusters.items():
            with cluster.turn():
                idle[size] = cluster.idle_percent(min(options.idle, IDLE_S))
        host.say("creating as fast as it can")
        with clusters["large"].turn():
            load = clusters["large"].load(min(runs, RUNS) * LOAD_SECONDS_PER_RUN)
    return {
        "runtime": "simulated nodes",
        "runs": runs,
        "noisy_samples": noisy_samples,
        "sizes": {size: {"nodes": n, "rows": n * ROWS_PER_NODE} for size, n in NODES.items()},
        "idle_percent": idle,
        "load": load,
        **report.compare(seconds, TITLES, TARGETS),
    }


def render(results: Mapping[str, Any]) -> str:
    lines = [*report.heading(results), report.row("Medians, ms", [*NODES, "ratio"], "target")]
    for what in ("nodes", "rows"):
        lines.append(report.row(what, [str(results["sizes"][size][what]) for size in NODES]))
    for kind, title in KINDS.items():
        ratio = results["ratios"][f"{kind}_large"]
        cells = [*(results["times_ms"][f"{kind}_{size}"]["p50"] for size in NODES), ratio["p50"]]
        note = f"{ratio['target']}: {report.verdict(ratio['met'])}"
        lines.append(report.row(title, [f"{cell:.2f}" for cell in cells], note))
    idle = [f"{results['idle_percent'][size]:.1f}" for size in NODES]
    load = results["load"]
    return "\n".join(
        [
            *lines,
            report.row("idle, % of a core", idle),
            "",
            f"{load['creates']} creates by {CLIENTS} clients in {load['seconds']} s",
            report.row("a second", [f"{load['per_second']:.0f}"]),
            report.row(
                f"a second, in the slowest {WINDOW_S} s",
                [f"{load['slowest_per_second']:.0f}"],
                f"{load['target']}: {report.verdict(load['met'])}",
            ),
            *(report.row(f"ms, {p}", [f"{ms:.1f}"]) for p, ms in load["latency_ms"].items()),
            *(
                report.row(f"ms of CPU for each, {name}", [f"{ms:.2f}"])
                for name, ms in load["cpu_ms_per_create"].items()
            ),
        ]
    )
