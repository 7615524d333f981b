/* The commands that the agent has started, running and finished.
 *
 * A record can be evicted across any yield, unless the caller has joined its log as a reader. */
#pragma once

#include "child.h"
#include "output_log.h"
#include "terminals/console.h"

#include "loop/loop.h"

#define PROCESS_COUNT_MAX 128
#define PROCESS_ID_MAX_BYTES 128

enum process_state {
    PROCESS_STARTING, /* never seen outside this module */
    PROCESS_RUNNING,
    PROCESS_FINISHED /* its log is complete */
};

struct process {
    char *id;
    char **argv;
    size_t argc;
    char *cwd;
    char *user;
    char *tag, *note;
    struct child child;
    struct console *console;
    enum process_state state;
    Guest__Exit exit; /* once finished */
    struct output_log log;
    struct waitq news; /* woken when the log grows and when the process finishes */

    /* The rest is private. */
    TAILQ_ENTRY(process) link;
    size_t description_bytes;
    struct pump *pumps[2];
    struct waitq room;
    struct watch *watch;
    bool collected, timed_out;
    int wait_status;
};

/* How much memory all records together should get in a guest of this size. */
size_t process_budget_for(uint64_t memory_bytes);
void process_table_open(size_t budget_bytes);
/* Forgets every process, without ending any. There must be no callers left. Yields. */
void process_table_close(void);

/* Fails with ERR_NOT_FOUND. Yields while that process is starting. */
int process_find(const char *id, struct process **ret, struct error *err);

/* Finds the process, or starts it if the id is new. Fails as child_start() does, which leaves the
 * id new; with ERR_NOT_FOUND if its record was evicted; and with ERR_LIMIT. Yields. */
int process_start(const char *id, const Guest__Command *command, struct process **ret,
                  struct error *err);

/* Either of those, as the call asks. Also fails with ERR_INVALID for a malformed id. */
int process_attach(const Guest__Attach *call, struct process **ret, struct error *err);

/* Starts a process that has no id, is not listed, and does not wait for a thaw. Its record goes
 * when it has finished and has no readers. Yields. */
int process_start_unlisted(const Guest__Command *command, struct process **ret, struct error *err);

/* The running process with the lowest id above after_id, or NULL. */
const struct process *process_next_running(const char *after_id);

/* Call it when a reader has moved on, or has joined. */
void process_note_progress(struct process *process);
/* Takes a reader off the log. The record may be gone afterwards. */
void process_leave(struct process *process, struct output_reader *reader);

void process_signal(struct process *process, int signal);
/* Kills all that the command started, even if it has finished. */
void process_kill_tree(struct process *process);
