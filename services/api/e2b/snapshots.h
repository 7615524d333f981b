/* Snapshots as E2B's clients name them: by id, or by name[:tag]. Both calls fail with ERR_NOT_FOUND
 * if the text names none that the caller may see, and neither responds. */
#pragma once

#include "e2b/call.h"

int e2b_snapshot_find(struct e2b_call *call, const char *id_or_name, char ret_id[UUID_SIZE],
                      struct error *err);
int e2b_snapshot_delete(struct e2b_call *call, const char *id_or_name, struct error *err);
