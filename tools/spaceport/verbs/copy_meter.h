/* The progress of a copy: one line on stderr, if that is a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zeroed shows nothing. */
struct meter {
    bool is_shown, is_drawn;
    int64_t start_ms, next_ms;
    uint64_t done_bytes, files;
    uint64_t total_bytes; /* 0 if it is not known */
};

struct meter meter_start(bool wanted);
void meter_add(struct meter *meter, uint64_t bytes);
/* Says that something which is no file, directory or link is left out. */
void meter_skip(struct meter *meter, const char *path);
/* Erases the line, and sums up a copy that succeeded. */
void meter_finish(struct meter *meter, bool succeeded);
