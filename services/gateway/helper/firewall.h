/* A slot's nftables rules. */
#pragma once

#include "base/error.h"

/* Installs them in the current network namespace, in one transaction. */
int firewall_install(bool replace, struct error *err);
/* False in a slot that release 0.1 made, whose rules refuse everything. */
bool firewall_is_current(void);
