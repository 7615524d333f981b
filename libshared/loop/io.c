#include "loop/io.h"

#include "base/mem.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

/* A peer that is always ready would never let a coroutine wait: neither for its cancellation, nor
 * for the others to have a turn. */
static int share_loop(const char *what, struct error *err)
{
    static unsigned calls;
    if (++calls % 32 == 0)
        coro_yield();
    return coro_is_canceled() ? wait_error(err, ERR_CANCELED, what) : 0;
}

/* After a call has failed: waits, if that is what errno asks for. */
static int wait_to_retry(int fd, int events, int64_t deadline, const char *what, struct error *err)
{
    if (errno == EINTR)
        return 0;
    if (errno != EAGAIN)
        return error_errno(err, errno, "%s", what);
    int result = coro_wait_fd(fd, events, deadline);
    return result < 0 ? wait_error(err, result, what) : 0;
}

ssize_t io_read(int fd, void *data, size_t size, int64_t deadline, struct error *err)
{
    int result = share_loop("read", err);
    while (result == 0) {
        ssize_t got = read(fd, data, size);
        if (got >= 0)
            return got;
        result = wait_to_retry(fd, WAIT_READ, deadline, "read", err);
    }
    return result;
}

int io_read_exact(int fd, void *data, size_t length, int64_t deadline, struct error *err)
{
    for (char *next = data; length > 0;) {
        ssize_t got = io_read(fd, next, length, deadline, err);
        if (got < 0)
            return (int)got;
        if (got == 0)
            return error_set(err, ERR_CLOSED, "the connection was closed");
        next += got;
        length -= got;
    }
    return 0;
}

int io_write_all(int fd, const void *data, size_t length, int64_t deadline, struct error *err)
{
    int result = share_loop("write", err);
    for (const char *next = data; length > 0 && result == 0;) {
        ssize_t wrote = write(fd, next, length);
        if (wrote < 0) {
            result = wait_to_retry(fd, WAIT_WRITE, deadline, "write", err);
            continue;
        }
        next += wrote;
        length -= wrote;
    }
    return result;
}

/* Fails harmlessly on a unix socket. */
static void set_nodelay(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

int io_accept(int listen_fd, struct error *err)
{
    int result = share_loop("accept", err);
    while (result == 0) {
        int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            set_nodelay(fd);
            return fd;
        }
        if (errno == EBADF || errno == EINVAL || errno == ENOTSOCK)
            return error_errno(err, errno, "accept");
        if (errno == EAGAIN)
            result = coro_wait_fd(listen_fd, WAIT_READ, NO_DEADLINE);
        else if (errno != ECONNABORTED)
            result = coro_sleep(50);
    }
    return wait_error(err, result, "accept");
}

int io_connect_socket(int fd, const struct sockaddr *address, socklen_t length, int64_t deadline,
                      struct error *err)
{
    set_nodelay(fd);
    int errnum = connect(fd, address, length) < 0 ? errno : 0;
    if (errnum == EINPROGRESS) {
        int result = coro_wait_fd(fd, WAIT_WRITE, deadline);
        if (result < 0)
            return wait_error(err, result, "connect");
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof(errnum)});
    }
    if (errnum == 0)
        return 0;
    error_fill_errno(err, errnum, "connect");
    return err->code = ERR_UNAVAILABLE;
}
