/* What the node tells of itself and its sandboxes. Nothing here yields. */
#pragma once

#include "sandbox.h"

/* It borrows from the sandbox: pack it before yielding. */
Node__Sandbox status_of_sandbox(const struct sandbox *sandbox);

/* The caller owns these (AUTO_MESSAGE). */
Node__Status *status_describe(void);
Node__SandboxList *status_list(void);
