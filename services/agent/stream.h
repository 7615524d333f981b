/* Sends a process's events to one reader. */
#pragma once

#include "process.h"

/* Sends `started`, the output after after_seq, and `exited`. Fails only if the connection does, or
 * when canceled. With an fd of -1 the events go nowhere. Yields. */
int stream_process(int fd, struct process *process, uint64_t after_seq, struct error *err);
