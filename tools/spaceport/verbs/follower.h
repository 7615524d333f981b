/* What follow.c shares with the other way of reaching a process, dialogue.c. */
#pragma once

#include "verbs/follow.h"

struct follower {
    struct client *client;
    const char *sandbox_id;
    const char *process_id;
    enum follow_mode mode;
    json_t *attach; /* NULL when it must be renewed */
    char last_event_id[EVENT_ID_SIZE];
    int64_t away_since_ms;
    bool started;
    bool skipped;
    bool is_abandoned; /* our own input or output has failed, or the user has hung up */
    int exit_code;     /* negative until we are done */

    /* Reads one connection, and returns 0 once there is an exit code. */
    int (*connect)(struct follower *follower, struct error *err);
    /* Waits between connections. A signal cuts it short. */
    void (*pause)(struct follower *follower, int64_t duration_ms);
};

/* Connects until there is an exit code, and returns as follow() does. */
int follower_run(struct follower *follower, const json_t *attach, struct error *err);
/* Acts on an event. `id` is "" for none. */
int follower_take_event(struct follower *follower, const json_t *event, const char *id,
                        struct error *err);
/* Fails with ERR_CANCELED if one of them ends the following. */
int follower_forward_signals(struct follower *follower, struct error *err);
