/* A slot's two tap devices (guest/link.h). */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Makes both in the current network namespace: persistent, addressed and up. */
int links_create(uid_t owner, struct error *err);
/* Makes every destination local for packets from the data link, as tproxy needs. Can be repeated.
 */
int links_divert(struct error *err);
