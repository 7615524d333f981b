"""What a bare restore needs under any VMM: the guest's links, and a first word with its agent."""

import contextlib
import fcntl
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from benchmarks import host

LINK_HEADER = Path(__file__).resolve().parents[2] / "libshared/guest/link.h"
LINK = dict(re.findall(r'^#define LINK_(\w+) "?([^"\s]+)', LINK_HEADER.read_text(), re.MULTILINE))

TUNSETIFF = 0x400454CA
TUNSETPERSIST = 0x400454CB
TAP_FLAGS = 0x0002 | 0x1000 | 0x4000  # IFF_TAP | IFF_NO_PI | IFF_VNET_HDR

# protos/guest.proto: Request{version: 1, epoch: 2**62, ping: {}}, and the tag of Reply.done.
PING = b"\x08\x01" + b"\x10" + b"\x80" * 8 + b"\x40" + b"\x1a\x00"
DONE = b"\x12"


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


@contextlib.contextmanager
def unattached_tap(link: str) -> Iterator[None]:
    """The same, for a VMM that opens the tap by name."""
    with tap(link) as descriptor:
        fcntl.ioctl(descriptor, TUNSETPERSIST, 1)
    try:
        yield
    finally:
        host.run("ip", "link", "delete", LINK[f"{link}_TAP"])


def ping() -> None:
    address = (LINK["CONTROL_GUEST_IP"], int(LINK["CONTROL_PORT"]))
    with socket.create_connection(address, host.TIMEOUT_S) as peer, peer.makefile("rb") as replies:
        peer.sendall(struct.pack("!I", len(PING)) + PING)
        reply = replies.read(5)
    if reply[4:] != DONE:
        raise host.BenchError(f"the agent refused a ping: {reply!r}")
