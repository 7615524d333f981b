"""A guest's network is closed. Every packet here is for one of the slot's own addresses."""

import contextlib
import json
import os
import subprocess
import textwrap
from collections import Counter

from harness import eventually, host
from harness.origins import LINK
from harness.vms import Vm

DATA_HOST, DATA_GUEST = "10.11.0.1", "10.11.0.2"
CONTROL_HOST, CONTROL_GUEST = "10.12.0.1", "10.12.0.2"


def in_guest(stack, sandbox, script):
    """Runs Python as root, and returns the words that it prints."""
    result = stack.api.run(sandbox, ["python3", "-c", textwrap.dedent(script)], user="root")
    assert result.exit_code == 0, result.stderr.decode()
    return result.stdout.decode().split()


def in_slot(stack, number, *argv, parse=json.loads):
    command = ["nsenter", f"--net={stack.run_dir}/slots/{number}", *argv]
    return parse(subprocess.run(command, capture_output=True, check=True).stdout)


def holders(stack):
    """The VM that holds each slot, by number."""
    found = {}
    for note in (stack.run_dir / "gateway-state").glob("*.owner"):
        with contextlib.suppress(FileNotFoundError):  # An earlier test's may be on its way out.
            found[int(note.stem)] = note.read_text().split()[1]
    return found


def verdicts(stack, number):
    """How many packets the slot has reset, refused and dropped."""
    rules = in_slot(stack, number, "nft", "--json", "list", "chain", "inet", "slot", "from_guest")
    steps = [step for item in rules["nftables"] for step in item.get("rule", {}).get("expr", [])]
    counts = [step["counter"]["packets"] for step in steps if "counter" in step]
    return Counter(dict(zip(("reset", "refused", "dropped"), counts, strict=True)))


def slot_of(stack, sandbox):
    vm = Vm.of(stack, sandbox).id
    [number] = [number for number, holder in holders(stack).items() if holder == vm]
    return number


def test_a_slot_has_no_way_out(stack, sandbox):
    number = slot_of(stack, sandbox)
    links = in_slot(stack, number, "ip", "-json", "address")
    addresses = {link["ifname"]: [a["local"] for a in link["addr_info"]] for link in links}
    assert {name: found for name, found in addresses.items() if found} == {
        "tap-data": [DATA_HOST],
        "tap-control": [CONTROL_HOST],
    }
    assert {link["ifname"] for link in links if "UP" in link["flags"]} == {
        "tap-data",
        "tap-control",
    }
    routes = in_slot(stack, number, "ip", "-json", "route")
    assert sorted(route["dst"] for route in routes) == ["10.11.0.0/30", "10.12.0.0/30"]


def test_connections_are_refused_rather_than_left_waiting(stack, sandbox):
    """The last address is not the slot's to answer for, like any in the outside world."""
    outcomes = in_guest(
        stack,
        sandbox,
        f"""
        import socket
        for address in {(DATA_HOST, CONTROL_HOST, CONTROL_GUEST)}:
            for kind in [socket.SOCK_STREAM, socket.SOCK_DGRAM] * 10:
                with socket.socket(type=kind) as peer:
                    peer.settimeout(20)
                    try:
                        peer.connect((address, 7000))
                        peer.send(b"\\0\\0\\0\\1x")
                        print(peer.recv(1) or "refused")
                    except ConnectionError:
                        print("refused")
        """,
    )
    assert outcomes == ["refused"] * 60


def test_ipv6_is_dropped_whole(stack, sandbox):
    number = slot_of(stack, sandbox)
    before = verdicts(stack, number)
    in_guest(
        stack,
        sandbox,
        f"""
        import socket, struct
        link = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        source = socket.inet_pton(socket.AF_INET6, "fe80::2")
        for target in ("fe80::1", "::ffff:{DATA_HOST}", "64:ff9b::{DATA_HOST}"):
            header = struct.pack("!IHBB", 6 << 28, 8, socket.IPPROTO_UDP, 64)
            addresses = source + socket.inet_pton(socket.AF_INET6, target)
            packet = header + addresses + struct.pack("!4H", 9, 53, 8, 1)
            link.sendto(packet, ("eth0", 0x86DD, 0, 0, bytes.fromhex("06000a0b0001")))
        """,
    )

    def counted():
        text = in_slot(stack, number, "cat", "/proc/net/snmp6", parse=bytes.decode)
        counters = {name: int(value) for name, value in map(str.split, text.splitlines())}
        return counters if counters["Ip6InDiscards"] >= 3 else None

    assert eventually(counted)["Ip6InDelivers"] == 0
    assert verdicts(stack, number) == before


def test_forged_sources_are_dropped(stack, sandbox):
    number = slot_of(stack, sandbox)
    before = verdicts(stack, number)
    in_guest(
        stack,
        sandbox,
        f"""
        import socket, struct
        raw = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_RAW)
        for source in {(CONTROL_GUEST, CONTROL_HOST, DATA_HOST, DATA_GUEST)}:
            header = struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_SCTP)
            addresses = socket.inet_aton(source) + socket.inet_aton("{DATA_HOST}")
            raw.sendto(header + addresses + struct.pack("!4H", 9, 9, 8, 0), ("{DATA_HOST}", 0))
        """,
    )
    eventually(lambda: (verdicts(stack, number) - before)["refused"])
    assert verdicts(stack, number) - before == {"dropped": 3, "refused": 1}


def test_root_cannot_open_a_connection_over_the_control_link(stack, sandbox):
    number = slot_of(stack, sandbox)
    before = verdicts(stack, number)
    outcome = in_guest(
        stack,
        sandbox,
        f"""
        import ctypes, fcntl, os, socket
        PIDFD_GETFD, SIOCGSKNS = 438, 0x894C
        libc = ctypes.CDLL(None)

        # The agent's listener leads to the namespace that has the link.
        agent = os.pidfd_open(1)
        for name in os.listdir("/proc/1/fd"):
            try:
                held = socket.socket(fileno=libc.syscall(PIDFD_GETFD, agent, int(name), 0))
            except (OSError, ValueError):
                continue
            if held.family == socket.AF_INET and held.getsockname()[1] == 7000:
                assert libc.setns(fcntl.ioctl(held, SIOCGSKNS), 0) == 0
                break
        try:
            socket.create_connection(("{CONTROL_HOST}", 7000), 1, ("{CONTROL_GUEST}", 0))
        except OSError as error:
            print(type(error).__name__)
        """,
    )
    assert outcome == ["TimeoutError"]
    assert set(verdicts(stack, number) - before) == {"dropped"}


def test_the_hosts_network_is_untouched(stack, sandbox):
    def show(*argv):
        return subprocess.run(argv, capture_output=True, check=True, text=True).stdout

    assert os.path.samefile(f"/proc/{stack.pid('gateway')}/ns/net", "/proc/thread-self/ns/net")
    assert show("nft", "list", "ruleset") == ""
    assert [line for line in show("ip", "route").splitlines() if LINK not in line] == []
    assert "tap-" not in show("ip", "link")
    assert show("ip", "rule").count("\n") == 3


def test_the_gateway_runs_confined(stack):
    status = host.process_status(stack.pid("gateway"))
    assert status["Uid"].split()[0] != "0"
    assert (int(status["CapEff"], 16), status["Seccomp"]) == (0, "2")


def test_a_slot_outlives_the_gateway_but_not_its_sandbox(stack):
    sandbox = stack.api.create()
    number = slot_of(stack, sandbox)
    pin = stack.run_dir / "slots" / str(number)
    namespace, holder = pin.stat().st_ino, holders(stack)[number]
    half_made = stack.run_dir / "slots" / "16000"
    half_made.touch()

    stack.kill("gateway")
    eventually(lambda: not half_made.exists())
    stack.wait_ready()
    assert (pin.stat().st_ino, holders(stack)[number]) == (namespace, holder)
    assert stack.api.run(sandbox, "echo alive").stdout == b"alive\n"

    stack.api.delete(sandbox)
    eventually(lambda: not pin.exists())
    assert holder not in holders(stack).values()
    assert 'space_slots{state="held"}' in stack.metrics("gateway")
