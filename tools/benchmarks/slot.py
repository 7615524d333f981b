"""Lets programs on the host take a guest's place in a network slot."""

import contextlib
from pathlib import Path

from benchmarks import host

# As in libshared/guest/link.h and services/gateway/helper/links.c.
TAP, DIVERT_TABLE = "tap-data", 100
HOST_IP, GUEST_IP = "10.11.0.1", "10.11.0.2"


def in_use(run_dir: Path) -> Path:
    """The namespace of a stack's only VM."""
    for path in run_dir.glob("slots/[0-9]*"):
        with contextlib.suppress(host.BenchError):  # It is being made, or has just gone.
            if "LOWER_UP" in host.run("nsenter", f"--net={path}", "ip", "link", "show", TAP):
                return path
    raise host.BenchError("no slot has a VM")


def take_over(slot: Path, network: host.Network) -> None:
    """Makes a veth from `network` the data link of a slot's namespace, in place of its tap. All
    that is sent from there then meets the slot's firewall and the gateway, and has no other way."""
    with network.entered():
        host.run("ip", "link", "add", "eth0", "type", "veth", "peer", "name", "new", "netns", slot)
        host.run("ip", "address", "add", f"{GUEST_IP}/30", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        host.run("ip", "route", "add", "default", "via", HOST_IP)
    commands = f"""
        link set {TAP} down
        address flush dev {TAP}
        link set {TAP} name old
        link set new name {TAP}
        address add {HOST_IP}/30 dev {TAP}
        link set {TAP} up
        route replace local default dev {TAP} table {DIVERT_TABLE}
    """
    host.run("nsenter", f"--net={slot}", "ip", "-batch", "-", stdin=commands.strip() + "\n")
