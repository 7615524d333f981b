"""The network options, and the verbs that explain a sandbox's network."""

import json

import pytest

from cli_support import SPACEPORT, bare, on_terminal, reserve_name, running, serve_fake_api, text
from harness import eventually

name = pytest.fixture(reserve_name)
fake_api = pytest.fixture(serve_fake_api)


def curl(stack, box, url):
    return text(stack, "exec", box, "--", "curl", "-s", url, check=False)


def test_a_policy_file_takes_more_rules_and_profiles_become_the_header(fake_api):
    done = {"sandbox_id": "sbx_1", "operation_id": "op_1", "operation": {"state": "succeeded"}}
    fake_api.replies.append((202, done))
    typed = '\ufeff {"egress":\r\n{"default_action": "deny", "allow": [{"domain": "a.test"}]}}\r\n'
    options = "--allow a.test --allow b.test:22 --deny 192.0.2.0/24 --no-intercept *.c.test"
    profiles = "--no-profile telemetry --profile mirror"
    args = ["create", "--policy", "-", *options.split(), *profiles.split()]
    assert bare(*args, input=typed.encode(), **fake_api.env).returncode == 0
    [request] = fake_api.requests
    assert request.headers["X-Space-Egress-Profiles"] == "+mirror -telemetry"
    assert request.json["network_policy"] == {
        "egress": {
            "default_action": "deny",
            "allow": [{"domain": "a.test"}, {"domain": "b.test", "ports": [22]}],
            "deny": [{"cidr": "192.0.2.0/24"}],
        },
        "tls_interception_exemptions": [{"wildcard_domain": "*.c.test"}],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"egress":\n}', "line 2"), (b"[]", "not a JSON object"), (b"{}", "no list `allow`")],
)
def test_a_bad_policy_file_is_explained(fake_api, content, message):
    result = bare("create", "--policy", "-", "--allow", "a.test", input=content, **fake_api.env)
    assert (result.returncode, fake_api.requests) == (125, [])
    assert message in result.stderr.decode()


def test_a_secret_can_be_kept_to_a_path(fake_api):
    done = {"sandbox_id": "sbx_1", "operation_id": "op_1", "operation": {"state": "succeeded"}}
    fake_api.replies.append((202, done))
    assert bare("create", "--secret", "s,path=/a.git,host=a.test", **fake_api.env).returncode == 0
    [rule] = fake_api.requests[0].json["network_policy"]["network_credential_rules"]
    assert rule["destination"] == {"exact_host": "a.test", "port": 443, "path_prefix": "/a.git"}


def test_what_the_guest_chose_is_defused_and_what_is_left_out_is_told(fake_api):
    box = "sbx_01900000-0000-7000-8000-000000000001"
    event = {"at": "2030-01-02T03:04:05.6Z", "protocol": "http", "host": "a.test", "port": 80}
    event |= {"method": "GET", "path": "/\x1b[2J\n", "count": 3, "message": "a bad path"}
    fake_api.replies.append((200, {"data": [event]}))
    assert bare("egress", "log", box, **fake_api.env).stdout == (
        b"2030-01-02T03:04:05Z  denied   http   GET a.test:80/?[2J?  x3  (a bad path)\n"
    )
    fake_api.replies.append((200, {"policy": {}, "left_out": [{"host": "b.test", "rule": "r"}]}))
    result = bare("egress", "suggest", box, **fake_api.env)
    assert result.stdout == b"{}\n" and b"left out b.test" in result.stderr


@pytest.mark.slow
def test_one_flag_opens_the_network(stack, origins):
    script = f"curl -s https://{origins.a.name}; curl -s http://{origins.b.name}; true"
    assert text(stack, "run", "sh", "-c", script) == ""
    assert text(stack, "run", "--allow", origins.a.name, "sh", "-c", script) == "A GET /"
    assert origins.b.connections == []
    opened = text(stack, "run", "--network", "open", "--deny", origins.a.name, "sh", "-c", script)
    assert opened == "B GET /"
    refused = stack.cli("run", "--allow", "under..score", "true", check=False)
    assert refused.returncode == 125 and b"egress.allow[0]" in refused.stderr


@pytest.mark.slow
def test_a_terminal_is_told_what_was_refused_while_a_command_failed(stack, origins, name):
    stack.cli("create", "--name", name)
    lookup = ["exec", name, "getent", "hosts", origins.b.name]
    assert stack.cli(*lookup, check=False).stderr == b""
    eventually(lambda: text(stack, "egress", "log", name))
    assert on_terminal([SPACEPORT, "exec", name, "false"], stack.env) == (1, "")

    # On a loaded machine the decision can be recorded too late for one try.
    told = f"spaceport: the gateway refused {origins.b.name} (egress.default_action deny)\n"
    eventually(lambda: on_terminal([SPACEPORT, *lookup], stack.env)[1].count(told) == 1)


def test_a_denial_is_explained_and_its_suggestion_lifts_it(stack, origins, name):
    a, b = origins.a.name, origins.b.name
    stack.cli("create", "--name", name, "--allow", a)
    assert text(stack, "egress", "check", name, a) == f"allowed: egress.allow[0] domain {a}"
    denied = stack.cli("egress", "check", name, f"http://{b}/x", check=False)
    assert (denied.returncode, denied.stdout) == (1, b"denied: egress.default_action deny\n")
    assert origins.resolver.queries == []

    with running(stack, "egress", "log", "-f", "--denied", name) as log:
        assert curl(stack, name, f"https://{a}/page") == "A GET /page"
        assert curl(stack, name, f"https://{b}/") == ""
        assert log.stdout.readline().decode().split()[1:4] == ["denied", "dns", b]
    eventually(lambda: f"GET {a}:443/page" in text(stack, "egress", "log", name))
    events = map(json.loads, text(stack, "egress", "log", "--json", name).splitlines())
    assert {event["host"] for event in events} == {a, b}

    suggestion = stack.cli("egress", "suggest", name).stdout
    stack.cli("update", name, "--policy", "-", input=suggestion)
    assert curl(stack, name, f"https://{b}/") == "B GET /"

    stack.cli("update", name, "--deny", a)
    policy = json.loads(text(stack, "egress", "policy", name))["egress"]
    assert (len(policy["allow"]), policy["deny"]) == (2, [{"domain": a}])
    assert curl(stack, name, f"https://{a}/") == ""
    stack.cli("update", name, "--network", "default")
    assert curl(stack, name, f"https://{b}/") == ""
