/* A call's connection, from its thread. All of it blocks with no deadline: the host keeps time, and
 * closes the connection. Output is gathered, so that a tree of small files takes few packets. */
#pragma once

#include "base/buf.h"
#include "guest.pb-c.h"

#include <sys/types.h>

struct wire {
    int fd;
    struct buf out;
    char *in;
    size_t in_start, in_end;
    bool is_torn; /* bytes were promised and not sent, so nothing may follow */
};

void wire_free(struct wire *wire);

/* Sends the entry, and its `data_bytes` from its `offset` in the file. */
int wire_send(struct wire *wire, const Guest__FileEntry *entry, int file_fd, struct error *err);
int wire_flush(struct wire *wire, struct error *err);

/* The caller owns *ret. The end of the input is ERR_CLOSED. */
int wire_receive(struct wire *wire, Guest__FileStep **ret, struct error *err);
/* Returns 1 to max_bytes of input, which *ret points to until the next call. */
ssize_t wire_take(struct wire *wire, size_t max_bytes, const char **ret, struct error *err);
