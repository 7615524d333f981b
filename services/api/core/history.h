/* What a sandbox has used, and what has happened to it. */
#pragma once

#include "core/core.h"

/* Gives the samples of the last hour that lie between two Unix times, oldest first, and their
 * number: the columns of usage_samples, `timestamp` and `unix_s`. If the sandbox runs and answers,
 * the last is of this second. It wakes nothing. */
int history_usage(const char *org_id, const char *sandbox_id, int64_t from_s, int64_t to_s,
                  PGresult **ret, struct error *err);

/* Gives the operations that have ended from a Unix time on, oldest first, and their number: `id`,
 * `verb`, `origin`, `state`, `error_message` and `timestamp`. They outlast the sandbox for a while.
 */
int history_operations(const char *org_id, const char *sandbox_id, int64_t from_ms, int64_t limit,
                       PGresult **ret, struct error *err);
