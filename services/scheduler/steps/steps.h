/* What each transition does. Every call yields. */
#pragma once

#include "node.pb-c.h"
#include "operation.h"
#include "state_machine.h"

/* How long a step that fails is tried again. */
enum patience {
    PATIENCE_LIMITED,    /* while a peer is away, up to SPACE_OPERATION_TIMEOUT_S */
    PATIENCE_WHILE_AWAY, /* while a peer is away */
    PATIENCE_ENDLESS,
};

struct step {
    /* The work outside PostgreSQL, which can be repeated. May be NULL. */
    int (*run)(struct operation *operation, struct error *err);
    /* Writes what `run` has done, in the transaction that ends the step. May be NULL. */
    int (*record)(struct db *transaction, const struct operation *operation, struct error *err);
    enum patience patience;
    bool changes_vm;
    bool captures; /* under the operation's id */
};

const struct step *step_of(enum step_kind kind);

/* Calls the sandbox's node, as rpc_call() does. One that is lost has no VM: that is ERR_CONFLICT,
 * with the reason "sandbox_not_running". */
int step_call(const struct operation *operation, const char *method, const void *request, void *ret,
              struct error *err);
/* The same for a method that takes a ChangeRequest, or Delete. Inspect, Discard and Delete succeed
 * on a node that is lost; the last two also for a sandbox at rest whose node is away. */
int step_call_node(const char *method, const struct operation *operation, void *ret,
                   struct error *err);
/* Makes it the sandbox's node, whether or not that takes work. The node before must have no VM of
 * it. Accepts NULL. */
int step_set_node(struct operation *operation, const char *node_id, struct error *err);

/* vm.c */
extern const struct step step_launch, step_boot, step_delete, step_pause, step_resume;
/* Gives the sandbox a VM on the node that it has. */
int vm_launch_here(struct operation *operation, struct error *err);

/* saved.c */
extern const struct step step_suspend, step_stop, step_kill, step_keep_disk, step_upload;
/* Chooses a capture of the sandbox as it is now: a new one, or the one that it rests in. */
int saved_take(struct operation *operation, struct error *err);
/* Makes the chosen capture the operation's, and inserts its row if it is new. */
int saved_record(struct db *transaction, const struct operation *operation, struct error *err);
/* Makes the chosen capture the one that the sandbox rests in. */
int saved_make_current(struct db *transaction, const struct operation *operation, bool undoes_past,
                       struct error *err);
/* Has whatever the operation may have captured purged: at once if `settled`, and else when no
 * call to the node can be under way any more. */
int saved_abandon(struct db *transaction, const struct operation *operation, bool settled,
                  struct error *err);
/* Has the store of the sandbox's node fetch a capture that it lacks, showing the progress. If that
 * node is away, another's does. */
int saved_fetch(const struct operation *operation, const char *capture_id, struct error *err);

/* snapshot.c */
extern const struct step step_snapshot, step_rewind, step_schedule;
/* For any operation that has not succeeded: fails the snapshot that it was to take, if any. */
int snapshot_undo(struct db *transaction, const struct operation *operation,
                  const struct error *cause, struct error *err);

/* fork.c */
extern const struct step step_fork, step_children;
/* For any operation that has not succeeded: deletes its children, if it has any. */
int fork_undo(struct db *transaction, const struct operation *operation, struct error *err);
/* After a commit, has the operations of its children run. Does not yield. */
void fork_announce(const struct operation *operation);

/* mounts.c */
extern const struct step step_save_volumes;

/* move.c */
extern const struct step step_depart, step_arrive, step_abandon;

/* update.c */
extern const struct step step_update;
