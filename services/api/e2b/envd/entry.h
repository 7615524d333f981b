/* Files and their changes as filesystem.Filesystem shows them. Each takes the guest's word, and
 * returns a new object. Nothing here yields. */
#pragma once

#include "core/transfer.h"

/* The entry must pass transfer_entry_is_sound(). */
json_t *entry_json(const Guest__FileEntry *entry);
json_t *entry_labels_json(Guest__FileLabel *const *labels, size_t count);
/* NULL for one that makes no sense. */
json_t *entry_event_json(const Guest__WatchEvent *event);
