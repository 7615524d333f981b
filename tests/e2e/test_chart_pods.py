"""The pods of the Kind set-up, run from the rendered chart under runc; see harness/pods.py."""

import tempfile
from pathlib import Path

import pytest

from harness import VMM, Api, eventually, host, kube, pods, s3

pytestmark = [
    pytest.mark.slow,
    kube.needs("helm", "runc"),
    pytest.mark.skipif(not s3.WEED, reason="the chart's pods are NOT TESTED without SeaweedFS"),
    pytest.mark.skipif(VMM != "qemu", reason="the pods' root has only QEMU"),
]

COUNTER = "setsid sh -c 'while sleep 1; do echo >>/dev/shm/ticks; done' >/dev/null 2>&1 &"


def assert_still_counts(api, sandbox):
    def ticks():
        return int(api.run(sandbox, "cat /dev/shm/ticks | wc -l").stdout)

    before = ticks()
    eventually(lambda: ticks() > before)


def test_a_sandbox_outlives_its_nodes_pod_and_then_its_machine(tmp_path):
    values = {
        "api": {"settings": {"SPACE_PUBLIC_DATA_PLANE_URL": ""}},
        "scheduler": {"settings": {"SPACE_WARM_POOL_SIZE": 0}},
        "node": {"settings": {"SPACE_RUNTIME": "qemu"}},
    }
    objects = [
        *kube.render(tmp_path, "-f", kube.KIND_VALUES, values=values),
        *kube.manifests((kube.DEPLOY_DIR / "kind/backing.yaml").read_text()),
        *kube.manifests(kube.run(tmp_path, kube.DEPLOY_DIR / "kind/make-secrets", ".").stdout),
    ]
    directory = Path(tempfile.mkdtemp(prefix="spaceport-pods-", dir="/var/tmp"))
    with pods.cluster(directory, objects) as cluster:
        for name in ("postgres", "redis", "s3"):
            cluster.start("StatefulSet", name)
        *_, front = (
            cluster.start("Deployment", f"spaceport-{name}")
            for name in ("broker", "scheduler", "api")
        )
        api = Api(f"http://{front.ip}:8080", f"http://{front.ip}:8090", "")
        login = {"email": "root@local", "password": (tmp_path / "admin-password").read_text()}
        api.token = api.request("POST", "/auth/v1/sessions", login, token=None).json["token"]

        def ready_nodes():
            listed = api.request("GET", "/admin/api/v1/nodes").expect(200)["data"]
            return [node["name"] for node in listed if node["state"] == "ready"]

        first = cluster.start("DaemonSet", "spaceport-node", "one")
        eventually(lambda: ready_nodes() == ["one"], 300)
        sandbox = api.create()
        api.run(sandbox, COUNTER)

        def vmms(machine):
            found = host.processes(cluster.cgroup(machine), None)
            return {pid for pid, name in found.items() if "qemu" in name}

        # An upgrade: the new pod has another address, and finds the same VM.
        running = vmms("one")
        assert first.stop() == dict.fromkeys(("drain", "vm-manager", "gateway", "store"), 0)
        assert running and running == vmms("one")
        cluster.start("DaemonSet", "spaceport-node", "one")
        assert_still_counts(api, sandbox)
        assert running == vmms("one")

        cluster.start("DaemonSet", "spaceport-node", "two")
        eventually(lambda: sorted(ready_nodes()) == ["one", "two"], 300)
        flags = cluster.host_path("one", "/run/spaceport/drain")
        (flags / "wanted").touch()
        eventually((flags / "done").exists, 300)
        eventually(lambda: not vmms("one"))
        assert_still_counts(api, sandbox)
