/* The pinned namespaces in SPACE_SLOT_DIR, as the unprivileged gateway sees them: it looks for
 * itself, and has its helper make the changes. */
#pragma once

#include "requests.h"

#include "base/fs.h"

/* Makes the directory and starts the helper. Needs root. */
int pins_start(struct error *err);
void pins_stop(void);

/* The directory's entries. */
int pins_list(struct fs_names *ret, struct error *err);
/* Returns 1 if a namespace is pinned there, and 0 for a half-made pin or none. */
int pins_is_whole(uint32_t number, struct error *err);

/* These yield until they are done, even if canceled. */
int pins_make(uint32_t number, struct error *err);
int pins_destroy(uint32_t number, struct error *err);
/* Returns the descriptor. */
int pins_open_socket(uint32_t number, enum slot_socket kind, struct error *err);
