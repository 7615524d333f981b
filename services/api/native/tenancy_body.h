/* The bodies and queries of the routes for accounts, tenants and the audit log, on the terms of
 * native/body.h. */
#pragma once

#include "core/user.h"
#include "http/url.h"

#define PASSWORD_MIN 12
#define QUOTA_MAX INT64_C(1000000000000)

/* Of an organization or a project. It cannot be taken for an id. */
bool tenant_name_is_valid(const char *name);

int body_tenant_name(json_t *body, const char **ret, struct error *err);
int body_user(json_t *body, bool is_new, struct user_spec *ret, struct error *err);
int body_password_change(json_t *body, const char **current, const char **wanted,
                         struct error *err);
/* The body is then what quota_set() takes. */
int body_quota(json_t *body, bool is_for_org, struct error *err);

/* Refuses a parameter that it does not know, since a filter that is ignored would mislead. */
int query_audit_filter(const struct url *url, struct audit_filter *ret, struct error *err);
