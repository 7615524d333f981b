#include "output_log.h"

#include <assert.h>
#include <string.h>

#define RING_MIN_CAPACITY 8
#define NO_PACE 0

void output_log_init(struct output_log *log)
{
    *log = (struct output_log){.first_seq = 1, .next_seq = 1, .grace_end_ms = INT64_MIN};
}

static struct output_record *record_at(const struct output_log *log, uint64_t seq)
{
    assert(seq >= log->first_seq && seq < log->next_seq);
    return log->ring[seq & (log->capacity - 1)];
}

void output_log_free(struct output_log *log)
{
    assert(!output_log_has_readers(log));
    for (; log->first_seq < log->next_seq; log->first_seq++)
        free(record_at(log, log->first_seq));
    free(take(&log->ring));
    log->capacity = 0;
}

static void resize_ring(struct output_log *log, size_t capacity)
{
    struct output_record **ring = xcalloc(capacity, sizeof(struct output_record *));
    for (uint64_t seq = log->first_seq; seq < log->next_seq; seq++)
        ring[seq & (capacity - 1)] = record_at(log, seq);
    free(log->ring);
    log->ring = ring;
    log->capacity = capacity;
}

static size_t size_from(const struct output_log *log, uint64_t seq)
{
    return seq == log->next_seq ? 0 : log->end_offset - record_at(log, seq)->offset;
}

size_t output_log_size(const struct output_log *log)
{
    return size_from(log, log->first_seq);
}

uint64_t output_log_end(const struct output_log *log)
{
    return log->next_seq;
}

bool output_log_has_readers(const struct output_log *log)
{
    return !LIST_EMPTY(&log->readers);
}

int64_t output_log_grace_end(const struct output_log *log)
{
    return log->grace_end_ms;
}

/* The first record that the fastest reader has yet to get. */
static uint64_t pace(const struct output_log *log, int64_t now_ms)
{
    uint64_t seq = now_ms < log->grace_end_ms ? log->departed_next_seq : NO_PACE;
    const struct output_reader *reader;
    LIST_FOREACH(reader, &log->readers, link)
        seq = MAX(seq, reader->next_seq);
    return seq == NO_PACE ? NO_PACE : MAX(seq, log->first_seq);
}

bool output_log_has_room(const struct output_log *log, size_t lead_bytes, int64_t now_ms)
{
    uint64_t seq = pace(log, now_ms);
    return seq == NO_PACE || size_from(log, seq) < lead_bytes;
}

bool output_log_can_drop(const struct output_log *log, int64_t now_ms)
{
    return log->first_seq < log->next_seq && pace(log, now_ms) != log->first_seq;
}

void output_log_trim(struct output_log *log, size_t max_bytes, int64_t now_ms)
{
    while (output_log_size(log) > max_bytes && output_log_can_drop(log, now_ms)) {
        free(record_at(log, log->first_seq));
        log->first_seq++;
    }
    if (log->capacity > RING_MIN_CAPACITY && log->next_seq - log->first_seq < log->capacity / 4)
        resize_ring(log, log->capacity / 2);
}

void output_log_append(struct output_log *log, bool is_stderr, const void *data, size_t length,
                       int64_t now_ms)
{
    if (log->next_seq - log->first_seq == log->capacity)
        resize_ring(log, MAX(2 * log->capacity, RING_MIN_CAPACITY));

    struct output_record *record = xmalloc(sizeof(*record) + length);
    record->seq = log->next_seq++;
    record->offset = log->end_offset;
    record->length = (uint32_t)length;
    record->is_stderr = is_stderr;
    memcpy(record->data, data, length);
    log->ring[record->seq & (log->capacity - 1)] = record;
    log->end_offset += length + OUTPUT_RECORD_OVERHEAD_BYTES;
    output_log_trim(log, OUTPUT_LOG_MAX_BYTES, now_ms);
}

void output_log_join(struct output_log *log, struct output_reader *reader, uint64_t after_seq)
{
    reader->lost = after_seq >= log->next_seq;
    reader->next_seq = reader->lost ? log->first_seq : after_seq + 1;
    LIST_INSERT_HEAD(&log->readers, reader, link);
}

void output_log_leave(struct output_log *log, struct output_reader *reader, int64_t now_ms)
{
    LIST_REMOVE(reader, link);
    if (now_ms >= log->grace_end_ms || reader->next_seq > log->departed_next_seq)
        log->departed_next_seq = reader->next_seq;
    log->grace_end_ms = now_ms + OUTPUT_GRACE_MS;
}

bool output_log_skip_gap(const struct output_log *log, struct output_reader *reader)
{
    if (!reader->lost && reader->next_seq >= log->first_seq)
        return false;
    reader->lost = false;
    reader->next_seq = log->first_seq;
    return true;
}

const struct output_record *output_log_read(const struct output_log *log,
                                            struct output_reader *reader)
{
    return reader->next_seq == log->next_seq ? NULL : record_at(log, reader->next_seq++);
}
