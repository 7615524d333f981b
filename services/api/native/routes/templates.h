/* The handlers that manage templates, releases and warm pools. */
#pragma once

#include "core/template.h"
#include "native/handlers.h"

/* templates.c */
handler create_template, list_template_defaults, delete_template, delete_release, put_template_tag,
    delete_template_tag, list_releases, tag_release, list_pools, put_pool, disable_pool,
    list_pool_policies, put_pool_policy;

/* The template that the path and the query's `shared` name, if the caller may change it. */
int call_template_target(const struct call *call, struct template_target *ret, struct error *err);
