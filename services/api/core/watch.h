/* A file watch in a sandbox (protos/guest_watches.proto). What the guest answers
 * has been checked, as far as these comments say. */
#pragma once

#include "base/message.h"
#include "core/channel.h"
#include "core/grant.h"

/* If the node goes away, or the sandbox sleeps and wakes, a watch starts afresh. While it is
 * connected it keeps the sandbox from counting as idle. */
struct watch;

/* Returns once the watch is in place. Fails as channel_open() does, and with the agent's error. The
 * grant and the call must outlive it. */
int watch_open(const struct grant *grant, const Guest__WatchCall *call, struct watch **ret,
               struct error *err);
/* Sets *watch to NULL, and accepts that. */
void watch_close(struct watch **watch);

struct watch_news {
    enum {
        WATCH_EVENTS,
        WATCH_RECONNECTING,
        WATCH_RECONNECTED,
    } kind;
    const Guest__WatchEvents *events; /* WATCH_EVENTS */
    bool is_planned;                  /* WATCH_RECONNECTING: an action is the cause, not a fault */
    int64_t generation;
    const char *node_id;
};

/* Waits for news, which is valid until the next call. An error is final. */
int watch_next(struct watch *watch, struct watch_news *ret, struct error *err);
