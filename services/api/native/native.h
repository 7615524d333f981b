/* The native dialect: handlers for http_server_start_with(), whose `arg` is a struct listener. */
#pragma once

#include "http/server.h"
#include "native/fault.h"

enum phase {
    PHASE_STARTING, /* the core is not ready: routes that need it answer 503 */
    PHASE_SERVING,
    PHASE_DRAINING,
};

struct listener {
    enum plane plane;
    const enum phase *phase;
};

void native_handle(struct http_exchange *exchange, void *arg);
void native_refuse(struct http_exchange *exchange, int status, const char *message, void *arg);
