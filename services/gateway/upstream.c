#include "upstream.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "loop/io.h"
#include "settings/settings.h"

#include <string.h>

#define HEAD_MAX_BYTES 8192
#define HEAD_END "\r\n\r\n"

bool upstream_is_set(void)
{
    return settings.gateway_upstream_proxy[0];
}

int upstream_check(struct error *err)
{
    const char *login = settings.gateway_upstream_login;
    if (login[0] && !strchr(login, ':'))
        return error_set(err, ERR_INVALID, "SPACE_GATEWAY_UPSTREAM_LOGIN must be USER:PASSWORD");
    if (!upstream_is_set() && (login[0] || settings.gateway_upstream_resolves))
        return error_set(err, ERR_INVALID, "SPACE_GATEWAY_UPSTREAM_%s needs %s",
                         login[0] ? "LOGIN" : "RESOLVES", "SPACE_GATEWAY_UPSTREAM_PROXY");
    return 0;
}

int upstream_parse_reply(const char *data, size_t length)
{
    const size_t end_length = strlen(HEAD_END), status_at = strlen("HTTP/1.1 ");
    if (length < end_length || memcmp(data + length - end_length, HEAD_END, end_length) != 0)
        return length < HEAD_MAX_BYTES ? 0 : ERR_PROTOCOL;
    if (length < status_at + 3 + end_length ||
        (memcmp(data, "HTTP/1.1 ", status_at) != 0 && memcmp(data, "HTTP/1.0 ", status_at) != 0))
        return ERR_PROTOCOL;

    const char *status = data + status_at;
    uint64_t number;
    if ((status[3] != ' ' && status[3] != '\r') ||
        !text_to_u64((char[]){status[0], status[1], status[2], '\0'}, 599, &number) || number < 100)
        return ERR_PROTOCOL;
    return (int)number;
}

static int send_request(int fd, const char *host, uint16_t port, int64_t deadline,
                        struct error *err)
{
    AUTO_FREE char *target =
        strchr(host, ':') ? xasprintf("[%s]:%u", host, port) : xasprintf("%s:%u", host, port);
    AUTO_BUF struct buf request = {0};
    buf_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target, target);
    const char *login = settings.gateway_upstream_login;
    if (login[0]) {
        buf_puts(&request, "Proxy-Authorization: Basic ");
        base64_encode(&request, login, strlen(login));
        buf_puts(&request, "\r\n");
    }
    buf_puts(&request, "\r\n");
    return io_write_all(fd, request.data, request.length, deadline, err);
}

/* A byte at a time, since what follows the head is the origin's. */
static int read_status(int fd, int64_t deadline, struct error *err)
{
    char head[HEAD_MAX_BYTES];
    int status = 0;
    for (size_t length = 0; status == 0; status = upstream_parse_reply(head, ++length))
        if (io_read_exact(fd, head + length, 1, deadline, err) < 0)
            return error_failure(err->code);
    return status < 0 ? error_set(err, status, "its reply is not HTTP") : status;
}

int upstream_connect(const char *host, uint16_t port, int64_t deadline, struct error *err)
{
    AUTO_CLOSE int fd = io_connect(settings.gateway_upstream_proxy, deadline, err);
    int status =
        fd < 0 ? fd : send_request(fd, host, port, deadline, err) ?: read_status(fd, deadline, err);
    if (status < 0)
        return error_wrap(err, "the upstream proxy");
    if (status / 100 != 2)
        return error_reason(err, ERR_UNAVAILABLE, "upstream_refused",
                            "the upstream proxy answered %d for %s port %u", status, host, port);
    return take_fd(&fd);
}
