/* The two XML documents that the store reads from S3: an error, and a page of a listing. */
#pragma once

#include "objects/objects.h"

/* Zeroed is empty. */
struct s3_reply {
    char *code, *message; /* of an error, or NULL */

    bool is_listing, truncated;
    char *next_token;
    struct listing listing;
};

/* Ages are counted back from now_s. Fails with ERR_PROTOCOL; *out needs freeing even then. */
int s3_reply_parse(const struct buf *xml, int64_t now_s, struct s3_reply *out, struct error *err);
void s3_reply_free(struct s3_reply *reply);
