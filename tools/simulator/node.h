/* A node that speaks the real protocols and runs nothing. It keeps count of its sandboxes, memory
 * and pools as a real one does. A warm VM that is claimed is replaced by the next heartbeat. */
#pragma once

#include "rpc/rpc.h"
#include "json/json.h"

/* `spec` must outlive it, and has:
 *
 * - "id", "name", "address", "runtime", "cpu_model" and "memory_mib";
 * - "image", the digest of its `seed`;
 * - "sandboxes", {id: its memory in MiB}, those that it starts with. It is kept up to date;
 * - optionally "create_ms", how long a create takes, and "disk_full", to refuse every create;
 * - optionally "delays_creates": each fails as if cut off, and arrives after the next Discard. */
int node_start(json_t *spec, struct rpc_channel *scheduler, struct error *err);
/* Stops them all. */
void nodes_stop(void);
