/* Events that a reader follows as they are written. */
#pragma once

#include "core/core.h"

struct operation_event {
    int64_t sequence; /* in its operation, from 1 */
    const char *operation_id, *sandbox_id, *verb, *origin, *type, *state, *message, *created_at;
    bool is_of_volume;
    const char *sandbox_state; /* NULL but in an operation's last event */
    const char *recovery;      /* as in its operation */
};

/* Rows that are appended over a sandbox's life, each with a `position` that rises. Those opened
 * here are the events of one operation, or of all of a sandbox's. */
struct feed {
    const char *org_id;
    char sandbox_id[UUID_SIZE];
    char operation_id[UUID_SIZE]; /* empty for all */
    int64_t after;                /* a position */
    /* Gives up to limit + 1 rows after that position, and their count, without moving it. */
    int (*peek)(const struct feed *feed, int limit, PGresult **ret, struct error *err);
    /* For a feed of something else, whose id is then in `sandbox_id`: whether more can come. */
    int (*is_live)(const struct feed *feed, struct error *err);
    struct queue_watch *watch;
    bool ended;
};

/* Both fail with ERR_NOT_FOUND, and borrow org_id. */
int feed_open_operation(const char *org_id, const char *id, int64_t after, struct feed *ret,
                        struct error *err);
int feed_open_sandbox(const char *org_id, const char *id, int64_t after, struct feed *ret,
                      struct error *err);
/* Accepts a zeroed one. */
void feed_close(struct feed *feed);

/* Waits for the next events, also through an outage of the database, and returns their count; 0
 * once the operation has ended or the sandbox has been deleted. */
int feed_next(struct feed *feed, PGresult **ret, struct error *err);
struct operation_event operation_event_at(const PGresult *rows, int row);
