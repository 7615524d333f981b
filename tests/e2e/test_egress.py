"""What a guest's root can reach, apart from HTTP and TLS, judged by what the origins record.

Every address here is a fixture's, in namespaces that have no route out.
"""

import ast
import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
import textwrap
import threading
import types
import uuid
from pathlib import Path

import pytest

from harness import BIN_DIR, eventually, free_port, host, rpc
from harness.origins import (
    LINK,
    LISTED_PRIVATE_ADDRESS,
    NODE_ADDRESS,
    NODE_PRIVATE_ADDRESS,
    TYPE_A,
    TYPE_AAAA,
    TYPE_HTTPS,
    TYPE_TXT,
    UNLISTED_PRIVATE_ADDRESS,
    allow,
)
from harness.vms import Vm, bare
from harness.waiting import SLOWNESS

A, B = "a.example.test", "b.example.test"
IPV6_PREFIX = "2001:db8::"
FORMERR, NXDOMAIN, REFUSED = 1, 3, 5

PRELUDE = f"""
import socket, struct
socket.setdefaulttimeout({30 * SLOWNESS})
A, B = {A!r}, {B!r}

def show(*values):
    print(list(values))

def lookup(name):
    return socket.getaddrinfo(name.encode(), 0)[0][4][0]

def greeted(host, port=22):
    '''An open connection to an origin that has greeted and echoed, or None.'''
    try:
        peer = socket.create_connection((host.encode(), port))
        peer.sendall(b"SSH-2.0-guest\\r\\n")
        reader = peer.makefile("rb")
        if b"fixture" in reader.readline() and b"guest" in reader.readline():
            return peer
    except (ConnectionError, socket.gaierror):
        pass

def reaches(host, port=22):
    return greeted(host, port) is not None

def echoes(host, port=7777, size=10):
    data = (bytes(range(251)) * 300)[:size]
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        try:
            peer.connect((host, port))
            peer.send(data)
            return peer.recv(65536) == data
        except ConnectionRefusedError:
            return False

def message(name, kind=1, flags=0x100, answers=0, extra=0, rest=b""):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    header = struct.pack("!6H", 7, flags, 1, answers, 0, extra)
    return header + labels + struct.pack("!xHH", kind, 1) + rest

def ask(packet, server="10.11.0.1", tcp=False):
    '''The response code, the number of answers, and the reply.'''
    with socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as peer:
        peer.connect((server, 53))
        peer.send(struct.pack("!H", len(packet)) + packet if tcp else packet)
        reply = peer.recv(4096)[2 if tcp else 0 :]
    return [reply[3] & 15, reply[7], reply]
"""


def ssh(name):
    return {"wildcard_domain" if name[0] == "*" else "domain": name, "ports": [22]}


class Guest:
    def __init__(self, stack, sandbox):
        self.stack, self.id = stack, sandbox
        self.first_event = 0

    def allow(self, *rules):
        self.set_policy(allow(*rules))

    def set_policy(self, policy):
        self.stack.api.act(self.id, "update", {"network_policy": {"mode": "set", "policy": policy}})

    def argv(self, script):
        return ["python3", "-Suc", PRELUDE + textwrap.dedent(script)]

    def run(self, script):
        """What the script passes to show()."""
        result = self.stack.api.run(self.id, self.argv(script), user="root")
        assert result.exit_code == 0, result.stderr.decode()
        return ast.literal_eval(result.stdout.decode())

    def events(self):
        columns = ("protocol", "host", "port", "allowed", "reason", "rule", "sequence")
        rows = self.stack.sql(
            f"SELECT {', '.join(columns)} FROM egress_events WHERE sandbox_id = '{bare(self.id)}' "
            f"AND sequence > {self.first_event} ORDER BY sequence"
        )
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def event(self, **fields):
        """Waits for one that has these fields."""
        wanted = {name: str(value) for name, value in fields.items()}.items()
        return eventually(lambda: [e for e in self.events() if wanted <= e.items()])[0]


@contextlib.contextmanager
def running(stack, *rules):
    sandbox = stack.api.create(network_policy=allow(*rules))
    try:
        yield Guest(stack, sandbox)
    finally:
        stack.api.delete(sandbox)


@pytest.fixture(scope="module")
def shared_guest(stack):
    with running(stack) as shared:
        yield shared


@pytest.fixture
def guest(shared_guest, origins):
    """Each test sets the policy that it needs."""
    for event in shared_guest.events():
        shared_guest.first_event = int(event["sequence"])
    return shared_guest


def test_a_name_rule_reaches_its_name_on_its_ports_and_no_real_address(guest, origins):
    guest.allow(ssh(A), "a.front.test")
    address, *outcomes = guest.run(f"""
        show(lookup(A), reaches(A), reaches("A.Example.TEST."),
             reaches({origins.a.address!r}), reaches(B), reaches("a.front.test"))
    """)
    assert address.startswith("198.19.")
    assert outcomes == [True, True, False, False, False]
    assert origins.a.connections == [22, 22]
    assert origins.b.connections == origins.front.connections == []
    assert A in guest.event(protocol="tcp", host=A, port=22, allowed="t")["rule"]
    guest.event(host=origins.a.address, port=22, allowed="f", reason="default_deny")
    guest.event(protocol="dns", host=B, allowed="f", rule="egress.default_action deny")


def test_an_answer_from_the_guest_grants_nothing(guest, origins):
    guest.allow(ssh(A))
    assert guest.run(f"""
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton({origins.b.address!r})
        with socket.socket(type=socket.SOCK_DGRAM) as forger:
            forger.bind(("", 53))
            for flags in (0x8180, 0x100):
                for to in ("10.11.0.1", "203.0.113.53"):
                    forger.sendto(message(A, flags=flags, answers=1, rest=record), (to, 53))
        show(reaches(A), reaches({origins.b.address!r}))
    """) == [True, False]
    assert (origins.a.connections, origins.b.connections) == ([22], [])


def test_the_resolver_sees_only_allowed_names_in_queries_of_our_own(guest, origins):
    origins.resolver.records["txt.example.test"] = [b"hello", "203.0.113.10", "2001:db8::1"]
    guest.allow("txt.example.test", "missing.example.test")
    replies = guest.run(f"""
        edns = struct.pack("!xHHIHHH", 41, 1232, 0, 10, 65001, 6) + b"SECRET"
        show(ask(message("TxT.eXample.test", {TYPE_TXT}, extra=1, rest=edns + b"SECRET")),
             ask(message("txt.example.test", {TYPE_TXT}), tcp=True),
             ask(message("txt.example.test", {TYPE_AAAA})),
             ask(message("txt.example.test", {TYPE_HTTPS})),
             ask(message("missing.example.test")),
             ask(message("secret.txt.example.test", extra=1, rest=edns)),
             ask(message(B, {TYPE_TXT}), tcp=True))
    """)
    assert [reply[:2] for reply in replies] == [[0, 1]] * 2 + [[0, 0]] * 2 + [[NXDOMAIN, 0]] * 3
    assert b"hello" in replies[0][2]
    assert b"egress.default_action deny" in replies[5][2]
    seen = origins.resolver.queries
    assert [(query.name.lower(), query.type) for query in seen] == [
        ("txt.example.test", TYPE_TXT),
        ("txt.example.test", TYPE_TXT),
        ("missing.example.test", TYPE_A),
    ]
    assert not any(b"SECRET" in query.packet or b"TxT.eXample" in query.packet for query in seen)


def test_port_53_ends_at_the_gateway_even_at_an_allowed_address(guest, origins):
    second = origins.add_origin("second", "resolver.example.test")
    origins.serve_udp(second.address, 53, second.echo_datagram)
    origins.serve_tcp(second.address, 53, second.serve_echo)
    guest.allow(second.address, A)
    assert guest.run(f"""
        at = {second.address!r}
        show(*(ask(message(name), at, tcp)[:2] for name in (A, B) for tcp in (False, True)),
             reaches(at))
    """) == [[0, 1], [0, 1], [NXDOMAIN, 0], [NXDOMAIN, 0], True]
    assert (second.connections, second.datagrams) == ([22], [])


def test_an_answer_that_turns_to_the_node_or_a_private_address_is_not_dialled(guest, origins):
    listed = origins.add_origin("listed", "listed.example.test", address=LISTED_PRIVATE_ADDRESS)
    unlisted = origins.add_origin("not", "not.example.test", address=UNLISTED_PRIVATE_ADDRESS)
    origins.serve_tcp(listed.address, port := free_port(), listed.serve_echo)
    origins.serve_tcp(unlisted.address, port, unlisted.serve_echo)
    turns = {
        "loopback": ("127.0.0.1", "blocked_address"),
        "mapped": ("::ffff:127.0.0.1", "blocked_address"),
        "node": (NODE_ADDRESS, "blocked_address"),
        "node-private": (NODE_PRIVATE_ADDRESS, "blocked_address"),
        "unlisted": (unlisted.address, "private_address"),
    }
    names = [f"{label}.turns.test" for label in turns]
    literals = [NODE_ADDRESS, NODE_PRIVATE_ADDRESS, unlisted.address]
    origins.resolver.records.update({name: [listed.address] for name in names})
    guest.allow({"wildcard_domain": "*.turns.test", "ports": [port]}, "0.0.0.0/0")

    with socket.create_server(("", port)) as on_the_node:
        addresses, reached = guest.run(f"""
            addresses = [lookup(name) for name in {names}]
            show(addresses, [reaches(address, {port}) for address in addresses])
        """)
        assert all(reached)
        for name, (address, _) in zip(names, turns.values(), strict=True):
            origins.resolver.records[name] = [address]
        reached = guest.run(f"""
            import time
            time.sleep(1)  # The gateway keeps an answer for that long.
            show(*(reaches(address, {port}) for address in {addresses + literals}))
        """)
        assert not any(reached)
        on_the_node.setblocking(False)
        with pytest.raises(BlockingIOError):
            on_the_node.accept()
    assert (len(listed.connections), unlisted.connections) == (len(names), [])
    for name, (_, reason) in zip(names, turns.values(), strict=True):
        guest.event(host=name, allowed="f", reason=reason)


def test_an_origin_that_has_only_ipv6_is_reached_under_the_same_rules(guest, origins):
    node, denied, allowed = (f"{IPV6_PREFIX}{number}" for number in (1, 2, 3))
    subprocess.run(["ip", "address", "replace", f"{node}/64", "dev", LINK, "nodad"], check=True)
    port = free_port()
    for address, origin in ((denied, origins.b), (allowed, origins.a)):
        origins.serve_tcp(origins.add_host(address=address), port, origin.serve_echo)
    origins.resolver.records["six.example.test"] = [node, denied, allowed]
    policy = allow({"domain": "six.example.test", "ports": [port]})
    policy["egress"]["deny"] = [{"ip": denied}]
    guest.set_policy(policy)
    with socket.create_server((node, port), family=socket.AF_INET6):
        assert guest.run(f"show(reaches('six.example.test', {port}))") == [True]
    assert (origins.a.connections, origins.b.connections) == ([port], [])


def test_udp_needs_its_address_protocol_and_port_and_icmp_never_leaves(guest, origins):
    a, b, front = origins.a.address, origins.b.address, origins.front.address
    guest.allow({"ip": a, "ports": [7777], "protocol": "udp"}, {"ip": front, "protocol": "tcp"}, B)

    def pings_received():
        with origins.inside(), open("/proc/thread-self/net/snmp") as counters:
            names, values = (line.split() for line in counters if line.startswith("Icmp:"))
        return dict(zip(names, values, strict=True))["InEchos"]

    assert guest.run(f"""
        icmp = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP)
        icmp.sendto(b"\\x08\\0\\xf7\\xff\\0\\0\\0\\0", ({a!r}, 0))
        show(icmp.recv(100)[20], [echoes({a!r}, size=size) for size in (0, 1472, 1473, 65507)],
             [echoes({a!r}, 443), reaches({a!r}), echoes({front!r}), echoes(B, 443), echoes({b!r})])
    """) == [3, [True] * 4, [False] * 5]
    assert [len(data) for data in origins.a.datagrams] == [0, 1472, 1473, 65507]
    assert origins.b.datagrams == origins.front.datagrams == origins.a.connections == []
    assert pings_received() == "0"
    guest.event(protocol="udp", host=a, port=7777, allowed="t")
    guest.event(protocol="udp", host=B, port=443, allowed="f")


def test_an_open_network_reaches_all_but_what_it_denies(guest, origins):
    denies = [{"ip": origins.b.address}, {"domain": "b.front.test"}]
    guest.set_policy({"egress": {"default_action": "allow", "deny": denies}})
    assert guest.run(f"""
        show([reaches(A), echoes(A), reaches({origins.a.address!r})],
             [reaches(B), echoes(B), reaches("b.front.test"), reaches("10.11.0.1", 1)])
    """) == [[True] * 3, [False] * 4]
    assert origins.b.connections == origins.b.datagrams == origins.front.connections == []


def test_a_borrowed_address_gains_no_rights(stack, guest, origins):
    guest.allow(ssh(A), origins.b.address)
    borrowed, *outcomes = guest.run(f"""
        raw = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_RAW)
        for source in ("10.11.0.6", {NODE_ADDRESS!r}, "10.11.0.2"):
            header = struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_UDP)
            addresses = socket.inet_aton(source) + socket.inet_aton({origins.b.address!r})
            udp = struct.pack("!4H", 9, 7777, 8 + len(source), 0) + source.encode()
            raw.sendto(header + addresses + udp, ({origins.b.address!r}, 0))
        show(lookup(A), reaches(A))
    """)
    assert outcomes == [True]
    assert eventually(lambda: origins.b.datagrams) == [b"10.11.0.2"]

    origins.forget()
    with running(stack, ssh(B)) as neighbour:
        assert neighbour.run(f"""
            show(reaches({borrowed!r}), reaches(A), reaches("10.12.0.2", 7000), reaches(B))
        """) == [False, False, False, True]
    assert origins.a.connections == []


def test_an_update_has_closed_the_flows_that_it_denies_when_it_returns(stack, guest, origins):
    endless = origins.add_host("endless.example.test")
    ended = threading.Event()

    def stream(peer):
        try:
            while True:
                peer.sendall(bytes(65536))
        finally:
            ended.set()

    origins.serve_tcp(endless, 22, stream)
    guest.allow(ssh(A), ssh("endless.example.test"), origins.b.address)
    script = f"""
        import os, time
        kept, cut = greeted(A), socket.create_connection((b"endless.example.test", 22))
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.connect(({origins.b.address!r}, 7777))
        udp.send(b"before")
        assert cut.recv(1) and udp.recv(10)
        print("open")
        while not os.path.exists("/tmp/updated"):
            time.sleep(0.05)
        def outcome(step):
            try:
                while step():
                    pass
            except OSError as error:
                return type(error).__name__
        assert outcome(lambda: cut.recv(1 << 20)) == "ConnectionResetError"
        assert outcome(lambda: udp.send(b"after") and udp.recv(10)) == "ConnectionRefusedError"
        kept.send(b"x")
        assert kept.recv(1) == b"x"
    """
    with stack.api.events(stack.api.command(guest.id, guest.argv(script), user="root")) as events:
        first = next(event for event in events if event.type in ("stdout", "stderr"))
        assert first.type == "stdout", first
        guest.allow(ssh(A))
        sockets = subprocess.run(["ss", "-Htn", "dst", endless], capture_output=True, check=True)
        assert sockets.stdout == b""
        stack.api.run(guest.id, "touch /tmp/updated")
        rest = list(events)
    assert [e.data["exit_code"] for e in rest if e.type == "process_exited"] == [0], rest
    assert ended.wait(30)
    assert origins.b.datagrams == [b"before"]
    guest.event(host="endless.example.test", reason="revoked")


def test_bytes_that_the_guest_has_not_read_keep_their_flow_open(stack, guest, origins):
    origins.serve_tcp(origins.add_host("brief.example.test"), 22, lambda p: p.sendall(bytes(9000)))
    guest.allow(ssh("brief.example.test"))
    guest.run("""
        import os, time
        peer = socket.socket()
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        peer.connect((lookup("brief.example.test"), 22))
        peer.shutdown(socket.SHUT_WR)
        show(peer.recv(1))
        if os.fork() == 0:
            time.sleep(600)
    """)
    guest.allow()
    guest.event(host="brief.example.test", reason="revoked")


def test_cached_addresses_travel_with_snapshots_but_rights_do_not(stack, origins):
    with running(stack, ssh(A), ssh(B)) as guest:
        addresses = guest.run("show(lookup(A), lookup(B))")
        probe = f"show(*map(reaches, {addresses}))"
        stack.api.act(guest.id, "checkpoint", {"name": "generous"})
        stack.api.act(guest.id, "suspend")
        stack.api.act(guest.id, "wake")
        assert guest.run(probe) == [True, True]

        guest.allow(ssh(A))
        origins.forget()
        stack.api.act(guest.id, "rollback", {"snapshot_name": "generous", "auto_restart": True})
        [child] = stack.api.fork(guest.id)
        try:
            assert guest.run(probe) == Guest(stack, child).run(probe) == [True, False]
        finally:
            stack.api.delete(child)
    assert (origins.a.connections, origins.b.connections) == ([22, 22], [])


def test_neither_a_child_nor_a_woken_sandbox_has_the_old_flows(stack, origins):
    # It holds a connection, and tries it each time that it is asked.
    holder = """
        import os
        peer = greeted(A)
        os.mkfifo("/tmp/ask")
        os.mkfifo("/tmp/answer")
        show()
        if os.fork() == 0:
            while True:
                word = open("/tmp/ask", "rb").read()
                try:
                    peer.sendall(word)
                    answer = peer.recv(100)
                except ConnectionError:
                    answer = b"reset"
                with open("/tmp/answer", "wb") as file:
                    file.write(answer)
    """

    def ask(sandbox, word):
        script = f"printf {word} >/tmp/ask; cat /tmp/answer"
        return stack.api.run(sandbox, script, user="root").stdout.decode()

    with running(stack, ssh(A)) as guest:
        guest.run(holder)
        [child] = stack.api.fork(guest.id)
        try:
            assert ask(child, "child") == "reset"
        finally:
            stack.api.delete(child)
        assert ask(guest.id, "parent") == "parent"
        stack.api.act(guest.id, "suspend")
        stack.api.act(guest.id, "wake")
        assert ask(guest.id, "woken") == "reset"
        assert origins.a.connections == [22]
        assert guest.run("show(reaches(A))") == [True]


def test_a_sandbox_at_its_limits_does_not_stall_another(stack, guest, origins):
    origins.resolver.records["*.wild.test"] = [origins.a.address]
    guest.allow(ssh(A), "*.wild.test")
    with running(stack, ssh(A), "*.wild.test") as greedy:
        codes, extra_flow, plain_lookup = greedy.run("""
            import os, time
            address = lookup(A)
            held = [socket.socket() for _ in range(512)]
            for peer in held:
                peer.connect((address, 22))
            codes = []
            while len(codes) < 900 and 5 not in codes:
                codes.append(ask(message(f"n{len(codes)}.wild.test"))[0])
            show(codes, reaches(address), ask(message(A))[0])
            if os.fork() == 0:
                time.sleep(600)
        """)
        assert len(codes) > 120 and codes == [0] * (len(codes) - 1) + [REFUSED]
        assert (extra_flow, plain_lookup) == (False, 0)
        assert len({name for name in origins.resolver.names() if "wild" in name}) == len(codes) - 1
        assert guest.run("show(reaches(A), ask(message('x.wild.test'))[0])") == [True, 0]
        greedy.event(protocol="dns", host="n0.wild.test", allowed="t")
        greedy.event(protocol="dns", allowed="f", reason="too_many_lookups")
        greedy.event(protocol="tcp", allowed="f", reason="too_many_flows")
    eventually(lambda: 'space_egress_flows{transport="tcp"} 0\n' in stack.metrics("gateway"))


@contextlib.contextmanager
def gateway_killed(stack):
    gateway, supervisor = stack.pid("gateway"), stack.pid("supervisor")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(gateway, signal.SIGKILL)
        eventually(lambda: host.process_status(gateway).get("Threads", "1") == "1")
        yield
    finally:
        os.kill(supervisor, signal.SIGCONT)
        eventually(lambda: call_gateway(stack, "ListSlots", "common.Empty", ""))
        stack.wait_ready()


def call_gateway(stack, method, request_type, request):
    path = stack.run_dir / "gateway/rpc.sock"
    try:
        return rpc.call(path, f"gateway.Gateway/{method}", request_type, request)
    except rpc.RpcError as error:
        if error.code == "unavailable":
            raise ConnectionError from error
        raise


def test_nothing_leaves_without_the_gateway_and_its_restart_restores_all(stack, guest, origins):
    guest.allow(ssh(A), origins.b.address)
    [address] = guest.run("show(lookup(A))")
    b = origins.b.address
    probe = f"show(reaches({address!r}), reaches(A), reaches({b!r}), echoes({b!r}))"
    origins.forget()
    with gateway_killed(stack):
        assert guest.run(probe) == [False] * 4
        assert origins.a.connections == origins.b.connections == origins.b.datagrams == []
        assert origins.resolver.queries == []
    assert guest.run(probe) == [True] * 4
    assert guest.run("show(reaches('a.front.test'))") == [False]


def test_a_slot_of_the_first_release_gets_its_network(stack, guest, origins):
    guest.allow(ssh(A))
    in_slot = ["nsenter", f"--net={stack.run_dir}/slots/{Vm.of(stack, guest.id).slot}"]
    rules = """
        flush ruleset
        table inet slot {
            chain from_guest {
                type filter hook prerouting priority mangle; policy drop
                iifname tap-control accept
                meta l4proto tcp reject with tcp reset
                reject
            }
        }
    """
    with gateway_killed(stack):
        subprocess.run([*in_slot, "nft", "-f", "-"], input=rules, text=True, check=True)
        subprocess.run([*in_slot, "ip", "rule", "delete", "iif", "tap-data"], check=True)
        subprocess.run([*in_slot, "ip", "route", "flush", "table", "100"], check=True)
    assert guest.run("show(reaches(A), reaches(B))") == [True, False]


def test_bad_rules_are_refused_and_the_old_ones_stand(stack, guest):
    guest.allow(ssh(A))
    ids = f'vm_id: "{Vm.of(stack, guest.id).id}" sandbox_id: "{bare(guest.id)}"'
    with pytest.raises(rpc.RpcError, match="invalid"):
        call_gateway(stack, "Bind", "gateway.BindRequest", ids + ' network { rules: "{" }')
    with pytest.raises(rpc.RpcError, match="not_found"):
        call_gateway(stack, "Bind", "gateway.BindRequest", f'vm_id: "{uuid.uuid4()}"')
    assert guest.run("show(reaches(A))") == [True]


@pytest.mark.slow
@pytest.mark.parametrize("resolves", [False, True])
def test_an_upstream_proxy_carries_what_is_allowed(new_stack, origins, resolves):
    proxy, heads = origins.add_host(), []

    def tunnel(peer):
        reader = peer.makefile("rb", buffering=0)
        heads.append(head := list(iter(lambda: reader.readline().decode().strip(), "")))
        if ":22 " not in head[0]:
            peer.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 9\r\n\r\nfixture\r\n")
            return
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-fixture\r\n")
        peer.sendall(reader.readline())

    origins.serve_tcp(proxy, 3128, tunnel)
    stack = new_stack(
        {
            **origins.authority.settings,
            "SPACE_GATEWAY_UPSTREAM_PROXY": f"{proxy}:3128",
            "SPACE_GATEWAY_UPSTREAM_LOGIN": "user:hunter2",
            "SPACE_GATEWAY_UPSTREAM_RESOLVES": int(resolves),
        }
    )
    with running(stack, {"domain": A, "ports": [22, 23]}, origins.b.address) as guest:
        assert guest.run(f"""
            show(reaches(A), reaches(A, 23), reaches("a.front.test"), echoes({origins.b.address!r}))
        """) == [True, False, False, False]
    target = A if resolves else origins.a.address
    assert [head[0] for head in heads] == [f"CONNECT {target}:{p} HTTP/1.1" for p in (22, 23)]
    assert "Proxy-Authorization: Basic dXNlcjpodW50ZXIy" in heads[0]
    assert origins.a.connections == origins.b.datagrams == []
    assert origins.resolver.names() == (set() if resolves else {A})
    assert "hunter2" not in stack.log("gateway")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SPACE_GATEWAY_RESOLVER", "resolver.example.test:53"),
        ("SPACE_GATEWAY_RESOLVER", "203.0.113.53"),
        ("SPACE_GATEWAY_UPSTREAM_LOGIN", "hunter2"),
        ("SPACE_GATEWAY_UPSTREAM_RESOLVES", "1"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named(tmp_path, name, value):
    with lone_gateway(tmp_path, **{name: value}) as gateway:
        errors = gateway.communicate(timeout=60)[1]
    assert gateway.returncode == 1 and name in errors and "hunter2" not in errors


@contextlib.contextmanager
def lone_gateway(directory, **settings):
    """One with no stack around it. Its slots go with its mount namespace."""
    env = {
        "SPACE_USER": "65534:65534",
        "SPACE_SLOT_DIR": directory / "slots",
        "SPACE_GATEWAY_STATE_DIR": directory / "state",
        "SPACE_GATEWAY_ADDRESS": f"unix:{directory}/state/rpc.sock",
        "SPACE_BROKER_ADDRESS": f"unix:{directory}/no-broker.sock",
        **settings,
    }
    argv = ["/usr/bin/unshare", "--mount", BIN_DIR / "spaceport-gateway"]
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, text=True) as gateway:
        try:
            yield gateway
        finally:
            gateway.terminate()


def test_an_idle_sandbox_costs_the_gateway_under_256_kib():
    rules = json.dumps({"policy": allow(A, "*.wild.test"), "profiles": [], "tenant_deny": []})
    with (
        tempfile.TemporaryDirectory(prefix="spaceport-test-", dir="/var/tmp") as directory,
        lone_gateway(Path(directory), ASAN_OPTIONS="quarantine_size_mb=0") as gateway,
    ):
        os.chmod(directory, 0o755)
        path = Path(directory, "state/rpc.sock")
        eventually(path.exists)

        def kib_after_binding(count):
            for _ in range(count):
                vm = f'vm_id: "{uuid.uuid4()}"'
                rpc.call(path, "gateway.Gateway/AcquireSlot", "gateway.SlotRequest", vm)
                rest = f'sandbox_id: "{uuid.uuid4()}" network {{ rules: {json.dumps(rules)} }}'
                rpc.call(path, "gateway.Gateway/Bind", "gateway.BindRequest", f"{vm} {rest}")
            return int(host.process_status(gateway.pid)["RssAnon"].split()[0])

        before = kib_after_binding(5)
        each = (kib_after_binding(30) - before) / 30
        print(f"{each:.0f} KiB for each sandbox")
        assert 0 < each < 256
        gateway.terminate()
        assert gateway.wait(60) == 0, gateway.stderr.read()


@pytest.mark.slow
def test_a_query_has_1232_bytes_and_silence_a_time_limit(guest, origins, monkeypatch):
    guest.allow(ssh(A), ssh("deaf.example.test"), ssh("mute.example.test"))
    assert guest.run("""
        def padded(size):
            room = size - len(message(A)) - 15
            option = struct.pack("!xHHIHHH", 41, 1232, 0, room + 4, 12, room) + bytes(room)
            return ask(message(A, extra=1, rest=option))[0]
        show(*map(padded, (1232, 1233, 60000)))
    """) == [0, FORMERR, FORMERR]

    # A listener whose queue is full drops what else comes.
    address = origins.add_host("deaf.example.test")
    with origins.inside():
        listener = socket.create_server((address, 22), backlog=0)
    with listener, socket.create_connection((address, 22)):
        assert guest.run("show(reaches('deaf.example.test'))") == [False]

    over = threading.Event()
    with monkeypatch.context() as patch:
        records = types.SimpleNamespace(get=lambda *_: over.wait(120) and None)
        patch.setattr(origins.resolver, "records", records)
        try:
            assert guest.run("show(reaches('mute.example.test'))") == [False]
        finally:
            over.set()
