#include "pace.h"

#include "node.h"

/* A create or a wake is usually followed by a command, which background work would compete with. */
#define QUIET_MS 200
/* A steady stream of requests must not keep the pools empty for ever. */
#define QUIET_PATIENCE_MS 2000
/* Guests that never answer must not keep everyone else's from waking. So when nobody has got
 * in for this long, those inside stop counting. A long queue that moves is no reason for that. */
#define GATE_PATIENCE_MS 5000

static unsigned requests;
static int64_t quiet_from;

static struct {
    uint32_t inside;
    int64_t stalled_at;
    struct waitq left;
} gates[PACE_GATE_COUNT];

void pace_request_begins(void)
{
    requests++;
}

void pace_request_ends(void)
{
    requests--;
    quiet_from = deadline_in(QUIET_MS);
}

void pace_wait_for_quiet(void)
{
    int64_t deadline = deadline_in(QUIET_PATIENCE_MS);
    while (clock_ms() < deadline && (requests > 0 || clock_ms() < quiet_from))
        if (coro_sleep(QUIET_MS / 4) < 0)
            return;
}

int pace_enter(enum pace_gate gate, struct error *err)
{
    uint32_t limit = node.host.cpu_count * (gate == PACE_BASE_BOOT ? 1 : 2);
    while (gates[gate].inside >= limit) {
        int64_t stalled_at = gate == PACE_SNAPSHOT_START ? gates[gate].stalled_at : NO_DEADLINE;
        if (clock_ms() >= stalled_at)
            gates[gate].inside = 0;
        else if (waitq_wait(&gates[gate].left, stalled_at) == ERR_CANCELED)
            return wait_error(err, ERR_CANCELED, "start a VM");
    }
    gates[gate].inside++;
    gates[gate].stalled_at = deadline_in(GATE_PATIENCE_MS);
    return 0;
}

void pace_leave(enum pace_gate gate)
{
    gates[gate].inside -= gates[gate].inside > 0;
    waitq_wake_one(&gates[gate].left);
}
