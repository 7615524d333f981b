/* From an order to a disk. */
#pragma once

#include "unpack/work.h"

/* Fills in the report's `config` and `file_count`. */
int unpack_run(struct work *work, int disk_fd, struct report *report, struct error *err);
