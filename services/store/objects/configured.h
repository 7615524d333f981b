/* The object store that the settings name. */
#pragma once

#include "objects/objects.h"

/* What an object directory leaves free on its disk. */
#define OBJECT_RESERVE_BYTES MIB(256)

bool objects_are_in_s3(void);
/* As objects_open_s3(). */
int objects_open_configured_s3(struct objects **ret, struct error *err);
