/* Calls to the gateway about a VM's slot. They all yield. */
#pragma once

#include "base/buf.h"
#include "gateway.pb-c.h"

/* Whose a slot is, and what it may reach. */
struct binding {
    const char *sandbox_id;
    const Common__Network *network; /* NULL denies everything */
    ProtobufCBinaryData names;      /* from network_read_names(); may be empty */
};

int network_acquire_slot(const char *vm_id, uint32_t *ret_number, struct error *err);

/* Cannot be canceled: rules that were given up might arrive after the next. */
int network_bind(const char *vm_id, const struct binding *binding, struct error *err);

/* Appends the names that the guest has addresses for, packed. Outlasts a restart of the gateway. */
int network_read_names(const char *vm_id, struct buf *out, struct error *err);

/* NULL if the gateway does not answer. The caller owns the result. */
Gateway__Traffic *network_read_traffic(const char *vm_id);
