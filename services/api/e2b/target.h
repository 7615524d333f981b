/* From a data-plane request to its sandbox. The first of these names it: the E2b-Sandbox-Id header,
 * a host of the form <port>-<id>.<domain>, the access token, the URL's signature. */
#pragma once

#include "core/token.h"

#define E2B_ENVD_PORT 49983
/* With ERR_NOT_FOUND: the sandbox is unknown, ended or paused. Clients expect a 502. */
#define E2B_REASON_GONE "sandbox=gone"

struct e2b_call;

/* The one query that a request costs. `columns` is "" or ", more", of `sandboxes s`. */
#define E2B_TARGET_SQL(columns) E2B_ACCESS_SQL("false", columns)
/* The same for a request that starts a command, which some idle rules ask about. */
#define E2B_COMMAND_SQL(columns) E2B_ACCESS_SQL("true", columns)
#define E2B_ACCESS_SQL(is_command, columns)                                                   \
    "SELECT s.org_id, s.project_id, s.user_id, s.state, n.route AS address, "                 \
    "  o.quota->>'requests_per_second' AS rate, "                                             \
    "  CASE WHEN $2 THEN access_sandbox(s, " is_command                                       \
    ") ELSE readiness(s) END AS readiness" columns                                            \
    " FROM sandboxes s JOIN orgs o ON o.id = s.org_id LEFT JOIN nodes n ON n.id = s.node_id " \
    "WHERE s.id = $1 AND s.state <> 'deleted' AND s.helper_of IS NULL"

struct e2b_target {
    /* What the request's headers or host name, known before any handler runs. */
    int port; /* E2B_ENVD_PORT if they name none */
    bool is_named, is_by_host;

    /* Once it has been found. The call owns the row. */
    PGresult *row;
    char org_id[UUID_SIZE];
    const char *node_address; /* or NULL */
    bool is_running;
};

/* Sets call->sandbox_id, and checks the access token or, if the route takes one, the signature.
 * Fails with ERR_UNAUTHORIZED. Asks the database only about a signature that names no sandbox. */
int e2b_target_authenticate(struct e2b_call *call, struct error *err);

/* Looks up call->sandbox_id, in whatever state; sets call->org_id, and counts the request against
 * that organization's rate unless the route is E2B_SELF, which anyone may ask for. `sql` may be
 * NULL. Wakes nothing and checks no credential. */
int e2b_target_find(struct e2b_call *call, const char *sql, struct error *err);
/* The same, as an access: it wakes a sandbox that resumes by itself, waits for one that is on its
 * way, and succeeds only if it runs. May follow e2b_target_find(). */
int e2b_target_reach(struct e2b_call *call, const char *sql, struct error *err);

/* Fills in the error for a sandbox that is gone. Does not yield. */
int e2b_target_gone(struct error *err);
