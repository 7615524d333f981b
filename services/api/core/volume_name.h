/* The names of volumes, and the paths at which they are mounted. Neither yields. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define VOLUME_NAME_FORM \
    "1 to 128 letters, digits, '.', '_' and '-'; it may not begin with '.' or '-', nor be a UUID"
#define VOLUME_MOUNT_MAX_BYTES 1024

bool volume_name_is_valid(const char *name);
/* Drops repeated and final slashes, so that paths can be compared as text. Fails with ERR_INVALID,
 * and a message that is to follow the field's name. */
int volume_clean_mount(const char *given, struct buf *out, struct error *err);
