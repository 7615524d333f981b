/* Kernel modules, from the directory that deploy/guest/pack-modules lays out. They come with the
 * kernel, so a root filesystem needs neither modules nor a modprobe. All of it blocks. */
#pragma once

#include "base/error.h"

/* Loads what every guest needs, and deletes those files to free their memory. */
int modules_load_for_boot(const char *directory, struct error *err);

/* Loads a module by name or alias. Fails with ERR_NOT_FOUND if the index has no such thing. */
int modules_load(const char *directory, const char *name, struct error *err);

/* The space-separated files of the first line whose pattern matches the name, or NULL. The result
 * points into the index, which is cut up. */
char *modules_find(char *index, const char *name);
