/* Calls to the agent in a guest (protos/guest.proto). They all yield, and fail with
 * ERR_UNAVAILABLE when the agent cannot be reached or stops answering. */
#pragma once

#include "guest.pb-c.h"
#include "vm.h"

/* Waits until the agent of a VM that is starting answers. With a hostname, it is then activated. */
int agent_wait(struct vm *vm, const char *hostname, int64_t deadline, struct error *err);

/* Gives the guest the time, entropy and its hostname, and thaws its workload. */
int agent_activate(struct vm *vm, const char *hostname, struct error *err);
/* The same, and the guest begins to mount the volumes. */
int agent_activate_mounting(struct vm *vm, const char *hostname, Guest__VolumeMounts *volumes,
                            struct error *err);
/* Like the first, but this and the freeze give up sooner. With an empty name the guest keeps its
 * own. */
int agent_thaw(struct vm *vm, const char *hostname, struct error *err);
int agent_freeze(struct vm *vm, struct error *err);
/* Has the guest write out what it has cached. The workload may be left frozen. */
int agent_flush(struct vm *vm, struct error *err);
int agent_set_defaults(struct vm *vm, Guest__Defaults *defaults, struct error *err);
/* Freezes the workload, and has the guest write out what it has cached for its volumes. */
int agent_sync_volumes(struct vm *vm, bool is_last, struct error *err);
int agent_warm(struct vm *vm, bool thorough, struct error *err);
/* Whether a warm VM still answers. It keeps its spare connections. */
int agent_check_warm(struct vm *vm, struct error *err);

int agent_signal(struct vm *vm, Guest__Signal *signal, struct error *err);
/* The caller owns *ret, and finds the list in it. */
int agent_list_processes(struct vm *vm, Guest__ListProcesses *list, Guest__Reply **ret,
                         struct error *err);
/* The caller owns *ret, and finds the usage in it. */
int agent_read_usage(struct vm *vm, Guest__Reply **ret, struct error *err);

/* Opens the link and sends the request; the rest is up to the caller, who must close the link even
 * after a failure. */
int agent_connect(struct vm *vm, struct vm_link *link, const Guest__Request *request,
                  struct error *err);

/* Passes each event to `deliver`, up to the process's exit or the first failure. */
int agent_attach(struct vm *vm, Guest__Attach *attach,
                 int (*deliver)(const Guest__ProcessEvent *event, void *arg, struct error *err),
                 void *arg, struct error *err);
