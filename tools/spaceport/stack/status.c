#include "base/text.h"
#include "options.h"
#include "roster.h"
#include "say.h"
#include "stack.h"
#include "state.h"

#include <stdio.h>

static const char *stack_state(const struct stack *stack, const struct roster *roster)
{
    if (!path_exists(stack->run_dir))
        return "down";
    if (path_exists(RUN_PATH(stack, "stopping")) || path_exists(RUN_PATH(stack, PARKING_FILE)))
        return "stopping";
    if (!roster->supervisor)
        return "unsupervised";
    if (!path_exists(RUN_PATH(stack, "runtime")))
        return "starting";
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++)
        if (!roster->units[unit].pid)
            return "degraded";
    return "running";
}

static json_t *pid_or_null(pid_t pid)
{
    return pid ? json_integer(pid) : json_null();
}

static json_t *describe_units(const struct roster *roster)
{
    json_t *list = json_array();
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++) {
        const struct roster_entry *entry = &roster->units[unit];
        const char *state = roster->supervisor ? "restarting" : "stopped";
        json_array_append_new(list,
                              json_pack("{s:s, s:o, s:s, s:i}", "name", units[unit].name, "pid",
                                        pid_or_null(entry->pid), "state",
                                        entry->pid ? "running" : state, "restarts", entry->ends));
    }
    return list;
}

static json_t *describe(const struct stack *stack, const struct roster *roster)
{
    struct error ignored;
    AUTO_BUF struct buf runtime = {0};
    fs_read(AT_FDCWD, RUN_PATH(stack, "runtime"), 64, &runtime, &ignored);
    AUTO_FREE char *dir = xstrdup(stack->dir);
    text_sanitize(dir);
    return json_pack("{s:s, s:o, s:s?, s:o, s:o, s:o, s:s, s:s, s:s}", "state",
                     stack_state(stack, roster), "services", describe_units(roster), "runtime",
                     runtime.length ? runtime.data : NULL, "supervisor_pid",
                     pid_or_null(roster->supervisor), "api_url",
                     json_sprintf("http://127.0.0.1:%u", stack->config.api_port), "data_plane_url",
                     json_sprintf("http://127.0.0.1:%u", stack->config.data_port), "dir", dir,
                     "run_dir", stack->run_dir, "cgroup", stack->vm_cgroup);
}

static const char *field(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "unknown";
}

static void print_table(const json_t *report)
{
    const char *runtime = field(report, "runtime");
    printf("Stack:       %s (%s)\nAPI:         %s\nData plane:  %s\nRuntime:     %s%s\n\n",
           field(report, "dir"), field(report, "state"), field(report, "api_url"),
           field(report, "data_plane_url"), runtime,
           text_equal(runtime, "qemu-emulated") ? " (not a security boundary)" : "");
    printf("%-12s%-12s%-10s%s\n", "SERVICE", "STATE", "PID", "RESTARTS");
    size_t index;
    const json_t *unit;
    json_array_foreach(json_object_get(report, "services"), index, unit) {
        char pid[24] = "-";
        if (json_is_integer(json_object_get(unit, "pid")))
            text_format(pid, sizeof(pid), "%lld", json_integer_value(json_object_get(unit, "pid")));
        printf("%-12s%-12s%-10s%lld\n", field(unit, "name"), field(unit, "state"), pid,
               json_integer_value(json_object_get(unit, "restarts")));
    }
}

static int run_status(const struct options *options, struct error *err)
{
    struct stack stack;
    int rc = stack_locate(options->dir, &stack, err);
    if (rc < 0)
        return rc;
    AUTO_FREE char *option = dir_option(stack.dir);
    if (!stack.has_config)
        return error_set(err, ERR_NOT_FOUND,
                         "there is no stack in %s; start one with `sudo spaceport up%s`", stack.dir,
                         option);

    struct roster roster = roster_read(&stack);
    AUTO_JSON json_t *report = describe(&stack, &roster);
    if (options->json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print_table(report);
        if (!roster.supervisor)
            printf("\nStart it with `sudo spaceport up%s`.\n", option);
    }
    return roster.supervisor ? 0 : 1;
}

int stack_status(int argc, char **argv)
{
    static const struct verb verb = {
        "Shows the local stack's services and runtime. Exits with 1 unless the stack is up.",
        OPTION_DIR | OPTION_JSON, run_status};
    return verb_main(&verb, argc, argv);
}
