/* One file of the journal of uses: JOURNAL_MAGIC, then records. A record is a length, in two bytes
 * with the low one first, and a UseReport (protos/broker.proto). It never holds a secret. */
#pragma once

#include "base/buf.h"
#include "broker.pb-c.h"

#define JOURNAL_MAGIC "spaceport-uses 1\n"
#define JOURNAL_FILE_RECORDS 1000

struct journal_file {
    Broker__UseReport *reports[JOURNAL_FILE_RECORDS];
    size_t count;
};

void journal_file_encode(const Broker__UseReport *report, struct buf *out);
/* Fills an empty *file. A record that is cut short is left out, since its request never left.
 * Returns false, with the records up to there, at damage or another version. */
bool journal_file_parse(const uint8_t *data, size_t size, struct journal_file *file);
void journal_file_free(struct journal_file *file);
