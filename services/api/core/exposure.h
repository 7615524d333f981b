/* A sandbox's list of ports. Sessions and preview links reach any port that is not closed; closing
 * one also ends its connections. An exposure is described as the native contract has it. */
#pragma once

#include "core/core.h"

#define EXPOSURES_OPEN_MAX 128
#define REASON_PORT_CLOSED "port_closed"

struct exposure_spec {
    int port;
    const char *protocol, *visibility; /* both NULL to close it */
};

/* Fails with ERR_LIMIT above EXPOSURES_OPEN_MAX. */
int exposure_set(const char *org_id, const char *sandbox_id, const struct exposure_spec *spec,
                 const struct idempotency *idempotency, json_t **ret, struct error *err);
/* An array, by port. */
int exposure_list(const char *org_id, const char *sandbox_id, json_t **ret, struct error *err);

/* Fills in the error for a port that is closed. Does not yield. */
int exposure_closed(struct error *err, int port);
