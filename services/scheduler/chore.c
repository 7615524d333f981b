#include "chore.h"

#include "base/log.h"
#include "loop/loop.h"

static struct group chores;

/* A peer that is away has its own alarms, and would fill the log here. */
static void repeat(void *arg)
{
    const struct chore *chore = arg;
    for (;;) {
        struct error err;
        int result = chore->run(&err);
        if (coro_is_canceled())
            return;
        if (result < 0 && !error_is_transient(result))
            log_warn("a chore has failed", LOG_TEXT("chore", chore->what), LOG_ERROR(&err));
        if (result <= 0 && coro_sleep(chore->period_ms) < 0)
            return;
    }
}

void chore_start(const struct chore *chore)
{
    group_spawn(&chores, repeat, (void *)chore);
}

void chores_stop(void)
{
    group_stop(&chores);
}
