/* Preview links: a port of a sandbox, on a host name of its own, for a limited time.
 *
 * The name's first label is random, and is all that a public link needs. A private one also needs
 * its cookie, which is a hash of the token in the link; only a hash of that is stored. */
#pragma once

#include "core/audit.h"
#include "core/tunnel.h"

#define PREVIEW_LABEL_LENGTH 32
#define PREVIEWS_ACTIVE_MAX 128

struct preview_spec {
    int port;
    int64_t lifetime_s;
    bool is_public;
    bool wakes;              /* a paused or suspended sandbox, whatever its idle rules say */
    const char *host_header; /* or NULL, to pass on the browser's */
};

struct preview {
    const char *id, *sandbox_id, *label, *created_at, *expires_at;
    const char *state;                    /* "active", "expired" or "revoked" */
    const char *host_header, *revoked_at; /* or NULL */
    int port;
    bool is_public, wakes;
};

/* The sandbox need not run. A replay gives the same link with a new token, which voids the old one
 * and its cookies, or fails with ERR_CONFLICT once it has ended. */
int preview_create(const struct actor *actor, const char *sandbox_id,
                   const struct preview_spec *spec, const struct idempotency *idempotency,
                   char token[SECRET_SIZE], PGresult **ret, struct error *err);
int preview_get(const char *org_id, const char *sandbox_id, const char *id, PGresult **ret,
                struct error *err);
/* Also ends its open connections. Repeating it is harmless. */
int preview_revoke(const struct actor *actor, const char *sandbox_id, const char *id,
                   PGresult **ret, struct error *err);
/* Newest first. */
int preview_list(const char *org_id, const char *sandbox_id, struct range range, PGresult **ret,
                 struct error *err);
struct preview preview_at(const PGresult *rows, int row);

/* For visitors. Finds the link with this label in any state, or fails with ERR_NOT_FOUND. The three
 * calls after it take its result. */
int preview_find(const char *label, PGresult **ret, struct error *err);
/* Neither yields. */
bool preview_takes_cookie(const PGresult *found, const char *cookie);
int64_t preview_seconds_left(const PGresult *found);
/* Wakes the sandbox if the link does that, and connects. */
int preview_connect(const PGresult *found, struct tunnel **ret, struct error *err);

/* Does not yield. */
void preview_cookie_for(const char *token, char cookie[SECRET_SIZE]);
