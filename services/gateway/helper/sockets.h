/* The sockets through which the gateway serves a slot. */
#pragma once

#include "requests.h"

#include "base/error.h"

/* The firewall diverts the guest's packets to this port, and knows the sockets by this mark, which
 * only root can change. Slots outlive upgrades, so both stay as they are. */
#define SOCKETS_PORT 1
#define SOCKETS_MARK 1

/* Returns a socket in the current network namespace. */
int sockets_open(enum slot_socket kind, struct error *err);
