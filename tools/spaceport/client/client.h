/* A client of the public API. Every call blocks. One thread uses a client at a time.
 *
 * Errors from the server keep its message, made safe for a terminal, and the `reason` among its
 * details. A server that cannot be reached gives ERR_UNAVAILABLE, with the reason "no_connection"
 * if connecting failed. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

struct client;

/* data_plane_url and token may be NULL or empty. Never fails: a bad URL fails the first call. */
struct client *client_new(const char *api_url, const char *data_plane_url, const char *token);
/* For another thread. It has no wake descriptor. */
struct client *client_copy(const struct client *client);
void client_free(struct client *client);

static inline void client_free_pointer(struct client **client)
{
    client_free(*client);
}

#define AUTO_CLIENT AUTO(client_free_pointer)

/* From now on every client checks https servers against that file alone. Borrows the path. */
int client_trust(const char *ca_file, struct error *err);

/* Sends X-Space-Project with each call of the management API. Borrows it. */
void client_set_project(struct client *client, const char *project);

/* Repeats a call that failed for a passing cause, with the same Idempotency-Key, for up to
 * patience_ms; 0, the default, never repeats. A server that has not answered this client yet gets
 * three seconds at most, since it is more likely stopped than restarting. */
void client_set_retry(struct client *client, int64_t patience_ms);

/* While fd is readable, client_pause(), the wait between retries and the waits of a stream end with
 * ERR_CANCELED. A call in flight is finished, so that the caller learns what it has created. */
void client_set_wake_fd(struct client *client, int fd);

int client_pause(struct client *client, int64_t duration_ms, struct error *err);

/* Calls the management API. body and ret may be NULL. The caller owns *ret, which is JSON null when
 * the reply has no body. */
int client_call(struct client *client, const char *method, const char *path, const json_t *body,
                json_t **ret, struct error *err);

/* The same with one more header, unless `value` is empty. It must be fit for a header. */
int client_call_with(struct client *client, const char *method, const char *path,
                     const char *header, const char *value, const json_t *body, json_t **ret,
                     struct error *err);

/* Appends the text as it must stand in a query. */
void client_escape(struct buf *out, const char *text);

/* Gets every page of a collection, as one array. path may have a query. */
int client_list(struct client *client, const char *path, json_t **ret, struct error *err);

/* Waits for the operation that a 202 reply names, and fails with its error if it failed. Unless it
 * is NULL, `watch` gets the unfinished record a few times a second. */
int client_await(struct client *client, const json_t *accepted,
                 void (*watch)(const json_t *operation, void *arg), void *arg, struct error *err);

/* A stream of events. It is read from the network only as fast as the caller reads it. */
struct client_stream;

/* url is absolute, or a path on the data plane. last_event_id may be empty. A failure that may pass
 * has a code for which error_is_transient() holds. The stream must not outlive its client. */
int client_stream_open(struct client *client, const char *url, const char *token,
                       const char *last_event_id, struct client_stream **ret, struct error *err);

/* The same for a path of the management API. */
int client_watch_open(struct client *client, const char *path, const char *last_event_id,
                      struct client_stream **ret, struct error *err);

#define EVENT_ID_SIZE 24
/* How long a verb waits for a stream that has dropped. */
#define STREAM_PATIENCE_MS 60000

/* Gives the next event, which the caller owns, and its id, which is a number or "". Fails with
 * ERR_CLOSED at the end, clean or not. After ERR_CANCELED the stream can be read again. */
int client_stream_next(struct client_stream *stream, json_t **ret, char id[EVENT_ID_SIZE],
                       struct error *err);
void client_stream_close(struct client_stream *stream);
