#include "files/wire.h"

#include "guest/frame.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#define IN_BYTES KIB(128)
#define OUT_BYTES KIB(64)
#define SENDFILE_MAX_BYTES MIB(64)
#define STEP_MAX_BYTES KIB(16)

void wire_free(struct wire *wire)
{
    close_fd(&wire->fd);
    buf_free(&wire->out);
    free(take(&wire->in));
}

/* After a call has failed: waits, if that is what errno asks for. */
static int wait_to_retry(const struct wire *wire, short events, struct error *err)
{
    if (errno != EAGAIN && errno != EINTR)
        return error_errno(err, errno, "the transfer broke off");
    poll(&(struct pollfd){.fd = wire->fd, .events = events}, 1, -1);
    return 0;
}

int wire_flush(struct wire *wire, struct error *err)
{
    for (size_t done = 0; done < wire->out.length;) {
        ssize_t sent = send(wire->fd, wire->out.data + done, wire->out.length - done, MSG_NOSIGNAL);
        if (sent < 0 && wait_to_retry(wire, POLLOUT, err) < 0) {
            wire->is_torn = true;
            return err->code;
        }
        done += (size_t)MAX(sent, 0);
    }
    buf_clear(&wire->out);
    return 0;
}

static int send_data(struct wire *wire, int file_fd, off_t offset, uint64_t length,
                     struct error *err)
{
    bool may_sendfile = length > OUT_BYTES;
    while (length > 0) {
        if ((may_sendfile || wire->out.length >= OUT_BYTES) && wire_flush(wire, err) < 0)
            return err->code;
        ssize_t moved;
        if (may_sendfile) {
            moved = sendfile(wire->fd, file_fd, &(off_t){offset}, MIN(length, SENDFILE_MAX_BYTES));
        } else {
            size_t size = MIN(length, OUT_BYTES);
            moved = pread(file_fd, buf_reserve(&wire->out, size), size, offset);
            buf_commit(&wire->out, (size_t)MAX(moved, 0));
        }
        if (moved == 0)
            return error_set(err, ERR_CONFLICT, "the file shrank while it was read");
        if (moved > 0) {
            offset += moved;
            length -= (uint64_t)moved;
        } else if (may_sendfile && errno == EINVAL) {
            may_sendfile = false;
        } else if (!may_sendfile) {
            return error_errno(err, errno, "read the file");
        } else if (wait_to_retry(wire, POLLOUT, err) < 0) {
            return err->code;
        }
    }
    return 0;
}

int wire_send(struct wire *wire, const Guest__FileEntry *entry, int file_fd, struct error *err)
{
    Guest__FileReply file = GUEST__FILE_REPLY__INIT;
    file.kind_case = GUEST__FILE_REPLY__KIND_ENTRY;
    file.entry = (Guest__FileEntry *)entry;
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_FILE;
    reply.file = &file;

    if (frame_pack(&reply, &wire->out, err) < 0)
        return err->code;
    if (send_data(wire, file_fd, (off_t)entry->offset, entry->data_bytes, err) < 0) {
        wire->is_torn = true;
        return err->code;
    }
    return wire->out.length >= OUT_BYTES ? wire_flush(wire, err) : 0;
}

ssize_t wire_take(struct wire *wire, size_t max_bytes, const char **ret, struct error *err)
{
    wire->in = wire->in ?: xmalloc(IN_BYTES);
    while (wire->in_start == wire->in_end) {
        ssize_t got = read(wire->fd, wire->in, IN_BYTES);
        if (got == 0)
            return error_set(err, ERR_CLOSED, "the upload broke off");
        if (got < 0 && wait_to_retry(wire, POLLIN, err) < 0)
            return error_failure(err->code);
        wire->in_start = 0;
        wire->in_end = (size_t)MAX(got, 0);
    }
    size_t length = MIN(max_bytes, wire->in_end - wire->in_start);
    *ret = wire->in + wire->in_start;
    wire->in_start += length;
    return (ssize_t)length;
}

static int take_exactly(struct wire *wire, void *out, size_t length, struct error *err)
{
    for (size_t done = 0; done < length;) {
        const char *data;
        ssize_t got = wire_take(wire, length - done, &data, err);
        if (got < 0)
            return error_failure(err->code);
        memcpy((char *)out + done, data, (size_t)got);
        done += (size_t)got;
    }
    return 0;
}

int wire_receive(struct wire *wire, Guest__FileStep **ret, struct error *err)
{
    uint32_t prefix;
    uint8_t frame[STEP_MAX_BYTES];
    if (take_exactly(wire, &prefix, sizeof(prefix), err) < 0)
        return error_failure(err->code);
    size_t length = be32toh(prefix);
    if (length > sizeof(frame))
        return error_set(err, ERR_PROTOCOL, "a step of %zu bytes is too long", length);
    if (take_exactly(wire, frame, length, err) < 0)
        return error_failure(err->code);
    *ret = guest__file_step__unpack(NULL, length, frame);
    return *ret ? 0 : error_set(err, ERR_PROTOCOL, "malformed step");
}
