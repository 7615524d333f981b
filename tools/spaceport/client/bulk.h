/* Bodies of any size, to and from the management API, at the caller's pace. No deadline covers the
 * whole, and nothing is repeated. Waits end with ERR_CANCELED while the wake descriptor is
 * readable. Neither may outlive its client. */
#pragma once

#include "client/client.h"

struct client_upload;

/* The body is sent in chunks. The server's refusal shows in a later call. */
int client_upload_open(struct client *client, const char *method, const char *path,
                       const char *content_type, struct client_upload **ret, struct error *err);
int client_upload_write(struct client_upload *upload, const void *data, size_t length,
                        struct error *err);
/* Ends the body and waits for the reply. `ret` is as for client_call(). */
int client_upload_finish(struct client_upload *upload, json_t **ret, struct error *err);
/* Without client_upload_finish(), the server sees the request cut short. Accepts NULL. */
void client_upload_close(struct client_upload *upload);

/* Close it with client_stream_close(). */
int client_download_open(struct client *client, const char *path, struct client_stream **ret,
                         struct error *err);
/* Replaces *out by the next bytes and returns their count, or 0 at a clean end. A body that was cut
 * short fails with ERR_UNAVAILABLE. */
ssize_t client_download_read(struct client_stream *stream, struct buf *out, struct error *err);
