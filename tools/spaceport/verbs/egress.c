/* The verbs that explain a sandbox's network. */
#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/feed.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "json/json.h"

#include <inttypes.h>
#include <string.h>

/* The gateway gathers its decisions for 100 ms before it has them recorded. */
#define RECORDING_MS 250
#define REFUSALS_SHOWN 5

static bool is_denied(const json_t *decision)
{
    return !json_is_true(json_object_get(decision, "allowed"));
}

/* The deciding rule, or the reason where there is none. */
static const char *cause_of(const json_t *decision)
{
    if (*reply_text(decision, "rule"))
        return reply_text(decision, "rule");
    return reply_text(decision, *reply_text(decision, "message") ? "message" : "reason");
}

static void describe_decision(const json_t *event, struct buf *line)
{
    const char *host = reply_text(event, "host"), *method = reply_text(event, "method");
    buf_printf(line, "%.19sZ  %-7s  %-5s  ", reply_text(event, "at"),
               is_denied(event) ? "denied" : "allowed", reply_text(event, "protocol"));
    if (*method)
        buf_printf(line, "%s ", method);
    if (strchr(host, ':'))
        buf_printf(line, "[%s]", host);
    else
        buf_puts(line, *host ? host : "-");
    if (reply_count(event, "port"))
        buf_printf(line, ":%" PRIu64, reply_count(event, "port"));
    buf_puts(line, reply_text(event, "path"));
    if (reply_count(event, "count") > 1)
        buf_printf(line, "  x%" PRIu64, reply_count(event, "count"));
    buf_printf(line, "  (%s)", cause_of(event));
}

int verb_egress_log(struct client *client, const struct args *args, struct error *err)
{
    const struct feed feed = {"/egress-events", describe_decision,
                              args_get(args, OPTION_DENIED) ? is_denied : NULL};
    return feed_print(client, args, &feed, err);
}

void egress_tell_refusals(const struct client *client, const char *sandbox_id, const char *since)
{
    /* Advice is not worth the wait for a server that is away. */
    AUTO_CLIENT struct client *hasty = client_copy(client);
    client_set_retry(hasty, 0);
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/egress-events", sandbox_id);
    AUTO_JSON json_t *events = NULL, *told = json_object();
    struct error ignored;
    if (client_pause(hasty, RECORDING_MS, &ignored) < 0 ||
        client_list(hasty, path, &events, &ignored) < 0)
        return;

    bool lacks_rule = false;
    for (size_t i = json_array_size(events); i-- > 0 && json_object_size(told) < REFUSALS_SHOWN;) {
        const json_t *event = json_array_get(events, i);
        const char *host = reply_text(event, "host");
        if (!is_denied(event) || !*host || json_object_get(told, host) ||
            strcmp(reply_text(event, "at"), since) < 0)
            continue;
        json_object_set_new(told, host, json_null());
        print_notice("the gateway refused %s (%s)", host, cause_of(event));
        lacks_rule |= text_equal(reply_text(event, "reason"), "default_deny");
    }
    if (lacks_rule)
        print_notice(
            "to let a sandbox reach a host, give --allow HOST to `run`, `create` or `update`");
}

static void print_credential(const json_t *header)
{
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "injected: %s from the secret %s%s, by the credential rule %s",
               reply_text(header, "header_name"), reply_text(header, "secret_name"),
               reply_text(header, "credential_reference_id"), reply_text(header, "rule_id"));
    const json_t *methods = json_object_get(header, "supported_http_methods");
    for (size_t i = 0; i < json_array_size(methods); i++)
        buf_printf(&line, "%s%s", i ? ", " : ", for ",
                   json_string_value(json_array_get(methods, i)) ?: "");
    print_line(line.data);
}

int verb_egress_check(struct client *client, const struct args *args, struct error *err)
{
    const char *typed = args->operands.items[1];
    AUTO_FREE char *url = xasprintf("%s%s", strstr(typed, "://") ? "" : "https://", typed);
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *verdict = NULL;
    if (request_set_text(body, "url", url, "the URL", err) < 0 ||
        sandbox_post(client, args->operands.items[0], "/egress-check", body, &verdict, err) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_JSON)) {
        print_json(verdict);
    } else {
        AUTO_FREE char *line =
            xasprintf("%s: %s", is_denied(verdict) ? "denied" : "allowed", cause_of(verdict));
        print_line(line);
        const json_t *headers = json_object_get(verdict, "credentials");
        for (size_t i = 0; i < json_array_size(headers); i++)
            print_credential(json_array_get(headers, i));
    }
    return is_denied(verdict);
}

int verb_egress_suggest(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *suggestion = NULL;
    if (sandbox_get(client, args->operands.items[0], "/egress-suggestion", &suggestion, err) < 0)
        return error_failure(err->code);
    const json_t *policy = json_object_get(suggestion, "policy");
    if (!json_is_object(policy))
        return error_set(err, ERR_PROTOCOL, "the server's reply holds no policy");
    if (args_get(args, OPTION_JSON)) {
        print_json(suggestion);
        return 0;
    }
    print_json(policy);
    const json_t *left_out = json_object_get(suggestion, "left_out");
    for (size_t i = 0; i < json_array_size(left_out); i++) {
        const json_t *attempt = json_array_get(left_out, i);
        print_notice("left out %s, which no allow can give (%s)", reply_text(attempt, "host"),
                     cause_of(attempt));
    }
    return 0;
}

int verb_egress_policy(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *policy = NULL;
    if (sandbox_get(client, args->operands.items[0], "/network-policy", &policy, err) < 0)
        return error_failure(err->code);
    print_json(policy);
    return 0;
}
