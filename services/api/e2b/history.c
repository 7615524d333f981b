/* A sandbox's metrics and logs. */
#include "core/history.h"

#include "base/text.h"
#include "e2b/routes/sandboxes.h"
#include "e2b/sandbox_view.h"

#define LOGS_MAX 1000

static json_t *render_sample(const PGresult *rows, int row)
{
    json_int_t cache = db_int(rows, row, "cache_bytes");
    return json_pack("{s:s, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp",
                     db_text(rows, row, "timestamp"), "timestampUnix",
                     (json_int_t)db_int(rows, row, "unix_s"), "cpuCount",
                     (json_int_t)db_int(rows, row, "vcpus"), "cpuUsedPct",
                     strtod(db_text(rows, row, "cpu_percent"), NULL), "memUsed",
                     db_int(rows, row, "memory_bytes") - cache, "memCache", cache, "memTotal",
                     (json_int_t)db_int(rows, row, "memory_mib") << 20, "diskUsed",
                     (json_int_t)db_int(rows, row, "disk_used_bytes"), "diskTotal",
                     (json_int_t)db_int(rows, row, "disk_total_bytes"));
}

int e2b_get_metrics(struct e2b_call *call, struct error *err)
{
    int64_t from_s = 0, to_s = INT64_MAX;
    AUTO_ROWS PGresult *sandbox = NULL, *rows = NULL;
    if (e2b_param_number(call, "start", 0, INT64_MAX, &from_s, err) < 0 ||
        e2b_param_number(call, "end", 0, INT64_MAX, &to_s, err) < 0 ||
        e2b_sandbox_get(call, call->sandbox_id, &sandbox, err) < 0 ||
        history_usage(call->org_id, call->sandbox_id, from_s, to_s, &rows, err) < 0)
        return error_failure(err->code);
    json_t *samples = json_array();
    for (int i = 0; i < PQntuples(rows); i++)
        json_array_append_new(samples, render_sample(rows, i));
    return e2b_reply(call, samples);
}

/* E2B's command line reads a `line` as JSON. */
static void add_operation(json_t *lines, json_t *entries, const PGresult *rows, int row)
{
    const char *state = db_text(rows, row, "state"), *at = db_text(rows, row, "timestamp");
    const char *level =
        text_equal(state, "succeeded") || text_equal(state, "canceled") ? "info" : "error";
    AUTO_JSON json_t *message = json_sprintf("%s %s", db_text(rows, row, "verb"), state);
    json_t *fields = json_pack("{s:s, s:s, s:s, s:s*}", "logger", "lifecycle", "operation",
                               db_text(rows, row, "id"), "origin", db_text(rows, row, "origin"),
                               "error", db_text(rows, row, "error_message"));
    AUTO_JSON json_t *line = json_pack("{s:s, s:O}", "level", level, "message", message);
    json_object_update(line, fields);
    AUTO_FREE char *text = json_format(line);
    json_array_append_new(lines, json_pack("{s:s, s:s}", "timestamp", at, "line", text));
    json_array_append_new(entries, json_pack("{s:s, s:s, s:O, s:o}", "timestamp", at, "level",
                                             level, "message", message, "fields", fields));
}

int e2b_get_logs(struct e2b_call *call, struct error *err)
{
    int64_t from_ms = 0, limit = LOGS_MAX;
    AUTO_ROWS PGresult *rows = NULL;
    if (e2b_param_number(call, "start", 0, INT64_MAX, &from_ms, err) < 0 ||
        e2b_param_number(call, "limit", 0, INT32_MAX, &limit, err) < 0 ||
        history_operations(call->org_id, call->sandbox_id, from_ms, MIN(limit, LOGS_MAX), &rows,
                           err) < 0)
        return error_failure(err->code);
    json_t *lines = json_array(), *entries = json_array();
    for (int i = 0; i < PQntuples(rows); i++)
        add_operation(lines, entries, rows, i);
    return e2b_reply(call, json_pack("{s:o, s:o}", "logs", lines, "logEntries", entries));
}
