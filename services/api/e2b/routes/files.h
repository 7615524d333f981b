/* The handlers that files.def names. */
#pragma once

#include "e2b/envd/connect.h"

int envd_download(struct e2b_call *call, struct error *err);
int envd_upload(struct e2b_call *call, struct error *err);
int envd_preflight(struct e2b_call *call, struct error *err);
int envd_stat(struct e2b_call *call, struct error *err);
int envd_make_dir(struct e2b_call *call, struct error *err);
int envd_move(struct e2b_call *call, struct error *err);
int envd_list_dir(struct e2b_call *call, struct error *err);
int envd_remove(struct e2b_call *call, struct error *err);
int envd_watch_dir(struct e2b_call *call, struct error *err);
int envd_create_watcher(struct e2b_call *call, struct error *err);
int envd_get_watcher_events(struct e2b_call *call, struct error *err);
int envd_remove_watcher(struct e2b_call *call, struct error *err);
