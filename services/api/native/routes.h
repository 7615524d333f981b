/* Every route of the native API: those that are served, and those of the contract that are refused.
 * The tables drive dispatch, the OpenAPI documents and /llms.txt. */
#pragma once

#include "core/auth.h"
#include "native/fault.h"

struct call;

enum access {
    ACCESS_OPEN,
    ACCESS_MEMBER, /* a login token or an API key */
    ACCESS_ADMIN,  /* an administrator's login token */
    ACCESS_ATTACH, /* an attach token; these routes alone are on the data plane */
};

/* Each OpenAPI document has the routes up to its tier. */
enum tier {
    TIER_SUPPORTED,
    TIER_INCUBATING,
    TIER_FULL,
};

/* For a route that has a request schema. */
enum body_rule {
    BODY_REQUIRED,
    BODY_OPTIONAL, /* none stands for {} */
    BODY_ADDED,    /* the contract ignores it, so anything that opens no object stands for {} */
};

#define METHOD_ANY "*"

struct route {
    const char *method; /* or METHOD_ANY */
    /* "{name}" stands for a segment, or its part before a ":action". A last segment "*" stands for
     * any rest, or none. */
    const char *path;
    const char *name;
    /* Responds and returns 0, or fails without having responded. */
    int (*handle)(struct call *call, struct error *err);
    enum access access;
    enum tier tier;
    const char *summary;

    int status;
    int other_status; /* 0, or one more whose body has the same form */
    /* Names from openapi.json. With a request schema, the body is read before the handler runs. */
    const char *request, *response;
    const char *parameters; /* separated by spaces */
    const char *media_type; /* of a response that is not, or not always, JSON */
    bool needs_key;         /* Idempotency-Key */
    bool takes_key;         /* the same, but it may be left out, or be empty */
    enum body_rule body;
    size_t body_max_bytes;          /* 0 for the usual limit */
    const char *request_media_type; /* of a body that the handler reads itself */
    bool takes_rules;               /* egress rules, so its body may have more items */

    enum platform_role platform_role; /* the least that an administrator needs */
    /* With ACCESS_ATTACH: call->token is the bearer token as it came, or NULL. See native/gate.h.
     */
    bool authenticates_itself;
    /* Its name in the audit log, and whether the handler records its success. See native/trail.h.
     */
    const char *action;
    bool audits_itself;

    /* For submit_action(): the operation's verb, and what reads its arguments if it has any. */
    const char *verb;
    int (*parse)(json_t *body, json_t **ret, struct error *err);
};

struct refusal {
    const char *method; /* NULL for any */
    const char *path;   /* may end in a "*" segment, for any rest or none */
    const char *feature;
    bool is_not_found; /* clients probe for it, and take a 404 for "not offered" */
};

/* Both end with a NULL path. */
extern const struct route routes[];
extern const struct refusal refusals[];
