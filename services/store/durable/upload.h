/* Making a snapshot durable. */
#pragma once

#include "durable/vault.h"

/* Sends what the object store lacks, so one that failed goes on where it stopped. Fails with
 * ERR_NOT_FOUND if the snapshot is in neither place. Blocks. */
int upload_run(const struct vault *vault, const char *id, struct error *err);
