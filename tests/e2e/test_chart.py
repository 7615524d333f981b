"""The Helm chart: what it renders, and what a real kube-apiserver makes of that."""

import contextlib
import json
import re
import subprocess

import pytest

from harness import REPO_DIR, SERVICES, eventually, kube

pytestmark = [pytest.mark.slow, kube.needs("helm")]
needs_server = kube.needs("kube-apiserver", "etcd", "kubectl")

MONITORING = kube.DEPLOY_DIR / "monitoring"
LEAST = {
    "image": {"repository": "images.example.test/spaceport"},
    "redis": {"address": "redis.example.test:6379"},
    "s3": {"endpoint": "https://s3.example.test", "bucket": "snapshots"},
}
MOST = {
    **LEAST,
    "image": {**LEAST["image"], "tag": "1", "nextTag": "2", "pullSecrets": ["pull"]},
    "trust": dict.fromkeys(("postgres", "redis", "s3", "secretStores", "origins"), "PEM\r\n"),
    "settings": {"SPACE_LOG_LEVEL": "debug"},
    "api": {"tlsSecret": "public", "secretSettings": "more", "service": {"type": "LoadBalancer"}},
    "node": {"secretSettings": "more", "maxUnavailable": "10%"},
    "networkPolicy": {"clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "monitoring": {
        "podMonitor": True,
        "labels": {"release": "prometheus"},
        "rules": (MONITORING / "alerts.yaml").read_text(),
        "dashboard": (MONITORING / "dashboard.json").read_text(),
    },
}


def environment(found, workload, name):
    [container] = (
        each for each in kube.containers(kube.find(found, *workload)) if each["name"] == name
    )
    return {entry["name"]: entry.get("value") for entry in container["env"]}


def assert_programs_accept(home, found):
    """Each service's --help lists what the chart gives it, and its own parser takes the values."""
    reference = kube.run(home, "spaceport", "settings").stdout
    host_help = kube.run(home, kube.DEPLOY_DIR / "host/spaceport-host", "--help").stdout
    assert set(re.findall(r"SPACE_\w+", json.dumps(found))) <= set(
        re.findall(r"SPACE_\w+", reference + host_help)
    )
    helps = {name: kube.run(home, f"spaceport-{name}", "--help").stdout for name in SERVICES}
    node_help = helps["store"] + helps["gateway"] + helps["vm-manager"] + host_help
    seen = set()
    for workload in (each for each in found if "spec" in each):
        for container in (each for each in kube.containers(workload) if each["name"] in helps):
            name = container["name"]
            seen.add(name)
            assert container["command"] == [f"spaceport-{name}"]
            env = {
                entry["name"]: entry.get("value", "secret").replace("$(POD_IP)", "127.0.0.1")
                for entry in container["env"]
                if entry["name"].startswith("SPACE_")
            }
            known = node_help if workload["kind"] == "DaemonSet" else helps[name]
            assert set(env) <= set(re.findall(r"SPACE_\w+", known)), name
            # The account is looked up after the settings are read, before anything is touched.
            env["SPACE_USER"] = "no-such-account"
            result = kube.run(home, *container["command"], env=env, check=False)
            assert "SPACE_USER=no-such-account" in result.stderr, result.stderr
    assert seen == set(SERVICES)


@pytest.mark.parametrize("values", [LEAST, MOST, None], ids=["least", "most", "kind"])
def test_the_services_know_every_setting_and_accept_its_value(tmp_path, values):
    options = [] if values else ["-f", kube.KIND_VALUES]
    assert_programs_accept(tmp_path, kube.render(tmp_path, *options, values=values))


def test_it_lints_and_has_the_programs_version(tmp_path):
    kube.run(tmp_path, "helm", "lint", "--strict", kube.CHART, "-f", kube.KIND_VALUES)
    [chart] = kube.manifests((kube.CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == kube.run(tmp_path, "spaceport-api", "--version").stdout.split()[1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("image.repository=", "repository"),
        ("redis.address=no-port", "address"),
        ("s3.endpoint=s3://bucket", "endpoint"),
        ("api.replicas=0", "replicas"),
        ("api.replica=2", "replica"),
        ("node.settings.LOG_LEVEL=info", "LOG_LEVEL"),
        ("settings.SPACE_TLS_DIR=", "SPACE_TLS_DIR is set by the chart"),
        ("monitoring.rules=alerts.yaml", "text of a rule file"),
    ],
)
def test_a_bad_value_is_named(tmp_path, change, words):
    command = ["helm", "template", kube.CHART, "-f", kube.KIND_VALUES, "--set", change]
    result = kube.run(tmp_path, *command, check=False)
    assert result.returncode and words in result.stderr


def test_settings_arrive_as_they_were_written(tmp_path):
    text = '{"a": ["$(POD_IP)", "{{ b }}"]}\n'
    own = {
        "SPACE_MEMORY_QUOTA_MIB": 12345678,
        "SPACE_PREVIEW_PUBLIC": False,
        "SPACE_EGRESS_PROFILES": text,
    }
    values = {**LEAST, "settings": {"SPACE_PREVIEW_PUBLIC": True}, "api": {"settings": own}}
    env = environment(kube.render(tmp_path, values=values), ("Deployment", "spaceport-api"), "api")
    assert [env[name] for name in own] == ["12345678", "false", text.replace("$", "$$")]


def test_a_node_is_given_no_secret_of_the_control_plane(tmp_path):
    node = json.dumps(kube.find(kube.render(tmp_path, values=LEAST), "DaemonSet", "spaceport-node"))
    assert set(re.findall(r'"spaceport-(ca|join|keys|databases|s3)"', node)) == {"join", "s3"}


def test_only_the_store_gets_a_nodes_identity(tmp_path):
    node = kube.find(kube.render(tmp_path, values=LEAST), "DaemonSet", "spaceport-node")
    skipped = node["spec"]["template"]["metadata"]["annotations"][
        "eks.amazonaws.com/skip-containers"
    ]
    assert {each["name"] for each in kube.containers(node)} - set(skipped.split(",")) == {"store"}


def test_secrets_keep_their_keys_and_any_text(tmp_path):
    url = "host=db password='a \"b\" $c\\'"

    def make(check=True, **env):
        script = REPO_DIR / "deploy/helm/make-secrets"
        env["SPACE_DATABASE_URL"] = url
        return kube.run(tmp_path, script, "my keys", env=env, check=check)

    first = kube.manifests(make(SPACE_REDIS_PASSWORD="%s 'p'").stdout)
    second = kube.manifests(make().stdout)
    for name in ("spaceport-ca", "spaceport-keys", "spaceport-databases"):
        assert kube.find(first, "Secret", name) == kube.find(second, "Secret", name)
    stored = kube.find(first, "Secret", "spaceport-databases")["data"]["database-url"]
    assert kube.run(tmp_path, "base64", "-d", input=stored).stdout == url

    (tmp_path / "my keys/redis-password").unlink()
    refused = make(check=False)
    assert refused.returncode == 1 and not refused.stdout
    assert "SPACE_REDIS_PASSWORD" in refused.stderr


def open_definition(kind):
    """The Prometheus Operator's own schemas are not at hand, so these take any fields."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with kube.api_server(tmp_path_factory.mktemp("kube")) as running:
        running.apply(open_definition("PodMonitor"), open_definition("PrometheusRule"))
        running.kubectl("wait", "crd", "--all", "--for", "condition=Established")
        install(running, LEAST)
        yield running


def install(server, values, *options):
    command = ["helm", "upgrade", "--install", "spaceport", kube.CHART, *options, "-f", "-"]
    result = kube.run(server.home, *command, input=json.dumps(values))
    assert "warning" not in result.stderr.lower(), result.stderr


@needs_server
def test_the_api_server_takes_an_install_upgrades_and_a_rollback(server):
    install(server, MOST)
    strictly = ["apply", "--dry-run=server", "--server-side", "--validate=strict", "-f", "-"]
    strictly += ["--field-manager=helm"]
    manifest = kube.run(server.home, "helm", "get", "manifest", "spaceport").stdout
    server.kubectl(*strictly, input=manifest)
    misspelled = manifest.replace("hostPID", "hostPid")
    assert "hostPid" in server.kubectl(*strictly, input=misspelled, check=False).stderr

    install(server, {}, "-f", kube.KIND_VALUES)
    server.kubectl(*strictly, input=(kube.DEPLOY_DIR / "kind/backing.yaml").read_text())
    server.kubectl(
        *strictly, input=kube.run(server.home, kube.DEPLOY_DIR / "kind/make-secrets", ".").stdout
    )
    kube.run(server.home, "helm", "rollback", "spaceport", 1)


@needs_server
def test_every_pod_is_admitted_and_all_but_a_nodes_are_restricted(server):
    def admit(workload):
        pod = {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
        pod["metadata"]["name"] = "trial"
        return server.kubectl(
            "create", "--dry-run=server", "-f", "-", input=json.dumps(pod), check=False
        )

    server.kubectl("create", "serviceaccount", "default")
    workloads = [
        each
        for each in kube.render(server.home, values=MOST)
        if each["kind"] in ("Deployment", "DaemonSet")
    ]
    assert [admit(each).stderr for each in workloads] == [""] * 5
    server.kubectl(
        "label", "namespace", "spaceport", "pod-security.kubernetes.io/enforce=restricted"
    )
    refused = [each["metadata"]["name"] for each in workloads if admit(each).returncode]
    server.kubectl("label", "namespace", "spaceport", "pod-security.kubernetes.io/enforce-")
    assert refused == ["spaceport-node"]


@needs_server
def test_an_account_may_at_most_read_nodes(server):
    def rights(name):
        account = f"system:serviceaccount:spaceport:{name}"
        listed = server.kubectl("auth", "can-i", "--list", "--as", account).stdout
        return {" ".join(line.split()) for line in listed.splitlines()}

    everyones = rights("stranger")
    assert rights("spaceport-node") - everyones == {"nodes [] [] [get]"}
    for name in ("api", "scheduler", "broker"):
        assert rights(f"spaceport-{name}") == everyones


class Watcher:
    """The drain's script, with the chart's account, and a spaceport-drain that takes notes."""

    def __init__(self, server, directory):
        self.server, self.dir, self.node = (
            server,
            directory,
            directory.name.replace("_", "-").lower(),
        )
        server.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}})
        (directory / "token").write_text(server.kubectl("create", "token", "spaceport-node").stdout)
        (directory / "ca.crt").symlink_to(server.ca_file)
        (directory / "calls").touch()
        (directory / "spaceport-drain").write_text(
            '#!/bin/sh\necho "$*" >>"$DRAIN_DIR/calls"\n[ ! -e "$DRAIN_DIR/stuck" ]\n'
        )
        (directory / "spaceport-drain").chmod(0o755)

    @contextlib.contextmanager
    def running(self, **changes):
        env = {
            "PATH": f"{self.dir}:/usr/bin:/bin",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.server.port),
            "NODE_NAME": self.node,
            "ACCOUNT_DIR": self.dir,
            "DRAIN_DIR": self.dir,
            "DRAIN_ON_CORDON": "true",
            "DRAIN_TIMEOUT_S": "9",
            "PERIOD_S": "0.2",
            **changes,
        }
        process = subprocess.Popen(["sh", kube.CHART / "files/watch-node"], env=env)
        try:
            # It has set its trap once it sleeps.
            children = ["pgrep", "--parent", str(process.pid), "sleep"]
            eventually(lambda: not subprocess.run(children, capture_output=True).returncode)
            yield
        finally:
            process.terminate()
            assert process.wait(60) == 0

    def calls(self):
        return (self.dir / "calls").read_text().splitlines()


@needs_server
def test_a_cordon_drains_until_it_is_lifted(server, tmp_path):
    watcher, done = Watcher(server, tmp_path), tmp_path / "done"
    with watcher.running():
        (tmp_path / "stuck").touch()
        server.kubectl("cordon", watcher.node)
        eventually(lambda: len(watcher.calls()) > 1)
        assert not done.exists()
        (tmp_path / "stuck").unlink()
        eventually(done.exists)
        server.kubectl("uncordon", watcher.node)
        eventually(lambda: "--undo" in watcher.calls())
    *drains, last = watcher.calls()
    assert (set(drains), last, done.exists()) == ({"--timeout 9"}, "--undo", False)


@needs_server
def test_a_restart_drains_nothing_and_a_shutdown_everything(server, tmp_path):
    watcher = Watcher(server, tmp_path)
    with watcher.running():
        pass
    with watcher.running(NODE_NAME="unknown"):
        pass
    with watcher.running(DRAIN_ON_CORDON="false"):
        server.kubectl("cordon", watcher.node)
    assert not watcher.calls()

    server.kubectl("uncordon", watcher.node)
    condition = {"type": "Ready", "status": "False", "message": "node is shutting down"}
    patch = json.dumps({"status": {"conditions": [condition]}})
    with watcher.running(PERIOD_S="600"):
        server.kubectl("patch", "node", watcher.node, "--subresource=status", "-p", patch)
    assert watcher.calls() == ["--timeout 9 --force"]
