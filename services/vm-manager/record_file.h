/* The files that hold records.
 *
 * A write is in the page cache when it returns, which is enough for any crash that the VM itself
 * survives, and reaches the disk just afterwards. A power cut in between can leave the file empty,
 * so each version that has been synced gets a second name, to fall back on. */
#pragma once

#include "base/fs.h"
#include "record.h"

/* Gives the names in the records' directory, which the caller frees. */
int record_files_open(int state_fd, struct fs_names *ret, struct error *err);
/* Syncs what is outstanding. Yields. */
void record_files_close(void);

/* None of these yields. */

/* Fails as record_parse() does, or with ERR_NOT_FOUND if no version ever reached the disk. */
int record_file_read(const char *id, struct record *ret, struct error *err);
/* How long ago the record was written; 0 if that cannot be told. */
int64_t record_file_age_ms(const char *id);
int record_file_write(const char *id, const struct record *record, struct error *err);
void record_file_remove(const char *id);
