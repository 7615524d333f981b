/* A process's output: numbered records in a bounded buffer, and the readers that follow it.
 *
 *     dropped | history: for readers that lag or resume | lead: not read yet |
 *             first_seq                              the pace              next_seq
 *
 * The pace is the position of the fastest reader. One that has left still counts for a grace
 * period, so that it can come back to no gap. Records beyond the pace are never dropped; the writer
 * is to wait instead. With no pace, any record may go and the writer never waits.
 *
 * This is a plain data structure: it does no I/O, and is told the time. */
#pragma once

#include "base/mem.h"

#include <sys/queue.h>

#define OUTPUT_LOG_MAX_BYTES MIB(8)
#define OUTPUT_LEAD_BYTES MIB(1)
#define OUTPUT_GRACE_MS 10000
/* What a record costs beyond its data. All sizes here include it. */
#define OUTPUT_RECORD_OVERHEAD_BYTES 64

struct output_record {
    uint64_t seq;
    uint64_t offset; /* the cost of all earlier records */
    uint32_t length;
    bool is_stderr;
    uint8_t data[];
};

struct output_reader {
    LIST_ENTRY(output_reader) link;
    uint64_t next_seq;
    bool lost; /* it asked for a position beyond the end */
};

/* Only this module touches the fields. */
struct output_log {
    struct output_record **ring; /* a record is at its seq modulo the capacity */
    size_t capacity;
    uint64_t first_seq, next_seq;
    uint64_t end_offset;
    LIST_HEAD(, output_reader) readers;
    uint64_t departed_next_seq;
    int64_t grace_end_ms;
};

void output_log_init(struct output_log *log);
/* It must have no readers. */
void output_log_free(struct output_log *log);

size_t output_log_size(const struct output_log *log);
/* The number of the record to come. */
uint64_t output_log_end(const struct output_log *log);
bool output_log_has_readers(const struct output_log *log);
/* When the last reader to leave stops counting; in the past if none does. */
int64_t output_log_grace_end(const struct output_log *log);

/* Whether the writer is less than lead_bytes ahead of the pace. */
bool output_log_has_room(const struct output_log *log, size_t lead_bytes, int64_t now_ms);
/* Adds a record, room or not, then drops history down to OUTPUT_LOG_MAX_BYTES. */
void output_log_append(struct output_log *log, bool is_stderr, const void *data, size_t length,
                       int64_t now_ms);
/* Whether there is history to drop. */
bool output_log_can_drop(const struct output_log *log, int64_t now_ms);
/* Drops history, oldest first, until the log has at most max_bytes or no history. */
void output_log_trim(struct output_log *log, size_t max_bytes, int64_t now_ms);

void output_log_join(struct output_log *log, struct output_reader *reader, uint64_t after_seq);
void output_log_leave(struct output_log *log, struct output_reader *reader, int64_t now_ms);

/* If the reader's position is not in the log, moves it to the oldest record and returns true. */
bool output_log_skip_gap(const struct output_log *log, struct output_reader *reader);
/* After output_log_skip_gap(): the reader's next record, valid until the log changes, or NULL. */
const struct output_record *output_log_read(const struct output_log *log,
                                            struct output_reader *reader);
