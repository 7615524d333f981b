/* A platform from an operator's settings, whose JSON is written with ' for ". */
#pragma once

#include "policy/policy.h"
#include "settings/settings.h"
#include "json/tests/quoted.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* A NULL setting is an empty one. */
struct operator_settings {
    const char *profiles, *deny, *exempt, *private_cidrs;
};

static inline int load_platform(struct operator_settings given, struct platform **ret,
                                struct error *err)
{
    AUTO_FREE char *profiles = requote(given.profiles ?: "");
    settings.egress_profiles = profiles;
    settings.egress_deny = given.deny ?: "";
    settings.egress_tls_exempt = given.exempt ?: "";
    settings.gateway_private_cidrs = given.private_cidrs ?: "";
    int result = platform_load(ret, err);
    settings.egress_profiles = "";
    return result;
}
