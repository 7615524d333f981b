/* Signed requests to one bucket, over connections that are kept open. Any thread may send. */
#pragma once

#include "objects/objects.h"

struct s3_http;

/* Checks the settings that it uses, and borrows them. */
int s3_http_new(const struct s3_config *config, struct s3_http **ret, struct error *err);
void s3_http_free(struct s3_http *http);
/* Nothing else would notice that the server has closed them. */
void s3_http_close_idle(struct s3_http *http);

struct s3_request {
    const char *method;
    /* What follows the bucket's URL, in the canonical form of a signature: encoded, with a query
     * that is sorted. Older versions of libcurl sign it as it is. */
    const char *target;
    const struct buf *body; /* of a PUT */
    size_t max_reply_bytes;

    long status;
    bool is_empty;  /* by its Content-Length, which the reply to a HEAD has too */
    int64_t date_s; /* the server's time, or 0 */
    struct buf reply;
};

/* Returns 0 for a reply of any status. A failure that may pass is tried again. */
int s3_http_send(struct s3_http *http, struct task *task, struct s3_request *request,
                 struct error *err);
void s3_request_free(struct s3_request *request);
