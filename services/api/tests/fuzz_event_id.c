/* The input is a Last-Event-ID, then the records and gaps that a guest sends. */
#include "core/reader.h"
#include "native/event_id.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t word, seq;
    if (size < sizeof(word))
        return 0;
    memcpy(&word, data, sizeof(word));
    int64_t last = (int64_t)(word & INT64_MAX);
    uint8_t epoch = size % 2;
    struct event_ids ids, resumed;
    event_ids_start(&ids, last, epoch, &seq);

    for (size_t at = sizeof(word); at + sizeof(word) <= size; at += sizeof(word)) {
        memcpy(&word, data + at, sizeof(word));
        bool is_gap = word >> 63;
        uint64_t number = word % READER_SEQ_MAX + 1;
        int64_t id = is_gap ? event_ids_resync(&ids, number) : event_ids_output(&ids, number);
        if (id == SSE_NO_ID)
            continue;
        bool is_ours = event_ids_start(&resumed, id, epoch, &seq);
        assert(id > last && is_ours && seq == number - is_gap);
        last = id;
    }
    return 0;
}
