/* Firecracker's API: JSON over HTTP/1.1 on a unix socket. */
#pragma once

#include "json/json.h"

struct firecracker_api {
    int fd; /* owned */
    int64_t deadline;
};

void firecracker_api_close(struct firecracker_api *api);

/* Makes a request that has no answer but success. It takes over `body`. Yields. */
int firecracker_api_call(const struct firecracker_api *api, const char *method, const char *path,
                         json_t *body, struct error *err);
