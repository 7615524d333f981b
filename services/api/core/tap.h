/* One connection to a process in a guest: its events and, if there is input, a coroutine that sends
 * that. Everything yields. */
#pragma once

#include "core/core.h"
#include "core/input.h"

struct tap_request {
    const char *org_id, *sandbox_id, *node_address, *process_id;
    json_t *command, *sandbox_env; /* as they are stored; NULL starts nothing */
    bool has_own_console;          /* the command's stdin or terminal is for later writers */
    uint64_t after_seq;
    struct input *input; /* or NULL; it must outlive the tap */
    bool is_rewound;     /* since the input's last connection */
};

struct tap;

/* A failure may also show at the first tap_read(). */
int tap_open(const struct tap_request *request, struct tap **ret, struct error *err);
/* Accepts NULL. */
void tap_close(struct tap *tap);

/* Waits for `started`, which must be the first event, and is valid until the next call. */
int tap_await_start(struct tap *tap, const Guest__Started **ret, struct error *err);
/* Whether another tap may fare better once the sandbox runs again. Does not yield. */
bool tap_is_worth_retrying(const struct error *err);

/* Returns 0 once the deadline has passed, or else 1: with an event, which is valid until the next
 * call, or with NULL when the input has had a receipt. An error is final. */
int tap_read(struct tap *tap, const Guest__ProcessEvent **ret, int64_t deadline, struct error *err);
