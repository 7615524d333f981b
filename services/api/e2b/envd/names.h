/* Users and paths, as E2B's clients name them. Nothing here yields. */
#pragma once

#include "base/error.h"

#define ENVD_LABEL_HEADER "x-metadata-"
#define ENVD_USER_SIZE 257

/* From an Authorization header, which may be NULL. The template's user is "". Fails with
 * ERR_UNAUTHORIZED. */
int envd_user_parse(const char *header, char out[ENVD_USER_SIZE], struct error *err);

/* A path as the agent takes it, in which "~" has become a relative one. *ret points into `path`, or
 * is a constant. NULL counts as "". `field` is for errors, which are ERR_INVALID. */
int envd_path_parse(const char *path, const char *field, char **ret, struct error *err);
/* An absolute path with no empty, "." or ".." parts. A relative one starts at `home`. The caller
 * frees it. */
char *envd_path_clean(const char *home, const char *path);
/* The last part of a clean path; "/" for the root. */
const char *envd_path_name(const char *path);
/* Orders clean paths as a walk does that goes by name, depth first. */
int envd_path_compare(const char *a, const char *b);
