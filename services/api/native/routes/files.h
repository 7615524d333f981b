/* The handlers for files. */
#pragma once

#include "native/handlers.h"

/* Room for the most data that these verbs take, as base64, and for the JSON around it. */
#define WRITE_BODY_MAX_BYTES MIB(23)
#define BATCH_BODY_MAX_BYTES MIB(6)

int stat_file(struct call *call, struct error *err);
int list_files(struct call *call, struct error *err);
int read_file(struct call *call, struct error *err);
int write_file(struct call *call, struct error *err);
int write_files(struct call *call, struct error *err);
int make_directory(struct call *call, struct error *err);
int remove_file(struct call *call, struct error *err);
int rename_file(struct call *call, struct error *err);

int download_file(struct call *call, struct error *err);
int upload_file(struct call *call, struct error *err);
int download_tar(struct call *call, struct error *err);
int upload_tar(struct call *call, struct error *err);
