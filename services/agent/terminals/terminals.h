/* The calls of protos/guest_terminals.proto. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Sends its own replies. A failure is sent by the caller, as a last Reply. Yields. */
int terminals_answer(int fd, const Guest__TerminalCall *call, struct error *err);
