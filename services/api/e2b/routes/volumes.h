/* The handlers that volumes.def names. */
#pragma once

#include "e2b/call.h"

#define E2B_VOLUME_STAT "name* path* type* size* mode* uid* gid* atime* mtime* ctime* target"

int e2b_create_volume(struct e2b_call *call, struct error *err);
int e2b_list_volumes(struct e2b_call *call, struct error *err);
int e2b_get_volume(struct e2b_call *call, struct error *err);
int e2b_delete_volume(struct e2b_call *call, struct error *err);
int e2b_read_volume_file(struct e2b_call *call, struct error *err);
int e2b_write_volume_file(struct e2b_call *call, struct error *err);
int e2b_list_volume_dir(struct e2b_call *call, struct error *err);
int e2b_make_volume_dir(struct e2b_call *call, struct error *err);
int e2b_stat_volume_path(struct e2b_call *call, struct error *err);
int e2b_change_volume_path(struct e2b_call *call, struct error *err);
int e2b_remove_volume_path(struct e2b_call *call, struct error *err);
