/* The messages of process.Process. Parsers fail with ERR_INVALID. Nothing here yields. */
#pragma once

#include "guest.pb-c.h"
#include "json/json.h"

/* Exactly one is set. */
struct selector {
    uint32_t pid;
    const char *tag; /* or "" */
};

struct terminal_size {
    uint32_t columns, rows;
};

/* Of the message's `process`. It points into the message. */
int process_parse_selector(const json_t *message, struct selector *ret, struct error *err);
/* Gives a command as core/tap.h takes it, without a user or a timeout. The caller owns it. */
int process_parse_start(const json_t *message, json_t **ret, struct error *err);
/* Of the message's `pty`, which it must have. */
int process_parse_size(const json_t *message, struct terminal_size *ret, struct error *err);
/* Appends the bytes of the message's `input`. */
int process_parse_input(const json_t *message, struct buf *out, bool *ret_is_pty,
                        struct error *err);
int process_parse_signal(const json_t *message, int *ret, struct error *err);

/* Both take the guest's word, and return a new object. */
json_t *process_info_json(const Guest__Process *process);
json_t *process_end_json(const Guest__Exit *exit);

/* How many bytes at the end may be the start of a UTF-8 character. */
size_t process_unfinished_bytes(const char *data, size_t length);
