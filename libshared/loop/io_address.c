/* Sockets by address. Apart from io.c, because a static program cannot resolve names. */
#include "loop/io.h"

#include "base/address.h"
#include "base/mem.h"
#include "base/text.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define ENDPOINTS_MAX 8

struct endpoints {
    struct address address;
    size_t count;
    struct {
        struct sockaddr_storage storage;
        socklen_t length;
    } at[ENDPOINTS_MAX];
};

static int look_up(void *arg)
{
    struct endpoints *endpoints = arg;
    char port[8];
    text_format(port, sizeof(port), "%u", endpoints->address.port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int result = getaddrinfo(endpoints->address.host, port, &hints, &found);
    if (result != 0)
        return result;
    for (struct addrinfo *one = found; one && endpoints->count < ENDPOINTS_MAX;
         one = one->ai_next) {
        memcpy(&endpoints->at[endpoints->count].storage, one->ai_addr, one->ai_addrlen);
        endpoints->at[endpoints->count++].length = one->ai_addrlen;
    }
    freeaddrinfo(found);
    return 0;
}

static int resolve(const char *text, struct endpoints *ret, struct error *err)
{
    if (address_parse(text, &ret->address, err) < 0)
        return error_wrap(err, "address %s", text);
    if (ret->address.path[0]) {
        struct sockaddr_un *local = (struct sockaddr_un *)&ret->at[0].storage;
        local->sun_family = AF_UNIX;
        text_copy(local->sun_path, sizeof(local->sun_path), ret->address.path);
        ret->at[ret->count++].length = sizeof(*local);
        return 0;
    }
    int result = coro_self() ? loop_offload(look_up, ret) : look_up(ret);
    if (result != 0)
        return error_set(err, ERR_UNAVAILABLE, "resolve %s: %s", text, gai_strerror(result));
    return 0;
}

static int new_socket(const struct sockaddr_storage *address)
{
    return socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int io_listen(const char *address, struct error *err)
{
    struct endpoints endpoints = {0};
    if (resolve(address, &endpoints, err) < 0)
        return error_failure(err->code);
    const char *path = endpoints.address.path;
    if (path[0])
        unlink(path);

    AUTO_CLOSE int fd = new_socket(&endpoints.at[0].storage);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&endpoints.at[0].storage, endpoints.at[0].length) < 0 ||
        (path[0] && chmod(path, 0660) < 0) || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, errno, "listen on %s", address);
    return take_fd(&fd);
}

int io_connect(const char *address, int64_t deadline, struct error *err)
{
    struct endpoints endpoints = {0};
    if (resolve(address, &endpoints, err) < 0)
        return error_failure(err->code);

    for (size_t i = 0; i < endpoints.count; i++) {
        AUTO_CLOSE int fd = new_socket(&endpoints.at[i].storage);
        if (fd < 0)
            error_fill_errno(err, errno, "make a socket");
        else if (io_connect_socket(fd, (struct sockaddr *)&endpoints.at[i].storage,
                                   endpoints.at[i].length, deadline, err) == 0)
            return take_fd(&fd);
    }
    return error_wrap(err, "%s", address);
}
