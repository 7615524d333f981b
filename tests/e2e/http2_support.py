"""HTTP/2 frame by frame, so that tests can say what no ordinary client or server would."""

import socket
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events


def connection(client):
    options = {
        "validate_outbound_headers": False,
        "normalize_outbound_headers": False,
        "header_encoding": "ascii",
    }
    peer = h2.connection.H2Connection(h2.config.H2Configuration(client, **options))
    peer.initiate_connection()
    return peer


def request(authority, path="/", method="GET", scheme="https", **more):
    fields = {":method": method, ":scheme": scheme, ":authority": authority, ":path": path, **more}
    return [(name, value) for name, value in fields.items() if value is not None]


@dataclass
class Stream:
    head: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    trailers: dict = field(default_factory=dict)
    ended: bool = False
    reset: int | None = None

    @property
    def over(self):
        return self.ended or self.reset is not None


class Peer:
    """One end of a connection. The windows of streams in `stalled` are not opened again."""

    def __init__(self, client, wire=None):
        self.h2, self.wire = connection(client), wire
        self.streams, self.stalled, self.told_to_go = {}, set(), False

    def feed(self, data):
        for event in self.h2.receive_data(data):
            if isinstance(event, h2.events.ConnectionTerminated):
                self.told_to_go = True
            if not (number := getattr(event, "stream_id", 0)):
                continue
            stream = self.streams.setdefault(number, Stream())
            if isinstance(event, (h2.events.RequestReceived, h2.events.ResponseReceived)):
                stream.head = dict(event.headers)
            elif isinstance(event, h2.events.TrailersReceived):
                stream.trailers = dict(event.headers)
            elif isinstance(event, h2.events.StreamEnded):
                stream.ended = True
            elif isinstance(event, h2.events.StreamReset):
                stream.reset = event.error_code
            elif isinstance(event, h2.events.DataReceived) and event.data:
                stream.body += event.data
                if number in self.stalled:
                    self.h2.increment_flow_control_window(len(event.data))
                else:
                    self.h2.acknowledge_received_data(len(event.data), number)

    def start(self, fields, end=True):
        number = self.h2.get_next_available_stream_id()
        self.h2.send_headers(number, fields, end_stream=end)
        self.streams[number] = Stream()
        return number

    def step(self):
        """Sends what is queued, and takes in what arrives next. False at the end."""
        self.wire.sendall(self.h2.data_to_send())
        data = self.wire.recv(1 << 20)
        self.feed(data)
        return bool(data)

    def finish(self, number):
        while not self.streams[number].over:
            assert self.step(), "the connection was closed"
        return self.streams[number]


class Origin:
    """Serves HTTP/2 over TLS on port 443, and with prior knowledge on port 80.

    /bytes/N    that many bytes, as fast as the windows allow
    /reset      half a reply, and a reset
    /drop       half a reply, and the end of the connection
    /never      no reply
    any other   the request's body and trailers
    """

    def __init__(self, origins, *names):
        self.name, self.address = names[0], origins.add_host(*names)
        self.streams, self.sent_bytes = [], 0
        self._tls = origins.authority.context(*names)
        self._tls.set_alpn_protocols(["h2"])
        for port in (80, 443):
            origins.serve_tcp(self.address, port, self._serve)

    def _serve(self, wire):
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if wire.getsockname()[1] == 443:
            wire = self._tls.wrap_socket(wire, server_side=True)
        peer, seen, answered, unsent = Peer(False, wire), set(), set(), {}
        with wire:
            while peer.step():
                for number, stream in peer.streams.items():
                    if number not in seen:
                        seen.add(number)
                        self.streams.append(stream)
                    if stream.reset is not None:
                        unsent.pop(number, None)
                    elif stream.ended and number not in answered:
                        answered.add(number)
                        if not self._answer(peer, number, unsent):
                            wire.sendall(peer.h2.data_to_send())
                            return
                for number in list(unsent):
                    self._send(peer, number, unsent)

    def _answer(self, peer, number, unsent):
        path = peer.streams[number].head[":path"]
        if path != "/never":
            peer.h2.send_headers(number, [(":status", "200")])
        if path in ("/reset", "/drop"):
            peer.h2.send_data(number, b"half")
        if path == "/reset":
            peer.h2.reset_stream(number, 2)
        elif path.startswith("/bytes/"):
            unsent[number] = memoryview(bytes(int(path.rpartition("/")[2])))
        elif path not in ("/never", "/drop"):
            unsent[number] = memoryview(bytes(peer.streams[number].body))
        return path != "/drop"

    def _send(self, peer, number, unsent):
        while size := min(len(unsent[number]), peer.h2.local_flow_control_window(number), 16384):
            peer.h2.send_data(number, bytes(unsent[number][:size]))
            unsent[number] = unsent[number][size:]
            self.sent_bytes += size
        if unsent[number]:
            return
        del unsent[number]
        if trailers := peer.streams[number].trailers:
            peer.h2.send_headers(number, list(trailers.items()), end_stream=True)
        else:
            peer.h2.end_stream(number)
