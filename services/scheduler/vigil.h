/* Tells from repeated looks at the nodes' heartbeats which are silent, and which are lost.
 *
 * It goes by its own clock alone. A heartbeat is in the database no sooner than it was sent, and is
 * seen no sooner than that. So once the same one has been seen for longer than its lease, the node
 * has stopped its guests.
 *
 * The rest keeps trouble on our own side from being taken for the nodes'. A gap between two looks
 * starts everything afresh, and no node is lost unless, for a whole lease, as many nodes have been
 * heard as have been silent with sandboxes, and at least one. Nothing here yields. */
#pragma once

#include "base/id.h"

#include <stdint.h>

#define VIGIL_GAP_MS 5000

enum verdict {
    VERDICT_NONE,
    VERDICT_SILENT,
    VERDICT_LOST
};

struct sighting {
    char id[UUID_SIZE];
    int64_t heartbeat; /* only ever compared for equality */
    int64_t lease_ms;
    bool has_sandboxes;
    bool is_terminated; /* an operator has said that the trouble is the node's */

    enum verdict verdict;

    /* Private. */
    int64_t since_ms;
    bool was_heard;
};

/* Zeroed is ready for use. */
struct vigil {
    struct sighting *nodes;
    size_t count;

    /* Private. */
    int64_t looked_ms, trusted_since_ms;
    bool is_trusted;
};

/* Takes `nodes`, which is sorted by id, and sets each one's verdict. They were read between the two
 * times. */
void vigil_look(struct vigil *vigil, struct sighting *nodes, size_t count, int64_t asked_ms,
                int64_t answered_ms);
void vigil_free(struct vigil *vigil);

/* How often a node reports. */
int64_t vigil_period_ms(int64_t lease_ms);
