"""Runs in a guest: the servers that the tests of ports talk to. It returns once they listen.

It imports little, since that is slow in an emulated guest.
"""

import _thread
import binascii
import hashlib
import json
import os
import socket
import struct
import time

ETH0 = "10.11.0.2"  # in every guest

state = {"started": time.time(), "streams": 0}


def reply(peer, body, status=200, headers=""):
    head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
    peer.sendall(head.encode() + body)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def pieces(file, headers):
    if headers.get("transfer-encoding") == "chunked":
        while size := int(file.readline(), 16):
            yield file.read(size + 2)[:-2]
        file.readline()
    left = int(headers.get("content-length", 0))
    while left and (piece := file.read1(min(left, 1 << 20))):
        left -= len(piece)
        yield piece


def websocket(peer, file, headers, request):
    """Sends the request, and then echoes each frame."""
    key = headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    accept = binascii.b2a_base64(hashlib.sha1(key.encode()).digest()).decode().strip()
    head = f"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n"
    if "sec-websocket-protocol" in headers:
        head += f"Sec-WebSocket-Protocol: {headers['sec-websocket-protocol'].split(',')[0]}\r\n"

    def frame(first, data):
        if len(data) < 126:
            return bytes([first, len(data)]) + data
        size = len(data)
        length = struct.pack("!BH", 126, size) if size < 65536 else struct.pack("!BQ", 127, size)
        return bytes([first]) + length + data

    peer.sendall(f"HTTP/1.1 101 X\r\n{head}\r\n".encode() + frame(0x81, request))
    while start := file.read(2):
        size = start[1] & 127
        if size >= 126:
            size = int.from_bytes(file.read(2 if size == 126 else 8))
        mask = (file.read(4) * (size // 4 + 1))[:size]
        data = (int.from_bytes(file.read(size)) ^ int.from_bytes(mask)).to_bytes(size)
        peer.sendall(frame(start[0], data))
        if start[0] == 0x88:
            return


def stream(peer):
    """One event, and then silence until the client has gone."""
    head = b"HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    state["streams"] += 1
    try:
        peer.sendall(head + b"\r\n" + chunk(b"data: first\n\n"))
        peer.recv(1)
    finally:
        state["streams"] -= 1


def web(peer):
    file = peer.makefile("rb")
    method, target, _ = file.readline().decode("latin-1").split(" ")
    headers = {}
    while line := file.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    path, _, query = target.partition("?")
    request = {"method": method, "target": target, "headers": headers}

    if headers.get("upgrade") == "websocket":
        websocket(peer, file, headers, json.dumps(request).encode())
    elif path == "/raw":
        peer.sendall(b"".join(pieces(file, headers)) or bytes.fromhex(query))
    elif path == "/events":
        stream(peer)
    elif path == "/zeros":
        peer.sendall(b"HTTP/1.0 200 X\r\n\r\n")
        for _ in range(int(query)):
            peer.sendall(bytes(1 << 20))
            state["sent_mib"] = state.get("sent_mib", 0) + 1
    elif path == "/mirror":
        peer.sendall(b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces(file, headers):
            peer.sendall(chunk(piece))
        peer.sendall(chunk(b""))
    elif path == "/refuse":
        reply(peer, b"too much", 413)
    elif path == "/state":
        reply(peer, json.dumps(state).encode())
    elif path == "/json/version":
        url = f"ws://{headers['host']}/devtools/browser/1"
        reply(peer, json.dumps({"webSocketDebuggerUrl": url}).encode())
    else:
        request["body"] = b"".join(pieces(file, headers)).decode()
        reply(peer, json.dumps(request).encode())


def echo(peer):
    """Answers the end of its input with the count of bytes."""
    count = 0
    while piece := peer.recv(1 << 20):
        count += len(piece)
        peer.sendall(piece)
    peer.sendall(b"%d bytes" % count)


def handle(serve, peer):
    with peer:
        try:
            serve(peer)
        except (OSError, ValueError):
            return


def accept(listener, serve):
    while True:
        _thread.start_new_thread(handle, (serve, listener.accept()[0]))


def main():
    listeners = [
        (socket.create_server(("127.0.0.1", 8000), backlog=512), web),
        (socket.create_server(("::1", 8001), family=socket.AF_INET6), web),
        (socket.create_server((ETH0, 8002)), web),
        (socket.create_server(("127.0.0.1", 8003), backlog=512), echo),
    ]
    if os.fork() == 0:
        for listener in listeners[1:]:
            _thread.start_new_thread(accept, listener)
        accept(*listeners[0])


if __name__ == "__main__":
    main()
