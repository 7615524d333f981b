/* An action of a build as it runs in a guest, by spaceport-step (services/agent/step/action.h).
 * What it prints goes into the build's log. The bytes of its input are passed on unread. Every call
 * yields, without a time limit of its own. */
#pragma once

#include "build.h"

struct task;

/* Appends the next bytes and returns their count, or 0 at the end. */
typedef int task_input(void *arg, struct buf *out, struct error *err);

/* Runs an action to its end. `input` may be NULL. Any exit code but 0 is ERR_PRECONDITION with the
 * reason "step_failed", and a lost connection ERR_UNAVAILABLE. */
int task_run(struct build *build, const struct workshop *workshop, const json_t *action,
             task_input *input, void *arg, struct error *err);

/* Starts an action whose standard output is the input of another: task_read() is a task_input. */
int task_start(struct build *build, const struct workshop *workshop, const json_t *action,
               struct task **ret, struct error *err);
int task_read(void *task, struct buf *out, struct error *err);
/* Sets *task to NULL, and accepts that. */
void task_stop(struct task **task);
