#include "proxy/journal_file.h"

#include <string.h>

void journal_file_encode(const Broker__UseReport *report, struct buf *out)
{
    size_t length = broker__use_report__get_packed_size(report);
    uint8_t *record = (uint8_t *)buf_reserve(out, 2 + length);
    record[0] = (uint8_t)length;
    record[1] = (uint8_t)(length >> 8);
    buf_commit(out, 2 + broker__use_report__pack(report, record + 2));
}

bool journal_file_parse(const uint8_t *data, size_t size, struct journal_file *file)
{
    size_t at = MIN(size, strlen(JOURNAL_MAGIC));
    if (at > 0 && memcmp(data, JOURNAL_MAGIC, at) != 0)
        return false;
    while (size - at >= 2) {
        size_t length = data[at] | (size_t)data[at + 1] << 8;
        at += 2;
        if (length > size - at)
            break;
        if (length == 0 || file->count == JOURNAL_FILE_RECORDS)
            return false;
        Broker__UseReport *report = broker__use_report__unpack(NULL, length, data + at);
        if (!report)
            return false;
        file->reports[file->count++] = report;
        at += length;
    }
    return true;
}

void journal_file_free(struct journal_file *file)
{
    while (file->count > 0)
        broker__use_report__free_unpacked(file->reports[--file->count], NULL);
}
