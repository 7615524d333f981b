"""What a baseline needs under any VMM: the guest's links, and a few calls of its agent."""

import contextlib
import fcntl
import os
import re
import socket
import struct
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import host, protobuf

LINK_HEADER = Path(__file__).resolve().parents[2] / "libshared/guest/link.h"
LINK = dict(re.findall(r'^#define LINK_(\w+) "?([^"\s]+)', LINK_HEADER.read_text(), re.MULTILINE))

TUNSETIFF = 0x400454CA
TUNSETPERSIST = 0x400454CB
TAP_FLAGS = 0x0002 | 0x1000 | 0x4000  # IFF_TAP | IFF_NO_PI | IFF_VNET_HDR

# The numbers of fields in protos/guest.proto.
VERSION, EPOCH, PING, ACTIVATE, ATTACH = 1, 2, 3, 4, 6
DONE, EVENT = 2, 3
OUTPUT, EXITED = 2, 4


@contextlib.contextmanager
def tap(link: str) -> Iterator[int]:
    """Makes the tap of link "DATA" or "CONTROL" in this namespace, and gives its descriptor."""
    name = LINK[f"{link}_TAP"]
    with open("/dev/net/tun", "r+b", buffering=0) as device:
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_FLAGS))
        no_ipv6 = Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6")
        if no_ipv6.exists():
            no_ipv6.write_text("1")
        steps = (
            f"link set {name} address {LINK[f'{link}_HOST_MAC']} up\n"
            f"address add {LINK[f'{link}_HOST_IP']}/{LINK['PREFIX_LENGTH']} dev {name}\n"
            f"neigh add {LINK[f'{link}_GUEST_IP']} lladdr {LINK[f'{link}_GUEST_MAC']} dev {name}\n"
        )
        host.run("ip", "-batch", "-", stdin=steps)
        yield device.fileno()


def make_unattached_tap(link: str) -> None:
    """The same, for a VMM that opens the tap by name. It lasts as long as the namespace."""
    with tap(link) as descriptor:
        fcntl.ioctl(descriptor, TUNSETPERSIST, 1)


def request(number: int, call: bytes) -> bytes:
    return protobuf.pack((VERSION, 1), (EPOCH, 2**62), (number, call))


def _call(number: int, call: bytes) -> Iterator[protobuf.Fields]:
    """The agent's replies."""
    message = request(number, call)
    address = (LINK["CONTROL_GUEST_IP"], int(LINK["CONTROL_PORT"]))
    with socket.create_connection(address, host.TIMEOUT_S) as peer, peer.makefile("rb") as replies:
        peer.sendall(struct.pack("!I", len(message)) + message)
        while length := replies.read(4):
            yield protobuf.unpack(replies.read(int.from_bytes(length, "big")))


def _expect_done(number: int, call: bytes) -> None:
    reply = next(_call(number, call), {})
    if DONE not in reply:
        raise host.BenchError(f"the agent refused a call: {reply!r}")


def ping() -> None:
    _expect_done(PING, b"")


def activate() -> None:
    _expect_done(ACTIVATE, protobuf.pack((1, time.time_ns()), (2, os.urandom(64))))


def run(command: Sequence[str]) -> tuple[bytes, float]:
    """As Client.run()."""
    argv = protobuf.pack(*((1, word.encode()) for word in command))
    output = b""
    for reply in _call(ATTACH, protobuf.pack((1, str(uuid.uuid4()).encode()), (2, argv))):
        if EVENT not in reply:
            raise host.BenchError(f"the agent refused a command: {reply!r}")
        event = protobuf.unpack(reply[EVENT])
        if OUTPUT in event:
            output += protobuf.unpack(event[OUTPUT])[3]
        elif EXITED in event:
            if 2 in protobuf.unpack(event[EXITED]):  # An exit code of 0 is left out.
                raise host.BenchError(f"the command failed: {output!r}")
            return output, time.perf_counter()
    raise host.BenchError("the stream ended before the command did")
