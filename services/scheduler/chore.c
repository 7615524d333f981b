#include "chore.h"

#include "base/log.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "scheduler.h"

#define LEAD_MS 4000

METRIC_GAUGE(leading, "space_scheduler_leads",
             "1 in the scheduler that does the chores which need doing only once.");

static struct {
    struct group running;
    char id[UUID_SIZE]; /* empty until a chore needs the lead */
    int64_t leads_until;
    struct waitq lead_taken;
} chores;

static bool chores_are_ours(void)
{
    return clock_ms() < chores.leads_until;
}

static int seek_lead(struct error *err)
{
    int64_t until = deadline_in(LEAD_MS);
    int count = db_query(scheduler.db,
                         "INSERT INTO chore_lease AS old (holder, until)"
                         "  VALUES ($1, now() + $2 * interval '1 ms') "
                         "ON CONFLICT (only_row) DO UPDATE SET holder = $1, until = excluded.until"
                         "  WHERE old.holder = $1 OR old.until <= now()",
                         DB_ARGS(chores.id, DB_INT(LEAD_MS)), NULL, err);
    if (count >= 0)
        chores.leads_until = count > 0 ? until : 0;
    metric_set(&leading, chores_are_ours());
    if (count > 0)
        waitq_wake_all(&chores.lead_taken);
    return MIN(count, 0);
}

/* Among many nodes chores take a while. In step, they would all be in a request's way at once. */
static int64_t pause_ms(const struct chore *chore)
{
    if (!nodes_are_many())
        return chore->period_ms;
    uint8_t chance;
    random_bytes(&chance, sizeof(chance));
    return chore->period_ms * 3 / 4 + chore->period_ms * chance / 512;
}

/* A peer that is away has its own alarms, and would fill the log here. */
static void repeat(const struct chore *chore, bool alone)
{
    for (;;) {
        while (alone && !chores_are_ours())
            if (waitq_wait(&chores.lead_taken, NO_DEADLINE) < 0)
                return;
        struct error err;
        int result = chore->run(&err);
        if (coro_is_canceled())
            return;
        if (result < 0 && !error_is_transient(result))
            log_warn("a chore has failed", LOG_TEXT("chore", chore->what), LOG_ERROR(&err));
        if (result <= 0 && coro_sleep(pause_ms(chore)) < 0)
            return;
    }
}

static void repeat_shared(void *chore)
{
    repeat(chore, false);
}

static void repeat_alone(void *chore)
{
    repeat(chore, true);
}

void chore_start(const struct chore *chore)
{
    group_spawn(&chores.running, repeat_shared, (void *)chore);
}

void chore_start_alone(const struct chore *chore)
{
    static const struct chore seeking = {"seek the lead", seek_lead, LEAD_MS / 4};
    if (!chores.id[0]) {
        uuid_generate(chores.id);
        chore_start(&seeking);
    }
    group_spawn(&chores.running, repeat_alone, (void *)chore);
}

void chores_stop(void)
{
    group_stop(&chores.running);
    if (!chores_are_ours())
        return;
    /* So that the next scheduler need not wait out the lease. */
    struct error ignored;
    bool shielded = coro_shield(true);
    execute(scheduler.db, "DELETE FROM chore_lease WHERE holder = $1", DB_ARGS(chores.id),
            &ignored);
    coro_shield(shielded);
    chores.leads_until = 0;
}
