/* Watches that outlast their connection, and keep their events until the host asks. They are in the
 * agent's memory, so they travel with snapshots and forks. Each call sends its answer. Yields. */
#pragma once

#include "watches/view.h"

/* Takes the view's root. Fails with ERR_LIMIT, and as tree_open() does. */
int kept_open(int fd, const char *id, struct view *view, bool recursive, struct error *err);
/* The answer has every change that was made before the call, or says that some were lost. */
int kept_drain(int fd, const char *id, struct error *err);
int kept_forget(int fd, const char *id, struct error *err);

/* Ends them all, whose coroutines would outlive the server. */
void kept_stop(void);
