/* Moves bytes between the wires and nghttp2. When the origin leaves, the guest is told to as well,
 * and makes its next request on a new connection. */
#include "proxy/http2.h"

#include "proxy/streams.h"

/* An estimate, for both of nghttp2's sessions. */
#define CONNECTION_STATE_BYTES KIB(64)
/* More unsent frames than this are from a peer that provokes answers and reads none. */
#define QUEUED_FRAMES_MAX (16 * STREAMS_MAX)

/* Both return false if the peer can no longer be talked to. */
static bool receive(nghttp2_session *peer, struct wire *wire)
{
    wire_fill(wire);
    if (wire->in.length > 0 &&
        nghttp2_session_mem_recv(peer, (const uint8_t *)wire->in.data, wire->in.length) < 0)
        return false;
    buf_clear(&wire->in);
    return !wire->ended && nghttp2_session_get_outbound_queue_size(peer) <= QUEUED_FRAMES_MAX;
}

static bool transmit(nghttp2_session *peer, struct wire *wire)
{
    AUTO_BUF struct buf frames = {0};
    ssize_t length = 0;
    while (!wire_is_full(wire) && frames.length < WIRE_BYTES) {
        const uint8_t *frame;
        if ((length = nghttp2_session_mem_send(peer, &frame)) <= 0)
            break;
        buf_append(&frames, frame, (size_t)length);
    }
    wire_send(wire, frames.data, frames.length);
    return length >= 0 && (nghttp2_session_want_read(peer) || nghttp2_session_want_write(peer));
}

void http2_serve(struct session *session)
{
    session->protocol = session->guest.tls ? "https" : "http";
    session->held_bytes += CONNECTION_STATE_BYTES;
    struct streams streams;
    streams_open(&streams, session);
    nghttp2_session *guest = streams.peers[GUEST], *origin = streams.peers[ORIGIN];

    bool origin_lost = false, said_goodbye = false;
    int64_t deadline = session_handshake_deadline();
    do {
        if (!receive(guest, &session->guest))
            break;
        /* Until a request is allowed there may be no origin, or one for another name. */
        bool has_origin = session->name[0] && !session->doom.status;
        if (has_origin && !origin_lost &&
            !(receive(origin, &session->origin) && transmit(origin, &session->origin))) {
            origin_lost = session->origin.ended = true;
            streams_lose_origin(&streams);
        }
        if (has_origin)
            deadline = NO_DEADLINE;

        bool is_over = session->doom.status ? nghttp2_session_get_last_proc_stream_id(guest) > 0
                                            : !nghttp2_session_check_request_allowed(origin);
        /* A GOAWAY must not overtake replies that it followed: some clients read nothing after. */
        if ((is_over || origin_lost) && !said_goodbye &&
            (streams.turned_away || !streams_are_draining(&streams))) {
            nghttp2_submit_goaway(guest, 0, nghttp2_session_get_last_proc_stream_id(guest),
                                  NGHTTP2_NO_ERROR, NULL, 0);
            said_goodbye = true;
        }
    } while (transmit(guest, &session->guest) && session_wait(session, deadline) == 0);

    streams_close(&streams);
    session->held_bytes -= CONNECTION_STATE_BYTES;
}
