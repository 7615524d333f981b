/* The agent's server on a unix socket, over fake_system.h. */
#pragma once

#include "base/mem.h"

#define RIG_BUDGET_BYTES MIB(12)

/* Runs `body` as a coroutine beside a new server, then takes it all down. */
void rig_run(void (*body)(void *arg), void *arg);
/* Returns a new connection to it. */
int rig_connect(void);
