/* The life of a service: --help and --version, settings, logs, dropping privilege, seccomp, the
 * loop, gRPC, the metrics listener, and an orderly end on SIGTERM or SIGINT. */
#pragma once

#include "loop/loop.h"
#include "settings/settings.h"

struct service {
    const char *name;    /* "api" */
    const char *summary; /* one line for --help */
    unsigned settings;   /* FOR_API */

    /* Optional. Runs before the loop, with the privilege that the service was started with: the
     * place to start helpers and to open what its own user could not. */
    int (*prepare)(struct error *err);

    /* Runs as the first coroutine: as SPACE_USER, under seccomp, and unable to start programs.
     * It is canceled when the service is told to stop; it then frees everything and returns 0 or
     * ERR_CANCELED. */
    int (*run)(struct error *err);
};

/* A service's whole main(). */
int service_main(const struct service *service, int argc, char **argv);

/* Waits until the service is told to stop. For `run`. */
void service_wait(void);

/* For `prepare`: makes the directory, with any parents, gives it to the service's user with the
 * given mode, and returns a descriptor for it. */
int service_own_dir(const char *path, unsigned mode, struct error *err);
