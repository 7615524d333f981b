/* The fields of one HTTP/2 header block, kept from their arrival until they are sent on. */
#pragma once

#include "proxy/forward.h"
#include "proxy/mask.h"

#include <nghttp2/nghttp2.h>

#define FIELDS_BYTES_MAX KIB(128) /* counted as HTTP/2 does, with 32 more for each */

/* Zeroed is empty. */
struct fields {
    struct buf text; /* for each: its flags in a byte, its name, a NUL, its value, a NUL */
    size_t count;
};

void fields_free(struct fields *fields);
/* nghttp2 has seen to it that neither text holds a NUL. False, adding nothing, if it is full. */
bool fields_add(struct fields *fields, const char *name, const char *value, uint8_t flags);
/* The first value of this name, or NULL. */
const char *fields_get(const struct fields *fields, const char *name);

/* As next_name in struct request. */
const char *fields_next_name(const void *fields, const void **cursor);
bool fields_tell_of_encoding(const struct fields *fields);
void fields_mask(struct fields *fields, const struct mask *mask);

/* Lists them for nghttp2, in an array that the caller frees. If `authority` is given, it takes the
 * place of any :authority and Host. The added fields are never put in a compression table. */
nghttp2_nv *fields_list(const struct fields *fields, const char *authority,
                        struct added_fields added, size_t *ret_count);
