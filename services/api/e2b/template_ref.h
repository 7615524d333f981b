/* Templates as E2B's clients name them. A template's id is its name, and their tag `default` is the
 * core's `latest`. All fail with ERR_INVALID. */
#pragma once

#include "base/error.h"
#include "json/json.h"

/* From name[:tag] to the core's reference, which the caller frees. Does not yield. */
int e2b_template_reference(const char *given, char **ret, struct error *err);
/* The core's name for a tag. Does not yield. */
const char *e2b_tag(const char *tag);
/* From an array of tags, which may be NULL, to one of the core's with none twice. Does not yield.
 */
int e2b_tags(const json_t *given, json_t **ret, struct error *err);

/* Back again, as a new array: `latest` gives both of its names. Does not yield. */
json_t *e2b_tags_render(const json_t *tags);

/* Holds a sandbox to the most that its template's build has allowed. A size may be 0 for the
 * default; if both are, this asks nothing. */
int e2b_template_check_size(const char *org_id, const char *reference, int64_t vcpus,
                            int64_t memory_mib, struct error *err);
