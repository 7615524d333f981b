"""Mutual TLS: who may call what, joining, removal, renewal and rotation. The client is stock
grpcio, with code generated from protos/."""

import contextlib
import datetime
import os
import re
import shutil
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from fault_support import stopped
from harness import eventually, host
from harness.origins import allow
from harness.vms import bare
from injection_support import received, rule, store
from mtls_support import (
    CONTROL_ROLES,
    NODE_ROLES,
    PROTOS,
    TIMEOUT_S,
    Pki,
    Service,
    check_access,
    connect,
    generate_client,
    local_address,
    name_of,
    open_directory,
    outcome,
    read_access_table,
    spaceport,
    tls_broker,
)
from secrets_support import HOST, create, holder

BROKER = name_of("broker")
PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER


@pytest.fixture(scope="module")
def pb(tmp_path_factory):
    return generate_client(tmp_path_factory.mktemp("client"))


@pytest.fixture(scope="module")
def pki():
    with open_directory() as directory:
        made = Pki(directory)
        made.issue("operator", out=made.control)
        made.node("a")
        yield made


@pytest.fixture(scope="module")
def broker(stack, pki):
    with tls_broker(stack, pki) as service:
        yield service.ready()


@pytest.fixture
def directory():
    with open_directory() as made:
        yield made


def get_trust(pb, address, keys, **options):
    with connect(address, BROKER, keys, **options) as channel:
        return outcome(pb.broker_grpc.BrokerStub(channel).GetTrust, pb.common.Empty())


def certificate_in(keys):
    return x509.load_pem_x509_certificate((keys / "tls.crt").read_bytes())


def fresh_name():
    return f"n{uuid.uuid4().hex[:8]}.example.test"


@contextlib.contextmanager
def node_rows(stack, *names):
    """Nodes that exist only in PostgreSQL, which the scheduler is kept from noticing."""
    ids = [str(uuid.uuid4()) for _ in names]
    listed = ", ".join(f"'{id}'" for id in ids)
    with stopped(stack, "scheduler"):
        for id, name in zip(ids, names, strict=True):
            stack.sql(
                "INSERT INTO nodes (id, name, address, runtime, state, memory_limit_mib,"
                " memory_committed_mib, sandbox_count, warm_count, last_heartbeat)"
                f" VALUES ('{id}', '{name}', '', '', 'unreachable', 0, 0, 0, 0, now())"
            )
        try:
            yield ids
        finally:
            stack.sql(
                "UPDATE sandboxes SET state = 'failed', node_id = NULL"
                f" WHERE node_id IN ({listed}); DELETE FROM nodes WHERE id IN ({listed})"
            )


def test_every_method_of_every_proto_has_a_row_and_a_comment(pb):
    servers, callers = read_access_table()
    assert set(servers) == {service.full_name for service in pb.services}
    assert set(callers) == {(s.full_name, m.name) for s in pb.services for m in s.methods}
    for_anyone = {method for (_, method), roles in callers.items() if "anyone" in roles}
    assert for_anyone == {"Check", "Watch", "Join", "RevokeToken"}
    for path in PROTOS.glob("*.proto"):
        assert not re.findall(r"^(?! *//).*\n *rpc (\w+)", path.read_text(), re.M), path.name


def test_the_broker_holds_each_role_to_the_table(pb, pki, broker):
    servers, _ = read_access_table()
    services = [s for s in pb.services if servers[s.full_name] in ("broker", "anonymous")]
    holders = {role: pki.control / role for role in CONTROL_ROLES}
    holders |= {role: pki.dir / "a" / role for role in NODE_ROLES}
    for role, keys in {**holders, None: None}.items():
        with connect(broker.address, BROKER, keys, pki.ca / "ca.crt") as channel:
            check_access(channel, role, services)
    assert broker.metric('space_rpc_refused_total{reason="role_not_allowed"}') > 0


def test_strangers_get_no_connection(pb, pki, broker, directory):
    other = Pki(directory)
    assert get_trust(pb, broker.address, pki.control / "api") == "ok"
    ours = pki.ca / "ca.crt"
    assert get_trust(pb, broker.address, other.control / "api", roots=ours) == "UNAVAILABLE"
    with grpc.insecure_channel(broker.address) as plain:
        assert (
            outcome(pb.broker_grpc.BrokerStub(plain).GetTrust, pb.common.Empty()) == "UNAVAILABLE"
        )

    # A token of another cluster pins other roots, so this broker never sees it.
    refused = other.join(broker.address, other.token(), "b", check=False)
    assert refused.returncode == 1 and "no broker of the token's cluster" in refused.stderr
    assert not broker.metric('space_node_joins_total{result="token_invalid"}')
    with connect(broker.address, BROKER, roots=ours) as channel:
        request = pb.certificates.JoinRequest(token=other.token().strip(), node="b")
        assert outcome(pb.certificates_grpc.IssuerStub(channel).Join, request) == "token_invalid"


def test_calls_that_send_no_request_keep_no_node_from_joining(pb, pki, broker):
    over = threading.Event()

    def silence():
        over.wait(TIMEOUT_S)
        yield from ()

    with connect(broker.address, BROKER, roots=pki.ca / "ca.crt") as channel:
        join = channel.stream_unary("/certificates.Issuer/Join")
        calls = [join.future(silence()) for _ in range(260)]
        try:
            eventually(lambda: sum(call.done() for call in calls) >= 4)
            request = pb.certificates.JoinRequest(token="none", node="b")
            assert (
                outcome(pb.certificates_grpc.IssuerStub(channel).Join, request) == "token_invalid"
            )
        finally:
            over.set()


def test_a_node_cannot_pose_as_the_broker(pb, pki):
    """The same server is believed with the broker's certificate, and not with a node's."""

    class Issuer(pb.certificates_grpc.IssuerServicer):
        def RevokeToken(self, request, context):
            return pb.common.Empty()

    for keys, believed in ((pki.control / "broker", True), (pki.dir / "a/gateway", False)):
        address, server = local_address(), grpc.server(ThreadPoolExecutor(1))
        pair = [(keys / name).read_bytes() for name in ("tls.key", "tls.crt")]
        pb.certificates_grpc.add_IssuerServicer_to_server(Issuer(), server)
        server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        server.start()
        try:
            env = {"SPACE_JOIN_TOKEN": pki.token()}
            result = spaceport("node", "revoke-token", "--broker", address, env=env, check=False)
        finally:
            server.stop(0).wait()
        assert (result.returncode == 0) == believed, result.stderr


def test_a_node_speaks_only_for_its_own_sandboxes(pb, stack, tenant, pki, broker):
    secret = create(tenant.api, "token", "hunter2")
    mine, theirs = (bare(holder(tenant.api)) for _ in range(2))
    key = ec.generate_private_key(ec.SECP256R1()).public_key()
    public_key = key.public_bytes(DER, serialization.PublicFormat.SubjectPublicKeyInfo)

    def use(sandbox):
        wanted = [pb.broker.SecretName(id=secret)]
        return pb.broker.Use(sandbox_id=sandbox, secrets=wanted, host=HOST, port=443, method="GET")

    def powers(sandbox):
        sign = pb.broker.SignRequest(name=HOST, public_key=public_key, sandbox_id=sandbox)
        return {
            outcome(stub.UseSecrets, pb.broker.UseRequest(use=use(sandbox))),
            outcome(stub.SignCertificate, sign),
        }

    def record():
        """Sends an event and a report for both, and tells whose were kept."""
        mark = uuid.uuid4().hex
        events = [pb.broker.Event(sandbox_id=s, reason=mark) for s in (theirs, mine)]
        reports = [pb.broker.UseReport(use=use(s), reason=mark, count=1) for s in (theirs, mine)]
        stub.RecordEvents(pb.broker.EventList(batch_id=str(uuid.uuid4()), events=events))
        stub.ReportUses(pb.broker.UseReportList(batch_id=str(uuid.uuid4()), reports=reports))
        query = "SELECT sandbox_id FROM {} WHERE reason = '{}'"
        return [stack.sql(query.format(table, mark)) for table in ("egress_events", "audit_events")]

    def place(sandbox, node, state="running"):
        stack.sql(
            f"UPDATE sandboxes SET node_id = '{node}', state = '{state}' WHERE id = '{sandbox}'"
        )

    with (
        node_rows(stack, "a", "b") as (a, b),
        connect(broker.address, BROKER, pki.dir / "a/gateway") as channel,
    ):
        stub = pb.broker_grpc.BrokerStub(channel)
        place(mine, a)
        place(theirs, b)
        assert stub.UseSecrets(pb.broker.UseRequest(use=use(mine))).values == [b"hunter2"]
        assert powers(mine) == {"ok"}
        for other in (theirs, str(uuid.uuid4()), "", "'; --"):
            assert powers(other) == {"sandbox_not_on_node"}
        verdicts = stub.CheckUses(pb.broker.UseList(uses=[use(theirs), use(mine)]))
        assert verdicts.reasons == ["sandbox_not_on_node", ""]
        assert record() == [[[mine]], [[mine]]]

        place(mine, a, "suspended")
        assert powers(mine) == {"sandbox_not_on_node"}
        # Once it has moved, what it did here can still be told, for a day.
        place(mine, b)
        assert powers(mine) == {"sandbox_not_on_node"}
        assert record() == [[[mine]], [[mine]]]
        stack.sql(
            f"UPDATE sandbox_departures SET left_at = now() - interval '25h' WHERE node_id = '{a}'"
        )
        assert record() == [[], []]


def test_a_token_joins_one_node_until_that_is_removed(pb, stack, pki, broker):
    name, token = fresh_name(), pki.token()
    keys = pki.dir / name / "vm-manager"
    pki.join(broker.address, f"\ufeff {token}\r\n", name)
    assert get_trust(pb, broker.address, keys) == "ok"
    assert (keys / "tls.key").stat().st_mode & 0o077 == 0
    first = certificate_in(keys)
    assert "already has" in pki.join(broker.address, token, name).stderr
    assert certificate_in(keys) == first
    assert "has been used" in pki.join(broker.address, token, fresh_name(), check=False).stderr
    twin = pki.join(broker.address, pki.token(), name, out="twin", check=False)
    assert twin.returncode == 1 and "a node of that name is in the cluster" in twin.stderr

    with node_rows(stack, name) as (id,), connect(broker.address, BROKER, keys) as channel:
        trust = pb.broker_grpc.BrokerStub(channel).GetTrust
        assert outcome(trust, pb.common.Empty()) == "ok"
        stack.sql(f"UPDATE nodes SET scheduling_status = 'terminated' WHERE id = '{id}'")
        eventually(lambda: outcome(trust, pb.common.Empty()) == "node_removed")
        renewal = pb.certificates.RenewRequest(chain=(keys / "tls.crt").read_text())
        assert outcome(pb.certificates_grpc.IssuerStub(channel).Renew, renewal) == "node_removed"

        # The name may join again, which does nothing for the old certificate.
        pki.join(broker.address, pki.token(), name, "--force")
        assert get_trust(pb, broker.address, keys) == "ok"
        assert outcome(trust, pb.common.Empty()) == "node_removed"
    events = (
        f"SELECT action, outcome FROM audit_events WHERE target_id = '{name}' ORDER BY sequence"
    )
    assert [" ".join(row) for row in stack.sql(events)] == [
        "node.join ok",
        "node.join refused",
        "node.revoke ok",
        "node.join ok",
    ]
    assert token.strip() not in broker.log()


@pytest.mark.slow
def test_tokens_can_be_reusable_bound_to_a_name_expired_or_revoked(pb, pki, broker):
    def refusal(token, name=None):
        result = pki.join(broker.address, token, name or fresh_name(), check=False)
        assert result.returncode == 1
        return result.stderr

    reusable, names = pki.token("--reusable"), [fresh_name(), fresh_name()]
    for name in names:
        pki.join(broker.address, reusable, name)
    spaceport(
        "node", "revoke-token", "--broker", broker.address, "--token-file", "-", input=reusable
    )
    assert "revoked" in refusal(reusable)
    assert "expired" in refusal(pki.token("--ttl", "1ms"))
    assert "not a whole join token" in refusal(reusable[:300])
    assert "host name" in refusal(pki.token(), "Not_A_Name")

    bound = pki.token("--node", names[0])
    assert "another name" in refusal(bound)
    pki.join(broker.address, bound, names[0], out="successor")
    assert get_trust(pb, broker.address, pki.dir / "successor/vm-manager") == "ok"
    replaced = pki.dir / names[0] / "vm-manager"
    eventually(lambda: get_trust(pb, broker.address, replaced) == "node_removed")
    assert get_trust(pb, broker.address, pki.dir / names[1] / "vm-manager") == "ok"


def test_a_join_can_be_repeated_and_a_renewal_is_only_ones_own(pb, pki, broker):
    form = serialization.PublicFormat.SubjectPublicKeyInfo

    def keys(curve):
        return [ec.generate_private_key(curve).public_key().public_bytes(DER, form) for _ in "abc"]

    request = pb.certificates.JoinRequest(token=pki.token().strip(), node=fresh_name())
    with connect(broker.address, BROKER, pki.dir / "a/store") as channel:
        issuer = pb.certificates_grpc.IssuerStub(channel)
        for unfit in ([], [b""] * 3, keys(ec.SECP384R1())):
            request.public_keys[:] = unfit
            assert outcome(issuer.Join, request) == "INVALID_ARGUMENT"
        request.public_keys[:] = keys(ec.SECP256R1())
        assert [outcome(issuer.Join, request) for _ in range(2)] == ["ok", "ok"]
        request.public_keys[:] = keys(ec.SECP256R1())
        assert outcome(issuer.Join, request) == "token_used"

        def renewal(role):
            return pb.certificates.RenewRequest(
                chain=(pki.dir / "a" / role / "tls.crt").read_text()
            )

        assert issuer.Renew(renewal("store")).chain == ""
        assert outcome(issuer.Renew, renewal("gateway")) == "PERMISSION_DENIED"


def test_health_is_answered_with_and_without_tls(pb, pki, broker):
    assert spaceport("health", broker.health).stdout == "SERVING\n"
    assert spaceport("health", local_address(), check=False).returncode == 1
    ask, serving = pb.health.HealthCheckRequest, pb.health.HealthCheckResponse.SERVING
    with connect(broker.address, BROKER, roots=pki.ca / "ca.crt") as channel:
        check = pb.health_grpc.HealthStub(channel).Check
        for name in ("", "liveness", "broker.Broker"):
            assert check(ask(service=name)).status == serving
        assert outcome(check, ask(service="store.Store")) == "NOT_FOUND"
    with grpc.insecure_channel(broker.health) as plain:
        stub = pb.broker_grpc.BrokerStub(plain)
        assert outcome(stub.GetTrust, pb.common.Empty()) == "UNIMPLEMENTED"
    expiry = certificate_in(pki.control / "broker").not_valid_after_utc.timestamp()
    assert broker.metric('space_tls_expiry_time_seconds{certificate="service"}') == expiry


def test_tcp_without_tls_works_and_is_warned_of(pb, stack, pki):
    with tls_broker(stack, pki, SPACE_TLS_DIR="", SPACE_CLUSTER_CA_DIR="") as plain:
        with grpc.insecure_channel(plain.ready().address) as channel:
            assert pb.broker_grpc.BrokerStub(channel).GetTrust(pb.common.Empty()).certificates
        assert "neither encrypted nor authenticated" in plain.log()


@pytest.mark.slow
def test_unfit_files_stop_the_start_and_are_named(stack, pki, directory):
    other = Pki(directory)
    keys = directory / "tls/broker"
    for source, names, words in (
        (other.control / "broker", ["tls.key"], "tls.key is not the key of tls.crt"),
        (other.control / "broker", ["ca.crt"], "the certificate is not trusted"),
        (pki.control / "api", ["tls.key", "tls.crt"], "is for api.spaceport.internal"),
    ):
        shutil.copytree(pki.control / "broker", keys, dirs_exist_ok=True)
        for name in names:
            shutil.copy(source / name, keys)
        with tls_broker(stack, pki, SPACE_TLS_DIR=keys.parent) as service:
            assert words in service.last_words()


@pytest.mark.slow
def test_renewal_and_a_new_ca_need_no_restart_and_break_no_stream(pb, stack, directory):
    pki = Pki(directory, "--ttl", "40s")
    services = [pki.control / "broker", pki.control / "api"]
    first = [certificate_in(keys) for keys in services]
    old = pki.issue("operator", out=directory / "old") / "operator"
    quick = {"SPACE_TLS_CHECK_S": 1, "SPACE_TLS_LIFETIME_S": 3600}

    def step(name):
        spaceport("cluster", "rotate-ca", "--ca", pki.ca, name)
        roots = (pki.ca / "ca.crt").read_text()
        eventually(lambda: all((keys / "ca.crt").read_text() == roots for keys in services))

    with (
        tls_broker(stack, pki, **quick) as broker,
        Service(
            "api",
            stack.settings_of("api"),
            SPACE_TLS_DIR=pki.control,
            SPACE_BROKER_ADDRESS=broker.address,
            SPACE_API_ADDRESS=local_address(),
            SPACE_DATA_PLANE_ADDRESS=local_address(),
            SPACE_API_TLS_ADDRESS="",
            **quick,
        ) as api,
        connect(broker.ready().address, BROKER, old) as channel,
    ):
        trust = pb.broker_grpc.BrokerStub(channel).GetTrust
        stream = pb.health_grpc.HealthStub(channel).Watch(pb.health.HealthCheckRequest())
        assert next(stream).status == pb.health.HealthCheckResponse.SERVING
        for service in (broker, api.ready()):
            eventually(lambda s=service: s.metric('space_tls_renewals_total{result="renewed"}'), 60)
        for keys, before in zip(services, first, strict=True):
            assert certificate_in(keys).not_valid_after_utc > before.not_valid_after_utc

        assert spaceport("cluster", "rotate-ca", "--ca", pki.ca, "use", check=False).returncode == 1
        step("add")
        step("use")
        new_ca = certificate_in(pki.ca).subject
        eventually(lambda: all(certificate_in(keys).issuer == new_ca for keys in services))
        assert outcome(trust, pb.common.Empty()) == "ok"
        step("drop")
        # The connection is still there, and no longer good for new calls.
        eventually(lambda: outcome(trust, pb.common.Empty()) == "bad_certificate")
        assert get_trust(pb, broker.address, services[1]) == "ok"
        asked = api.metric('space_tls_renewals_total{result="not_due"}')
        eventually(lambda: api.metric('space_tls_renewals_total{result="not_due"}') > asked + 1)
        assert stream.is_active()


@pytest.mark.slow
def test_a_certificate_expires_on_an_open_connection(pb, pki, broker, directory):
    keys = pki.issue("operator", "--ttl", "15s", out=directory) / "operator"
    with connect(broker.address, BROKER, keys) as channel:
        trust = pb.broker_grpc.BrokerStub(channel).GetTrust
        assert outcome(trust, pb.common.Empty()) == "ok"
        eventually(lambda: outcome(trust, pb.common.Empty()) == "bad_certificate")


def outside_certificate(name, issuer=None, is_ca=False, days=90):
    """As cert-manager makes them: RSA, and a leaf with an empty subject."""
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)] if is_ca else [])
    now = datetime.datetime.now(datetime.timezone.utc)
    builder = x509.CertificateBuilder(
        issuer[0].subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - datetime.timedelta(seconds=5),
        now + datetime.timedelta(days),
    ).add_extension(x509.BasicConstraints(is_ca, None), True)
    if not is_ca:
        names = [x509.DNSName(name), x509.DNSName("spaceport.default.svc")]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), True)
    return builder.sign(issuer[1] if issuer else key, hashes.SHA256()), key


def mount_secret(path, chain, key, root):
    """As kubelet does it: links into a directory of root's, which one rename replaces."""
    version = path / f"..{time.time_ns()}"
    version.mkdir(parents=True)
    form = (PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    (version / "tls.key").write_bytes(key.private_bytes(*form))
    (version / "tls.crt").write_bytes(b"".join(item.public_bytes(PEM) for item in chain))
    (version / "ca.crt").write_bytes(root.public_bytes(PEM))
    (path / "..new").symlink_to(version.name)
    os.replace(path / "..new", path / "..data")
    for file in version.iterdir():
        if not (path / file.name).is_symlink():
            (path / file.name).symlink_to(f"..data/{file.name}")


@pytest.mark.slow
def test_an_outside_issuers_certificates_work_and_are_reloaded(pb, stack, directory):
    root = outside_certificate("root", is_ca=True, days=900)
    middle = outside_certificate("intermediate", root, is_ca=True, days=900)
    pki = Pki(directory / "unused")
    pki.dir, pki.ca, pki.control = directory, directory / "ca", directory / "control"

    def deliver(role, days=90, name=None):
        leaf, key = outside_certificate(name or name_of(role), middle, days=days)
        mount_secret(pki.control / role, [leaf, middle[0]], key, root[0])
        return leaf.not_valid_after_utc.timestamp()

    mount_secret(pki.ca, [middle[0]], middle[1], root[0])
    deliver("broker")
    deliver("api")
    deliver("nameless", name="example.test")
    with tls_broker(stack, pki, SPACE_TLS_CHECK_S=1) as broker:
        assert get_trust(pb, broker.ready().address, pki.control / "api") == "ok"
        assert get_trust(pb, broker.address, pki.control / "nameless") == "bad_certificate"
        name = fresh_name()
        pki.join(broker.address, pki.token(), name)
        assert get_trust(pb, broker.address, directory / name / "vm-manager") == "ok"

        expiry = deliver("broker", days=180)
        gauge = 'space_tls_expiry_time_seconds{certificate="service"}'
        eventually(lambda: broker.metric(gauge) == expiry)
        (pki.control / "broker/tls.crt").write_text("half a file")
        eventually(lambda: "keeping the certificate in use" in broker.log())
        assert get_trust(pb, broker.address, pki.control / "api") == "ok"
        assert not broker.metric('space_tls_renewals_total{result="failed"}')


@pytest.mark.slow
def test_all_six_services_work_over_mutual_tls(pb, new_stack, authority, origins, directory):
    """A stack's services are replaced by ones that speak only TCP, on a node that has joined."""
    stack, pki = new_stack({**authority.settings, "SPACE_WARM_POOL_SIZE": 0}), Pki(directory)
    pki.issue("operator", out=pki.control)
    roles = ("broker", "store", "gateway", "scheduler", "vm-manager", "api")
    envs = {role: stack.settings_of(role) for role in roles}
    pids = [stack.pid(role) for role in reversed(roles)]
    ((node,),) = stack.sql("UPDATE nodes SET name = 'a' RETURNING name")
    at = {role: local_address() for role in roles if role != "api"}
    common = {f"SPACE_{role.upper().replace('-', '_')}_ADDRESS": at[role] for role in at}
    common |= {"SPACE_BROKER_GATEWAY_ADDRESS": "", "SPACE_CLUSTER_CA_DIR": pki.ca}
    common |= {"SPACE_TLS_CHECK_S": 1, "SPACE_TLS_LIFETIME_S": 3600}

    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(stopped(stack, "supervisor"))
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
            eventually(lambda p=pid: host.process_status(p).get("State", "Z").startswith("Z"))
        services = []
        for role in roles:
            keys = pki.dir / node if role in NODE_ROLES else pki.control
            services.append(Service(role, envs[role], SPACE_TLS_DIR=keys, **common))
            cleanup.enter_context(services[-1]).ready()
            if role == "broker":
                pki.join(at["broker"], pki.token("--node", node), node)
        eventually(lambda: stack.sql("SELECT 1 FROM nodes WHERE state = 'ready' AND lease_ms > 0"))

        api = stack.api
        secret = store(api, ["a.example.test"])
        rules = [rule(secret, host="a.example.test")]
        sandbox = api.create(network_policy=allow("a.example.test", network_credential_rules=rules))
        cleanup.callback(api.delete, sandbox)
        assert api.run(sandbox, "curl -sS https://a.example.test/").exit_code == 0
        assert received(origins.a) == [f"Bearer {secret.value}"]
        events = f"SELECT 1 FROM egress_events WHERE sandbox_id = '{bare(sandbox)}'"
        eventually(lambda: stack.sql(events))

        servers, _ = read_access_table()
        holders = {role: pki.control / role for role in CONTROL_ROLES}
        holders |= {role: pki.dir / node / role for role in NODE_ROLES}
        for server, address in at.items():
            served = [s for s in pb.services if servers[s.full_name] in (server, "anonymous")]
            name = name_of(server, node if server in NODE_ROLES else None)
            for role, keys in {**holders, None: None}.items():
                with connect(address, name, keys, pki.ca / "ca.crt") as channel:
                    check_access(channel, role, served)
        with connect(at["vm-manager"], name_of("vm-manager", node), holders["operator"]) as channel:
            listed = pb.node_grpc.VmManagerStub(channel).List(pb.common.Empty(), timeout=TIMEOUT_S)
            assert [item.sandbox_id for item in listed.sandboxes] == [bare(sandbox)]
        with connect(at["store"], name_of("store", node), pki.node("b") / "vm-manager") as channel:
            describe = pb.store_grpc.StoreStub(channel).Describe
            assert outcome(describe, pb.common.Empty()) == "other_node"

        # A command's stream, from the api to vm-manager, lives through a whole rotation.
        script = "echo before; until [ -e /tmp/go ]; do sleep 0.2; done; echo after"
        with api.events(api.command(sandbox, ["sh", "-c", script])) as stream:
            next(stream)
            vm_manager = services[roles.index("vm-manager")]
            ended = 'space_rpc_seconds_count{method="Attach",result="[a-z]+"}'
            before = vm_manager.metric(ended)
            for step in ("add", "use", "drop"):
                spaceport("cluster", "rotate-ca", "--ca", pki.ca, step)
                wait_for_rotation(pki, [holders[role] for role in roles])
            assert vm_manager.metric(ended) == before == 1
            api.run(sandbox, "touch /tmp/go")
            assert "process_exited" in [event.type for event in stream]

        api.act(sandbox, "suspend")
        api.act(sandbox, "wake")
        assert api.run(sandbox, "ls /tmp/go").exit_code == 0
        assert not any("neither encrypted" in service.log() for service in services)


def wait_for_rotation(pki, directories):
    roots, signer = (pki.ca / "ca.crt").read_text(), certificate_in(pki.ca).subject
    for keys in directories:
        eventually(lambda k=keys: (k / "ca.crt").read_text() == roots)
        eventually(lambda k=keys: certificate_in(k).issuer == signer)
