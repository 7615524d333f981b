/* The service of protos/cluster.proto. */
#pragma once

#include "base/error.h"

/* Serves until canceled. */
int registry_run(struct error *err);
