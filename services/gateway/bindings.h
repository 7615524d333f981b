/* The slots that are being served. Each binding is kept beside its slot's note, as
 * "<number>.binding" and "<number>.names", so that a gateway that starts serves it again. */
#pragma once

#include "binding.h"
#include "slots.h"

/* Serves the held slots that were bound. One that cannot be served stays closed until it is bound
 * again. All three arguments are borrowed until bindings_stop(). Yields. */
void bindings_start(struct slots *slots, int notes_fd, const struct platform *platform);
/* Closes every flow, and keeps the files. No call may be in flight. Yields. */
void bindings_stop(void);

/* As Bind in protos/gateway.proto. After a failure the old rules stand. Yields. */
int bindings_bind(const Gateway__BindRequest *request, struct error *err);
/* Closes the VM's flows and releases its slot, if it has one. Yields. */
int bindings_release(const char *vm_id, struct error *err);

/* Gives NULL for a slot that is not bound, and fails with ERR_NOT_FOUND if the VM has none. Valid
 * until the caller yields. */
int bindings_find(const char *vm_id, const struct binding **ret, struct error *err);
