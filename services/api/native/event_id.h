/* The ids of a process stream's events. An id tells any replica where to resume:
 *
 *     bit 52   51..44   43..36   35..1   0
 *          1   lap      epoch    seq     resync
 *
 * Output continues after `seq`. The epoch is that of the sandbox's history: a position from another
 * epoch means nothing. Ids must rise even when a stream goes back to an earlier position, so it
 * then moves on to a later lap.
 *
 * Ids stay below 2^53 unless the client's own id leaves no room there. */
#pragma once

#include "http/sse.h"

struct event_ids {
    uint64_t last;
    uint64_t lap;
    uint8_t epoch;
};

/* Takes the request's Last-Event-ID, or 0 for none, and sets *after_seq. Returns false, with
 * *after_seq 0, for an id that we cannot have issued in this epoch. */
bool event_ids_start(struct event_ids *ids, int64_t last_event_id, uint8_t epoch,
                     uint64_t *after_seq);

/* The id of the next event, or SSE_NO_ID if no higher one exists. Sequence numbers run from 1 to
 * 2^35 - 1. */
int64_t event_ids_output(struct event_ids *ids, uint64_t seq);
int64_t event_ids_resync(struct event_ids *ids, uint64_t next_seq);
