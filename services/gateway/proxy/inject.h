/* The secrets of one request, from its admission to the end of its reply.
 *
 * A request gets them only inside TLS that the gateway has verified. Its reply must be one that can
 * be masked. If a secret is revoked meanwhile, or its rule leaves the policy, the flow is closed.
 */
#pragma once

#include "http/parser.h"
#include "proxy/grants.h"

struct injection {
    struct use use; /* it has no headers if fields are only removed */
    struct secret *secrets[CREDENTIAL_HEADERS_MAX]; /* for use.headers */
    struct mask mask;                               /* for the reply */

    /* Private. */
    struct session *session;
    struct http_field fields[CREDENTIAL_HEADERS_MAX];
    size_t field_count;
    char *joined[CREDENTIAL_HEADERS_MAX]; /* for each field, its value if that has several parts */
    size_t held_bytes;
    int64_t start;
    uint64_t round; /* of the last check that asked about it, and its place there */
    size_t question;
    LIST_ENTRY(injection) link;
};

void injections_start(struct rpc_channel *broker);
/* After every flow has ended. Yields. */
void injections_stop(void);
/* After a policy was replaced: revokes the flows whose requests have lost their rules. */
void injections_review(void);

struct request;

/* For a request that the policy allows, whose path will be sent as `path`. Leaves *ret alone if no
 * rule matches. Fails with ERR_FORBIDDEN, having filled *refusal. Yields. */
int injection_begin(struct session *session, const struct request *request, const char *path,
                    struct injection **ret, struct refusal *refusal);
/* Accepts a pointer to NULL. */
void injection_end(struct injection **injection);

#define INJECTION_FIELDS_MAX (CREDENTIAL_HEADERS_MAX + 1)

/* The fields to add to the request. Returns their number. */
size_t injection_fields(const struct injection *injection,
                        struct http_field ret[INJECTION_FIELDS_MAX]);

/* The refusal of a reply that could not be masked. */
void refuse_encoded_reply(struct refusal *refusal);
