/* A node that speaks the real protocols and runs nothing. It keeps count of its sandboxes, memory
 * and pools as a real one does. A warm VM that is claimed is replaced by the next heartbeat. */
#pragma once

#include "rpc/rpc.h"
#include "json/json.h"

/* `spec` must outlive it, and has:
 *
 *   "id", "name", "address", "image" (the digest of its `seed`), "runtime", "cpu_model",
 * "memory_mib" "sandboxes"   {id: its memory in MiB}, those that it starts with; it is kept up to
 * date "create_ms"   how long a create takes (optional) "disk_full"   true to refuse every create
 * (optional) */
int node_start(json_t *spec, struct rpc_channel *scheduler, struct error *err);
/* Stops them all. */
void nodes_stop(void);
