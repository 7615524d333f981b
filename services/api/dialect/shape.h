/* Checks that request bodies share. Each fails with ERR_INVALID, and none yields. */
#pragma once

#include "dialect/fault.h"

/* JSON_TRUE stands for both booleans. */
struct member {
    const char *name;
    json_type type;
    bool required;
    json_t **ret; /* gets NULL if it is absent; may be NULL */
};

#define MEMBERS(...) ((const struct member[]){__VA_ARGS__, {0}})

/* Both check the types of an object's members, and fail with REASON_WRONG_SHAPE. Null counts as
 * absent. The second also refuses a member that is not listed. */
int shape_unpack(const json_t *object, const struct member *members, struct error *err);
int shape_unpack_strictly(json_t *object, const struct member *members, struct error *err);

/* These take a value that may be absent, and the REASON_FIELD that names it. */
int shape_check_range(const json_t *value, const char *reason, int64_t min, int64_t max,
                      struct error *err);
/* A duration of whole seconds, up to IDLE_SECONDS_MAX. Leaves *ret alone if there is none. */
int shape_seconds(const json_t *value, const char *reason, int64_t *ret, struct error *err);
