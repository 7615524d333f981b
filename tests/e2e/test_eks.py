"""The EKS reference, as far as it can be checked with no AWS."""

import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from harness import eventually, kube
from test_chart import assert_programs_accept

pytestmark = pytest.mark.slow

EKS = kube.DEPLOY_DIR / "eks"


@pytest.fixture
def tofu(tmp_path):
    """Runs on a copy, with the providers of build-kube/ and no other source of them."""
    if not (kube.TOOLS_DIR / "plugins").exists():
        pytest.skip("the EKS reference is NOT TESTED: build-kube/ has no providers")
    shutil.copytree(
        EKS,
        tmp_path / "eks",
        ignore=shutil.ignore_patterns(".terraform*", "*.tfvars", "*.tfstate*"),
    )
    (tmp_path / "rc").touch()

    def call(*words):
        env = {"TF_CLI_CONFIG_FILE": f"{tmp_path}/rc", "CHECKPOINT_DISABLE": "1"}
        return kube.run(tmp_path, "tofu", "-chdir=eks", *words, env=env).stdout

    for host, name in set(re.findall(r"provider\[([^/]+)/(hashicorp/\w+)\]", call("providers"))):
        [built] = kube.TOOLS_DIR.glob(f"plugins/*/{name}")
        shutil.copytree(built, tmp_path / "mirror" / host / name, copy_function=os.symlink)
    call("init", "-backend=false", f"-plugin-dir={tmp_path}/mirror")
    return call


@kube.needs("tofu", "helm")
def test_it_applies_to_a_mock_and_its_values_suit_the_chart(tofu, tmp_path):
    tofu("fmt", "-check", "-recursive")
    assert json.loads(tofu("validate", "-json"))["diagnostics"] == []
    events = [json.loads(line) for line in tofu("test", "-json", "-verbose").splitlines()]
    [state] = (each["test_state"]["values"] for each in events if "test_state" in each)
    resources = state["root_module"]["resources"]

    def made(kind):
        return [each["values"] for each in resources if each["type"] == kind]

    values = yaml.safe_load(state["outputs"]["helm_values"]["value"])
    found = kube.render(tmp_path, "--set", "image.repository=example.test/spaceport", values=values)
    assert_programs_accept(tmp_path, found)
    assert "ACCESS_KEY" not in json.dumps(found)
    for association in made("aws_eks_pod_identity_association"):
        kube.find(found, "ServiceAccount", association["service_account"])
    ports = {
        each["nodePort"] for each in kube.find(found, "Service", "spaceport-api")["spec"]["ports"]
    }
    assert ports == {group["port"] for group in made("aws_lb_target_group")}

    pod = kube.find(found, "DaemonSet", "spaceport-node")["spec"]["template"]["spec"]
    [allowed] = pod["tolerations"]
    boot = (EKS / "node/boot").read_text()
    assert f"taints={allowed['key']}={allowed['value']}:{allowed['effect']}" in boot
    assert f"labels=spaceport/role={pod['nodeSelector']['spaceport/role']}" in boot


class Metadata(BaseHTTPRequestHandler):
    """The two values that the script reads, behind a token."""

    def do_PUT(self):
        self.reply("token")

    def do_GET(self):
        self.server.reads += 1
        values = {"autoscaling/target-lifecycle-state": self.server.state, "instance-id": "i-1"}
        known = self.headers["X-aws-ec2-metadata-token"] == "token"
        self.reply(values[self.path.removeprefix("/latest/meta-data/")] if known else "")

    def reply(self, text):
        self.send_response(200 if text else 404)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


def test_a_machine_is_given_up_only_after_its_drain(tmp_path):
    (tmp_path / "drain").mkdir()
    (tmp_path / "aws").write_text('#!/bin/sh\nls "$RUN_DIR/drain"\necho "$*"\n')
    (tmp_path / "aws").chmod(0o755)
    with HTTPServer(("127.0.0.1", 0), Metadata) as server:
        server.state, server.reads = "", 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "PATH": f"{tmp_path}:/usr/bin:/bin",
            "METADATA_URL": f"http://127.0.0.1:{server.server_port}",
            "RUN_DIR": tmp_path,
            "GROUP": "group",
            "HOOK": "hook",
            "PERIOD_S": "0.1",
        }
        script = subprocess.Popen(
            [EKS / "node/await-termination"], env=env, stdout=subprocess.PIPE, text=True
        )
        try:
            eventually(lambda: server.reads > 1)
            server.state, server.reads = "InService", 0
            eventually(lambda: server.reads > 1)
            assert not (tmp_path / "drain/wanted").exists()
            server.state = "Terminated"
            eventually((tmp_path / "drain/wanted").exists)
            with pytest.raises(subprocess.TimeoutExpired):
                script.wait(1)
            (tmp_path / "drain/done").touch()
            said = script.communicate(timeout=30)[0].splitlines()
        finally:
            script.kill()
            server.shutdown()
    assert "done" in said and said[-1] == (
        "autoscaling complete-lifecycle-action --auto-scaling-group-name group "
        "--lifecycle-hook-name hook --instance-id i-1 --lifecycle-action-result CONTINUE"
    )
