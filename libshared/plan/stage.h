/* Follows the steps of one stage of a plan: keeps its settings, and turns each step that changes
 * files into an *action* for the guest (services/agent/step/action.h). An action holds all that the
 * step depends on, apart from the disk and the files that it is sent. Nothing here yields. */
#pragma once

#include "base/error.h"
#include "json/json.h"

#define STAGE_DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define STAGE_VARIABLES_MAX 256
#define STAGE_SETTINGS_MAX_BYTES KIB(128)

struct stage {
    char escape;
    /* As a release has it. Any of: "env", "workdir", "user", "start", "ready"; and, with no effect
     * on sandboxes, "shell", "cmd", "entrypoint", "labels", "exposed_ports", "volumes",
     * "stop_signal" and "healthcheck". */
    json_t *config;
    json_t *arguments;
    json_t *directories; /* of WORKDIRs, which wait for the next action so as to need no VM each */
    bool has_own_cmd;
    bool follows_user; /* the plan has a "default_user" */
};

/* Copies the settings of its origin, and the arguments if that is a stage. Both may be NULL. */
struct stage stage_begin(const json_t *plan, const json_t *config, const json_t *arguments);
/* Accepts a zeroed one. */
void stage_free(struct stage *stage);

/* Sets *ret to the step's action, which the caller owns, or to NULL if it changes only settings. */
int stage_apply(struct stage *stage, const json_t *step, json_t **ret, struct error *err);
/* After the last step: an action for the directories that still wait, or NULL. */
json_t *stage_finish(struct stage *stage);
