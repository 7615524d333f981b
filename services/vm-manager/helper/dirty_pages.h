/* For a VMM that cannot write its guest's memory out by itself. */
#pragma once

#include "base/error.h"
#include "helper/protocol.h"

/* Copies into the VM's working memory file every page that the paused guest has written since its
 * start. Unless `full`, it may skip those that the file has. The bytes are only compared and
 * copied, never interpreted. */
int dirty_pages_save(const struct helper_vm *vm, bool full, struct error *err);
