/* Explains a sandbox's network from its rules alone: nothing here looks a name up, sends a packet
 * or yields. `network` is from network_of_sandbox(). The caller owns every result. */
#pragma once

#include "core/network.h"

#define EXPLAIN_URL_MAX 4096

/* A connection, or a lookup. */
struct attempt {
    char host[NAME_SIZE]; /* a canonical name, or an address */
    uint16_t port;        /* 0 for a lookup */
    enum transport transport;
    bool is_opaque; /* neither HTTP nor TLS */
    bool is_tls;
    /* Of an HTTP request, with no query; else NULL. It is borrowed, and need not end in a NUL. */
    const char *path;
    size_t path_length;
};

/* What a client would try for this URL, which must outlive *ret. Fails with ERR_INVALID. */
int explain_parse_url(const char *url, struct attempt *ret, struct error *err);

/* {allowed, rule, reason, message, host, port, intercepted}, and `credentials` if the request would
 * get any: [{rule_id, header_name, secret_name or credential_reference_id,
 * supported_http_methods?}] */
int explain_attempt(const json_t *network, const struct attempt *attempt, json_t **ret,
                    struct error *err);

/* {policy, left_out: [{host, port, rule, reason}]}: the sandbox's policy with the default action
 * deny, and just the allows that these attempts need. They must be sorted by host, transport, port
 * and path. What only path rules allow now gets only path rules. */
int explain_suggest(const json_t *network, const struct attempt *attempts, size_t count,
                    json_t **ret, struct error *err);
