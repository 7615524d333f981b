/* HTTP/1.x as it is sent on: written afresh from what was parsed, so that no two parsers can
 * disagree about it. It does no I/O. */
#pragma once

#include "http/hop.h"

struct target {
    char *authority;  /* of an absolute target, else NULL; the caller frees it */
    const char *path; /* with its query; it may lack its first '/' */
};

/* Takes "/path", "http[s]://authority/path" or, with OPTIONS, "*". Fails with ERR_INVALID. */
int forward_split_target(const struct http_head *head, struct target *ret, struct error *err);

/* The fields that come with secrets; usually none. One with no value only displaces. */
struct added_fields {
    const struct http_field *items;
    size_t count;
};

void forward_request_head(const struct http_head *head, const char *path, const char *authority,
                          struct added_fields added, struct buf *out);
void forward_content(const char *data, size_t length, bool chunked, struct buf *out);

/* Whether a request's own field gives way to the added ones: it has the name of one, or asks for a
 * reply that could not be masked. */
bool field_is_displaced(const char *name, struct added_fields added);
/* Compares with names in lower case. Case does not count, and '_' is '-', as for some servers. */
bool field_is_among(const char *name, const char *const *names, size_t count);
/* Whether a reply's field says that its content is compressed, or otherwise encoded. */
bool field_tells_of_encoding(const char *name, const char *value);
/* Whether a reply's field ends at the proxy. `connection` is the Connection fields, joined by
 * commas. */
bool field_is_hop_by_hop(const char *name, const char *connection);
