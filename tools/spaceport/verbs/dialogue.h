/* Following a remote process by WebSocket, with our input or terminal. */
#pragma once

#include "verbs/follow.h"

struct dialogue_options {
    bool sends_input;
    bool may_detach; /* by an escape, which leaves the process running */
};

/* As follow(). If the process and our standard input both have a terminal, ours is raw meanwhile,
 * and is put back as it was. With FOLLOW_OWN, leaving then hangs the process up. */
int dialogue_run(struct client *client, const char *sandbox_id, const char *process_id,
                 const json_t *attach, enum follow_mode mode, struct dialogue_options options,
                 struct error *err);
