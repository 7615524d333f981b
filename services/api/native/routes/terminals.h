/* The handlers for terminals and input. */
#pragma once

#include "native/handlers.h"
#include "native/outlet.h"

/* attach.c */
handler attach_session;

/* output.c */
/* Runs or rejoins the session's process on a WebSocket, with input. Fails only before `attached`,
 * and then may set *code for the `error`. */
__attribute__((weak)) int drive_process(struct outlet *outlet, const char *session_id, const char *token,
                  int64_t last_event_id, const char **code, struct error *err);
