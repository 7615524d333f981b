#include "vigil.h"

#include "base/mem.h"

#include <string.h>

#define PERIOD_MAX_MS 5000

int64_t vigil_period_ms(int64_t lease_ms)
{
    return MIN(lease_ms / 6, PERIOD_MAX_MS);
}

static bool is_silent(const struct sighting *node, int64_t now_ms)
{
    return now_ms - node->since_ms > 3 * vigil_period_ms(node->lease_ms);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct sighting *)a)->id, ((const struct sighting *)b)->id);
}

void vigil_look(struct vigil *vigil, struct sighting *nodes, size_t count, int64_t asked_ms,
                int64_t answered_ms)
{
    if (answered_ms - vigil->looked_ms > VIGIL_GAP_MS)
        vigil_free(vigil);
    size_t heard = 0, missed = 0;
    for (struct sighting *node = nodes; node != nodes + count; node++) {
        const struct sighting *before =
            vigil->count ? bsearch(node, vigil->nodes, vigil->count, sizeof(*node), compare_ids)
                         : NULL;
        bool is_same = before && before->heartbeat == node->heartbeat;
        node->since_ms = is_same ? before->since_ms : answered_ms;
        node->was_heard = is_same ? before->was_heard : before != NULL;
        heard += node->was_heard && !is_silent(node, asked_ms);
        missed += is_silent(node, asked_ms) && node->has_sandboxes && !node->is_terminated;
    }
    if (!vigil->is_trusted)
        vigil->trusted_since_ms = answered_ms;
    vigil->is_trusted = heard > 0 && heard >= missed;

    for (struct sighting *node = nodes; node != nodes + count; node++) {
        /* The quarter is for clocks that run apart, and for the warden to do its work. */
        bool has_stopped = asked_ms - node->since_ms > node->lease_ms + node->lease_ms / 4;
        bool is_to_blame =
            node->is_terminated ||
            (vigil->is_trusted && asked_ms - vigil->trusted_since_ms > node->lease_ms);
        node->verdict = has_stopped && is_to_blame  ? VERDICT_LOST
                        : is_silent(node, asked_ms) ? VERDICT_SILENT
                                                    : VERDICT_NONE;
    }
    free(vigil->nodes);
    vigil->nodes = nodes;
    vigil->count = count;
    vigil->looked_ms = answered_ms;
}

void vigil_free(struct vigil *vigil)
{
    free(vigil->nodes);
    *vigil = (struct vigil){0};
}
