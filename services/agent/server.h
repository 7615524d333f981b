/* The control link's connections: one call on each. */
#pragma once

#include "base/error.h"

/* Serves a non-blocking listening socket until canceled, then ends every call. Yields. */
int server_run(int listen_fd, struct error *err);
