#include "flows.h"

#include "dial.h"

#include "base/text.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#include <string.h>

#define PERMITS_MAX 16
/* What a sandbox may have even when others have filled the node. */
#define ASSURED_FLOWS 8
#define ITEMIZED_PER_S 100
#define ITEMIZED_BURST_US 5000000

METRIC_GAUGE(open_flows, "space_egress_flows", "Open flows from guests.", "transport");
METRIC_COUNTER(revocations, "space_egress_revoked_flows_total", "Flows that new rules have ended.");
METRIC_COUNTER(byte_count, "space_egress_bytes_total", "Bytes that guests have sent and received.",
               "direction");

static size_t coroutine_count;

struct permit {
    char name[NAME_SIZE]; /* as the guest claimed it; empty for none */
    struct ip address;    /* as dialled; zero before that */
    enum grant grant;
    bool intercept, opaque, by_path;
    char *prefix; /* normal; of the rule that allowed a request, or NULL */
};

static const char *transport_name(const struct flow *flow)
{
    return flow->state->transport == TRANSPORT_TCP ? "tcp" : "udp";
}

static uint64_t *active_count(const struct flow_state *state)
{
    Gateway__Traffic *traffic = &state->binding->traffic;
    return state->transport == TRANSPORT_TCP ? &traffic->tcp_active : &traffic->udp_active;
}

void flows_describe(struct binding *binding, enum transport transport,
                    const struct sockaddr_in *destination, struct flow *flow,
                    struct flow_state *state)
{
    uint32_t address = ntohl(destination->sin_addr.s_addr);
    *state = (struct flow_state){.binding = binding, .flow = flow, .transport = transport};
    *flow = (struct flow){.fd = -1,
                          .address = ip_from_v4(address),
                          .port = ntohs(destination->sin_port),
                          .state = state};
    text_copy(flow->name, sizeof(flow->name), names_find(binding->names, address) ?: "");
}

bool flows_have_room(size_t own_count)
{
    return own_count < ASSURED_FLOWS || coroutine_count < (size_t)settings.gateway_node_flows;
}

struct start {
    void (*entry)(void *arg);
    void *arg;
};

static void run_counted(void *arg)
{
    AUTO_FREE struct start *start = arg;
    start->entry(start->arg);
    coroutine_count--;
}

void flows_spawn(struct binding *binding, void (*entry)(void *arg), void *arg)
{
    struct start *start = xmalloc(sizeof(*start));
    *start = (struct start){entry, arg};
    coroutine_count++;
    group_spawn(&binding->coroutines, run_counted, start);
}

bool flows_admit(struct flow *flow)
{
    struct flow_state *state = flow->state;
    uint64_t *active = active_count(state);
    bool at_own_limit = *active >= (uint64_t)settings.gateway_sandbox_flows;
    if (at_own_limit || !flows_have_room(*active)) {
        struct verdict verdict = {.reason = "too_many_flows"};
        text_copy(verdict.rule, sizeof(verdict.rule),
                  at_own_limit ? "SPACE_GATEWAY_SANDBOX_FLOWS" : "SPACE_GATEWAY_NODE_FLOWS");
        flows_report_verdict(flow, &verdict);
        return false;
    }
    ++*active;
    LIST_INSERT_HEAD(&state->binding->flows, state, link);
    metric_add(&open_flows, 1, transport_name(flow));
    return true;
}

void flows_remove(struct flow *flow)
{
    struct flow_state *state = flow->state;
    struct binding *binding = state->binding;
    --*active_count(state);
    LIST_REMOVE(state, link);
    metric_add(&open_flows, -1, transport_name(flow));
    for (size_t i = 0; i < state->permit_count; i++)
        free(state->permits[i].prefix);
    free(take(&state->permits));
    binding->reserved_bytes -= state->reserved_bytes;
    binding->revoked_count -= state->revoked;
    waitq_wake_all(&binding->flow_ended);
}

static bool only_lacks_a_rule(const struct verdict *verdict)
{
    return text_equal(verdict->reason, "default_deny");
}

/* Returns the name to dial, or NULL for the flow's address.
 *
 * A destination that is allowed whatever it serves is dialled as it is, unless the claimed name is
 * denied or has a stronger rule. Otherwise the claimed name decides, and is what is dialled. */
static const char *decide(const struct flow *flow, const char *claimed, struct verdict *ret)
{
    const struct policy *policy = flow->state->binding->policy;
    enum transport transport = flow->state->transport;
    const char *own = flow->name[0] ? flow->name : NULL;
    policy_decide(policy, own, own ? NULL : &flow->address, transport, flow->port, ret);
    if (!claimed || text_equal(claimed, flow->name) || !(ret->allowed || only_lacks_a_rule(ret)))
        return own;

    struct verdict named;
    policy_decide(policy, claimed, NULL, transport, flow->port, &named);
    if (ret->allowed && ret->grant != GRANT_NAME &&
        (named.allowed ? ret->grant == GRANT_ADDRESS || named.grant != GRANT_NAME
                       : only_lacks_a_rule(&named)))
        return own;
    *ret = named;
    return claimed;
}

static bool are_equal(const struct permit *a, const struct permit *b)
{
    return text_equal(a->name, b->name) &&
           memcmp(&a->address, &b->address, sizeof(a->address)) == 0 && a->grant == b->grant &&
           a->opaque == b->opaque && a->intercept == b->intercept && a->by_path == b->by_path &&
           text_equal(a->prefix ?: "", b->prefix ?: "");
}

static void remember_prefix(struct flow_state *state, const char *claimed, const struct ip *address,
                            const char *prefix, const struct verdict *verdict)
{
    struct permit permit = {.grant = verdict->grant,
                            .intercept = verdict->intercept,
                            .opaque = verdict->opaque,
                            .by_path = verdict->by_path,
                            .prefix = (char *)prefix};
    text_copy(permit.name, sizeof(permit.name), claimed ?: "");
    if (address)
        permit.address = *address;
    for (size_t i = 0; i < state->permit_count; i++)
        if (are_equal(&state->permits[i], &permit))
            return;
    if (state->permit_count == PERMITS_MAX ||
        (prefix && !flow_reserve(state->flow, strlen(prefix)))) {
        state->has_unlisted_permits = true;
        return;
    }
    permit.prefix = prefix ? xstrdup(prefix) : NULL;
    state->permits = xreallocarray(state->permits, state->permit_count + 1, sizeof(permit));
    state->permits[state->permit_count++] = permit;
}

static void remember(struct flow_state *state, const char *claimed, const struct ip *address,
                     const struct verdict *verdict)
{
    remember_prefix(state, claimed, address, NULL, verdict);
}

void flow_check(struct flow *flow, const char *name, struct verdict *ret)
{
    decide(flow, name, ret);
    if (ret->allowed)
        remember(flow->state, name, NULL, ret);
}

void flow_check_path(struct flow *flow, const char *name, const char *path, struct verdict *verdict)
{
    policy_decide_path(flow->state->binding->policy, name, flow->port, path, verdict);
    if (!verdict->allowed)
        return;
    /* The request may last, so the flow does only while all of its rule's prefix is allowed. */
    AUTO_BUF struct buf prefix = {0};
    struct error err;
    path_normalize_prefix(verdict->path_prefix, strlen(verdict->path_prefix), &prefix, &err);
    remember_prefix(flow->state, name, NULL, buf_text(&prefix), verdict);
}

struct attempt {
    struct flow *flow;
    const char *claimed, *name;
    struct verdict verdict;
};

static void check_address(void *arg, const struct ip *address, struct verdict *ret)
{
    const struct attempt *attempt = arg;
    struct flow_state *state = attempt->flow->state;
    policy_decide(state->binding->policy, attempt->name, address, state->transport,
                  attempt->flow->port, ret);
    if (ret->allowed)
        remember(state, attempt->claimed, address, &attempt->verdict);
}

int flow_dial(struct flow *flow, const char *name, struct verdict *refusal, struct error *err)
{
    struct flow_state *state = flow->state;
    if (state->revoked)
        return wait_error(err, ERR_CANCELED, "connect");
    struct attempt attempt = {.flow = flow, .claimed = name};
    attempt.name = decide(flow, name, &attempt.verdict);
    if (!attempt.verdict.allowed) {
        *refusal = attempt.verdict;
        return error_reason(err, ERR_FORBIDDEN, refusal->reason, "denied by %s", refusal->rule);
    }
    remember(state, name, NULL, &attempt.verdict);
    text_copy(state->dialled_name, sizeof(state->dialled_name), attempt.name ?: "");

    struct dial_request request = {.name = attempt.name,
                                   .address = flow->address,
                                   .port = flow->port,
                                   .transport = state->transport,
                                   .lookups = &state->binding->lookups,
                                   .by_wildcard = attempt.verdict.by_wildcard,
                                   .check = check_address,
                                   .arg = &attempt};
    int fd = dial(&request, refusal, err);
    state->dialled |= fd >= 0;
    return fd;
}

void flows_close(int *fd, bool abort)
{
    if (*fd >= 0 && abort)
        setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    close_fd(fd);
}

void flow_hang_up(struct flow *flow, int *fd)
{
    flows_close(fd, flow->state->revoked);
}

struct tickets *flow_tickets(const struct flow *flow, const char *name)
{
    return text_equal(flow->state->dialled_name, name) ? &flow->state->binding->tickets : NULL;
}

/* Fills *ret if not. A flow that would now be checked more closely than it has been must go too. */
static bool still_holds(const struct flow *flow, const struct permit *permit, struct verdict *ret)
{
    const char *name = decide(flow, permit->name[0] ? permit->name : NULL, ret);
    if (!ret->allowed)
        return false;
    if ((ret->intercept && !permit->intercept) || (permit->opaque && !ret->opaque) ||
        (ret->grant == GRANT_NAME && permit->grant != GRANT_NAME) ||
        (ret->by_path && !permit->by_path))
        return false;
    if (ret->by_path && permit->prefix)
        policy_decide_path(flow->state->binding->policy, name, flow->port, permit->prefix, ret);
    if (memcmp(&permit->address, &(struct ip){0}, sizeof(struct ip)) != 0)
        policy_decide(flow->state->binding->policy, name, &permit->address, flow->state->transport,
                      flow->port, ret);
    return ret->allowed;
}

static void report_on(struct flow *flow, const char *name, struct flow_event *event)
{
    char address[IP_TEXT_SIZE];
    ip_format(&flow->address, address);
    event->protocol = transport_name(flow);
    event->host = name[0] ? name : flow->name[0] ? flow->name : address;
    flow_report(flow, event);
    event->host = NULL;
}

void flow_revoke(struct flow *flow, const char *name, const char *rule, const char *reason,
                 const char *message)
{
    struct flow_state *state = flow->state;
    if (state->revoked)
        return;
    state->revoked = true;
    state->binding->revoked_count++;
    coro_cancel(state->coro);
    metric_add(&revocations, 1);
    report_on(flow, name, &(struct flow_event){.rule = rule, .reason = reason, .message = message});
}

static void revoke_flow(struct flow_state *state, const char *name, const char *rule)
{
    flow_revoke(state->flow, name, rule, "revoked", "the flow was closed when the rules changed");
}

void flows_revoke(struct binding *binding)
{
    struct flow_state *state;
    LIST_FOREACH(state, &binding->flows, link) {
        struct verdict verdict;
        for (size_t i = 0; i < state->permit_count && !state->revoked; i++)
            if (!still_holds(state->flow, &state->permits[i], &verdict))
                revoke_flow(state, state->permits[i].name, verdict.rule);
        /* A new rule for the address that the guest connected to says nothing of where it is. */
        if (state->dialled_name[0] && !state->revoked) {
            policy_decide(binding->policy, state->dialled_name, NULL, state->transport,
                          state->flow->port, &verdict);
            struct verdict applied;
            decide(state->flow, state->dialled_name, &applied);
            if (!verdict.allowed || (verdict.by_path && !applied.by_path))
                revoke_flow(state, state->dialled_name, verdict.rule);
        }
        if (state->has_unlisted_permits && !state->revoked)
            revoke_flow(state, "", NULL);
    }
    bool was_shielded = coro_shield(true);
    while (binding->revoked_count > 0)
        waitq_wait(&binding->flow_ended, NO_DEADLINE);
    coro_shield(was_shielded);
}

void flows_report_verdict(struct flow *flow, const struct verdict *verdict)
{
    report_on(flow, "",
              &(struct flow_event){
                  .allowed = verdict->allowed, .rule = verdict->rule, .reason = verdict->reason});
}

void flow_report(struct flow *flow, const struct flow_event *event)
{
    struct flow_state *state = flow->state;
    if (!event->allowed && !state->denied && state->transport == TRANSPORT_TCP)
        state->binding->traffic.tcp_denied++;
    state->denied |= !event->allowed;
    events_add(&state->binding->events, flow->port, event);
}

void flow_count(struct flow *flow, size_t sent, size_t received)
{
    Gateway__Traffic *traffic = &flow->state->binding->traffic;
    traffic->sent_bytes += sent;
    traffic->received_bytes += received;
    if (flow->state->dialled)
        traffic->forwarded_bytes += sent + received;
    if (sent > 0)
        metric_add(&byte_count, (double)sent, "sent");
    if (received > 0)
        metric_add(&byte_count, (double)received, "received");
}

bool flow_reserve(struct flow *flow, size_t bytes)
{
    struct binding *binding = flow->state->binding;
    if (bytes > MIB(settings.gateway_sandbox_buffer_mib) - binding->reserved_bytes)
        return false;
    binding->reserved_bytes += bytes;
    flow->state->reserved_bytes += bytes;
    return true;
}

void flow_unreserve(struct flow *flow, size_t bytes)
{
    flow->state->binding->reserved_bytes -= bytes;
    flow->state->reserved_bytes -= bytes;
}

int flow_admit_certificate(struct flow *flow, struct error *err)
{
    return lookups_admit_certificate(&flow->state->binding->lookups, err);
}

const char *flow_sandbox_id(const struct flow *flow)
{
    return flow->state->binding->events.sandbox_id;
}

struct credentials *flow_credentials(const struct flow *flow)
{
    return policy_credentials(flow->state->binding->policy);
}

bool flow_itemize_refusal(struct flow *flow)
{
    int64_t *rested_us = &flow->state->binding->itemized_rested_us, now_us = clock_us();
    int64_t later_us = MAX(*rested_us, now_us) + 1000000 / ITEMIZED_PER_S;
    if (later_us > now_us + ITEMIZED_BURST_US)
        return false;
    *rested_us = later_us;
    return true;
}
