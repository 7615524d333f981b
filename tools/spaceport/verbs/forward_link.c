/* Each direction holds one piece at most, and reads no more until that has gone on. */
#include "verbs/forward_link.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "client/socket.h"
#include "json/json.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PIECE_BYTES KIB(128)
#define LINGER_MS 2000

struct link {
    struct client_socket *socket;
    int fd;
    struct buf down; /* for the local socket, from `down_offset` on */
    size_t down_offset;
    char *up;
    bool local_ended, remote_ended;
};

static void link_free(struct link *link)
{
    client_socket_close(link->socket);
    buf_free(&link->down);
    free(link->up);
}

static int take_event(struct link *link, struct error *err)
{
    AUTO_JSON json_t *event = NULL;
    if (json_parse(buf_text(&link->down), link->down.length, &event, err) < 0)
        return error_set(err, ERR_PROTOCOL, "the server sent a malformed event");
    buf_clear(&link->down);
    const char *type = reply_text(event, "type"), *reason = reply_text(event, "reason");
    if (text_equal(type, "error"))
        return error_set(err, ERR_UNAVAILABLE, "%s", reply_text(event, "message"));
    if (!text_equal(type, "closed"))
        return 0;
    link->remote_ended = true;
    if (text_equal(reason, "backend_closed"))
        return 0;
    return error_set(err, ERR_FORBIDDEN, "the connection was ended: %s", reason);
}

static int local_failure(struct error *err)
{
    return errno == EAGAIN || errno == EINTR
               ? 0
               : error_set(err, ERR_CANCELED, "the local client has gone");
}

/* Both return 1 if they moved something, and 0 if they must wait. */
static int step_down(struct link *link, struct error *err)
{
    if (link->down.length == 0) {
        int type = client_socket_read(link->socket, &link->down, err);
        if (type <= 0)
            return type;
        if (type == WS_TEXT)
            return take_event(link, err) ?: 1;
    }
    ssize_t sent = send(link->fd, buf_text(&link->down) + link->down_offset,
                        link->down.length - link->down_offset, MSG_NOSIGNAL);
    if (sent < 0)
        return local_failure(err);
    link->down_offset += (size_t)sent;
    if (link->down_offset == link->down.length) {
        buf_clear(&link->down);
        link->down_offset = 0;
    }
    return 1;
}

static int step_up(struct link *link, bool *wants_input, struct error *err)
{
    /* If sending fails, reading will say why. */
    *wants_input = client_socket_send(link->socket, err) == 0 && !link->local_ended;
    if (!*wants_input)
        return 0;
    ssize_t count = read(link->fd, link->up, PIECE_BYTES);
    if (count < 0)
        return local_failure(err);
    static const char end[] = "{\"type\":\"close_stdin\",\"seq\":1}";
    link->local_ended = count == 0;
    if (link->local_ended)
        client_socket_add(link->socket, WS_TEXT, end, strlen(end));
    else
        client_socket_add(link->socket, WS_BINARY, link->up, (size_t)count);
    return 1;
}

static int carry(struct link *link, int stop_fd, struct error *err)
{
    for (;;) {
        bool wants_input = false;
        int down = step_down(link, err);
        if (down < 0 || link->remote_ended)
            return MIN(down, 0);
        int up = step_up(link, &wants_input, err);
        if (up < 0)
            return up;

        short events = (short)((wants_input ? POLLIN : 0) | (link->down.length > 0 ? POLLOUT : 0));
        struct pollfd fds[] = {{stop_fd, POLLIN, 0},
                               {link->fd, events, 0},
                               client_socket_poll(link->socket, link->down.length == 0)};
        poll(fds, ARRAY_LEN(fds), down || up ? 0 : -1);
        if (fds[0].revents || (fds[1].revents & POLLERR))
            return error_set(err, ERR_CANCELED, "interrupted");
        /* The server has gone, and the local client has yet to take what it sent. */
        if ((fds[2].revents & (POLLERR | POLLHUP)) && link->down.length > 0)
            poll(fds, 2, LINGER_MS);
    }
}

/* Closing over unread input would reset the connection, and lose the end of the server's answer. */
static void linger(const struct link *link, int stop_fd)
{
    shutdown(link->fd, SHUT_WR);
    int64_t deadline = deadline_in(LINGER_MS);
    struct pollfd fds[] = {{stop_fd, POLLIN, 0}, {link->fd, POLLIN, 0}};
    while (clock_ms() < deadline && poll(fds, ARRAY_LEN(fds), LINGER_MS) > 0 && !fds[0].revents &&
           read(link->fd, link->up, PIECE_BYTES) > 0)
        continue;
}

int forward_link_run(struct client *client, const char *url, const char *token, int fd, int stop_fd,
                     struct error *err)
{
    AUTO(link_free) struct link link = {.fd = fd, .up = xmalloc(PIECE_BYTES)};
    int result =
        client_socket_open(client, url, token, &link.socket, err) ?: carry(&link, stop_fd, err);
    if (result == 0)
        linger(&link, stop_fd);
    else
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    return result;
}
