/* Processes, as a sandbox's agent reports them. What it reports is untrusted: its text may be any
 * bytes. Calls count as access, and fail as guest_call() does. */
#pragma once

#include "base/message.h"
#include "core/core.h"
#include "guest.pb-c.h"

/* A session's process is known to the agent by this prefix and the session's id. */
#define PROCESS_ID_PREFIX "proc_"
#define TERMINAL_ID_PREFIX "term_"

/* Does not yield. */
bool process_id_is_valid(const char *id);

/* The running ones, by id: at most range.limit, with `more` set if others follow. The caller owns
 * *ret (AUTO_MESSAGE). */
int process_list(const char *org_id, const char *sandbox_id, struct range range,
                 Guest__ProcessList **ret, struct error *err);
/* A list of exactly that one, running or finished. */
int process_get(const char *org_id, const char *sandbox_id, const char *id,
                Guest__ProcessList **ret, struct error *err);

/* Calls `visit` for each running one that has the pid and the tag; 0 and "" fit any. */
int process_each(const char *org_id, const char *sandbox_id, uint32_t pid, const char *tag,
                 void (*visit)(const Guest__Process *process, void *arg), void *arg,
                 struct error *err);

/* Signals the process's group. */
int process_signal(const char *org_id, const char *sandbox_id, const char *id, int signal,
                   struct error *err);
/* Kills the process and all that it started. */
int process_kill(const char *org_id, const char *sandbox_id, const char *id, struct error *err);
