/* What the handlers of process.Process share. */
#pragma once

#include "core/tail.h"
#include "e2b/call.h"

#define PROCESS_ID_SIZE 129

struct found_process {
    char id[PROCESS_ID_SIZE];
    uint64_t last_seq; /* of its output so far; 0 from an old agent */
};

/* The running process that the message selects. Fails with ERR_NOT_FOUND. */
int envd_find_process(const struct e2b_call *call, const json_t *message, struct found_process *ret,
                      struct error *err);
/* tail_open() in the call's sandbox, for a route that has ENVD_TAIL_SQL or ENVD_START_SQL. */
int envd_open_tail(const struct e2b_call *call, struct tap_request request, struct tail **ret,
                   struct error *err);
