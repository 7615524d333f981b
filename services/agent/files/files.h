/* The calls of protos/guest_files.proto. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Until this is called every call is refused, so that a fuzzer of the agent's requests cannot reach
 * the files of the machine that it runs on. */
void files_enable(void);
/* Makes that directory the root, and every user's home, for all later calls. Call it once. */
void files_confine(const char *root);

/* Sends its own replies. A failure is sent by the caller, as a last Reply. Yields. */
int files_answer(int fd, const Guest__FileCall *call, struct error *err);
