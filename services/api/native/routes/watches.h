/* The handlers for file watches and change tracking. */
#pragma once

#include "native/handlers.h"

int create_file_watch_session(struct call *call, struct error *err);
int enable_changes(struct call *call, struct error *err);
int disable_changes(struct call *call, struct error *err);
int list_modified(struct call *call, struct error *err);
