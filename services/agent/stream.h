/* Sends a process's events to one reader. These fail only if the connection does, or when canceled.
 * They yield. */
#pragma once

#include "process.h"

struct writer;

/* Sends `started`, the output after after_seq, and `exited`. With an fd of -1 the events go
 * nowhere. */
int stream_process(int fd, struct process *process, uint64_t after_seq, struct error *err);
/* The same with a writer's receipts among them. It stops the writer. */
int stream_process_to(int fd, struct process *process, uint64_t after_seq, struct writer *writer,
                      struct error *err);
/* Sends `started`, then only the receipts, for which `news` is woken. It stops the writer. */
int stream_receipts(int fd, const struct process *process, struct writer *writer,
                    struct waitq *news, struct error *err);
