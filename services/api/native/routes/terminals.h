/* The handlers for terminals and input. */
#pragma once

#include "core/reader.h"
#include "native/handlers.h"
#include "native/outlet.h"

/* attach.c */
handler attach_session;

/* sessions.c */
handler create_terminal_session;

/* stdin.c */
handler write_stdin;

/* processes.c */
/* {oom_killed, out_of_processes, disk_full} */
json_t *render_exit_causes(const Guest__Exit *exit);

/* output.c */
/* reader_open() for a session of this kind. It also sets call->sandbox_id. */
int open_reader(struct call *call, enum session_kind kind, const char *session_id,
                const char *token, struct reader **ret, struct error *err);
/* Runs or rejoins the path's session's process on a WebSocket, with input. `writer` is the client's
 * name for itself, or NULL. Fails only before `attached`. */
int drive_process(struct outlet *outlet, const char *token, const char *writer,
                  int64_t last_event_id, struct error *err);
