/* Users. One is described as {id, org_id, email, role, platform_role, disabled, created_at}. Every
 * change is audited in its own transaction. */
#pragma once

#include "core/audit.h"

/* Of the table `users u`. */
#define USER_JSON                                                                          \
    "json_build_object('id', u.id, 'org_id', u.org_id, 'email', u.email, 'role', u.role, " \
    "'platform_role', u.platform_role, 'disabled', u.disabled, "                           \
    "'created_at', rfc3339(u.created_at))"

/* NULL leaves a field as it is, or at its default. */
struct user_spec {
    const char *email; /* only for a new user */
    const char *password, *role, *platform_role;
    const json_t *disabled;
};

/* An email in the form in which it is stored. The caller frees it. Does not yield. */
char *user_normal_email(const char *typed);

/* Fails with ERR_CONFLICT if the email is taken, and with ERR_FORBIDDEN if anyone but an operator
 * gives a platform role. */
int user_create(const struct actor *actor, const struct user_spec *spec, json_t **ret,
                struct error *err);
/* An array, newest first: of a project's members, unless that is NULL. */
int user_list(const char *org_id, const char *project_id, struct range range, json_t **ret,
              struct error *err);

/* These find a user of the caller's organization; for an operator, of any. Only an operator may
 * change another (ERR_FORBIDDEN), and the last operator stays, as does an organization's last
 * administrator unless an operator asks (ERR_CONFLICT). A new password ends the user's logins. */
int user_get(const struct principal *caller, const char *id, json_t **ret, struct error *err);
int user_update(const struct actor *actor, const char *id, const struct user_spec *spec,
                json_t **ret, struct error *err);
int user_delete(const struct actor *actor, const char *id, struct error *err);
