/* libcurl reads the socket only inside curl_multi_perform(), and that is called only when the
 * caller has asked for more. A slow caller therefore slows the server down, and nothing piles up.
 */
#include "client/internal.h"

#include "base/clock.h"
#include "client/reply.h"

/* The server sends keep-alive comments far more often. */
#define SILENCE_MAX_MS 90000

struct client_stream {
    struct client *client;
    CURLM *multi;
    CURL *curl;
    struct transfer transfer;
    bool ended;
    CURLcode result;
};

/* Runs the transfer until it has ended or, unless to_end, has more of the body. */
static int advance(struct client_stream *stream, bool to_end, struct error *err)
{
    int wake_fd = stream->client->wake_fd;
    int64_t deadline = deadline_in(SILENCE_MAX_MS);

    while (!stream->ended && (to_end || stream->transfer.body.length == 0)) {
        struct curl_waitfd wake = {.fd = wake_fd, .events = CURL_WAIT_POLLIN};
        int running = 0;
        CURLMcode code = curl_multi_poll(stream->multi, &wake, wake_fd >= 0, 1000, NULL);
        if (wake.revents)
            return error_set(err, ERR_CANCELED, "interrupted");
        if (code == CURLM_OK)
            code = curl_multi_perform(stream->multi, &running);
        if (code != CURLM_OK)
            return error_set(err, ERR_INTERNAL, "libcurl: %s", curl_multi_strerror(code));

        if (!running) {
            int queued;
            const CURLMsg *message = curl_multi_info_read(stream->multi, &queued);
            stream->result = message ? message->data.result : CURLE_RECV_ERROR;
            stream->ended = true;
        } else if (clock_ms() > deadline && (to_end || stream->transfer.body.length == 0)) {
            return transfer_error(&stream->transfer, CURLE_OPERATION_TIMEDOUT, err);
        }
    }
    return 0;
}

static int start(struct client_stream *stream, const char *url, const char *token,
                 const char *last_event_id, struct error *err)
{
    struct transfer *transfer = &stream->transfer;
    if (transfer_prepare(transfer, stream->curl, url, token, err) < 0)
        return error_failure(err->code);
    transfer_add_header(transfer, "Accept", "text/event-stream");
    if (*last_event_id)
        transfer_add_header(transfer, "Last-Event-ID", last_event_id);
    if (curl_multi_add_handle(stream->multi, stream->curl) != CURLM_OK)
        return error_set(err, ERR_INTERNAL, "libcurl did not start");

    if (advance(stream, false, err) < 0)
        return error_failure(err->code);
    long status = transfer_status(transfer);
    if (status == 200)
        return 0;
    if (advance(stream, true, err) < 0)
        return error_failure(err->code);
    if (stream->result != CURLE_OK)
        return transfer_error(transfer, stream->result, err);
    if (reply_error(status, &transfer->body, err))
        err->code = ERR_UNAVAILABLE;
    else if (error_is_transient(err->code))
        err->code = ERR_INTERNAL;
    return error_failure(err->code);
}

int client_stream_open(struct client *client, const char *url, const char *token,
                       const char *last_event_id, struct client_stream **ret, struct error *err)
{
    bool relative = url[0] == '/';
    if (relative && !*client->data_plane_url)
        return error_set(err, ERR_PRECONDITION, "SPACE_DATA_PLANE_URL is not set");
    AUTO_FREE char *absolute = xasprintf("%s%s", relative ? client->data_plane_url : "", url);

    struct client_stream *stream = xcalloc(1, sizeof(*stream));
    stream->client = client;
    stream->multi = curl_multi_init();
    stream->curl = curl_easy_init();
    int result = start(stream, absolute, token, last_event_id, err);
    if (result < 0) {
        client_stream_close(stream);
        return result;
    }
    *ret = stream;
    return 0;
}

int client_watch_open(struct client *client, const char *path, const char *last_event_id,
                      struct client_stream **ret, struct error *err)
{
    AUTO_FREE char *url = xasprintf("%s%s", client->api_url, path);
    return client_stream_open(client, url, client->token, last_event_id, ret, err);
}

int client_stream_read(struct client_stream *stream, struct buf *out, struct error *err)
{
    if (advance(stream, false, err) < 0)
        return error_failure(err->code);
    struct buf fresh = stream->transfer.body;
    if (fresh.length == 0)
        return error_set(err, ERR_CLOSED, "%s closed the stream", stream->transfer.origin);
    buf_clear(out);
    stream->transfer.body = *out;
    *out = fresh;
    return 0;
}

void client_stream_close(struct client_stream *stream)
{
    if (!stream)
        return;
    curl_multi_remove_handle(stream->multi, stream->curl);
    transfer_free(&stream->transfer);
    curl_easy_cleanup(stream->curl);
    curl_multi_cleanup(stream->multi);
    free(stream);
}
