/* libcurl reads the socket only inside curl_multi_perform(), and that is called only when the
 * caller has asked for more. A slow caller therefore slows the server down, and nothing piles up.
 */
#include "client/internal.h"

#include "base/text.h"
#include "client/bulk.h"

/* The server sends keep-alive comments far more often. */
#define SILENCE_MAX_MS 90000

int stream_new(struct client *client, const char *url, const char *token,
               struct client_stream **ret, struct error *err)
{
    struct client_stream *stream = xcalloc(1, sizeof(*stream));
    stream->client = client;
    stream->multi = curl_multi_init();
    stream->curl = curl_easy_init();
    stream->silence_max_ms = SILENCE_MAX_MS;
    int result = transfer_prepare(&stream->transfer, stream->curl, url, token, err);
    if (result == 0 && curl_multi_add_handle(stream->multi, stream->curl) != CURLM_OK)
        result = error_set(err, ERR_INTERNAL, "libcurl did not start");
    if (result < 0) {
        client_stream_close(stream);
        return result;
    }
    *ret = stream;
    return 0;
}

int stream_step(struct client_stream *stream, struct error *err)
{
    struct curl_waitfd wake = {.fd = stream->client->wake_fd, .events = CURL_WAIT_POLLIN};
    int running = 0;
    CURLMcode code = curl_multi_poll(stream->multi, &wake, wake.fd >= 0, 1000, NULL);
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
    }
    return 0;
}

/* Runs the transfer until it has ended or, unless to_end, has more of the body. */
static int advance(struct client_stream *stream, bool to_end, struct error *err)
{
    int64_t deadline = deadline_in(stream->silence_max_ms);
    while (!stream->ended && (to_end || stream->transfer.body.length == 0)) {
        if (clock_ms() > deadline)
            return transfer_error(&stream->transfer, CURLE_OPERATION_TIMEDOUT, err);
        if (stream_step(stream, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

static int await_body(struct client_stream *stream, struct error *err)
{
    if (advance(stream, false, err) < 0)
        return error_failure(err->code);
    long status = transfer_status(&stream->transfer);
    if (status == 200)
        return 0;
    if (advance(stream, true, err) < 0)
        return error_failure(err->code);
    if (stream->result != CURLE_OK)
        return transfer_error(&stream->transfer, stream->result, err);
    return transfer_refusal(status, &stream->transfer.body, err);
}

/* Takes the stream. */
static int start(struct client_stream *stream, struct client_stream **ret, struct error *err)
{
    int result = await_body(stream, err);
    if (result < 0)
        client_stream_close(stream);
    else
        *ret = stream;
    return result;
}

int client_stream_open(struct client *client, const char *url, const char *token,
                       const char *last_event_id, struct client_stream **ret, struct error *err)
{
    AUTO_FREE char *absolute = client_data_plane_url(client, url, err);
    struct client_stream *stream = NULL;
    if (!absolute || stream_new(client, absolute, token, &stream, err) < 0)
        return error_failure(err->code);
    transfer_add_header(&stream->transfer, "Accept", "text/event-stream");
    if (*last_event_id)
        transfer_add_header(&stream->transfer, "Last-Event-ID", last_event_id);
    return start(stream, ret, err);
}

int client_watch_open(struct client *client, const char *path, const char *last_event_id,
                      struct client_stream **ret, struct error *err)
{
    AUTO_FREE char *url = xasprintf("%s%s", client->api_url, path);
    return client_stream_open(client, url, client->token, last_event_id, ret, err);
}

int client_download_open(struct client *client, const char *path, struct client_stream **ret,
                         struct error *err)
{
    AUTO_FREE char *url = xasprintf("%s%s", client->api_url, path);
    struct client_stream *stream = NULL;
    if (stream_new(client, url, client->token, &stream, err) < 0)
        return error_failure(err->code);
    stream->silence_max_ms = BULK_SILENCE_MS;
    curl_easy_setopt(stream->curl, CURLOPT_BUFFERSIZE, (long)BULK_BYTES);
    return start(stream, ret, err);
}

/* Returns 0 at the end, clean or not. */
static ssize_t take_bytes(struct client_stream *stream, struct buf *out, struct error *err)
{
    if (advance(stream, false, err) < 0)
        return error_failure(err->code);
    struct buf fresh = stream->transfer.body;
    buf_clear(out);
    stream->transfer.body = *out;
    *out = fresh;
    return (ssize_t)fresh.length;
}

int client_stream_next(struct client_stream *stream, json_t **ret, char id[EVENT_ID_SIZE],
                       struct error *err)
{
    for (;;) {
        const char *input =
            buf_text(&stream->chunk) + stream->chunk.length - stream->unparsed_bytes;
        int result = sse_parse(&stream->parser, &input, &stream->unparsed_bytes, err);
        if (result < 0)
            return result;
        if (result > 0)
            break;
        ssize_t length = take_bytes(stream, &stream->chunk, err);
        if (length < 0)
            return (int)length;
        if (length == 0)
            return error_set(err, ERR_CLOSED, "%s closed the stream", stream->transfer.origin);
        stream->unparsed_bytes = (size_t)length;
    }
    text_copy(id, EVENT_ID_SIZE, buf_text(&stream->parser.id));
    return sse_read_event(&stream->parser, EVENT_ID_SIZE - 1, ret, err);
}

ssize_t client_download_read(struct client_stream *stream, struct buf *out, struct error *err)
{
    ssize_t length = take_bytes(stream, out, err);
    if (length == 0 && stream->result != CURLE_OK)
        return error_set(err, ERR_UNAVAILABLE, "%s cut the transfer short",
                         stream->transfer.origin);
    return length;
}

void client_stream_close(struct client_stream *stream)
{
    if (!stream)
        return;
    curl_multi_remove_handle(stream->multi, stream->curl);
    transfer_free(&stream->transfer);
    curl_easy_cleanup(stream->curl);
    curl_multi_cleanup(stream->multi);
    sse_parser_free(&stream->parser);
    buf_free(&stream->chunk);
    free(stream);
}
