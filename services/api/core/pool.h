/* Warm pools and their policies, which are an operator's: they take the nodes' memory. The
 * scheduler acts on a change within a second. Results are in their wire form, and changes are
 * audited. */
#pragma once

#include "core/audit.h"

/* Of a pool or a policy. */
struct pool_spec {
    const char *template_name;
    const char *org_id; /* in which that name is looked up; NULL for the actor's */
    int64_t vcpus, memory_mib, refill_per_tick, max_warming;
    bool enabled;

    /* A pool's. */
    const char *digest; /* a prefix; NULL for `latest` */
    int64_t disk_mib;   /* 0 for the release's default */
    int64_t target;

    /* A policy's. */
    int64_t min_ready, max_ready, retain_releases;
};

int pool_list(json_t **ret, struct error *err);
/* Makes or replaces the pool of that release and size. No policy or setting changes it afterwards.
 */
int pool_put(const struct actor *actor, const struct pool_spec *spec, json_t **ret,
             struct error *err);
int pool_disable(const struct actor *actor, const char *id, struct error *err);

int pool_policy_list(json_t **ret, struct error *err);
/* Makes or replaces the policy of that template and size, and hands it the disabled pools. */
int pool_policy_put(const struct actor *actor, const struct pool_spec *spec, json_t **ret,
                    struct error *err);
