"""References to AWS Secrets Manager and to Vault, against moto and a real Vault on loopback."""

import contextlib
import json
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from benchmarks.host import Network

import injection_support as injection
from api_support import MISSING, flat_error, tenant_with_cleanup
from conftest import managed_stack
from harness import eventually
from harness.stack import REPO_DIR, free_port
from secrets_support import HOST, ID, REFERENCES, SECRETS, Gateway, audit, create, files_with
from secrets_support import holder as new_holder
from test_injection_flows import ask, status_anew
from test_proxy import Slot

REGION = "eu-west-1"
ARN = f"arn:aws:secretsmanager:{REGION}:123456789012:secret:"
VAULT = shutil.which("vault", path=REPO_DIR / "build-vault/bin") or shutil.which("vault")
VAULT_TOKEN = "token-of-the-tests"
UNAVAILABLE = (503, "store_unavailable")
MISSING_THERE = (403, "secret_missing")

needs_vault = pytest.mark.skipif(not VAULT, reason="Vault is NOT TESTED: this machine lacks it")


@contextlib.contextmanager
def server(command, port, directory, **env):
    def listens():
        assert process.poll() is None, (directory / "log").read_text()
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    with open(directory / "log", "w") as log:
        process = subprocess.Popen(
            command, env={"HOME": str(directory), **env}, stdout=log, stderr=log
        )
    try:
        eventually(listens, 120)
        yield process
    finally:
        process.kill()
        process.wait()


class Aws:
    """Moto, which checks each request's signature once a user has been made."""

    SETUP_CALLS = 3

    def __init__(self, process, port):
        self.process, self.url = process, f"http://127.0.0.1:{port}"
        self.key_id, self.key = "dummy", "dummy"
        iam = self.client("iam")
        iam.create_user(UserName="broker")
        statement = {"Effect": "Allow", "Action": "*", "Resource": "*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        iam.put_user_policy(UserName="broker", PolicyName="secrets", PolicyDocument=policy)
        key = iam.create_access_key(UserName="broker")["AccessKey"]
        self.key_id, self.key = key["AccessKeyId"], key["SecretAccessKey"]
        self.secrets = self.client("secretsmanager")

    def client(self, service, key=None):
        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name=REGION,
            aws_access_key_id=self.key_id,
            aws_secret_access_key=key or self.key,
        )

    def add(self, value):
        name = f"agents/{uuid.uuid4()}"
        return self.secrets.create_secret(Name=name, SecretString=value)["ARN"]


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    # No client may look for keys or settings anywhere else.
    env = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": "*",
        "no_proxy": "*",
    }
    directory, calls = tmp_path_factory.mktemp("moto"), str(Aws.SETUP_CALLS)
    with (
        pytest.MonkeyPatch.context() as patch,
        server(command, port, directory, INITIAL_NO_AUTH_ACTION_COUNT=calls, **env) as process,
    ):
        for name, value in env.items():
            patch.setenv(name, value)
        yield Aws(process, port)


class Vault:
    def __init__(self, port, ca_file):
        self.url, self.ca_file = f"https://127.0.0.1:{port}", ca_file

    def call(self, method, path, body=None):
        context = ssl.create_default_context(cafile=self.ca_file)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        request = urllib.request.Request(
            f"{self.url}/v1/{path}",
            json.dumps(body).encode() if body else None,
            {"X-Vault-Token": VAULT_TOKEN},
            method=method,
        )
        with opener.open(request, timeout=60) as reply:
            return json.loads(reply.read() or "null")


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    if not VAULT:
        yield None
        return
    port, directory = free_port(), tmp_path_factory.mktemp("vault")
    free_port()  # It takes the next one too.
    command = [VAULT, "server", "-dev-tls", f"-dev-tls-cert-dir={directory}", "-dev-no-store-token"]
    command += [f"-dev-listen-address=127.0.0.1:{port}", f"-dev-root-token-id={VAULT_TOKEN}"]
    with server(command, port, directory, AWS_EC2_METADATA_DISABLED="true"):
        eventually(lambda: "Root Token" in (directory / "log").read_text(), 120)
        yield Vault(port, directory / "vault-ca.pem")


@pytest.fixture(scope="module")
def stack(first_stack, authority, aws, vault):
    settings = {
        **authority.settings,
        "SPACE_WARM_POOL_SIZE": 0,
        "SPACE_SECRET_CACHE_S": 2,
        "SPACE_SECRET_LOCATORS": f"{ARN}agents/*, vault:secret/data/{{org}}/*, vault:old/*,"
        f" {ARN}bound/* {HOST} *.wild.test",
        "SPACE_AWS_SECRETS_ENDPOINT": aws.url,
        "SPACE_AWS_ACCESS_KEY_ID": aws.key_id,
        "SPACE_AWS_SECRET_ACCESS_KEY": aws.key,
    }
    with managed_stack(settings) as own:
        if vault:
            # The broker's user must be able to read them.
            own.dir.parent.chmod(0o711)
            own.token_file = own.dir.parent / "vault-token"
            own.token_file.write_text(f"{VAULT_TOKEN}\r\n")
            own.ca_file = shutil.copyfile(vault.ca_file, own.dir.parent / "vault-ca.pem")
            own.settings["SPACE_VAULT_ADDRESS"] = vault.url
            own.settings["SPACE_VAULT_TOKEN_FILE"] = own.token_file
            own.settings["SPACE_SECRET_STORE_CA_FILE"] = own.ca_file
        own.copy_from(first_stack)
        own.up()
        yield own


@pytest.fixture
def get(stack, tenant):
    """What a gateway is told for one of the tenant's sandboxes."""
    sandbox = new_holder(tenant.api)
    return lambda secret, **fields: Gateway(stack).get(sandbox, secret, **fields)


def request(api, **fields):
    provider = "vault" if "path" in fields else "aws_secrets_manager"
    body = {"provider": provider, "request_id": str(uuid.uuid4()), **fields}
    return api.request("POST", REFERENCES, body)


def refer(api, **fields):
    return request(api, **fields).expect(201)[ID]


def afresh(api, id):
    api.request("POST", f"{SECRETS}/{id}:rotate").expect(200)
    return id


def test_the_contracts_routes(stack, tenant):
    api, arn = tenant.api, f"{ARN}agents/a-AbCdEf"
    with ThreadPoolExecutor() as pool:
        [id] = set(pool.map(lambda _: refer(api, secret_arn=arn, request_id="once"), range(4)))
    flat_error(request(api, secret_arn=arn + "x", request_id="once"), 409, "idempotency_conflict")
    with tenant_with_cleanup(stack) as other:
        assert refer(other.api, secret_arn=arn, request_id="once") != id
        assert other.api.request("DELETE", f"{REFERENCES}/{id}").status == 404

    flat_error(request(api, secret_arn=f"{ARN}other/a"), 403, "forbidden")
    flat_error(request(api, secret_arn=f'{arn}","VersionStage":"x'), 400, "invalid_request")
    for wrong in ({"provider": "raw"}, {"value": "v"}, {"request_id": None}, {"name": "no-hosts"}):
        flat_error(request(api, secret_arn=arn, **wrong), 422, "invalid_request")
    assert api.request("POST", f"{SECRETS}/{id}:rotate", {"value": "v"}).status == 400

    rule = {
        "rule_id": "r",
        "destination": {"exact_host": HOST},
        "credential_header_bindings": [{"header_name": "x-key", ID: id}],
        "supported_http_methods": ["GET"],
    }
    policy = {
        "egress": {"default_action": "deny", "allow": [{"domain": HOST}]},
        "tls_interception": "on",
        "network_credential_rules": [rule],
    }
    made = api.finish(api.request("POST", "/v1/sandboxes", {**MISSING, "network_policy": policy}))
    flat_error(api.request("DELETE", f"{REFERENCES}/{id}"), 412, "failed_precondition")
    api.delete(made["target_id"])
    assert api.request("DELETE", f"{REFERENCES}/{id}").status == 204
    assert refer(api, secret_arn=arn, request_id="once") == id


def test_a_secret_in_aws_is_read_with_a_signature_and_followed(stack, tenant, get, aws):
    with pytest.raises(Exception, match="SignatureDoesNotMatch|403"):
        aws.client("secretsmanager", key="wrong").list_secrets()

    api, arn = tenant.api, aws.add("marker-one")
    id = refer(api, secret_arn=arn)
    assert get(id, host="any.example.test") == "marker-one"
    aws.secrets.put_secret_value(SecretId=arn, SecretString='{"user": "u", "key": "marker-two"}')
    eventually(lambda: "marker-two" in get(id))

    words = ["create", "key", "--host", HOST, "--from", f"{arn}#key"]
    stack.cli("secret", *words, env={"SPACE_API_TOKEN": api.token})
    assert get("key") == "marker-two"
    assert get("key", host="any.example.test") == (403, "host_not_allowed")
    assert get(refer(api, secret_arn=arn, field="absent")) == MISSING_THERE

    aws.secrets.delete_secret(SecretId=arn)
    assert get(afresh(api, id)) == get(refer(api, secret_arn=f"{ARN}agents/none")) == MISSING_THERE
    assert not files_with(stack, f"marker-one\nmarker-two\n{aws.key}")

    # The operator's list is asked at each use.
    stack.sql(f"UPDATE credentials SET locator = '{ARN}other/a' WHERE id = '{id}'")
    assert get(id) == (403, "locator_not_permitted")


def test_the_operators_hosts_bind_a_reference_that_has_none(stack, tenant, get, aws):
    api = tenant.api
    arn = aws.secrets.create_secret(Name="bound/one", SecretString="bound")["ARN"]
    id = refer(api, secret_arn=arn)
    assert get(id) == get(id, host="a.wild.test") == "bound"
    assert get(id, host="any.example.test") == (403, "host_not_allowed")
    assert audit(stack, id)[-1]["reason"] == "host_not_allowed"

    refusal = request(api, secret_arn=arn, allowed_hosts=[HOST, "*.example.test"]).expect(403)
    assert "*.example.test" in str(refusal)
    narrower = refer(api, secret_arn=arn, allowed_hosts=["*.a.wild.test"])
    assert get(narrower, host="b.a.wild.test") == "bound"
    assert get(narrower) == (403, "host_not_allowed")


def reads(stack):
    prefix = 'space_secret_store_seconds_count{provider="aws_secrets_manager"'
    lines = stack.metrics("broker").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


@pytest.mark.slow
def test_a_store_that_hangs_gives_503_and_holds_up_nothing_else(stack, tenant, get, aws):
    api = tenant.api
    id, own = refer(api, secret_arn=aws.add("outside")), create(api, "own", "inside")
    assert get(id) == "outside"
    aws.process.send_signal(signal.SIGSTOP)
    try:
        before = reads(stack)
        afresh(api, id)
        with ThreadPoolExecutor(8) as pool:
            waiting = [pool.submit(get, id) for _ in range(8)]
            assert get(own) == "inside"
            assert [future.result() for future in waiting] == [UNAVAILABLE] * 8
        assert 1 <= reads(stack) - before < 8
    finally:
        aws.process.send_signal(signal.SIGCONT)
    assert audit(stack, id)[-1]["reason"] == "store_unavailable"
    eventually(lambda: get(id) == "outside")


@pytest.mark.slow
def test_nothing_is_sent_bare_while_a_store_is_away(stack, aws, origins):
    api, origin, value = stack.api, injection.echo_origin(origins), injection.new_value()
    id = refer(api, secret_arn=aws.add(value), name="outside", allowed_hosts=[injection.HOST])
    outside, own = injection.Secret(id, "outside", value), injection.store(api)
    policy = injection.injecting(injection.rule(outside, "/outside"), injection.rule(own, "/own"))
    with contextlib.closing(Network()) as network:
        slot = Slot(stack, origins, network)
        injection.set_policy(api, slot.sandbox, policy)
        assert status_anew(slot, "/outside") == 200
        aws.process.send_signal(signal.SIGSTOP)
        try:
            afresh(api, id)
            time.sleep(1)  # for the gateway's lease to end
            with slot.connect(injection.HOST) as peer, ThreadPoolExecutor() as pool:
                waiting = pool.submit(ask, peer, "/outside")
                assert [status_anew(slot, path) for path in ("/own", "/public")] == [200, 200]
                with waiting.result() as refusal:
                    assert (refusal.status, refusal.headers["x-space-egress-reason"]) == UNAVAILABLE
        finally:
            aws.process.send_signal(signal.SIGCONT)
        assert [request.target for request in origin.requests] == ["/outside", "/own", "/public"]
        assert injection.received(origin) == [f"Bearer {value}", f"Bearer {own.value}", ""]
        eventually(lambda: status_anew(slot, "/outside") == 200)
        api.delete(slot.sandbox)


@needs_vault
def test_secrets_in_vault(stack, tenant, get, vault):
    api, path = tenant.api, f"secret/data/{tenant.org_id}/github"
    vault.call("POST", "sys/mounts/old", {"type": "kv"})
    vault.call("POST", "old/one", {"only": "marker-v1"})
    vault.call("POST", path, {"data": {"user": "u", "token": "marker-v2"}})
    id, old = refer(api, path=path, field="token"), refer(api, path="old/one")
    assert (get(id), get(old)) == ("marker-v2", "marker-v1")
    assert get(refer(api, path=path)) == get(refer(api, path="old/none")) == MISSING_THERE

    assert request(api, path="old/../sys/mounts").status == 400
    assert request(api, path="auth/token/lookup-self").status == 403
    with tenant_with_cleanup(stack) as other:
        assert request(other.api, path=path).status == 403

    vault.call("DELETE", path)
    eventually(lambda: get(id) == MISSING_THERE)

    stack.token_file.write_text("withdrawn")
    assert get(afresh(api, old)) == MISSING_THERE
    stack.token_file.write_text(VAULT_TOKEN)
    assert get(afresh(api, old)) == "marker-v1"

    # A server that cannot be verified is not asked.
    [[other_ca]] = stack.sql("SELECT certificate FROM authorities")
    stack.ca_file.write_text(
        f"-----BEGIN CERTIFICATE-----\n{other_ca}\n-----END CERTIFICATE-----\n"
    )
    assert get(afresh(api, old)) == UNAVAILABLE
    assert "SSL certificate problem" in stack.log("broker")
    shutil.copyfile(vault.ca_file, stack.ca_file)

    # No value outlives the cache, though nothing newer can be had.
    assert get(afresh(api, old)) == "marker-v1"
    vault.call("PUT", "sys/seal")
    eventually(lambda: get(old) == UNAVAILABLE)
    assert not files_with(stack, f"marker-v1\nmarker-v2\n{VAULT_TOKEN}")
