/* Network slots, as the gateway has pinned them. */
#pragma once

#include "base/error.h"

/* Moves this process into the slot for good: for a child that is to become a VMM. */
int slot_enter(uint32_t slot, struct error *err);

/* Returns a non-blocking TCP socket that lives in the slot. */
int slot_socket(uint32_t slot, struct error *err);
