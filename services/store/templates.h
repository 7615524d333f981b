/* Root filesystems. Each release is sealed under its digest and kept, and a name stands for the
 * one that was imported last. */
#pragma once

#include "images.h"
#include "pool.h"

#include "store.pb-c.h"

/* Sweeps, and imports the images that have changed. One that does not fit is skipped, since only a
 * running store can free space. Fails if the pool is left with no template. */
int templates_import(const struct pool *pool, const struct images *images, struct error *err);

/* Adds an entry for each name, then one for each release that no name stands for. */
int templates_describe(const struct pool *pool, Store__Description *description, struct error *err);

/* Returns a descriptor for reading the image. */
int templates_open(const struct pool *pool, const char *digest, struct error *err);
