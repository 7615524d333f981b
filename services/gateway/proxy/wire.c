/* Every wire is in one edge-triggered epoll set for its whole life, and remembers whether its
 * socket is ready. So a request costs no epoll_ctl(), and no read that would only say EAGAIN.
 *
 * OpenSSL writes into the wire's own output buffer. SSL_write() therefore never has to be repeated,
 * and several records leave in one system call. */
#include "proxy/wire.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

/* A peer that sends only TLS's own messages would otherwise keep SSL_read() from returning. */
#define READS_PER_TURN 8
/* Estimates: OpenSSL's state for a connection, and its buffer while a record is under way. */
#define TLS_STATE_BYTES KIB(24)
#define TLS_BUFFER_BYTES KIB(64)

static struct {
    int epoll_fd;
    struct coro *watcher;
    BIO_METHOD *method;
} wires;

static void ring(struct wire *wire)
{
    wire->bell->rung = true;
}

static void watch(UNUSED void *arg)
{
    while (coro_wait_fd(wires.epoll_fd, WAIT_READ, NO_DEADLINE) == 0) {
        struct epoll_event events[256];
        int count = epoll_wait(wires.epoll_fd, events, ARRAY_LEN(events), 0);
        for (int i = 0; i < count; i++) {
            struct wire *wire = events[i].data.ptr;
            uint32_t what = events[i].events;
            wire->closing |= (what & (EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI)) != 0;
            wire->readable |= wire->closing || (what & EPOLLIN);
            wire->writable |= (what & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
            /* A reset also matters to a flow that is not reading. */
            if (what & EPOLLERR)
                wire->deaf = true;
            ring(wire);
            waitq_wake_all(&wire->bell->waiting);
        }
    }
}

/* Returns 0 if there is nothing now, or has ended the wire if there never will be. */
static size_t read_socket(struct wire *wire, char *data, size_t size)
{
    if (!wire->readable || wire->ended)
        return 0;
    ring(wire);
    if (wire->reads_left-- <= 0)
        return 0;
    ssize_t got = read(wire->fd, data, size);
    if (got > 0) {
        /* A short read has emptied the socket, unless it stopped at the end or at urgent data. */
        wire->readable = (size_t)got == size || wire->closing;
        wire->read_bytes += (size_t)got;
        return (size_t)got;
    }
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
        wire->readable = errno == EINTR;
        return 0;
    }
    wire->ended = true;
    wire->failed |= got < 0;
    return 0;
}

static int bio_read(BIO *bio, char *data, size_t size, size_t *ret)
{
    struct wire *wire = BIO_get_data(bio);
    *ret = MIN(size, wire->early.length);
    if (*ret > 0) {
        memcpy(data, wire->early.data, *ret);
        buf_consume(&wire->early, *ret);
    } else {
        *ret = read_socket(wire, data, size);
    }
    /* The socket's end is kept from OpenSSL: many servers close without close_notify. */
    BIO_clear_retry_flags(bio);
    if (*ret == 0)
        BIO_set_retry_read(bio);
    return *ret > 0;
}

static int bio_write(BIO *bio, const char *data, size_t length, size_t *ret)
{
    struct wire *wire = BIO_get_data(bio);
    buf_append(&wire->out, data, length);
    *ret = length;
    return 1;
}

static long bio_control(UNUSED BIO *bio, int command, UNUSED long number, UNUSED void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

void wires_start(void)
{
    wires.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    wires.method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "wire");
    if (wires.epoll_fd < 0 || !wires.method)
        abort();
    BIO_meth_set_read_ex(wires.method, bio_read);
    BIO_meth_set_write_ex(wires.method, bio_write);
    BIO_meth_set_ctrl(wires.method, bio_control);
    wires.watcher = coro_start(watch, NULL);
}

void wires_stop(void)
{
    if (!wires.watcher)
        return;
    coro_stop(take(&wires.watcher));
    BIO_meth_free(take(&wires.method));
    close_fd(&wires.epoll_fd);
}

void wire_open(struct wire *wire, int fd, struct bell *bell)
{
    *wire = (struct wire){.fd = fd, .bell = bell, .readable = true, .writable = true};
    struct epoll_event wanted = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI | EPOLLET,
                                 .data.ptr = wire};
    if (epoll_ctl(wires.epoll_fd, EPOLL_CTL_ADD, fd, &wanted) < 0)
        wire->ended = wire->failed = wire->deaf = true;
    ring(wire);
}

void wire_close(struct wire *wire)
{
    if (wire->fd < 0)
        return;
    epoll_ctl(wires.epoll_fd, EPOLL_CTL_DEL, wire->fd, NULL);
    SSL_free(wire->tls);
    buf_free(&wire->in);
    buf_free(&wire->out);
    buf_free(&wire->early);
    *wire = (struct wire){.fd = -1};
}

void wire_secure(struct wire *wire, SSL *tls)
{
    BIO *bio = BIO_new(wires.method);
    if (!bio)
        abort();
    BIO_set_data(bio, wire);
    SSL_set_bio(tls, bio, bio);
    wire->tls = tls;
    wire->early = wire->in;
    wire->in = (struct buf){0};
}

int wire_shake(struct wire *wire, struct error *err)
{
    wire->reads_left = READS_PER_TURN;
    ERR_clear_error();
    int result = SSL_do_handshake(wire->tls);
    if (result == 1) {
        ring(wire);
        return 1;
    }
    if (SSL_get_error(wire->tls, result) == SSL_ERROR_WANT_READ)
        return wire->ended ? error_set(err, ERR_PROTOCOL, "the connection was closed") : 0;
    const char *why = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    wire->ended = wire->failed = true;
    return error_set(err, ERR_PROTOCOL, "%s", why ?: "TLS error");
}

static size_t read_tls(struct wire *wire, char *data, size_t size)
{
    if (!wire->readable && wire->early.length == 0 && !SSL_has_pending(wire->tls))
        return 0;
    size_t got = 0;
    ERR_clear_error();
    if (SSL_read_ex(wire->tls, data, size, &got)) {
        ring(wire);
        return got;
    }
    int problem = SSL_get_error(wire->tls, 0);
    if (problem != SSL_ERROR_WANT_READ) {
        ERR_clear_error();
        wire->ended = true;
        wire->failed |= problem != SSL_ERROR_ZERO_RETURN;
        ring(wire);
    }
    return 0;
}

void wire_fill(struct wire *wire)
{
    wire->reads_left = READS_PER_TURN;
    while (wire->fd >= 0 && !wire->ended && wire->in.length < WIRE_BYTES) {
        /* The buffer grows only as it is filled. */
        size_t size = MIN(WIRE_BYTES - wire->in.length, MAX(wire->in.capacity / 2, KIB(16)));
        if (!wire->readable && !wire->tls)
            return;
        char *room = buf_reserve(&wire->in, size);
        size_t got = wire->tls ? read_tls(wire, room, size) : read_socket(wire, room, size);
        buf_commit(&wire->in, got);
        if (got == 0)
            return;
    }
}

void wire_send(struct wire *wire, const void *data, size_t length)
{
    if (length == 0 || wire->deaf || wire->finishing)
        return;
    ring(wire);
    if (!wire->tls) {
        buf_append(&wire->out, data, length);
    } else if (!SSL_write_ex(wire->tls, data, length, &(size_t){0})) {
        ERR_clear_error();
        wire->deaf = true;
    }
}

bool wire_is_full(const struct wire *wire)
{
    return wire->out.length >= WIRE_BYTES;
}

void wire_finish(struct wire *wire, const struct wire *other)
{
    if (wire->fd < 0 || wire->finishing)
        return;
    wire->finishing = true;
    bool is_abrupt =
        other->tls && other->ended && !(SSL_get_shutdown(other->tls) & SSL_RECEIVED_SHUTDOWN);
    if (wire->tls && !wire->failed && !is_abrupt && SSL_is_init_finished(wire->tls) &&
        SSL_shutdown(wire->tls) < 0)
        ERR_clear_error();
    ring(wire);
}

void wire_flush(struct wire *wire)
{
    if (wire->out.length > 0 && wire->writable && !wire->deaf) {
        ssize_t wrote = send(wire->fd, wire->out.data, wire->out.length, MSG_NOSIGNAL);
        if (wrote >= 0) {
            wire->written_bytes += (size_t)wrote;
            buf_consume(&wire->out, (size_t)wrote);
        } else if (errno == EAGAIN) {
            wire->writable = false;
        } else if (errno != EINTR) {
            /* This may have used up the error that a read would have met. */
            wire->deaf = true;
            wire->failed |= errno != EPIPE;
        }
        ring(wire);
    }
    if (wire->deaf && wire->out.length > 0) {
        buf_clear(&wire->out);
        ring(wire);
    }
    if (wire->finishing && !wire->finished && wire->out.length == 0) {
        shutdown(wire->fd, SHUT_WR);
        wire->finished = true;
    }
}

bool wire_is_flushed(const struct wire *wire)
{
    return wire->out.length == 0 && wire->finishing == wire->finished;
}

size_t wire_footprint(const struct wire *wire)
{
    size_t bytes = wire->in.capacity + wire->out.capacity + wire->early.capacity;
    if (wire->tls)
        bytes += TLS_STATE_BYTES + (SSL_has_pending(wire->tls) ? TLS_BUFFER_BYTES : 0);
    return bytes;
}

void wire_trim(struct wire *wire)
{
    struct buf *buffers[] = {&wire->in, &wire->out, &wire->early};
    for (size_t i = 0; i < ARRAY_LEN(buffers); i++)
        if (buffers[i]->length == 0)
            buf_free(buffers[i]);
}
