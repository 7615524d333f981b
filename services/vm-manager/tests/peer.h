/* A peer that has said all that it will. */
#pragma once

#include <assert.h>
#include <sys/socket.h>
#include <unistd.h>

/* Returns our end. The peer's stays open in *peer_fd, so that what we send has somewhere to go. */
static inline int peer_saying(const void *bytes, size_t length, int *peer_fd)
{
    int pair[2];
    int result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair);
    assert(result == 0);
    ssize_t wrote = write(pair[1], bytes, length);
    assert(wrote >= 0);
    shutdown(pair[1], SHUT_WR);
    *peer_fd = pair[1];
    return pair[0];
}
