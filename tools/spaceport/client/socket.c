/* libcurl makes the connection, with its TLS and proxies, and then only moves bytes. */
#include "client/socket.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "client/handshake.h"
#include "client/internal.h"
#include "crypto/base64.h"

#define MESSAGE_MAX_BYTES MIB(4)
#define READ_BYTES KIB(256)
#define HANDSHAKE_TIMEOUT_MS 60000

struct client_socket {
    CURL *curl;
    struct transfer transfer;
    int fd;
    struct ws_codec *codec;
    struct buf input;
    int64_t heard_ms;
};

/* Adds to `input`, and returns how much. */
static ssize_t receive(struct client_socket *socket, struct error *err)
{
    size_t count = 0;
    CURLcode result =
        curl_easy_recv(socket->curl, buf_reserve(&socket->input, READ_BYTES), READ_BYTES, &count);
    if (result == CURLE_AGAIN)
        return 0;
    if (result != CURLE_OK || count == 0)
        return error_set(err, ERR_CLOSED, "%s closed the connection", socket->transfer.origin);
    buf_commit(&socket->input, count);
    socket->heard_ms = clock_ms();
    return (ssize_t)count;
}

ssize_t client_socket_send(struct client_socket *socket, struct error *err)
{
    struct buf *output = ws_codec_output(socket->codec);
    size_t sent = 0;
    CURLcode result = CURLE_OK;
    while (result == CURLE_OK && sent < output->length) {
        size_t count = 0;
        result = curl_easy_send(socket->curl, output->data + sent, output->length - sent, &count);
        sent += count;
    }
    if (sent > 0)
        buf_consume(output, sent);
    if (result != CURLE_OK && result != CURLE_AGAIN)
        return error_set(err, ERR_CLOSED, "%s closed the connection", socket->transfer.origin);
    return (ssize_t)output->length;
}

struct pollfd client_socket_poll(struct client_socket *socket, bool to_read)
{
    bool to_write = ws_codec_output(socket->codec)->length > 0;
    return (struct pollfd){.fd = to_read || to_write ? socket->fd : -1,
                           .events = (short)((to_read ? POLLIN : 0) | (to_write ? POLLOUT : 0))};
}

/* The URL has been checked by transfer_prepare(). */
static void add_request(struct buf *out, const char *url, const char *token, const char *key)
{
    CURLU *parsed = curl_url();
    char *host = NULL, *port = NULL, *path = NULL, *query = NULL;
    curl_url_set(parsed, CURLUPART_URL, url, 0);
    curl_url_get(parsed, CURLUPART_HOST, &host, 0);
    curl_url_get(parsed, CURLUPART_PORT, &port, 0);
    curl_url_get(parsed, CURLUPART_PATH, &path, 0);
    curl_url_get(parsed, CURLUPART_QUERY, &query, 0);
    buf_printf(out,
               "GET %s%s%s HTTP/1.1\r\nHost: %s%s%s\r\nUser-Agent: spaceport/" SPACE_VERSION
               "\r\nAuthorization: Bearer %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
               "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n",
               path ?: "/", query ? "?" : "", query ?: "", host ?: "", port ? ":" : "", port ?: "",
               token, key);
    curl_free(host);
    curl_free(port);
    curl_free(path);
    curl_free(query);
    curl_url_cleanup(parsed);
}

static int await_answer(struct client_socket *socket, int wake_fd, struct handshake *ret,
                        struct error *err)
{
    int64_t deadline = deadline_in(HANDSHAKE_TIMEOUT_MS);
    int result;
    while ((result = handshake_parse(&socket->input, ret, err)) == 0) {
        ssize_t count = client_socket_send(socket, err) < 0 ? -1 : receive(socket, err);
        if (count < 0)
            return err->code = ERR_UNAVAILABLE;
        if (clock_ms() > deadline)
            return error_failure(transfer_error(&socket->transfer, CURLE_OPERATION_TIMEDOUT, err));
        struct pollfd fds[] = {client_socket_poll(socket, true), {wake_fd, POLLIN, 0}};
        if (count == 0 && poll(fds, ARRAY_LEN(fds), 1000) > 0 && fds[1].revents)
            return error_set(err, ERR_CANCELED, "interrupted");
    }
    return result;
}

static int start(struct client_socket *socket, const struct client *client, const char *url,
                 const char *token, struct error *err)
{
    if (transfer_prepare(&socket->transfer, socket->curl, url, token, err) < 0)
        return error_failure(err->code);
    curl_easy_setopt(socket->curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(socket->curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    curl_easy_setopt(socket->curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(socket->curl, CURLOPT_TCP_KEEPALIVE, 1L);
    CURLcode result = curl_easy_perform(socket->curl);
    if (result == CURLE_OK)
        result = curl_easy_getinfo(socket->curl, CURLINFO_ACTIVESOCKET, &socket->fd);
    if (result != CURLE_OK)
        return transfer_error(&socket->transfer, result, err);

    unsigned char nonce[16];
    random_bytes(nonce, sizeof(nonce));
    AUTO_BUF struct buf key = {0};
    base64_encode(&key, nonce, sizeof(nonce));
    add_request(ws_codec_output(socket->codec), url, token, buf_text(&key));
    struct handshake answer = {0};
    if (await_answer(socket, client->wake_fd, &answer, err) < 0)
        return error_failure(err->code);
    buf_consume(&socket->input, answer.head_length);
    if (answer.status != 101)
        return transfer_refusal(answer.status, &socket->input, err);

    char expected[WS_ACCEPT_SIZE];
    ws_accept_key(buf_text(&key), expected);
    if (!text_equal(answer.accept, expected))
        return error_set(err, ERR_PROTOCOL, "%s does not speak WebSocket", socket->transfer.origin);
    return 0;
}

int client_socket_open(struct client *client, const char *url, const char *token,
                       struct client_socket **ret, struct error *err)
{
    AUTO_FREE char *absolute = client_data_plane_url(client, url, err);
    if (!absolute)
        return error_failure(err->code);
    struct client_socket *socket = xcalloc(1, sizeof(*socket));
    socket->curl = curl_easy_init();
    socket->codec = ws_codec_new(true, MESSAGE_MAX_BYTES);
    socket->fd = -1;
    int result = start(socket, client, absolute, token, err);
    if (result < 0) {
        socket->fd = -1;
        client_socket_close(socket);
        return result;
    }
    *ret = socket;
    return 0;
}

void client_socket_close(struct client_socket *socket)
{
    if (!socket)
        return;
    struct error err;
    ws_codec_close(socket->codec, WS_CLOSE_NORMAL);
    if (socket->fd >= 0)
        client_socket_send(socket, &err);
    transfer_free(&socket->transfer);
    curl_easy_cleanup(socket->curl);
    ws_codec_free(socket->codec);
    buf_free(&socket->input);
    free(socket);
}

void client_socket_add(struct client_socket *socket, enum ws_type type, const void *data,
                       size_t length)
{
    ws_codec_add(socket->codec, type, data, length);
}

int client_socket_read(struct client_socket *socket, struct buf *out, struct error *err)
{
    int type;
    while ((type = ws_codec_next(socket->codec, out, err)) == 0) {
        ssize_t count = socket->input.length > 0 ? 1 : receive(socket, err);
        if (count <= 0)
            return (int)count;
        ws_codec_feed(socket->codec, socket->input.data, socket->input.length);
        buf_clear(&socket->input);
    }
    return type;
}

int64_t client_socket_silence_ms(const struct client_socket *socket)
{
    return clock_ms() - socket->heard_ms;
}
