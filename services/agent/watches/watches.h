/* The calls of protos/guest_watches.proto. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Sends its own replies. A failure is sent by the caller, as a last Reply. Yields. */
int watches_answer(int fd, const Guest__WatchCall *call, struct error *err);
