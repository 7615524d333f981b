/* One end of a flow: a socket, perhaps with TLS, and a buffer each way. Nothing here yields.
 *
 * One coroutine serves both ends of its flow. It moves what can be moved, and then waits for a bell
 * that they share, which rings whenever either has made progress or may be able to. */
#pragma once

#include "base/buf.h"
#include "loop/loop.h"

#include <openssl/types.h>

/* How much is read ahead, and how much unsent output counts as full. */
#define WIRE_BYTES KIB(64)

struct bell {
    bool rung;
    struct waitq waiting;
};

struct wire {
    int fd; /* borrowed; -1 while closed */
    SSL *tls;
    struct buf in; /* plain text; the reader consumes it */
    bool ended;    /* no more will be added to `in` */
    bool failed;   /* it ended with a reset or a TLS error, so something may be missing */
    bool deaf;     /* nothing more can be sent: output is dropped */
    uint64_t read_bytes, written_bytes; /* on the socket */

    /* Private. */
    struct bell *bell;
    struct buf out;   /* as it goes to the socket */
    struct buf early; /* read before TLS began */
    bool readable, writable, closing, finishing, finished;
    int reads_left;
};

/* Bracket all use, from a coroutine. */
void wires_start(void);
void wires_stop(void);

/* If the socket cannot be watched, the wire has failed from the start. */
void wire_open(struct wire *wire, int fd, struct bell *bell);
/* Leaves the socket open. Harmless on a closed wire. */
void wire_close(struct wire *wire);

/* Takes over `tls`, whose handshake begins with what is in wire->in. */
void wire_secure(struct wire *wire, SSL *tls);
/* Advances the handshake. Returns 1 once it is done, 0 until then, or ERR_PROTOCOL. */
int wire_shake(struct wire *wire, struct error *err);

/* Reads what has arrived, until `in` holds WIRE_BYTES. */
void wire_fill(struct wire *wire);
/* Queues any amount. For back-pressure, make no more while the wire is full. */
void wire_send(struct wire *wire, const void *data, size_t length);
bool wire_is_full(const struct wire *wire);
/* Ends the output, after what is queued. If the flow's other wire has ended without close_notify,
 * so does this: the peer can then judge whether anything is missing. May be repeated. */
void wire_finish(struct wire *wire, const struct wire *other);
/* Writes as much as the socket takes. */
void wire_flush(struct wire *wire);
bool wire_is_flushed(const struct wire *wire);

/* The memory that it holds. wire_trim() frees the buffers that are empty. */
size_t wire_footprint(const struct wire *wire);
void wire_trim(struct wire *wire);
