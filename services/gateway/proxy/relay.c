#include "proxy/relay.h"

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

void relay_serve(struct session *session)
{
    struct wire *guest = &session->guest, *origin = &session->origin;
    do {
        relay_step(guest, origin);
        relay_step(origin, guest);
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
