"""Secrets reach the origins that they are bound to, and never a guest.

The guarantees are tried from a real guest. All addresses are fixtures'.
"""

import base64
import contextlib
import json
import subprocess
import sys

import pytest

import registries
from api_support import flat_error
from harness import REPO_DIR, UNITS
from harness.origins import Authority
from harness.waiting import SLOWNESS
from injection_support import (
    HOST,
    audited,
    echo_origin,
    file_holds,
    injecting,
    received,
    revoke,
    rule,
    set_policy,
    store,
)

URL = f"https://{HOST}"
GIT_HOST = "git.inject.test"


@pytest.fixture
def origin(origins):
    return echo_origin(origins)


@pytest.fixture
def secret(stack):
    return store(stack.api)


@pytest.fixture(scope="module")
def guest(stack):
    sandbox = stack.api.create()
    yield sandbox
    stack.api.delete(sandbox)


def curl(stack, sandbox, *requests):
    """One run of curl, since each costs an emulated guest much. Gives each request's output."""
    argv = ["curl"]
    for words in requests:
        argv += ["-s", "--http1.1", "-w", "%{http_code}\x1e", *words.split(), "--next"]
    output = stack.api.run(sandbox, argv[:-1], user="root").stdout
    return output.decode("latin-1").split("\x1e")[:-1]


def test_each_format_replaces_what_the_guest_sent(stack, guest, origin, secret):
    by_id = {"secret_name": None, "credential_reference_id": secret.id}
    policy = injecting(
        rule(secret, "/bearer", placeholder_env="API_KEY"),
        rule(secret, "/basic", format="basic", username="me", **by_id),
        rule(secret, "/own", header_name="X-Api-Key", format="raw", prefix="key="),
    )
    set_policy(stack.api, guest, policy)
    assert stack.api.run(guest, "echo $API_KEY").stdout == b"spaceport-placeholder\n"
    curl(
        stack,
        guest,
        f"-X DELETE -H Authorization:a -H authorization:b -H Connection:authorization {URL}/bearer",
        f"-d body {URL}/basic/x?y",
        f"-H X-Api-Key:mine -H X_Api_Key:mine {URL}/own",
    )
    basic = base64.b64encode(f"me:{secret.value}".encode()).decode()
    assert received(origin) == [f"Bearer {secret.value}", f"Basic {basic}", ""]
    assert received(origin, "x-api-key") == ["", "", f"key={secret.value}"]
    assert received(origin, "x_api_key") == ["", "", ""]
    assert origin.requests[1].body == b"body"
    assert audited(stack, guest, "use")[0] >= 3


def test_a_secret_goes_only_where_it_is_bound(stack, guest, origins, origin, secret):
    origins.serve_tcp(
        origin.address,
        8443,
        lambda peer: origin.serve_http(origin.tls.wrap_socket(peer, server_side=True)),
    )
    set_policy(stack.api, guest, injecting(rule(secret, "/away", ["GET"])))
    answers = curl(
        stack,
        guest,
        f"-L {URL}/away",
        f"http://{HOST}/away",
        f"{URL}:8443/away",
        "https://other.inject.test/away",
        f"-X POST {URL}/away",
        f"{URL}/awayside",
        f"--path-as-is {URL}/away/../other",
        f"{URL}/away/%2e%2e/other",
        f"-H Host:other.inject.test {URL}/away",
        f"-H X-HTTP-Method-Override:DELETE {URL}/away",
    )
    assert answers[0] == "B GET /landed\n200" and received(origins.b) == [""]
    assert received(origin) == [f"Bearer {secret.value}"] + [""] * 7
    assert "host_mismatch" in answers[-2] and "override_refused" in answers[-1]


def test_an_unverified_origin_gets_nothing(stack, guest, origins, tmp_path):
    forged = origins.add_origin("forged", "forged.inject.test")
    secret = store(stack.api, [forged.name])
    set_policy(stack.api, guest, injecting(rule(secret, host=forged.name)))
    genuine, forged.tls = forged.tls, Authority(tmp_path).context(forged.name)
    (answer,) = curl(stack, guest, f"https://{forged.name}/")
    assert "origin_unverified" in answer and not forged.requests
    forged.tls = genuine
    curl(stack, guest, f"https://{forged.name}/")
    assert received(forged) == [f"Bearer {secret.value}"]


def test_an_echo_comes_back_masked(stack, guest, origin, secret):
    set_policy(stack.api, guest, injecting(rule(secret)))
    whole, split, packed, ranged, traced = curl(
        stack,
        guest,
        f"-i --compressed {URL}/whole",
        f"-i {URL}/split",
        f"-i {URL}/gzip",
        f"-r 9-20 {URL}/whole",
        f"-X TRACE {URL}/whole",
    )
    masked = f"Bearer {secret.stars}"
    assert f"[{masked}]" in whole and f"x-echo: {masked}" in whole
    assert split.count(masked) == 3
    assert "encoded_reply" in packed and packed.endswith("502")
    assert "range_refused" in ranged and "trace_refused" in traced
    assert received(origin, "accept-encoding") == ["identity"] * 3
    assert secret.value not in whole + split + packed


@pytest.mark.slow
def test_a_fork_or_an_old_snapshot_regains_nothing(stack, origin, secret):
    api = stack.api
    with contextlib.ExitStack() as cleanup:
        parent = api.create(network_policy=injecting())
        cleanup.callback(api.delete, parent)
        own = store(api, scope={"type": "sandbox", "id": parent})
        set_policy(api, parent, injecting(rule(own, "/own"), rule(secret, "/shared")))
        both = (f"{URL}/own", f"{URL}/shared")

        def statuses(sandbox):
            return [answer[-3:] for answer in curl(stack, sandbox, *both)]

        assert statuses(parent) == ["200", "200"]
        api.act(parent, "checkpoint", {"name": "before"})
        (child,) = api.fork(parent)
        cleanup.callback(api.delete, child)
        assert statuses(child) == ["403", "200"]

        revoke(api, secret)
        set_policy(api, parent, injecting())
        api.act(parent, "rollback", {"snapshot_name": "before", "auto_restart": True})
        origin.forget()
        assert statuses(parent) == ["200", "200"] and received(origin) == ["", ""]
        assert statuses(child) == ["403", "403"] and len(origin.requests) == 2


def test_a_policy_that_could_not_be_served_is_refused(stack, guest, secret, tenant):
    def refusal(api, policy):
        body = {"template": "seed", "network_policy": policy}
        return flat_error(api.request("POST", "/v1/sandboxes", body), 400, "invalid_request")

    elsewhere = injecting(rule(secret, host="other.inject.test"))
    assert refusal(stack.api, elsewhere)["reason"] == "host_not_allowed"
    by_id = injecting(rule(secret, secret_name=None, credential_reference_id=secret.id))
    assert refusal(tenant.api, by_id)["reason"] == "secret_not_found"
    change = {"network_policy": {"mode": "set", "policy": elsewhere}}
    response = stack.api.submit(guest, "update", change)
    assert response.status == 400
    assert "network_credential_rules[0].credential_header_bindings[0]" in response.json["message"]


def test_one_flag_gives_a_command_a_secret(stack, guest, origin, secret):
    script = f'curl -s -H "x-api-key: $KEY" {URL}/; echo "$KEY"'
    flag = f"{secret.name}=KEY,header=x-api-key"
    output = stack.cli("run", "--secret", flag, "--", "sh", "-c", script).stdout
    assert output == b"API GET /\nspaceport-placeholder\n"
    assert received(origin, "x-api-key") == [secret.value]

    stack.cli("update", guest, "--network", "none", "--secret", secret.name)
    stack.cli("update", guest, "--secret", secret.name)
    assert len(json.loads(stack.cli("egress", "policy", guest).stdout)["egress"]["allow"]) == 1
    assert stack.cli("egress", "check", guest, f"{URL}/x").stdout.decode().splitlines()[1:] == [
        f"injected: authorization from the secret {secret.name}, "
        f"by the credential rule {secret.name}@{HOST}"
    ]
    missing = stack.cli("create", "--secret", "never-stored", check=False)
    assert missing.returncode != 0 and b"no such secret" in missing.stderr


@pytest.fixture(scope="module")
def private_repository(standing_origins, tmp_path_factory):
    """A list, for tests to add to, of the passwords that the server accepts."""
    root, passwords = tmp_path_factory.mktemp("git"), []
    git = [
        "git",
        "-C",
        root / "app.git",
        "-c",
        "user.name=Tests",
        "-c",
        "user.email=t@example.test",
    ]
    (root / "app.git").mkdir()
    subprocess.run([*git, "init", "-q", "-b", "main"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Private work"], check=True)
    origin = standing_origins.add_origin("git", GIT_HOST)
    origin.routes["/git/"] = registries.behind_password(registries.git_route(root), passwords)
    return passwords


def test_the_example_clones_a_private_repository(stack, private_repository):
    url = f"https://{GIT_HOST}/git/app.git"
    example = [sys.executable, "-B", REPO_DIR / "examples/private_clone.py", url]
    options = {"env": stack.env, "capture_output": True, "timeout": 120 * SLOWNESS, "check": False}
    private_repository.append("the-right-token")
    result = subprocess.run(example, input=b"the-right-token\r\n", **options)
    assert result.stdout.decode() == f"cloned: Private work\nthe remote: {url}\n", result.stderr
    assert result.returncode == 0
    assert subprocess.run(example, input=b"a-wrong-token", **options).returncode == 128


@pytest.mark.slow
def test_a_marker_is_stored_nowhere(stack, origin, private_repository):
    api, secret = stack.api, store(stack.api, [HOST, GIT_HOST])
    private_repository.append(secret.value)
    policy = injecting(rule(secret), rule(secret, host=GIT_HOST, format="basic", username="git"))
    sandbox = api.create(network_policy=policy)
    snapshots = stack.pool_dir / "store/snapshots"
    try:
        script = f"git clone -q https://{GIT_HOST}/git/app.git && curl -si {URL}/whole >echo; sync"
        assert api.run(sandbox, f"{script}; test -d app").exit_code == 0
        before = set(snapshots.iterdir())
        snapshot = api.snapshot(sandbox)
        (saved,) = set(snapshots.iterdir()) - before
        raw = secret.value.encode()
        forms = {raw, raw.hex().encode(), *(base64.b64encode(b + raw)[:-4] for b in (b"", b"git:"))}
        # The masked echo shows that the search sees what the guest had.
        control = f"[Bearer {secret.stars}]".encode()
        for name in ("memory", "disk"):
            assert file_holds(saved / name, control, *forms) == {control}, name

        paths = ["/v1/credentials", f"/v1/credentials/{secret.id}", f"/v1/snapshots/{snapshot}"]
        paths += [f"/v1/sandboxes/{sandbox}{s}" for s in ("", "/network-policy", "/egress-events")]
        texts = [json.dumps(api.request("GET", path).expect(200)) for path in paths]
        tables = stack.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        dump = str(stack.sql("".join(f"TABLE {name};" for (name,) in tables)))
        assert secret.name in dump
        texts += [dump, *map(stack.log, UNITS), stack.metrics("gateway")]
        readers = {"stream": "XRANGE - +", "string": "GET", "hash": "HGETALL", "set": "SMEMBERS"}
        readers |= {"list": "LRANGE 0 -1", "zset": "ZRANGE 0 -1", "none": "EXISTS"}
        for key in stack.redis("KEYS", "*").split():
            command, *bounds = readers[stack.redis("TYPE", key).strip()].split()
            texts += [key, stack.redis(command, key, *bounds)]
        assert not [form for form in forms if form.decode() in "".join(texts)]

        files = [
            *(stack.dir / "postgres/data/pg_wal").iterdir(),
            *stack.run_dir.glob("gateway*/**/*"),
        ]
        for path in [saved / "state", saved / "meta", *filter(lambda p: p.is_file(), files)]:
            assert not file_holds(path, *forms), path
        api.request("DELETE", f"/v1/snapshots/{snapshot}")
    finally:
        api.delete(sandbox)
