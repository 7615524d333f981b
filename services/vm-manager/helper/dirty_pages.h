/* For a VMM that cannot write its guest's memory out by itself. */
#pragma once

#include "base/error.h"
#include "helper/protocol.h"

/* Copies into the VM's working memory file every page that the paused guest has written since its
 * restore. The bytes are only copied, never looked at. A VM that was booted has none. */
int dirty_pages_save(const struct helper_vm *vm, struct error *err);
