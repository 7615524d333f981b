/* What the client's calls and streams share. */
#pragma once

#include "base/clock.h"
#include "client/client.h"
#include "client/sse.h"

#include <curl/curl.h>

struct client {
    char *api_url;
    char *data_plane_url;
    char *token;
    const char *project; /* or NULL */
    CURL *curl;          /* for calls; it keeps their connection open */
    int64_t patience_ms;
    int wake_fd;
    bool answered;
};

/* One request and its response. */
struct transfer {
    CURL *curl; /* borrowed */
    struct curl_slist *headers;
    struct buf body;
    char origin[320];
    char detail[CURL_ERROR_SIZE];
};

/* Sets the handle up for a GET. The transfer must be zeroed, must stay where it is, and needs
 * transfer_free() even if this fails. */
int transfer_prepare(struct transfer *transfer, CURL *curl, const char *url, const char *token,
                     struct error *err);
void transfer_add_header(struct transfer *transfer, const char *name, const char *value);
void transfer_free(struct transfer *transfer);

/* 0 until the response's head has begun. */
long transfer_status(const struct transfer *transfer);

/* Fills *err from libcurl's failure, and returns its code. */
int transfer_error(const struct transfer *transfer, CURLcode result, struct error *err);
/* The same from a response that is not the stream that was asked for. The code is transient if, and
 * only if, another try may succeed. */
int transfer_refusal(long status, const struct buf *body, struct error *err);
/* Parses the whole body, as client_call() gives it. */
int transfer_json(const struct transfer *transfer, json_t **ret, struct error *err);

/* Makes a path on the data plane absolute. The caller frees it. NULL after a failure. */
char *client_data_plane_url(const struct client *client, const char *url, struct error *err);

#define BULK_BYTES KIB(256)
/* How long a transfer may make no progress at all. */
#define BULK_SILENCE_MS 600000

struct client_stream {
    struct client *client;
    CURLM *multi;
    CURL *curl;
    struct transfer transfer;
    int64_t silence_max_ms;
    bool ended;
    CURLcode result;

    /* Of a stream of events. */
    struct sse_parser parser;
    struct buf chunk;
    size_t unparsed_bytes; /* at its end */
};

/* A GET that has yet to begin. */
int stream_new(struct client *client, const char *url, const char *token,
               struct client_stream **ret, struct error *err);
/* Waits for the network, a second at most, and moves what can be moved. */
int stream_step(struct client_stream *stream, struct error *err);
