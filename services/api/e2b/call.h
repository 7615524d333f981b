/* One request in E2B's dialect, as its handler gets it. */
#pragma once

#include "core/audit.h"
#include "dialect/request.h"
#include "e2b/ids.h"
#include "e2b/path.h"
#include "e2b/routes.h"
#include "e2b/target.h"

/* Clients turn features on by it. */
#define E2B_ENVD_VERSION "0.6.4"

/* A sandbox cannot be resumed with its memory, since its agent did not answer at the pause. */
#define E2B_REASON_SILENT "sandbox_snapshot_guest_agent_unresponsive"

struct e2b_call {
    struct http_exchange *exchange;
    const struct listener *listener;
    const struct e2b_route *route;
    char request_id[REQUEST_ID_MAX + 1];

    struct principal principal; /* with E2B_KEY */
    const char *org_id;         /* the principal's, or the target's */
    char sandbox_id[UUID_SIZE]; /* a UUID: the path's {sandboxID}, or the target's */
    struct e2b_target target;

    /* What the path's names stand for, in order. Decoded, and UTF-8, but not checked otherwise. */
    char segments[E2B_SEGMENTS_MAX][E2B_SEGMENT_SIZE];
    struct url query; /* for url_param(); http_url() may lack the parameters */
    json_t *body;
};

/* For core/audit.h. It points into the call. */
struct actor e2b_actor(const struct e2b_call *call);
/* For a request that carries no key: one that no other has. */
struct idempotency e2b_idempotency(void);
/* From the Idempotency-Key, the route, the path's sandbox and the body; as above if it has no key.
 */
struct idempotency e2b_given_idempotency(const struct e2b_call *call);
/* Checks the API key, for an E2B_SELF route that may be given one. */
int e2b_authenticate(struct e2b_call *call, struct error *err);
/* The same for a token that acts for the API key with this id. */
int e2b_authenticate_as(struct e2b_call *call, const char *key_id, struct error *err);

/* Responds with the route's status. Takes `body`, which may be NULL. Returns 0. */
int e2b_reply(struct e2b_call *call, json_t *body);
int e2b_reply_with(struct e2b_call *call, int status, json_t *body);

/* The status and message for a failure, which this logs if it is ours. REASON_STATUS() overrides
 * the status of any error but an internal one. */
struct fault e2b_judge(const struct e2b_call *call, const struct error *err);
/* Responds with {code, message}. */
void e2b_fail(struct e2b_call *call, const struct error *err);
/* Whether the failure is E2B_REASON_GONE, or the core's for a sandbox that is not running. */
bool e2b_is_gone(const struct error *err);

/* Leaves *ret alone if the parameter is absent or empty. Fails with ERR_INVALID. */
int e2b_param_number(const struct e2b_call *call, const char *key, int64_t min, int64_t max,
                     int64_t *ret, struct error *err);

/* A page of a list: `limit` and `nextToken` in, an array and X-Next-Token out. */
struct e2b_page {
    const char *collection;
    struct range range;
    char *after;
    json_t *items;
    char last_key[E2B_SEGMENT_SIZE];
    bool more;
};

#define AUTO_E2B_PAGE AUTO(e2b_page_free)

/* The page may be freed whatever the result. */
int e2b_page_open(struct e2b_page *page, const struct e2b_call *call, const char *collection,
                  bool (*key_is_valid)(const char *key), struct error *err);
/* Takes `item`. If the page is full it sets `more` instead. */
void e2b_page_add(struct e2b_page *page, const char *key, json_t *item);
/* Returns 0. */
int e2b_page_reply(struct e2b_page *page, struct e2b_call *call);
void e2b_page_free(struct e2b_page *page);
