/* Slots' network namespaces, each pinned by a bind mount that is named after its number. For a
 * single-threaded root process. */
#pragma once

#include "requests.h"

#include "base/error.h"

#include <sys/types.h>

/* Makes the directory of pins the working directory, where the other calls expect it. Refuses one
 * that anyone but root can write to. */
int namespace_enter_dir(const char *path, struct error *err);

/* Makes a slot anew, with taps that belong to uid_base + number. It is pinned only once whole. */
int namespace_make(uint32_t number, uid_t uid_base, struct error *err);

/* Returns a socket in the slot. One that an earlier release made is first brought up to date. */
int namespace_open_socket(uint32_t number, enum slot_socket kind, struct error *err);

/* Removes the pin, if there is one. The kernel frees the namespace when its last user has gone. */
int namespace_destroy(uint32_t number, struct error *err);
