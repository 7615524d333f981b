/* What a guest that has been booted gets from its release. A restored one has it already. `release`
 * is NULL for an image of the store's own. Every call yields. */
#pragma once

#include "node.pb-c.h"
#include "vm.h"

#define STARTUP_FAILED "template_not_ready"

/* Gives the agent the default user, directory and variables. It comes before the activation. */
int startup_configure(struct vm *vm, const Node__Release *release, struct error *err);

/* Runs the start command, and returns once the ready command has succeeded. If either fails, that
 * is ERR_PRECONDITION with the reason STARTUP_FAILED. */
int startup_await(struct vm *vm, const Node__Release *release, struct error *err);

/* Only begins the start command. A failure is logged: a sandbox that has broken its own server must
 * still boot. */
void startup_begin(struct vm *vm, const Node__Release *release);
