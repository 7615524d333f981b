#include "proxy/inject.h"

#include "base/text.h"
#include "crypto/sha256.h"
#include "metrics/metrics.h"
#include "proxy/admit.h"
#include "proxy/forward.h"

#include <search.h>
#include <string.h>

#define CHECK_EVERY_MS 400
#define CHECK_TIMEOUT_MS 2000
#define QUESTIONS_MAX 1000

METRIC_COUNTER(outcomes, "space_injection_requests_total",
               "Requests that a credential rule matched: injected, or the status of their refusal.",
               "outcome");

static struct {
    struct rpc_channel *broker;
    LIST_HEAD(, injection) all;
    struct waitq added;
    struct coro *checker;
    uint64_t round;
} injections;

static void name_rule(const struct credential_rule *rule, char out[VERDICT_RULE_SIZE])
{
    text_format(out, VERDICT_RULE_SIZE, "network_credential_rules %s", rule->id);
}

/* A part of a reply could be a part of a secret, too small to be recognized. And a rule's method,
 * path and host mean nothing if a field can stand in for them. */
static int check_request(const struct request *request, bool is_trace, struct refusal *refusal)
{
    static const char *const ranges[] = {"range", "request-range"};
    static const char *const overrides[] = {
        "x-http-method-override", "x-http-method", "x-method-override",
        "x-original-url",         "x-rewrite-url", "x-forwarded-host",
    };
    if (is_trace)
        return refuse(refusal, 403, "trace_refused",
                      "TRACE is refused where a secret is injected, since it echoes the request");
    const char *name;
    for (const void *cursor = NULL; (name = request->next_name(request->fields, &cursor));) {
        if (field_is_among(name, ranges, ARRAY_LEN(ranges)))
            return refuse(refusal, 403, "range_refused",
                          "a request that gets a secret cannot ask for a range");
        if (field_is_among(name, overrides, ARRAY_LEN(overrides)))
            return refuse(refusal, 403, "override_refused",
                          "a request that gets a secret cannot have the field %s", name);
    }
    return 0;
}

static bool was_sent(const struct request *request, const struct credential_header *header)
{
    const char *value = request->value_of(request->fields, header->name) ?: "";
    char digest[DIGEST_SIZE];
    sha256_hex(value, strlen(value), digest);
    return text_equal(digest, header->if_sent);
}

/* Takes the headers whose condition fails out of the use. Their fields are only removed. */
static void drop_unasked(struct injection *injection, const struct request *request)
{
    struct use *use = &injection->use;
    size_t kept = 0;
    bool is_dropped = false;
    for (size_t i = 0; i < use->count; i++) {
        const struct credential_header *header = take(&use->headers[i]);
        if (!header->continues)
            is_dropped = header->if_sent && !was_sent(request, header);
        if (!is_dropped)
            use->headers[kept++] = header;
        else if (!header->continues)
            injection->fields[injection->field_count++] = (struct http_field){header->name, NULL};
    }
    use->count = kept;
}

static void free_joined(char *value)
{
    if (value)
        explicit_bzero(value, strlen(value));
    free(value);
}

static void add_field(struct injection *injection, const struct credential_header *header,
                      const char *value)
{
    if (!header->continues) {
        injection->fields[injection->field_count++] = (struct http_field){header->name, value};
        return;
    }
    size_t last = injection->field_count - 1;
    char *joined = xasprintf("%s%s", injection->fields[last].value, value);
    free_joined(injection->joined[last]);
    injection->fields[last].value = injection->joined[last] = joined;
}

static int obtain(struct injection *injection, const struct request *request, const char *path,
                  bool is_trace, struct refusal *refusal)
{
    struct flow *flow = injection->session->flow;
    if (check_request(request, is_trace, refusal) < 0) {
        grants_note_refusal(flow, &injection->use, path, refusal);
        return ERR_FORBIDDEN;
    }
    if (grants_obtain(flow, &injection->use, path, injection->secrets, refusal) < 0)
        return ERR_FORBIDDEN;
    if (coro_is_canceled())
        return refuse(refusal, 503, "revoked", "the rules have changed");
    for (size_t i = 0; i < injection->use.count; i++) {
        const struct secret *secret = injection->secrets[i];
        for (size_t k = 0; k < secret->needle_count; k++)
            mask_add(&injection->mask, secret->needles[k]);
        injection->held_bytes += secret->footprint_bytes;
        add_field(injection, injection->use.headers[i], secret->field);
    }
    injection->session->held_bytes += injection->held_bytes;
    return 0;
}

int injection_begin(struct session *session, const struct request *request, const char *path,
                    struct injection **ret, struct refusal *refusal)
{
    struct flow *flow = session->flow;
    struct use use = {.credentials = flow_credentials(flow)};
    if (!use.credentials || !session->origin.tls)
        return 0;
    const char *method = request->line.method;
    bool is_trace = strcasecmp(method, "TRACE") == 0 || strcasecmp(method, "TRACK") == 0;
    use.count = credentials_match(use.credentials, session->name, flow->port,
                                  is_trace ? NULL : method, path, use.headers);
    if (use.count == 0)
        return 0;
    memcpy(use.sandbox_id, flow_sandbox_id(flow), UUID_SIZE);
    text_copy(use.host, sizeof(use.host), session->name);
    text_copy(use.method, sizeof(use.method), method);

    /* It is listed before it waits, so that a change of policy meanwhile finds it. */
    AUTO(injection_end) struct injection *injection = xcalloc(1, sizeof(*injection));
    use_copy(&injection->use, &use);
    injection->session = session;
    injection->start = clock_ms();
    LIST_INSERT_HEAD(&injections.all, injection, link);
    waitq_wake_all(&injections.added);
    drop_unasked(injection, request);
    if (injection->use.count == 0) {
        *ret = take(&injection);
        return 0;
    }
    if (obtain(injection, request, path, is_trace, refusal) < 0) {
        name_rule(injection->use.headers[0]->rule, refusal->rule);
        metric_add(&outcomes, 1,
                   refusal->status == 403   ? "403"
                   : refusal->status == 429 ? "429"
                                            : "503");
        return ERR_FORBIDDEN;
    }
    metric_add(&outcomes, 1, "injected");
    *ret = take(&injection);
    return 0;
}

void injection_end(struct injection **pointer)
{
    struct injection *injection = take(pointer);
    if (!injection)
        return;
    LIST_REMOVE(injection, link);
    injection->session->held_bytes -= injection->held_bytes;
    mask_free(&injection->mask);
    for (size_t i = 0; i < injection->use.count; i++)
        secret_release(&injection->secrets[i]);
    for (size_t i = 0; i < injection->field_count; i++)
        free_joined(injection->joined[i]);
    use_free(&injection->use);
    free(injection);
}

size_t injection_fields(const struct injection *injection,
                        struct http_field ret[INJECTION_FIELDS_MAX])
{
    size_t count = injection->field_count;
    memcpy(ret, injection->fields, count * sizeof(*ret));
    ret[count++] = (struct http_field){"accept-encoding", "identity"};
    return count;
}

void refuse_encoded_reply(struct refusal *refusal)
{
    refuse(refusal, 502, "encoded_reply",
           "the origin compressed its reply, so a secret in it could not be masked");
}

static void cut_off(const struct injection *injection, const char *reason, const char *message)
{
    char rule[VERDICT_RULE_SIZE];
    name_rule(injection->use.headers[0]->rule, rule);
    flow_revoke(injection->session->flow, injection->session->name, rule, reason, message);
}

void injections_review(void)
{
    struct injection *injection;
    LIST_FOREACH(injection, &injections.all, link) {
        const struct use *use = &injection->use;
        const struct credentials *present = flow_credentials(injection->session->flow);
        for (size_t i = 0; present != use->credentials && i < use->count; i++)
            if (!credentials_have_rule(present, use->headers[i]->rule))
                cut_off(injection, "revoked", "the flow was closed when the rules changed");
    }
}

/* Requests may end while the broker is asked about them, so a question has its own copy. */
struct question {
    struct use use; /* first: it is the key in the tree */
    size_t index;
    struct use_message described;
};

static void question_free(void *arg)
{
    struct question *question = arg;
    use_free(&question->use);
    free(question);
}

/* Asks about the requests that have lasted, and have not been asked about since round `first`.
 * Returns whether there may be more. */
static bool check_some(uint64_t first)
{
    uint64_t round = ++injections.round;
    Broker__Use *uses[QUESTIONS_MAX];
    Broker__UseList list = BROKER__USE_LIST__INIT;
    list.uses = uses;
    void *questions = NULL;
    int64_t lasted = clock_ms() - CHECK_EVERY_MS / 2;
    struct injection *injection;
    LIST_FOREACH(injection, &injections.all, link) {
        if (injection->start > lasted || injection->round >= first || !injection->secrets[0] ||
            list.n_uses == QUESTIONS_MAX)
            continue;
        struct question **found = tfind(&injection->use, &questions, use_compare);
        if (!found) {
            struct question *question = xmalloc(sizeof(*question));
            use_copy(&question->use, &injection->use);
            question->index = list.n_uses;
            uses[list.n_uses++] = use_describe(&question->use, "", &question->described);
            if (!(found = tsearch(question, &questions, use_compare)))
                abort();
        }
        injection->round = round;
        injection->question = (*found)->index;
    }

    /* What was granted goes on while the broker is away. */
    AUTO_MESSAGE Broker__UseVerdicts *reply = NULL;
    struct error err;
    bool answered = list.n_uses > 0 &&
                    rpc_call(injections.broker, "CheckUses", &list, &reply,
                             deadline_in(CHECK_TIMEOUT_MS), &err) == 0 &&
                    reply->n_reasons == list.n_uses;
    tdestroy(questions, question_free);
    LIST_FOREACH(injection, &injections.all, link)
        if (answered && injection->round == round && reply->reasons[injection->question][0])
            cut_off(injection, reply->reasons[injection->question],
                    "the flow was closed because its secret may no longer be used");
    return answered && list.n_uses == QUESTIONS_MAX;
}

static void check(UNUSED void *arg)
{
    while (!LIST_EMPTY(&injections.all) || waitq_wait(&injections.added, NO_DEADLINE) == 0) {
        if (coro_sleep(CHECK_EVERY_MS) < 0)
            return;
        for (uint64_t first = injections.round + 1; check_some(first);)
            continue;
    }
}

void injections_start(struct rpc_channel *broker)
{
    injections.broker = broker;
    grants_start(broker);
    injections.checker = coro_start(check, NULL);
}

void injections_stop(void)
{
    coro_stop(take(&injections.checker));
    grants_stop();
}
