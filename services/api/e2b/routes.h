/* Every route of E2B's dialect. The tables drive dispatch and the OpenAPI document. */
#pragma once

#include "base/error.h"

struct e2b_call;

enum e2b_access {
    E2B_KEY,     /* an API key; a {sandboxID} in the path has been checked against its projects */
    E2B_SANDBOX, /* a sandbox's access token; call->target is the sandbox, which runs */
    E2B_SELF,    /* the handler finds out who is calling */
};

struct e2b_route {
    const char *method;
    const char *path; /* a pattern of e2b/path.h */
    const char *name; /* starts with "e2b_" */
    /* Responds and returns 0, or fails without having responded. */
    int (*handle)(struct e2b_call *call, struct error *err);
    enum e2b_access access;
    const char *summary;

    int status;
    /* Names separated by spaces, for OpenAPI; a required one ends in '*'. With `request`, a JSON
     * object is read into call->body before the handler runs; no body stands for {}. */
    const char *request, *response, *parameters;
    size_t body_max_bytes; /* 0 for the usual limit */

    /* With E2B_SANDBOX: an E2B_TARGET_SQL() with more columns, or NULL. */
    const char *target_sql;
    bool takes_signature; /* in place of the token */
    /* Answers a failure in place of e2b_fail(), unless it is that the sandbox is gone. */
    void (*fail)(struct e2b_call *call, const struct error *err);
};

struct e2b_refusal {
    const char *path;
    const char *feature;
};

/* Both end with a NULL path. */
extern const struct e2b_route e2b_routes[];
extern const struct e2b_refusal e2b_refusals[];
/* Takes every request to a port of a sandbox other than envd's. */
extern const struct e2b_route e2b_port_route;
