#include "dns/server.h"

#include "dial.h"
#include "dns/message.h"
#include "flows.h"

#include "base/text.h"
#include "loop/io.h"

#include <string.h>

#define QUERIES_MAX 64
#define STREAM_IDLE_MS 10000
#define TYPE_CAA 257

/* Other types get an empty answer: AAAA, since guests have no IPv6; HTTPS and SVCB, since they hold
 * real addresses and the keys that hide a TLS name; and those that nobody has a use for here. */
static bool is_relayed(uint16_t type)
{
    return type == ns_t_cname || type == ns_t_mx || type == ns_t_ns || type == ns_t_ptr ||
           type == ns_t_soa || type == ns_t_srv || type == ns_t_txt || type == TYPE_CAA;
}

static bool is_synthetic_reverse(const char *name)
{
    const char *zone = strstr(name, NAMES_REVERSE_ZONE);
    return zone && text_equal(zone, NAMES_REVERSE_ZONE);
}

static void report(struct binding *binding, const char *name, const struct verdict *verdict,
                   const struct error *failure)
{
    struct flow_event event = {.protocol = "dns",
                               .host = name,
                               .allowed = verdict->allowed,
                               .rule = verdict->rule,
                               .reason = verdict->reason};
    if (failure) {
        event.allowed = verdict->allowed && failure->code != ERR_LIMIT;
        event.reason = failure->reason[0] ? failure->reason : "resolver_failed";
        event.message = failure->message;
    }
    events_add(&binding->events, 0, &event);
}

static int give_address(struct binding *binding, const struct dns_query *query, bool by_wildcard,
                        struct buf *out, struct error *err)
{
    struct addresses real = {.count = 1};
    if (dial_resolves_names() &&
        lookups_find(&binding->lookups, query->name, by_wildcard, &real, err) < 0)
        return err->code;
    if (real.count == 0) {
        dns_reply_empty(query, ns_r_noerror, NULL, out);
        return 0;
    }
    uint32_t address;
    if (names_assign(binding->names, query->name, &address, err) < 0)
        return err->code;
    dns_reply_address(query, address, out);
    return 0;
}

static int relay(struct binding *binding, const struct dns_query *query, bool by_wildcard,
                 size_t max_bytes, struct buf *out, struct error *err)
{
    AUTO_BUF struct buf response = {0};
    if (lookups_admit(&binding->lookups, by_wildcard, err) < 0 ||
        resolver_query(query->name, query->type, &response, err) < 0)
        return err->code;
    if (!dns_reply_relay(query, (const uint8_t *)response.data, response.length, max_bytes, out))
        return error_set(err, ERR_PROTOCOL, "the resolver's response is malformed");
    return 0;
}

static void answer(struct binding *binding, const struct dns_query *query, size_t max_bytes,
                   struct buf *out)
{
    if (is_synthetic_reverse(query->name)) {
        dns_reply_empty(query, ns_r_nxdomain, NULL, out);
        return;
    }
    struct verdict verdict;
    policy_decide_lookup(binding->policy, query->name, &verdict);
    if (!verdict.allowed) {
        /* Clients would take REFUSED for a passing fault, and try again. */
        dns_reply_empty(query, ns_r_nxdomain, verdict.rule, out);
        report(binding, query->name, &verdict, NULL);
        return;
    }
    if (query->type != ns_t_a && !is_relayed(query->type)) {
        dns_reply_empty(query, ns_r_noerror, NULL, out);
        return;
    }

    struct error err;
    int result = query->type == ns_t_a
                     ? give_address(binding, query, verdict.by_wildcard, out, &err)
                     : relay(binding, query, verdict.by_wildcard, max_bytes, out, &err);
    if (result == ERR_LIMIT)
        dns_reply_empty(query, ns_r_refused, err.message, out);
    else if (result < 0)
        dns_reply_empty(query, result == ERR_NOT_FOUND ? ns_r_nxdomain : ns_r_servfail, NULL, out);
    report(binding, query->name, &verdict, result < 0 ? &err : NULL);
}

/* Returns whether there is a query to answer. If not, `out` may hold a refusal. */
static bool accept_query(struct binding *binding, const uint8_t *data, size_t length,
                         struct dns_query *ret, struct buf *out)
{
    int code = dns_query_parse(data, length, ret);
    if (code == 0)
        return true;
    if (code > 0)
        dns_reply_empty(ret, (ns_rcode)code, NULL, out);
    events_add(&binding->events, 0,
               &(struct flow_event){.protocol = "dns",
                                    .reason = "malformed",
                                    .message = "not a query for a well-formed host name"});
    return false;
}

struct task {
    struct binding *binding;
    struct ends ends;
    struct dns_query query;
};

static void send_reply(struct binding *binding, const struct ends *ends, const struct buf *reply)
{
    packets_send_udp(binding->sockets[SLOT_SOCKET_RAW], ends, reply->data, reply->length);
    binding->traffic.received_bytes += reply->length;
}

static void run_task(void *arg)
{
    AUTO_FREE struct task *task = arg;
    AUTO_BUF struct buf reply = {0};
    answer(task->binding, &task->query, task->query.reply_max_bytes, &reply);
    send_reply(task->binding, &task->ends, &reply);
    task->binding->query_count--;
}

void dns_serve_datagram(struct binding *binding, const struct ends *ends, const uint8_t *data,
                        size_t length)
{
    AUTO_FREE struct task *task = xmalloc(sizeof(*task));
    *task = (struct task){.binding = binding, .ends = *ends};
    AUTO_BUF struct buf refusal = {0};
    if (accept_query(binding, data, length, &task->query, &refusal)) {
        if (binding->query_count < QUERIES_MAX && flows_have_room(binding->query_count)) {
            binding->query_count++;
            flows_spawn(binding, run_task, take(&task));
            return;
        }
        struct flow_event event = {.protocol = "dns",
                                   .host = task->query.name,
                                   .reason = "too_many_lookups",
                                   .message = "too many lookups are waiting for the resolver"};
        dns_reply_empty(&task->query, ns_r_refused, event.message, &refusal);
        events_add(&binding->events, 0, &event);
    }
    if (refusal.length > 0)
        send_reply(binding, ends, &refusal);
}

static bool serve_one(struct flow *flow)
{
    struct error err;
    uint8_t prefix[2], data[DNS_QUERY_MAX_BYTES];
    int64_t deadline = deadline_in(STREAM_IDLE_MS);
    if (io_read_exact(flow->fd, prefix, sizeof(prefix), deadline, &err) < 0)
        return false;
    size_t length = (size_t)prefix[0] << 8 | prefix[1];
    if (length > sizeof(data) || io_read_exact(flow->fd, data, length, deadline, &err) < 0)
        return false;

    struct dns_query query;
    AUTO_BUF struct buf reply = {0};
    if (accept_query(flow->state->binding, data, length, &query, &reply))
        answer(flow->state->binding, &query, UINT16_MAX, &reply);
    flow_count(flow, length, reply.length);

    AUTO_BUF struct buf framed = {0};
    buf_append(&framed, &(uint16_t){htons((uint16_t)reply.length)}, 2);
    buf_append(&framed, buf_text(&reply), reply.length);
    return reply.length > 0 && io_write_all(flow->fd, framed.data, framed.length,
                                            deadline_in(STREAM_IDLE_MS), &err) == 0;
}

void dns_serve_stream(struct flow *flow)
{
    while (serve_one(flow))
        continue;
}
