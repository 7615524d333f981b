/* One file call, on its thread and as its user. All of it blocks, and none of it may use the loop.
 */
#pragma once

#include "account.h"

#include "files/ledger.h"
#include "files/wire.h"

#include <sys/stat.h>

#define TREE_DEPTH_LIMIT 256

struct job {
    Guest__FileCall *call;
    struct account account;
    struct roster *roster; /* for a call that is detailed, else NULL */
    bool is_confined;      /* to a root of its own */
    struct wire wire;
    struct tally tally; /* a write skips the entries that it counts at the start */
};

/* Carries out the call, and sends all but its last reply. */
int job_run(struct job *job, struct error *err);
/* Frees what it holds. */
void job_free(struct job *job);

/* The verbs that have files of their own. `path` is the call's, made absolute. */
int job_describe(struct job *job, const char *path, bool follows, struct error *err);
int job_list(struct job *job, const char *path, struct error *err);
int job_read(struct job *job, const char *path, struct error *err);
int job_pack(struct job *job, const char *path, struct error *err);
int job_write(struct job *job, struct error *err);
int job_unpack(struct job *job, const char *path, struct error *err);
