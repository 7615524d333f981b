#include "core/history.h"

#include "core/guest.h"

#define FIRST_INTERVAL_MS 200
#define AMOUNT(value) DB_INT((value)&INT64_MAX)

/* Returns whether the sample is the first of its run, and so says nothing about the CPU. */
static bool sample(const char *org_id, const char *sandbox_id)
{
    struct guest_stats stats;
    struct error ignored;
    if (guest_read_stats(org_id, sandbox_id, &stats, &ignored) < 0)
        return false;
    AUTO_MESSAGE Node__Stats *message = stats.message;
    const Guest__Usage *usage = message->usage;
    return core_query("SELECT WHERE NOT record_usage($1, $2, $3, $4, $5, $6)",
                      DB_ARGS(sandbox_id, AMOUNT(usage->cpu_usage_us),
                              AMOUNT(usage->memory_current_bytes),
                              AMOUNT(usage->memory_cache_bytes), AMOUNT(usage->disk_used_bytes),
                              AMOUNT(usage->disk_total_bytes)),
                      NULL, &ignored) > 0;
}

int history_usage(const char *org_id, const char *sandbox_id, int64_t from_s, int64_t to_s,
                  PGresult **ret, struct error *err)
{
    int r = core_query("SELECT FROM usage_samples WHERE sandbox_id = $1 "
                       "  AND at > now() - interval '1 s' AND cpu_percent IS NOT NULL",
                       DB_ARGS(sandbox_id), NULL, err);
    if (r < 0)
        return r;
    if (r == 0 && sample(org_id, sandbox_id) && coro_sleep(FIRST_INTERVAL_MS) == 0)
        sample(org_id, sandbox_id);
    return core_query("SELECT u.*, rfc3339(at) AS timestamp, unix_s "
                      "FROM usage_samples u JOIN sandboxes s ON s.id = sandbox_id, "
                      "  LATERAL (SELECT floor(extract(epoch FROM at))::bigint) AS t (unix_s) "
                      "WHERE org_id = $1 AND sandbox_id = $2 AND cpu_percent IS NOT NULL "
                      "  AND unix_s BETWEEN $3 AND $4 ORDER BY at",
                      DB_ARGS(org_id, sandbox_id, DB_INT(from_s), DB_INT(to_s)), ret, err);
}

int history_operations(const char *org_id, const char *sandbox_id, int64_t from_ms, int64_t limit,
                       PGresult **ret, struct error *err)
{
    int r = core_query_row(NULL, "SELECT FROM sandboxes WHERE org_id = $1 AND id = $2",
                           DB_ARGS(org_id, sandbox_id), "sandbox", NULL, err);
    if (r < 0)
        return r;
    return core_query(
        "SELECT id, verb, origin, state, error_message, rfc3339(completed_at) AS timestamp "
        "FROM operations WHERE sandbox_id = $1 "
        "  AND extract(epoch FROM completed_at) * 1000 >= $2::bigint ORDER BY completed_at LIMIT "
        "$3",
        DB_ARGS(sandbox_id, DB_INT(from_ms), DB_INT(limit)), ret, err);
}
