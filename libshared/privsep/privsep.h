/* Privilege separation: a service's few privileged steps run in a small helper program, which
 * stays root and serves a fixed table of requests on a socket pair.
 *
 * A request is a number and a plain struct of fixed size. The reply is an error, or a struct of
 * fixed size and at most one descriptor. The helper takes its configuration from the environment
 * that root started the service with, and trusts nothing that the service sends.
 *
 * A helper finishes its request and exits when the service has gone. A lock makes the next
 * service's helpers wait for that, so two never work on the same things. */
#pragma once

#include "base/error.h"

#define PRIVSEP_PAYLOAD_MAX_BYTES 4096

struct privsep_message {
    const void *request;
    size_t request_size;
    void *reply; /* in the helper, zeroed at first */
    size_t reply_size;
    int fd; /* -1, or what the helper hands over; it passes to whoever gets the message */
};

/* The service's side (library space_privsep). */

struct privsep;

/* Starts `lanes` copies of the helper of that name, which lies beside the running program, so that
 * as many requests can be served at once. Call it as root, before the loop. Blocks until the lock
 * at lock_path is free. */
int privsep_start(const char *program, size_t lanes, const char *lock_path, struct privsep **ret,
                  struct error *err);
/* Waits for the helpers to exit. Accepts NULL. */
void privsep_stop(struct privsep *privsep);

/* Yields until the helper has answered, even if canceled. A service cannot replace a helper, so
 * it exits if one has died, to be started again as a whole. */
int privsep_call(struct privsep *privsep, uint32_t type, struct privsep_message *message,
                 struct error *err);

/* The helper's side (library space_privsep_helper). */

struct privsep_handler {
    size_t request_size, reply_size;
    /* Must check every field: strings may lack their NUL. */
    int (*handle)(struct privsep_message *message, struct error *err);
};

/* A helper's whole main(): loads the settings of `program_mask`, runs `init` unless NULL, and
 * serves requests until the service has gone. `handlers` is indexed by type. */
int privsep_serve(const char *name, unsigned program_mask, int (*init)(struct error *err),
                  const struct privsep_handler *handlers, size_t count);
