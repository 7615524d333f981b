/* The api's way to the store's service for images, protos/images.proto. */
#pragma once

#include "core/core.h"

/* Calls a unary method, with errors that a client may be shown. */
int images_call(const char *method, const void *request, void *ret, struct error *err);
/* After all calls have returned. */
void images_close(void);
