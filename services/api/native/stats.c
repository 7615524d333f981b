/* What a sandbox uses, once or as a stream. */
#include "core/guest.h"
#include "http/sse.h"
#include "native/handlers.h"

#include <inttypes.h>

#define STREAM_INTERVAL_MS 1000
#define CPU_PERIOD_US 100000

/* Takes stats->message. */
static json_t *render_stats(const char *sandbox_id, struct guest_stats *stats)
{
    static const Gateway__Traffic no_traffic = GATEWAY__TRAFFIC__INIT;
    AUTO_MESSAGE Node__Stats *message = take(&stats->message);
    const Guest__Usage *usage = message->usage;
    const Gateway__Traffic *traffic = message->traffic ?: &no_traffic;
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {
        {"memory_max", usage->memory_max_bytes},
        {"memory_current", usage->memory_current_bytes},
        {"pids_max", usage->pids_max},
        {"pids_current", usage->pids_current},
        {"cpu_usage_usec", usage->cpu_usage_us},
        {"disk_total_bytes", usage->disk_total_bytes},
        {"disk_used_bytes", usage->disk_used_bytes},
        {"oom_kills", usage->oom_kills},
        {"forks_refused", usage->refused_forks},
        {"network_tx_bytes", traffic->sent_bytes},
        {"network_rx_bytes", traffic->received_bytes},
        {"tcp_active_connections", traffic->tcp_active},
        {"tcp_total_connections", traffic->tcp_total},
        {"tcp_denied_connections", traffic->tcp_denied},
        {"udp_active_mappings", traffic->udp_active},
        {"bytes_forwarded", traffic->forwarded_bytes},
    };
    json_t *rendered =
        json_pack("{s:o, s:o, s:b}", "sandbox_id", id_json(SANDBOX_PREFIX, sandbox_id), "cpu_max",
                  json_sprintf("%" PRId64 " %d", stats->vcpus * CPU_PERIOD_US, CPU_PERIOD_US),
                  "net_gateway_reachable", message->traffic != NULL);
    for (size_t i = 0; i < ARRAY_LEN(counts); i++)
        json_object_set_new(rendered, counts[i].name,
                            json_integer((json_int_t)MIN(counts[i].value, (uint64_t)INT64_MAX)));
    return rendered;
}

int get_stats(struct call *call, struct error *err)
{
    struct guest_stats stats;
    int r = guest_read_stats(call->org_id, call->sandbox_id, &stats, err);
    /* The contract's answer here for a sandbox that cannot be reached. */
    if (r == ERR_UNAVAILABLE && text_equal(err->reason, REASON_NODE_AWAY))
        return err->code = ERR_CONFLICT;
    return r < 0 ? r : call_reply(call, render_stats(call->sandbox_id, &stats));
}

/* It is silent while the sandbox sleeps or cannot be reached, and ends when its processes have. */
int stream_metrics(struct call *call, struct error *err)
{
    if (core_stream_enter(err) < 0)
        return error_failure(err->code);
    bool has_started = false;
    int r;
    do {
        int64_t next = deadline_in(STREAM_INTERVAL_MS);
        struct guest_stats stats;
        r = guest_read_stats(call->org_id, call->sandbox_id, &stats, err);
        bool is_refused = !has_started && (r == ERR_UNAVAILABLE || r == ERR_PRECONDITION);
        if (r < 0 && (!stats.may_return || is_refused))
            break;
        if (!has_started)
            sse_start(call->exchange, 200);
        has_started = true;
        if (r == 0)
            call_add_event(call, "metrics", SSE_NO_ID, render_stats(call->sandbox_id, &stats));
        r = sse_flush(call->exchange, err) ?: coro_sleep(MAX(next - clock_ms(), 1));
    } while (r == 0);
    core_stream_leave();

    if (has_started && (r == ERR_CONFLICT || r == ERR_NOT_FOUND)) {
        err->code = ERR_CONFLICT;
        call_add_error_event(call, err);
    }
    return has_started ? 0 : r;
}
