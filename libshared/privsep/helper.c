#include "privsep/wire.h"

#include "base/log.h"
#include "base/text.h"
#include "settings/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void send_reply(struct wire_reply *reply, size_t payload_size, int fd)
{
    struct iovec part = {reply, offsetof(struct wire_reply, payload) + payload_size};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};
    union wire_descriptor descriptor = {0};
    if (fd >= 0) {
        descriptor.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&descriptor.header), &fd, sizeof(fd));
        packet.msg_control = &descriptor;
        packet.msg_controllen = sizeof(descriptor);
    }
    /* If the service has gone, the next read says so. */
    sendmsg(HELPER_SOCKET_FD, &packet, MSG_NOSIGNAL);
}

static void serve(const struct wire_request *request, size_t length,
                  const struct privsep_handler *handlers, size_t count)
{
    struct wire_reply reply = {0};
    const struct privsep_handler *handler = request->type < count ? &handlers[request->type] : NULL;
    if (!handler || !handler->handle ||
        length != offsetof(struct wire_request, payload) + handler->request_size) {
        error_fill(&reply.error, ERR_PROTOCOL, "", "malformed request to a helper");
        send_reply(&reply, 0, -1);
        return;
    }

    struct privsep_message message = {.request = request->payload,
                                      .request_size = handler->request_size,
                                      .reply = reply.payload,
                                      .reply_size = handler->reply_size,
                                      .fd = -1};
    bool failed = handler->handle(&message, &reply.error) < 0;
    reply.error.code = failed ? error_failure(reply.error.code) : 0;
    send_reply(&reply, failed ? 0 : handler->reply_size, failed ? -1 : message.fd);
    close_fd(&message.fd);
}

int privsep_serve(const char *name, unsigned program_mask, int (*init)(struct error *err),
                  const struct privsep_handler *handlers, size_t count)
{
    struct stat status;
    if (fstat(HELPER_SOCKET_FD, &status) < 0 || !S_ISSOCK(status.st_mode)) {
        fprintf(stderr, "%s is started by its service, not by hand\n", name);
        return 2;
    }
    fcntl(HELPER_SOCKET_FD, F_SETFD, FD_CLOEXEC);
    fcntl(HELPER_LOCK_FD, F_SETFD, FD_CLOEXEC);

    /* A signal meant for the service must not cut a request short. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGHUP);
    sigprocmask(SIG_SETMASK, &blocked, NULL);

    struct wire_reply started = {0};
    int result = settings_load(program_mask, &started.error);
    if (result == 0) {
        log_init(name, settings.log_level, text_equal(settings.log_format, "json"));
        result = init ? init(&started.error) : 0;
    }
    started.error.code = MIN(result, 0);
    send_reply(&started, 0, -1);
    if (result < 0)
        return 1;

    for (;;) {
        struct wire_request request = {0};
        ssize_t length = recv(HELPER_SOCKET_FD, &request, sizeof(request), MSG_TRUNC);
        if (length > 0)
            serve(&request, length, handlers, count);
        else if (length == 0 || errno != EINTR)
            return 0;
    }
}
