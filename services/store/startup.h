/* Bringing a pool into service. */
#pragma once

#include "images.h"
#include "pool.h"

/* Sweeps what a crash has left half made, and imports the images that have changed. Blocks. */
int startup_run(struct pool *pool, const struct images *images, struct error *err);
