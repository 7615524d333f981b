#include "pace.h"

#include "node.h"

/* A create or a wake is usually followed by a command, which background work would compete with. */
#define QUIET_MS 200
/* A steady stream of requests must not keep the pools empty for ever. */
#define QUIET_PATIENCE_MS 2000
/* Guests that never answer must not keep everyone else's from waking. */
#define GATE_PATIENCE_MS 15000

static unsigned requests;
static int64_t quiet_from;

static struct {
    uint32_t inside;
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
    int64_t deadline = gate == PACE_SNAPSHOT_START ? deadline_in(GATE_PATIENCE_MS) : NO_DEADLINE;
    int waited = 0;
    while (waited == 0 && gates[gate].inside >= limit)
        waited = waitq_wait(&gates[gate].left, deadline);
    if (waited == ERR_CANCELED)
        return wait_error(err, waited, "start a VM");
    gates[gate].inside++;
    return 0;
}

void pace_leave(enum pace_gate gate)
{
    gates[gate].inside--;
    waitq_wake_one(&gates[gate].left);
}
