"""Secrets: their routes and verbs, scopes, limits, audit rows and the master key."""

import base64
import contextlib
import datetime
import hashlib
import json
import os
import random
import secrets
import signal
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from api_support import NO_UUID, flat_error, tenant_with_cleanup
from harness import BIN_DIR, eventually
from harness.api import Api
from harness.stack import SANITIZER_REPORT
from secrets_support import (
    HOST,
    ID,
    SECRETS,
    Gateway,
    audit,
    create,
    describe,
    files_with,
    holder,
    marker,
    pack,
)

NOT_FOUND = (403, "secret_not_found")
NOT_ALLOWED = (403, "host_not_allowed")


@pytest.fixture
def gateway(stack):
    return Gateway(stack)


def admin_post(tenant, collection, body):
    path = f"/admin/api/v1/orgs/{tenant.org_id}/{collection}"
    return tenant.api.request("POST", path, body).expect(201)


def new_key(tenant, **fields):
    key = admin_post(tenant, "api-keys", {"name": "k", "allowed_surfaces": ["native"], **fields})
    return Api(tenant.api.url, tenant.api.data_plane_url, key["secret"])


def new_member(stack, tenant):
    """Their id and a client. A row spares the test the slow hash of a password."""
    user = str(uuid.uuid4())
    stack.sql(f"INSERT INTO users VALUES ('{user}', '{tenant.org_id}', '{user}', 'member', '')")
    return user, new_key(tenant, user_id=user)


def listed(api, query=""):
    return [item[ID] for item in api.request("GET", SECRETS + query).expect(200)["data"]]


def test_a_secret_from_its_creation_to_its_revocation(stack, tenant, gateway):
    api, first, second = tenant.api, marker(), marker()
    sandbox = holder(api)
    id = create(api, "token", first, allowed_hosts=["API.example.test.", "*.cdn.example.test"])
    path = f"{SECRETS}/{id}"
    shown = api.request("GET", path).expect(200)
    assert shown["allowed_hosts"] == [HOST, "*.cdn.example.test"]
    assert shown["scope"] == {"type": "organization", "id": tenant.org_id}
    assert create(api, "token", status=409)["code"] == "conflict"

    assert gateway.get(sandbox, id, path="/a") == first
    assert gateway.get(sandbox, "token", host="a.b.cdn.example.test") == first
    for host in ("cdn.example.test", "xcdn.example.test", f"x.{HOST}"):
        assert gateway.get(sandbox, id, host=host) == NOT_ALLOWED

    rotated = api.request("POST", f"{path}:rotate", {"value": second}).expect(200)
    grant = gateway.use(sandbox, id)
    assert (rotated["version"], grant.values, grant.valid_ms) == (2, [second], 750)
    page = api.request("GET", SECRETS).expect(200)
    assert page == {"data": [rotated], "next_cursor": None}
    assert "marker" not in json.dumps([shown, page])

    # What was searched is where the ciphertext is.
    [[sealed]] = stack.sql(f"SELECT sealed_value FROM credentials WHERE id = '{id}'")
    assert files_with(stack, sealed)
    assert not files_with(stack, f"{first}\n{second}\n{base64.b64encode(second.encode()).decode()}")

    open_request = describe(sandbox, id)
    assert gateway.check(open_request, describe(sandbox, id, "other")) == ["", "secret_not_found"]
    for _ in range(2):
        assert api.request("DELETE", path).status == 204
    assert gateway.check(open_request) == ["secret_revoked"]
    assert gateway.get(sandbox, id) == (403, "secret_revoked")
    assert stack.sql(f"SELECT sealed_key, sealed_value FROM credentials WHERE id = '{id}'") == [
        ["", ""]
    ]
    assert api.request("POST", f"{path}:rotate", {"value": "v"}).status == 409
    assert (listed(api), listed(api, "?state=revoked")) == ([], [id])
    create(api, "token")

    events = audit(stack, id)
    assert [event["action"].removeprefix("credential.") for event in events] == [
        *("create", "use", "use", "refused", "refused", "refused"),
        *("rotate", "use", "revoke", "refused"),
    ]
    use = events[1]
    assert (use["org_id"], f"sbx_{use['sandbox_id']}") == (tenant.org_id, sandbox)
    assert (use["host"], use["count"], use["details"]["path"]) == (HOST, 1, "/a")
    assert use["user_id"] == events[0]["user_id"] == shown["created_by"] is not None
    assert (events[3]["outcome"], events[3]["reason"]) == ("refused", "host_not_allowed")
    assert 'space_secret_decisions_total{result="secret_revoked"}' in stack.metrics("broker")


def test_bad_requests_say_what_is_wrong_and_store_nothing(tenant):
    for status, word, fields in [
        (400, "name", {"name": "a b"}),
        (400, "name", {"name": NO_UUID}),
        (400, "line break", {"value": "marker\r\nx-evil: 1"}),
        (400, "8192", {"value": "marker" * 2000}),
        (400, "8192", {"value": ""}),
        (422, "value", {"value": 1}),
        (422, "allowed_hosts", {"allowed_hosts": None}),
        (400, "allowed_hosts", {"allowed_hosts": []}),
        (400, "allowed_hosts[0]", {"allowed_hosts": ["*"]}),
        (400, "allowed_hosts[0]", {"allowed_hosts": ["*.test"]}),
        (400, "allowed_hosts[1]", {"allowed_hosts": [HOST, f"https://{HOST}"]}),
        (400, "scope", {"scope": "world"}),
        (400, "scope.id", {"scope": "sandbox"}),
        (404, "project", {"scope": {"type": "project", "id": NO_UUID}}),
        (404, "organization", {"scope": {"type": "organization", "id": NO_UUID}}),
        (400, "requests", {"rate_limit": {"requests": 0, "period": "1s"}}),
        (400, "period", {"rate_limit": {"requests": 1, "period": "2d"}}),
        (400, "expires_at", {"expires_at": "tomorrow"}),
        (400, "has passed", {"expires_at": "2001-01-01T00:00:00Z"}),
        (422, "allowed_host", {"allowed_host": HOST}),
    ]:
        message = create(tenant.api, **{"name": "a", **fields}, status=status)["message"]
        assert word in message and "marker" not in message, fields
    assert tenant.api.request("POST", SECRETS, []).status == 422
    assert listed(tenant.api) == []

    ids = [create(tenant.api, f"n{i}") for i in range(3)]
    assert tenant.api.request("POST", f"{SECRETS}/{ids[0]}:rotate").status == 400
    page = tenant.api.request("GET", f"{SECRETS}?limit=2").expect(200)
    rest = listed(tenant.api, f"?cursor={page['next_cursor']}")
    assert [item[ID] for item in page["data"]] + rest == ids[::-1]
    assert listed(tenant.api, "?name=n1") == [ids[1]]


def test_an_organization_has_only_so_many_secrets(stack, tenant):
    stack.sql(
        "INSERT INTO credentials (id, org_id, scope, provider) SELECT gen_random_uuid(),"
        f" '{tenant.org_id}', 'organization', 'vault' FROM generate_series(1, 9999)"
    )
    last = create(tenant.api, "last")
    assert create(tenant.api, "more", status=429)["code"] == "quota_exceeded"
    tenant.api.request("DELETE", f"{SECRETS}/{last}")
    create(tenant.api, "more")
    stack.sql(f"DELETE FROM credentials WHERE org_id = '{tenant.org_id}'")


def test_an_expired_secret_is_refused_until_it_is_renewed(stack, tenant, gateway):
    sandbox = holder(tenant.api)
    tomorrow = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=1)
    create(tenant.api, "token", "wider")
    id = create(tenant.api, "token", scope="user", expires_at=tomorrow.isoformat())
    assert gateway.get(sandbox, "token") == "v"

    stack.sql(f"UPDATE credentials SET expires_at = now() + interval '0.5 s' WHERE id = '{id}'")
    grant = gateway.use(sandbox, id)
    assert grant.status == 403 or grant.valid_ms <= 500
    eventually(lambda: gateway.get(sandbox, "token") == (403, "secret_expired"))
    rotate = f"{SECRETS}/{id}:rotate"
    assert tenant.api.request("POST", rotate, {"value": "w"}).expect(200)["state"] == "expired"
    tenant.api.request("POST", rotate, {"value": "w", "expires_at": None}).expect(200)
    assert gateway.get(sandbox, "token") == "w"


def test_the_narrowest_scope_wins_and_can_only_tighten(stack, tenant, gateway):
    api, other = tenant.api, "b.example.test"
    project = admin_post(tenant, "projects", {"name": "p"})["id"]
    inside, outside = holder(api, **{"X-Space-Project": "p"}), holder(new_key(tenant))
    scopes = [
        {"type": "organization"},
        {"type": "project", "id": project},
        {"type": "user"},
        {"type": "sandbox", "id": inside},
    ]
    ids = []
    for scope in scopes:
        hosts = [HOST] if ids else ["*.example.test"]
        ids.append(create(api, "token", scope["type"], scope=scope, allowed_hosts=hosts))
        assert gateway.get(inside, "token") == scope["type"]
    assert gateway.use(inside, *ids).values == [scope["type"] for scope in scopes]
    assert [gateway.get(outside, id) for id in ids] == ["organization", *[NOT_FOUND] * 3]
    assert gateway.get(inside, "token", host=other) == NOT_ALLOWED
    assert gateway.get(outside, "token", host=other) == "organization"

    slow, fast = ({"requests": n, "period": "1h"} for n in (2, 3))
    create(api, "limited", rate_limit=slow)
    for looser in ({"allowed_hosts": [other]}, {"allowed_hosts": ["*.example.test"]}):
        assert "tighten" in create(api, "limited", scope="user", status=400, **looser)["message"]
    create(api, "limited", scope="user", rate_limit=fast, status=400)

    # A wider secret binds a narrower one that was there before it, by reference too.
    early = create(api, "late", scope="user", allowed_hosts=[HOST, other])
    assert gateway.get(inside, early, host=other) == "v"
    create(api, "late", "wide", rate_limit=slow)
    assert gateway.get(inside, early, host=other) == NOT_ALLOWED
    assert [gateway.get(inside, early) for _ in range(3)] == ["v", "v", (429, "rate_limited")]
    assert gateway.get(outside, "late") == (429, "rate_limited")

    api.request("DELETE", f"{SECRETS}/{ids[3]}")
    assert gateway.get(inside, "token") == "user"


@pytest.mark.parametrize("seed", range(2))
def test_scopes_agree_with_a_model(stack, tenant, gateway, seed):
    rng, org = random.Random(seed), tenant.org_id
    sandbox, other = holder(tenant.api), holder(tenant.api)
    [[user]] = stack.sql(f"SELECT id FROM users WHERE org_id = '{org}'")
    # From the widest; the last is another sandbox's. The columns are scope, project, user, sandbox.
    places = [
        "'organization', NULL, NULL, NULL",
        f"'project', '{org}', NULL, NULL",
        f"'user', NULL, '{user}', NULL",
        *(f"'sandbox', '{org}', NULL, '{each[4:]}'" for each in (sandbox, other)),
    ]
    hosts = ["a.test", "b.a.test", "c.b.a.test", "ba.test"]
    covers = {"*.a.test": hosts[1:3], "*.b.a.test": hosts[2:3], **{host: [host] for host in hosts}}
    made = [
        (str(uuid.uuid4()), f"n{n}", depth, rng.sample(sorted(covers), 4), state)
        for n in range(30)
        for depth in range(len(places))
        if (state := rng.choice([None, None, "active", "active", "active", "expired", "revoked"]))
    ]
    times = {"active": "NULL, NULL", "expired": "now(), NULL", "revoked": "NULL, now()"}
    stack.sql(
        "INSERT INTO credentials (id, org_id, name, scope, project_id, user_id, sandbox_id,"
        " allowed_hosts, expires_at, revoked_at, provider) VALUES "
        + ", ".join(
            f"('{id}', '{org}', '{name}', {places[depth]}, ARRAY{allowed}, {times[state]}, 'vault')"
            for id, name, depth, allowed, state in made
        )
    )

    def model(word, host):
        own = [secret for secret in made if secret[2] < 4]
        live = [secret for secret in own if secret[4] != "revoked"]
        found = [s for s in own if s[0] == word] + [s for s in live if s[1] == word]
        if not found:
            return "secret_not_found"
        _, name, depth, _, state = found[-1]
        if state != "active":
            return f"secret_{state}"
        chain = [s[3] for s in live if s[1] == name and s[2] <= depth]
        fits = all(any(host in covers[entry] for entry in allowed) for allowed in chain)
        return "" if fits else "host_not_allowed"

    words = sorted({word for secret in made for word in secret[:2]})
    asked = [(word, host) for word in words for host in hosts]
    expected = [model(*question) for question in asked]
    assert len(set(expected)) == 5
    assert gateway.check(*(describe(sandbox, word, host=host) for word, host in asked)) == expected


def test_who_may_see_change_and_use_a_secret(stack, tenant, gateway):
    admin = tenant.api
    (ann_id, ann), (_, bob) = new_member(stack, tenant), new_member(stack, tenant)
    project = {"type": "project", "id": admin_post(tenant, "projects", {"name": "p"})["id"]}
    confined = new_key(tenant, project_id=project["id"], user_id=None)
    shared, closed, own = create(admin, "shared"), create(confined, "closed"), create(ann, "own")
    assert listed(admin) == [own, closed, shared]
    assert [listed(api) for api in (ann, bob, confined)] == [
        [own, shared],
        [shared],
        [closed, shared],
    ]

    for api in (bob, confined):
        create(api, "x", scope="organization", status=403)
        create(api, "x", scope={"type": "user", "id": ann_id}, status=403)
    create(bob, "x", scope="project", status=403)
    create(bob, "x", scope=project, status=404)
    create(bob, "x", scope={"type": "sandbox", "id": holder(confined)}, status=404)

    def attempts(api, id):
        path = f"{SECRETS}/{id}"
        rotation = api.request("POST", f"{path}:rotate", {"value": "w"})
        return api.request("GET", path).status, rotation.status, api.request("DELETE", path).status

    assert attempts(bob, shared) == attempts(confined, shared) == (200, 403, 403)
    assert attempts(bob, own) == attempts(bob, closed) == (404, 404, 404)
    anns = holder(ann)
    assert (gateway.get(anns, own), gateway.get(holder(bob), own)) == ("v", NOT_FOUND)

    with tenant_with_cleanup(stack) as stranger:
        assert attempts(stranger.api, shared) == (404, 404, 404)
        assert listed(stranger.api) == []
        theirs = holder(stranger.api)
        assert gateway.get(theirs, shared) == gateway.get(theirs, "shared") == NOT_FOUND
        for scope in (project, {"type": "sandbox", "id": anns}, {"type": "user", "id": ann_id}):
            create(stranger.api, "x", scope=scope, status=404)

        # Nor does a value open in a row that it was copied to.
        copy = create(stranger.api, "copy")
        stack.sql(
            "UPDATE credentials SET (sealed_key, sealed_value) = (SELECT sealed_key, sealed_value"
            f" FROM credentials WHERE id = '{shared}') WHERE id = '{copy}'"
        )
        assert gateway.get(theirs, copy) == (403, "secret_unreadable")

    stack.sql(f"UPDATE users SET disabled = true WHERE id = '{ann_id}'")
    assert gateway.get(anns, own) == (403, "secret_revoked")
    assert attempts(admin, own) == attempts(confined, closed) == (200, 200, 204)


def test_a_sandboxs_secret_is_not_its_copies_and_ends_with_it(stack, tenant, gateway):
    api = tenant.api
    parent = api.create()
    id = create(api, "token", scope={"type": "sandbox", "id": parent})
    users = create(api, "users", scope="user")
    for copy in (*api.fork(parent), api.create(snapshot_id=api.snapshot(parent))):
        assert gateway.get(copy, id) == gateway.get(copy, "token") == NOT_FOUND
        assert gateway.get(copy, users) == "v"
    assert gateway.get(parent, "token") == "v"

    api.delete(parent)
    flat_error(api.request("GET", f"{SECRETS}/{id}"), 404, "not_found")
    assert audit(stack, id)[-1]["reason"] == "sandbox_deleted"
    assert gateway.get(parent, users) == NOT_FOUND


@contextlib.contextmanager
def second_broker(stack, **settings):
    """One more process on the stack's database. Gives it, and a gateway that calls it. It has
    one socket for all callers, as outside a stack."""
    environ = open(f"/proc/{stack.pid('broker')}/environ").read()  # noqa: SIM115
    env = dict(entry.split("=", 1) for entry in environ.split("\0") if entry)
    socket = stack.run_dir / "broker" / f"{uuid.uuid4().hex[:8]}.sock"
    del env["SPACE_BROKER_GATEWAY_ADDRESS"]
    env.update(SPACE_BROKER_ADDRESS=f"unix:{socket}", SPACE_METRICS_ADDRESS="")
    env.update({name: str(value) for name, value in settings.items()})
    with subprocess.Popen(BIN_DIR / "spaceport-broker", env=env, stderr=subprocess.PIPE) as process:
        try:
            yield process, Gateway(stack, socket)
        finally:
            process.terminate()
            assert not SANITIZER_REPORT.search(process.stderr.read().decode())


def test_each_socket_serves_only_its_callers_methods(stack, gateway):
    gateways = {"SignCertificate", "RecordEvents", "UseSecrets", "ReportUses", "CheckUses"}
    others = {"GetTrust", "Rotate", "SealSecret", "CheckLocator"}

    def serves(caller, method):
        try:
            caller.send(method, b"")
        except grpc.RpcError as error:
            return error.code() != grpc.StatusCode.UNIMPLEMENTED
        return True

    control = Gateway(stack, stack.run_dir / "broker/rpc.sock")
    for caller, expected in ((gateway, gateways), (control, others)):
        assert {method for method in gateways | others if serves(caller, method)} == expected


def test_rate_limits_are_exact_across_brokers(stack, tenant, gateway):
    api = tenant.api
    sandboxes = [holder(api), holder(api)]
    limited = create(api, "limited", rate_limit={"requests": 20, "period": "1d"})
    free = create(api, "free")
    requests = [
        pack("broker.UseRequest", f"use {{ {describe(sandbox, limited)} }} may_lease: true")
        for sandbox in sandboxes
    ]
    with second_broker(stack) as (_, other), ThreadPoolExecutor(8) as pool:
        other.wait()
        callers = [gateway, other, other]
        list(pool.map(lambda i: callers[i % 3].send("UseSecrets", requests[i % 2]), range(50)))
    uses = [(event["action"], event["count"]) for event in audit(stack, limited)[1:]]
    assert sorted(uses) == [("credential.refused", 1)] * 30 + [("credential.use", 1)] * 20

    # A request gets all of its secrets or none, and a refused one is not charged.
    own_limit = "sandbox_requests: 2 sandbox_period_s: 3600"
    refusal = gateway.use(sandboxes[0], free, limited, extra=own_limit)
    assert (refusal.status, refusal.values) == (429, [])
    assert 4000 < refusal.retry_after_s <= 86400 / 20
    outcomes = [gateway.get(sandboxes[i], free, extra=own_limit) for i in (0, 0, 0, 1)]
    assert outcomes == ["v", "v", (429, "sandbox_rate_limited"), "v"]

    stack.sql(f"UPDATE rate_buckets SET at = at - interval '80 minutes' WHERE id = '{limited}'")
    assert [gateway.use(sandboxes[0], limited).status for _ in range(2)] == [0, 429]


def test_a_revoked_secret_is_forgotten_in_the_end(stack, tenant):
    active, recent, old, reference = (create(tenant.api, name) for name in "abcd")
    stack.sql(f"UPDATE credentials SET request_key = 'kept' WHERE id = '{reference}'")
    for id, days in ((recent, 399), (old, 401), (reference, 401)):
        assert tenant.api.request("DELETE", f"{SECRETS}/{id}").status == 204
        stack.sql(
            f"UPDATE credentials SET revoked_at = now() - '{days} d'::interval WHERE id = '{id}'"
        )
    with second_broker(stack):
        eventually(lambda: listed(tenant.api, "?state=revoked") == [reference, recent])
    assert listed(tenant.api) == [active]


def test_leases_record_nothing_and_reports_count_once(stack, tenant, gateway):
    sandbox = holder(tenant.api)
    id = create(tenant.api, "token")
    busy = create(tenant.api, "busy", rate_limit={"requests": 6000, "period": "1m"})
    grant = gateway.use(sandbox, "token", extra="may_lease: true")
    renewal = gateway.use(sandbox, busy, extra="may_lease: true is_renewal: true")
    assert renewal.values == [] and len(audit(stack, busy)) == len(audit(stack, id)) == 1

    use = describe(sandbox, "token", path="/\\033[2J'")
    leased = use.replace('name: "token"', f'name: "token" found {{ id: "{id}" version: 1 }}')
    reports = f'batch_id: "{uuid.uuid4()}" reports {{ use {{ {use} }} count: 2 reason: "range" }}'
    reports += f' reports {{ use {{ {leased} }} grant_id: "{grant.id}" }}' * 2
    for _ in range(2):
        gateway.call("ReportUses", "broker.UseReportList", reports)
    _, refused, *used = audit(stack, id)
    assert [(row["count"], row["details"]["grant"]) for row in used] == [(1, grant.id)] * 2
    assert (refused["count"], refused["reason"]) == (2, "range")
    assert refused["details"]["path"] == "/?[2J'"


def test_no_value_leaves_without_its_row(stack, tenant, gateway):
    sandbox, value = holder(tenant.api), marker()
    id = create(tenant.api, "token", value)
    request = pack("broker.UseRequest", f"use {{ {describe(sandbox, id)} }}")

    stack.sql(f"ALTER TABLE audit_events ADD CONSTRAINT jam CHECK (target_id <> '{id}') NOT VALID")
    try:
        with pytest.raises(grpc.RpcError):
            gateway.send("UseSecrets", request)
    finally:
        stack.sql("ALTER TABLE audit_events DROP CONSTRAINT jam")

    replies, killed = [], threading.Event()
    with second_broker(stack) as (process, doomed), ThreadPoolExecutor(8) as pool:

        def hammer():
            with contextlib.suppress(grpc.RpcError):
                while not killed.is_set():
                    replies.append(doomed.send("UseSecrets", request))

        doomed.wait()
        try:
            for _ in range(8):
                pool.submit(hammer)
            eventually(lambda: len(replies) >= 100)
            process.kill()
        finally:
            killed.set()
    recorded = {event["details"].get("grant") for event in audit(stack, id)}
    assert all(value.encode() in reply and reply[-36:].decode() in recorded for reply in replies)


def test_the_verbs(stack, tenant, gateway, tmp_path):
    def cli(*args, **options):
        return stack.cli("secret", *args, env={"SPACE_API_TOKEN": tenant.api.token}, **options)

    sandbox = holder(tenant.api)
    options = ["--host", HOST, "--rate", "100/m", "--expires", "1d"]
    id = cli("create", "token", *options, input=b"\xef\xbb\xbf one \r\n").stdout.decode().strip()
    assert gateway.get(sandbox, id) == "one"
    assert cli("ls").stdout.decode().splitlines()[1].split()[:6] == [
        *(id[-12:], "token", "active", "organization", "spaceport", "100/60s")
    ]
    (tmp_path / "value").write_text("two\n")
    rotated = cli("rotate", "token", "--file", tmp_path / "value", "--expires", "never", "--json")
    assert json.loads(rotated.stdout)["expires_at"] is None
    assert gateway.get(sandbox, id) == "two"

    for words, cause in [
        (["create", "a", "marker", "--host", HOST], "standard input"),
        (["create", "a=marker", "--host", HOST], "standard input"),
        (["rotate", "token", "marker"], "standard input"),
        (["create", "a"], "--host"),
        (["create", "a", "--host", HOST], "empty"),
        (["create", "a", "--host", HOST, "--rate", "5"], "N/TIME"),
        (["create", "a", "--host", HOST, "--from", "vault:kv/a"], "SPACE_SECRET_LOCATORS"),
        (["revoke", "other"], "no such secret"),
    ]:
        result = cli(*words, check=False)
        assert result.returncode == 125 and cause in result.stderr.decode(), words
        assert b"marker" not in result.stderr

    for scope in ("project:default", f"sandbox:{sandbox}"):
        cli("create", "token", "--host", HOST, "--scope", scope, input=scope.encode())
        assert gateway.get(sandbox, "token") == scope
    assert b"ambiguous" in cli("revoke", "token", check=False).stderr
    cli("revoke", *cli("ls", "-q").stdout.decode().split())
    assert gateway.get(sandbox, "token") == NOT_FOUND


def key_id(key):
    return hashlib.sha256(key.strip().encode()).hexdigest()[:16]


def stored(stack):
    """All that depends on the master key."""
    return stack.sql(
        "SELECT (SELECT json_agg(m) FROM master_key m),"
        " (SELECT json_agg(a ORDER BY id) FROM authorities a),"
        " (SELECT md5(json_agg(c ORDER BY id)::text) FROM credentials c)"
    )


def test_a_wrong_master_key_stops_the_broker_and_changes_nothing(stack, tenant, tmp_path):
    create(tenant.api, "token")
    before, right = stored(stack), key_id((stack.dir / "broker.key").read_text())
    settings = {"SPACE_BROKER_KEY_FILE": tmp_path / "new.key", "SPACE_BROKER_LOST_KEY": "another"}
    with second_broker(stack, **settings) as (process, _):
        assert process.wait(120) == 1
        log = process.stderr.read().decode()
    assert f"wrong master key: the database is encrypted under key {right}" in log
    assert not SANITIZER_REPORT.search(log) and stored(stack) == before


def test_a_new_master_key_takes_over_every_secret_and_the_ca(stack, tenant, gateway):
    sandbox, key_file = holder(tenant.api), stack.dir / "broker.key"
    create(tenant.api, "token", "kept")
    old = key_file.read_text()
    stack.cli("secret", "rekey", "--dir", stack.dir)
    [new] = key_file.read_text().split()
    retired = stack.dir / f"broker.key.{key_id(old)}"
    assert retired.read_text() == old and retired.stat().st_mode & 0o77 == 0
    retired.unlink()

    stack.kill("broker")
    gateway.wait()
    assert gateway.get(sandbox, "token") == "kept"
    assert "space_ca_expiry_seconds 0\n" not in stack.metrics("broker")
    assert [event["action"] for event in audit(stack, key_id(new))] == ["master_key.rotate"]
    # One that was sealed before the change is not stored after it.
    with pytest.raises(Exception, match="has just changed"):
        stack.sql(f"UPDATE credentials SET key_id = '{key_id(old)}'")
    stack.wait_ready()


@pytest.mark.slow
def test_the_master_key_through_an_upgrade_a_crash_and_its_loss(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    api, gateway, key_file = stack.api, Gateway(stack), stack.dir / "broker.key"
    sandbox, ids = holder(api), [create(api, name, name) for name in ("a", "b", "damaged")]
    stack.sql(f"UPDATE credentials SET sealed_key = 'AAAA' WHERE id = '{ids[2]}'")

    def restart_with(text):
        key_file.write_text(text)
        stack.kill("broker")

    def works():
        gateway.wait()
        assert gateway.use(sandbox, "a", "b").values == ["a", "b"]
        # The CA's key opens: it signs its successor.
        control = Gateway(stack, stack.run_dir / "broker/rpc.sock")
        control.call("Rotate", "broker.RotateRequest", f'id: "{uuid.uuid4()}"', "broker.Trust")

    # A database from before there were secrets has only its CA to tell the key by.
    first = key_file.read_text()
    stack.sql(
        "CREATE TABLE kept AS SELECT id, key_id FROM credentials;"
        "UPDATE credentials SET key_id = NULL; DELETE FROM master_key"
    )
    restart_with(secrets.token_hex(32))
    eventually(lambda: "encrypted under key unknown" in stack.log("broker"))
    assert create(api, "c", status=503)["code"] == "service_unavailable"
    key_file.write_text(first)
    gateway.wait()
    stack.sql("UPDATE credentials c SET key_id = kept.key_id FROM kept WHERE kept.id = c.id")
    works()

    # Killed with the change all but committed.
    before = stored(stack)
    stack.sql(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS"
        " $$ BEGIN PERFORM pg_sleep(20); RETURN NULL; END $$;"
        "CREATE TRIGGER stall AFTER DELETE ON master_key EXECUTE FUNCTION stall()"
    )
    restart_with(f"{secrets.token_hex(32)}\n{first}")
    stalled = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    eventually(lambda: stack.sql(f"SELECT 1 {stalled}"))
    supervisor, broker = stack.pid("supervisor"), stack.pid("broker")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(broker, signal.SIGKILL)
        stack.sql(f"SELECT pg_cancel_backend(pid) {stalled}; DROP TRIGGER stall ON master_key")
        assert stored(stack) == before
    finally:
        os.kill(supervisor, signal.SIGCONT)
    works()

    stack.cli("secret", "rekey", "--dir", stack.dir)
    [newest] = key_file.read_text().split()
    assert stack.sql("SELECT DISTINCT key_id FROM credentials") == [[key_id(newest)]]
    restart_with(newest)
    works()
    assert gateway.get(sandbox, "damaged") == (403, "secret_unreadable")

    # `up` shows the broker's message, and its way out keeps each secret's id.
    stack.down()
    key_file.unlink()
    refusal = stack.up(check=False)
    assert refusal.returncode != 0
    assert f"SPACE_BROKER_LOST_KEY={key_id(newest)}".encode() in refusal.stderr
    stack.down()
    stack.settings["SPACE_BROKER_LOST_KEY"] = key_id(newest)
    stack.up()
    gateway.wait()
    assert listed(stack.api, "?state=lost") == ids[::-1]
    assert gateway.get(sandbox, "a") == (403, "secret_unreadable")
    for id, value in zip(ids, "abc", strict=True):
        stack.api.request("POST", f"{SECRETS}/{id}:rotate", {"value": value}).expect(200)
    works()
