/* The options and verbs for organizations, projects, users, quotas and the audit log. */
#pragma once

#include "verbs/verb_fn.h"

#define TENANCY_OPTIONS(X)                                                                \
    X(TENANT_ORG, "org", 0, "ORG", "another organization than yours; for an operator")    \
    X(TENANT_PROJECT, "project", 0, "PROJECT", "only this project")                       \
    X(TENANT_ROLE, "role", 0, "ROLE", "member (the default), admin or operator")          \
    X(TENANT_PASSWORD, "password", 0, NULL, "set a new password, from standard input")    \
    X(TENANT_DISABLE, "disable", 0, NULL, "stop their logins and keys from working")      \
    X(TENANT_ENABLE, "enable", 0, NULL, "let them work again")                            \
    X(KEY_USER, "user", 0, "EMAIL", "act as this user, with their projects")              \
    X(KEY_SURFACE, "surface", 0, "NAME", "native (the default) or ecw; repeatable")       \
    X(KEY_EXPIRES, "expires", 0, "TIME",                                                  \
      "stop working after 12h, 30d, ... or at an RFC 3339 time")                          \
    X(AUDIT_FILTER, "filter", 'f', "KEY=VALUE",                                           \
      "action=, outcome=, sandbox_id=, host=, ...; repeatable")                           \
    X(AUDIT_SINCE, "since", 0, "TIME", "from 10m, 2d, ... ago, or from an RFC 3339 time") \
    X(AUDIT_ALL, "all", 'a', NULL, "all events, not the last 100")

/* account.c */
verb_fn verb_passwd, verb_whoami;

/* tenants.c */
verb_fn verb_org_create, verb_org_ls, verb_org_rm, verb_project_create, verb_project_ls,
    verb_project_rm, verb_project_add, verb_project_remove, verb_user_create, verb_user_ls,
    verb_user_update, verb_user_rm;

/* quota.c */
verb_fn verb_quota_show, verb_quota_set;

/* audit.c */
verb_fn verb_audit;
