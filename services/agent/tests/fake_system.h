/* Stands in for the parts of the agent that change the machine, so that the rest can run on a host.
 * No process is ever made. A fake child is two real pipes, and goes by its program's name:
 *
 *     missing   fails to start
 *     stay      runs until it is signalled; the test writes its output
 *     others    write each argument, to stdout and stderr by turns, and exit with 0 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

size_t fake_start_count(void);
/* The non-blocking write end of a staying child's stdout. */
int fake_stdout(pid_t pid);
/* Children outlive the process table, as real ones do. Returns how many were still running. */
size_t fake_forget_children(void);
