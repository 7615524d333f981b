/* Where a stack's durable snapshots are. Settings are not remembered, and a stack that came up with
 * another object store would take for durable what is not there. So stack.json names the place for
 * as long as anything may be in it. */
#pragma once

#include "layout.h"

/* These need the services' settings. */

/* The place that the settings name: "objects", "dir:PATH" or "s3:BUCKET/PREFIX". An S3 endpoint is
 * no part of it, since one bucket may have several. */
void objects_location(char out[OBJECTS_LOCATION_SIZE]);

/* Fails with ERR_CONFLICT if the stack has objects in another place. */
int objects_check_location(const struct stack *stack, struct error *err);

#define OBJECTS_EMBEDDED "objects"
