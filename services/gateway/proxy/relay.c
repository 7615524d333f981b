#include "proxy/relay.h"

#include "proxy/messages.h"

size_t relay_step(struct wire *from, struct wire *to)
{
    if (wire_is_full(to))
        return 0;
    wire_fill(from);
    size_t length = from->in.length;
    wire_send(to, from->in.data, length);
    buf_clear(&from->in);
    if (from->ended && !from->failed)
        wire_finish(to, from);
    return length;
}

/* Whether nothing more will come from a peer that is gone, and all that did come has left. */
static bool is_lost(const struct wire *from, const struct wire *to)
{
    return from->ended && (from->failed || from->deaf) && from->in.length == 0 &&
           wire_is_flushed(to);
}

static int step_masked(struct session *session, struct websocket_frames *frames, struct mask *mask)
{
    struct wire *guest = &session->guest, *origin = &session->origin;
    if (wire_is_full(guest))
        return 0;
    wire_fill(origin);
    AUTO_BUF struct buf out = {0};
    struct error err;
    if (websocket_frames_feed(frames, mask, origin->in.data, origin->in.length, &out, &err) < 0) {
        struct refusal refusal;
        refuse(&refusal, 502, "origin_failed", "%s", err.message);
        refusal.by_origin = session->aborted = true;
        session_report_refused(session, NULL, NULL, &refusal);
        return ERR_PROTOCOL;
    }
    wire_send(guest, out.data, out.length);
    buf_clear(&origin->in);
    if (origin->ended && !origin->failed)
        wire_finish(guest, origin);
    return 0;
}

void relay_serve(struct session *session)
{
    relay_serve_masked(session, NULL);
}

void relay_serve_masked(struct session *session, struct mask *mask)
{
    struct websocket_frames frames = {0};
    struct wire *guest = &session->guest, *origin = &session->origin;
    do {
        relay_step(guest, origin);
        if (!mask)
            relay_step(origin, guest);
        else if (step_masked(session, &frames, mask) < 0)
            return;
        /* The guest's reset would otherwise wait behind input that the origin does not take. */
        if (guest->deaf && wire_is_full(origin)) {
            session->aborted = true;
            return;
        }
        if (is_lost(guest, origin) || is_lost(origin, guest)) {
            session->aborted = guest->failed || origin->failed;
            return;
        }
        if (guest->ended && origin->ended && guest->in.length == 0 && origin->in.length == 0 &&
            wire_is_flushed(guest) && wire_is_flushed(origin))
            return;
    } while (session_wait(session, NO_DEADLINE) == 0);
}
