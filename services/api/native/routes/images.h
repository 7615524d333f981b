/* The handlers for blobs. */
#pragma once

#include "native/handlers.h"

int upload_blob(struct call *call, struct error *err);
int get_blob(struct call *call, struct error *err);
int renew_blob(struct call *call, struct error *err);
int delete_blob(struct call *call, struct error *err);
