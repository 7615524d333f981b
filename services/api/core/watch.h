/* A file watch in a sandbox, and its change tracking (protos/guest_watches.proto). What the guest
 * answers has been checked, as far as these comments say. */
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

/* Makes a call that is answered with a ChangeList, in which each file lies below its root. The
 * caller owns *ret. */
int changes_call(const char *org_id, const char *sandbox_id, const Guest__WatchCall *call,
                 Guest__Reply **ret, struct error *err);
/* That check. Does not yield. */
int changes_check(const Guest__Reply *reply, struct error *err);

/* A number that each rollback of the sandbox changes. */
int changes_history(const char *org_id, const char *sandbox_id, int64_t *ret, struct error *err);
