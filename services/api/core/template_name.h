/* The names of templates, tags and releases. None of these yields. */
#pragma once

#include <stdbool.h>

bool template_name_is_valid(const char *name);
bool template_tag_is_valid(const char *tag);
/* The first 12 to 64 digits of a release's digest. */
bool template_digest_is_valid(const char *prefix);
/* name, name:tag or name@sha256:digest */
bool template_reference_is_valid(const char *reference);
