"""The store and the broker on temporary keys, from a credentials endpoint of our own, against
moto, which checks each signature and session token."""

import datetime
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from api_support import tenant_with_cleanup
from conftest import managed_stack
from harness import eventually, rpc
from secrets_support import Gateway, files_with, holder
from test_durable import call_store
from test_secret_stores import ARN, REGION, UNAVAILABLE, afresh, aws, refer  # noqa: F401

pytestmark = pytest.mark.slow


class Agent(HTTPServer):
    """Like the Pod Identity Agent, it gives a key of the role for the right token."""

    def __init__(self, moto):
        super().__init__(("127.0.0.1", 0), AgentRequest)
        iam, self.sts = moto.client("iam"), moto.client("sts")
        statement = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}
        trust = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        self.role = iam.create_role(RoleName="pod", AssumeRolePolicyDocument=trust)["Role"]["Arn"]
        statement = {"Effect": "Allow", "Action": ["s3:*", "secretsmanager:*"], "Resource": "*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        iam.put_role_policy(RoleName="pod", PolicyName="all", PolicyDocument=policy)
        self.token, self.life_s, self.given, self.refused = "first.token", 4, [], 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def new_key(self):
        key = self.sts.assume_role(RoleArn=self.role, RoleSessionName="pod")["Credentials"]
        self.given.append(key)
        end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=self.life_s)
        return {
            "AccessKeyId": key["AccessKeyId"],
            "SecretAccessKey": key["SecretAccessKey"],
            "Token": key["SessionToken"],
            "Expiration": end.isoformat(),
        }


class AgentRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        known = (self.path, self.headers["Authorization"]) == ("/v1/credentials", self.server.token)
        self.server.refused += not known
        body = json.dumps(self.server.new_key() if known else {}).encode()
        self.send_response(200 if known else 403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def agent(aws):  # noqa: F811
    with Agent(aws) as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def stack(first_stack, aws, agent):  # noqa: F811
    location = {"LocationConstraint": REGION}
    aws.client("s3").create_bucket(Bucket="snapshots", CreateBucketConfiguration=location)
    settings = {
        "SPACE_WARM_POOL_SIZE": 0,
        "SPACE_SECRET_LOCATORS": f"{ARN}agents/*",
        "SPACE_AWS_SECRETS_ENDPOINT": aws.url,
        "SPACE_S3_ENDPOINT": aws.url,
        "SPACE_S3_REGION": REGION,
        "SPACE_S3_BUCKET": "snapshots",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{agent.server_port}/v1/credentials",
    }
    with managed_stack(settings) as own:
        own.dir.parent.chmod(0o711)
        own.token_file = own.dir.parent / "token"
        own.token_file.write_text(f"{agent.token}\n")
        own.settings["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = own.token_file
        own.copy_from(first_stack)
        own.up()
        yield own


def fetch_absent(stack):
    """S3's own word that an object is missing shows that it accepted the request."""
    with pytest.raises(rpc.RpcError) as refusal:
        call_store(stack, "FetchSnapshot", "absent")
    return refusal.value


def test_keys_are_renewed_missed_and_kept(stack, aws, agent):  # noqa: F811
    with tenant_with_cleanup(stack) as tenant:
        sandbox, id = holder(tenant.api), refer(tenant.api, secret_arn=aws.add("marker"))

        def works():
            value = Gateway(stack).get(sandbox, afresh(tenant.api, id))
            return (value, fetch_absent(stack).code) == ("marker", "not_found")

        eventually(works)

        # The endpoint no longer takes the token, so each key lasts only to its end.
        agent.token = "second.token"
        eventually(lambda: "credentials endpoint: HTTP 403" in str(fetch_absent(stack)))
        eventually(lambda: Gateway(stack).get(sandbox, afresh(tenant.api, id)) == UNAVAILABLE)

        agent.life_s = 3600
        stack.token_file.write_text(f"{agent.token}\r\n")
        eventually(works)
        asked = len(agent.given) + agent.refused
        assert all(works() for _ in range(3))
        assert len(agent.given) + agent.refused == asked

    hidden = [agent.token, *(key["SecretAccessKey"] for key in agent.given)]
    assert not files_with(stack, "\n".join(hidden))
