/* The states of a sandbox, and what each operation does in each of them. */
#pragma once

#include "base/error.h"

/* The work of a transition; see steps/steps.h. */
enum step_kind {
    STEP_NONE,
    STEP_LAUNCH,
    STEP_BOOT,
    STEP_DELETE,
    STEP_PAUSE,
    STEP_RESUME,
    STEP_SUSPEND,
    STEP_STOP,
    STEP_KILL,
    STEP_KEEP_DISK,
    STEP_SNAPSHOT,
    STEP_UPLOAD,
    STEP_REWIND,
    STEP_FORK,
    STEP_CHILDREN,
    STEP_UPDATE,
    STEP_SCHEDULE,
    STEP_SAVE_VOLUMES,
    STEP_DEPART,
    STEP_ARRIVE,
    STEP_ABANDON,
};

/* As `to`: suspended if the capture that the step chose has memory, and else stopped. */
#define STATE_SAVED "saved"

struct transition {
    /* Words separated by spaces. A `from` of "*" is any state that no earlier row names. */
    const char *verbs, *from;
    /* The state while the step runs. With NULL the state is left alone from start to end. */
    const char *during;
    const char *to; /* NULL for the state that it came from */
    enum step_kind step;
    /* The verb that the operation goes on with; if `then_if` is set, only when that argument is. */
    const char *then, *then_if;
};

/* Fails with ERR_CONFLICT if the verb does not apply in that state. */
int transition_find(const char *verb, const char *state, const struct transition **ret,
                    struct error *err);

/* The `during` column as JSON, {verb: {from: during}}, so that a claim can enter the state in the
 * same commit. The caller frees it. */
char *transitions_passing_states(void);

/* Whether a sandbox in this state has a VM. */
bool state_is_live(const char *state);
