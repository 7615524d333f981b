/* The calls of protos/guest_files.proto. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Sends its own replies. A failure is sent by the caller, as a last Reply. Yields. */
int files_answer(int fd, const Guest__FileCall *call, struct error *err);
