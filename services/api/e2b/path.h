/* Paths and hosts as E2B's clients send them. A path is split before it is decoded, since a
 * template's name may hold an escaped '/'. Nothing here yields. */
#pragma once

#include "base/error.h"
#include "base/id.h"

#define E2B_SEGMENTS_MAX 3
#define E2B_SEGMENT_SIZE 256

/* The target, from its path on. */
const char *e2b_path_of(const char *target);
/* In a pattern "{name}" stands for a segment, and a last "*" for any rest or none. The path ends at
 * its '?'. */
bool e2b_path_matches(const char *pattern, const char *path);
/* Decodes what the names stand for in a path that matches. Fails with ERR_INVALID. */
int e2b_path_capture(const char *pattern, const char *path,
                     char out[E2B_SEGMENTS_MAX][E2B_SEGMENT_SIZE], struct error *err);

/* Undoes one round of percent-encoding. NULL unless that gives UTF-8 without NUL; else the caller
 * frees it. */
char *e2b_unescape(const char *text, size_t length, bool plus_is_space);

/* Reads "<port>-<id>.<any domain>". */
bool e2b_host_parse(const char *host, int *port, char uuid[UUID_SIZE]);
