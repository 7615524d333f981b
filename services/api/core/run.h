/* A sandbox's runs: their deadlines, and how long it may rest after one. See track_runs() in SQL.
 * The calls ignore a sandbox that is missing. */
#pragma once

#include "core/core.h"

/* Sets the deadline of this run, or else the length of the next. With `only_later` no deadline
 * comes nearer, and a sandbox that has none gets none. */
int run_move_deadline(const char *org_id, const char *sandbox_id, int64_t timeout_s,
                      bool only_later, struct error *err);
/* 0 for no limit. A sandbox that is at rest starts that afresh. */
int run_limit_rest(const char *org_id, const char *sandbox_id, int64_t limit_s, struct error *err);
/* Notes that its agent does not answer, until its next run starts. */
int run_note_silence(const char *org_id, const char *sandbox_id, struct error *err);
