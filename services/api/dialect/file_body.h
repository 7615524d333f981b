/* Files as the bodies of requests and responses. */
#pragma once

#include "core/transfer.h"
#include "http/server.h"

/* Appends the next piece of a body to *out, and returns its length, or 0 at the end. */
typedef ssize_t body_source(void *arg, struct buf *out, struct error *err);

/* For a body that is bytes as they are. */
int file_check_encoding(const struct http_exchange *exchange, struct error *err);
/* http_read() with patience, and errors for the client. It is a body_source, a tar_source and a
 * blob_source. */
ssize_t file_read_body(void *exchange, struct buf *out, struct error *err);
/* Writes all that the source gives to the entry that was added last. */
int file_copy_in(body_source *source, void *arg, struct transfer *transfer, struct error *err);

/* Responds with the bytes of the entry that was received last. A failure cuts that short. */
void file_send(struct http_exchange *exchange, int status, struct transfer *transfer,
               const Guest__FileEntry *entry);
/* Responds with the file of a call that has no verb yet, or with the request's Range of it. */
int file_download(struct http_exchange *exchange, const char *org_id, const char *sandbox_id,
                  const Guest__FileCall *call, struct error *err);
