/* A slot's two tap devices (guest/link.h). */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Makes both in the current network namespace: persistent, addressed and up. */
int links_create(uid_t owner, struct error *err);
