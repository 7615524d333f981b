/* Answers a client's frames on /attach, once it is attached. */
#pragma once

#include "core/reader.h"
#include "native/outlet.h"

struct debt;

/* Zero it, then set the first three fields. */
struct hearing {
    struct outlet *outlet;
    struct reader *reader; /* both are NULL for a session without a process */
    struct input *input;

    bool client_closed; /* it has said `close` */
    /* Frames that are yet to be acknowledged, oldest first. */
    struct debt *debts;
    size_t debt_count;
};

/* Returns when the client has gone or said `close`, or when canceled. */
void listen_to_client(struct hearing *hearing);
/* Adds the acknowledgements that the input's receipts allow. Does not yield. */
void hearing_settle(struct hearing *hearing);
void hearing_free(struct hearing *hearing);
