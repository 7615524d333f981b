/* What the client's calls and streams share. */
#pragma once

#include "client/client.h"

#include <curl/curl.h>

struct client {
    char *api_url;
    char *data_plane_url;
    char *token;
    CURL *curl; /* for calls; it keeps their connection open */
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
