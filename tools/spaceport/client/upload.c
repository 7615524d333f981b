/* libcurl pulls a body, and callers push one: its callback pauses whenever it has had all. */
#include "client/bulk.h"

#include "base/id.h"
#include "client/internal.h"
#include "client/reply.h"

#include <string.h>

struct client_upload {
    struct client_stream *stream;
    const char *data; /* during client_upload_write() */
    size_t length;
    bool is_complete;
};

static size_t on_read(char *out, size_t size, size_t count, void *arg)
{
    struct client_upload *upload = arg;
    size_t length = MIN(size * count, upload->length);
    if (length == 0)
        return upload->is_complete ? 0 : CURL_READFUNC_PAUSE;
    memcpy(out, upload->data, length);
    upload->data += length;
    upload->length -= length;
    return length;
}

int client_upload_open(struct client *client, const char *method, const char *path,
                       const char *content_type, struct client_upload **ret, struct error *err)
{
    AUTO_FREE char *url = xasprintf("%s%s", client->api_url, path);
    struct client_stream *stream = NULL;
    if (stream_new(client, url, client->token, &stream, err) < 0)
        return error_failure(err->code);
    struct client_upload *upload = xcalloc(1, sizeof(*upload));
    upload->stream = stream;

    char key[UUID_SIZE];
    uuid_generate(key);
    transfer_add_header(&stream->transfer, "Idempotency-Key", key);
    transfer_add_header(&stream->transfer, "Content-Type", content_type);
    curl_easy_setopt(stream->curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(stream->curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(stream->curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)BULK_BYTES);
    curl_easy_setopt(stream->curl, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(stream->curl, CURLOPT_READDATA, upload);
    *ret = upload;
    return 0;
}

/* Runs the transfer until it has ended or, unless the body is complete, has taken the data. */
static int advance(struct client_upload *upload, struct error *err)
{
    struct client_stream *stream = upload->stream;
    int64_t deadline = deadline_in(BULK_SILENCE_MS);
    curl_easy_pause(stream->curl, CURLPAUSE_CONT);
    while (!stream->ended && (upload->is_complete || upload->length > 0)) {
        size_t before = upload->length;
        if (stream_step(stream, err) < 0)
            return error_failure(err->code);
        if (upload->length < before)
            deadline = deadline_in(BULK_SILENCE_MS);
        else if (!stream->ended && clock_ms() > deadline)
            return transfer_error(&stream->transfer, CURLE_OPERATION_TIMEDOUT, err);
    }
    if (!stream->ended)
        return 0;

    long status = transfer_status(&stream->transfer);
    if (status >= 300) {
        reply_error(status, &stream->transfer.body, err);
        return error_failure(err->code);
    }
    if (stream->result != CURLE_OK)
        return transfer_error(&stream->transfer, stream->result, err);
    if (!upload->is_complete)
        return error_set(err, ERR_PROTOCOL, "%s answered before it had all the data",
                         stream->transfer.origin);
    return 0;
}

int client_upload_write(struct client_upload *upload, const void *data, size_t length,
                        struct error *err)
{
    upload->data = data;
    upload->length = length;
    int result = advance(upload, err);
    upload->length = 0;
    return result;
}

int client_upload_finish(struct client_upload *upload, json_t **ret, struct error *err)
{
    upload->is_complete = true;
    if (advance(upload, err) < 0)
        return error_failure(err->code);
    return transfer_json(&upload->stream->transfer, ret, err);
}

void client_upload_close(struct client_upload *upload)
{
    if (!upload)
        return;
    client_stream_close(upload->stream);
    free(upload);
}
