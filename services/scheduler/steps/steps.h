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

/* Calls a method of the node that takes a ChangeRequest; `ret` is as in rpc_call(). */
int step_call_node(const char *method, const char *sandbox_id, uint64_t generation, void *ret,
                   struct error *err);
/* Ends whatever the node has of the sandbox, for good. */
int step_delete_on_node(const char *sandbox_id, uint64_t generation, struct error *err);

/* vm.c */
extern const struct step step_launch, step_boot, step_delete, step_pause, step_resume;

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
/* Has the store fetch a capture that it lacks, showing the progress. */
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

/* update.c */
extern const struct step step_update;
