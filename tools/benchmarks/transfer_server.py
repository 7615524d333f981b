"""Runs in a guest, as root: the other end of a raw TCP copy, and of a port's.

It listens on the guest's loopback, and beside the agent on the control link. After a head in the
form of HTTP it only moves bytes: to or from a file for the path /file, else to or from nowhere.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import select
import socket
import sys

SYS_PIDFD_GETFD, SIOCGSKNS, CLONE_NEWNET = 438, 0x894C, 0x40000000
PIECE_BYTES = 128 << 10


def enter_control_namespace(agent_port: int) -> None:
    """Only the agent's sockets lead there."""
    libc, agent = ctypes.CDLL(None), os.pidfd_open(1)
    for number in os.listdir("/proc/1/fd"):
        descriptor = libc.syscall(SYS_PIDFD_GETFD, agent, int(number), 0)
        with contextlib.suppress(OSError, ValueError), socket.socket(fileno=descriptor) as theirs:
            if theirs.family == socket.AF_INET and theirs.getsockname()[1] == agent_port:
                if libc.setns(fcntl.ioctl(theirs, SIOCGSKNS), CLONE_NEWNET) == 0:
                    return
    sys.exit("the control link was not found")


def serve(peer: socket.socket, size: int) -> None:
    head = b""
    while b"\r\n\r\n" not in head:
        head += peer.recv(4096) or sys.exit("a request was cut")
    head, _, early = head.partition(b"\r\n\r\n")
    is_file, piece = re.match(rb"\w+ /file ", head), memoryview(bytearray(PIECE_BYTES))
    reply = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
    if head.startswith(b"PUT"):
        with open("/tmp/raw" if is_file else os.devnull, "wb", buffering=0) as file:
            left = size - file.write(early)
            while left > 0:
                got = peer.recv_into(piece) or sys.exit("a body was cut")
                left -= file.write(piece[:got]) if is_file else got
        peer.sendall(reply % 0)
        return
    peer.sendall(reply % size)
    if is_file:
        with open("/tmp/raw", "rb") as source:
            peer.sendfile(source)
    else:
        for _ in range(size // PIECE_BYTES):
            peer.sendall(piece)


def main() -> None:
    agent_port, port, size = map(int, sys.argv[1:])
    listeners = [socket.create_server(("127.0.0.1", port))]
    enter_control_namespace(agent_port)
    listeners.append(socket.create_server(("", port)))
    if os.fork():
        return
    while True:
        with select.select(listeners, [], [])[0][0].accept()[0] as peer:
            serve(peer, size)


if __name__ == "__main__":
    main()
