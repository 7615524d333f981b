/* A multipart/form-data body (RFC 7578), read as it comes and in constant memory. Calls fail as the
 * source does, and with ERR_INVALID. */
#pragma once

#include "dialect/file_body.h"

#define MULTIPART_BOUNDARY_MAX 70

struct multipart {
    char *name, *filename; /* of the latest part; either may be NULL */

    /* The rest is private. */
    body_source *source;
    void *arg;
    char delimiter[sizeof("\r\n--") + MULTIPART_BOUNDARY_MAX];
    struct buf in;
    size_t used;
    bool is_at_delimiter; /* just past one */
    size_t skipped_bytes;
};

#define AUTO_MULTIPART AUTO(multipart_free)

/* It may be freed whatever the result. Does not yield. */
int multipart_open(struct multipart *form, const char *content_type, body_source *source, void *arg,
                   struct error *err);
void multipart_free(struct multipart *form);

/* Returns 1 at the next part, or 0 once the source has been read to its end. What is not read of
 * the parts, and what lies around them, may come to 1 MiB. */
int multipart_next(struct multipart *form, struct error *err);
/* A body_source for the bytes of the latest part. */
ssize_t multipart_read(void *arg, struct buf *out, struct error *err);
