"""Helm, and a real kube-apiserver on etcd. None sees the caller's environment or home."""

import contextlib
import json
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest
import yaml

from harness.stack import BIN_DIR, COMMAND_TIMEOUT_S, REPO_DIR, free_port
from harness.waiting import eventually

TOOLS_DIR = REPO_DIR / "build-kube"
DEPLOY_DIR = REPO_DIR / "deploy"
CHART = DEPLOY_DIR / "helm/spaceport"
KIND_VALUES = DEPLOY_DIR / "kind/values.yaml"
PATH = f"{BIN_DIR}:{TOOLS_DIR}/bin:/usr/sbin:/usr/bin:/sbin:/bin"

Manifest = dict[str, Any]


def needs(*programs: str) -> pytest.MarkDecorator:
    missing = ", ".join(name for name in programs if not shutil.which(name, path=PATH))
    reason = f"NOT TESTED without {missing}, which `tools/test --all install` gets"
    return pytest.mark.skipif(bool(missing), reason=reason)


def run(
    home: Path,
    *command: object,
    input: str = "",
    check: bool = True,
    env: Mapping[str, str] | None = None,
) -> "subprocess.CompletedProcess[str]":
    result = subprocess.run(
        [str(word) for word in command],
        input=input,
        capture_output=True,
        text=True,
        cwd=home,
        env={"PATH": PATH, "HOME": str(home), "KUBECONFIG": f"{home}/kubeconfig", **(env or {})},
        timeout=COMMAND_TIMEOUT_S * 3,
        check=False,
    )
    assert not check or result.returncode == 0, (
        f"{command}:\n{result.stdout[-6000:]}\n{result.stderr[-6000:]}"
    )
    return result


def manifests(text: str) -> list[Manifest]:
    return [each for each in yaml.safe_load_all(text) if each]


def render(home: Path, *options: object, values: object = None) -> list[Manifest]:
    """`values` count for more than the files in `options`."""
    command = ["helm", "template", "spaceport", CHART, "-n", "spaceport", *options, "-f", "-"]
    return manifests(run(home, *command, input=json.dumps(values or {})).stdout)


def find(found: list[Manifest], kind: str, name: str) -> Manifest:
    [match] = (each for each in found if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return match


def containers(workload: Manifest) -> list[Manifest]:
    pod = workload["spec"].get("template", {}).get("spec", {})
    return [*pod.get("initContainers", []), *pod.get("containers", [])]


class ApiServer:
    """It has no controllers and no kubelet, so it stores and judges objects, and runs none."""

    def __init__(self, home: Path, port: int) -> None:
        self.home, self.port, self.ca_file = home, port, home / "certs/apiserver.crt"

    def kubectl(self, *words: object, **options: Any) -> "subprocess.CompletedProcess[str]":
        return run(self.home, "kubectl", *words, **options)

    def apply(self, *found: Manifest) -> None:
        self.kubectl("apply", "--server-side", "-f", "-", input=yaml.safe_dump_all(found))


@contextlib.contextmanager
def api_server(home: Path) -> Iterator[ApiServer]:
    server, token = ApiServer(home, free_port()), secrets.token_hex(16)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (home / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    run(home, "openssl", "genrsa", "-out", "accounts.key", 2048)
    cluster = {
        "server": f"https://127.0.0.1:{server.port}",
        "certificate-authority": str(server.ca_file),
    }
    context = {"cluster": "test", "user": "admin", "namespace": "spaceport"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (home / "kubeconfig").touch(0o600)
    (home / "kubeconfig").write_text(json.dumps(config))
    programs = {
        "etcd": {
            "data-dir": "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        },
        "kube-apiserver": {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": server.port,
            "cert-dir": "certs",
            "token-auth-file": "tokens",
            "authorization-mode": "RBAC",
            "allow-privileged": "true",
            "service-cluster-ip-range": "192.0.2.0/24",
            "service-account-issuer": "https://cluster.example.test",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
        },
    }
    started = []

    def is_ready() -> bool:
        assert all(each.poll() is None for each in started), (home / "log").read_text()[-4000:]
        return server.kubectl("get", "--raw", "/readyz", check=False).returncode == 0

    try:
        with (home / "log").open("wb") as log:
            for name, options in programs.items():
                command = [name, *(f"--{key}={value}" for key, value in options.items())]
                started.append(
                    subprocess.Popen(command, cwd=home, env={"PATH": PATH}, stdout=log, stderr=log)
                )
        eventually(is_ready, 300)
        server.kubectl("create", "namespace", "spaceport")
        yield server
    finally:
        for process in reversed(started):
            process.kill()
            process.wait()
