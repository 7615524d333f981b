#include "roster.h"

#include "cgroup.h"
#include "state.h"

#include <signal.h>
#include <stdio.h>

#define STOP_GRACE_MS 30000

int roster_write(const struct stack *stack, const struct roster *roster, struct error *err)
{
    json_t *object = json_pack("{s:i, s:I}", SUPERVISOR, roster->supervisor, "started_unix_ms",
                               (json_int_t)roster->started_unix_ms);
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++) {
        const struct roster_entry *entry = &roster->units[unit];
        json_object_set_new(object, units[unit].name,
                            json_pack("{s:i, s:i, s:i}", "pid", entry->pid, "ends", entry->ends,
                                      "last_status", entry->last_status));
    }
    return state_write(RUN_PATH(stack, "roster.json"), object, 0644, FS_CACHED, err);
}

static pid_t if_alive(const struct stack *stack, const char *name, pid_t pid)
{
    return cgroup_holds(UNIT_CGROUP(stack, name), pid) ? pid : 0;
}

struct roster roster_read(const struct stack *stack)
{
    struct roster roster = {0};
    struct error ignored;
    AUTO_JSON json_t *object = NULL;
    if (state_read(RUN_PATH(stack, "roster.json"), &object, &ignored) < 0)
        return roster;

    roster.started_unix_ms = json_integer_value(json_object_get(object, "started_unix_ms"));
    roster.supervisor =
        if_alive(stack, SUPERVISOR, (pid_t)json_integer_value(json_object_get(object, SUPERVISOR)));
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++) {
        struct roster_entry *entry = &roster.units[unit];
        roster.is_outdated |= !json_object_get(object, units[unit].name);
        json_unpack(json_object_get(object, units[unit].name), "{s:i, s:i, s:i}", "pid",
                    &entry->pid, "ends", &entry->ends, "last_status", &entry->last_status);
        entry->pid = if_alive(stack, units[unit].name, entry->pid);
    }
    return roster;
}

void roster_stop_units(const struct stack *stack, const struct roster *roster)
{
    for (size_t i = 0; i < UNIT_COUNT; i++) {
        enum unit_id unit = units_stop_order[i];
        AUTO_CLOSE int pidfd =
            cgroup_open_process(UNIT_CGROUP(stack, units[unit].name), roster->units[unit].pid);
        /* After SIGTERM, PostgreSQL would wait for its clients to leave. */
        int request = unit == UNIT_POSTGRES ? SIGINT : SIGTERM;
        if (pidfd >= 0 && !process_stop(pidfd, request, STOP_GRACE_MS))
            (void)fprintf(stderr, "warning: %s did not stop within %d s, and was killed\n",
                          units[unit].name, STOP_GRACE_MS / 1000);
    }
}
