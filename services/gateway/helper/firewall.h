/* A slot's nftables rules. */
#pragma once

#include "base/error.h"

/* Installs them in the current network namespace, in one transaction. */
int firewall_install(struct error *err);
