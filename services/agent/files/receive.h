/* The steps of an upload. */
#pragma once

#include "files/draft.h"
#include "files/job.h"

/* Hands each entry to `place`, until the last step. */
int receive_entries(struct job *job,
                    int (*place)(struct job *job, Guest__FileEntry *entry, void *arg,
                                 struct error *err),
                    void *arg, struct error *err);

/* Writes a file's bytes to the draft, and commits it. */
int receive_file(struct job *job, struct draft *draft, struct error *err);
