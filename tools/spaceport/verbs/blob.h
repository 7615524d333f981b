/* Uploads of blobs: archives that a later request names by their SHA-256. */
#pragma once

#include "base/id.h"
#include "client/client.h"

/* Returns a descriptor for an empty file that has no name, under TMPDIR or /var/tmp. */
int blob_scratch(struct error *err);

/* Uploads all of a regular file, unless the server has it, and gives its digest. `shows_progress`
 * asks for a meter on stderr, if that is a terminal. Fails with ERR_CANCELED while the client's
 * wake descriptor is readable. */
int blob_upload(struct client *client, int fd, bool shows_progress, char ret_sha256[DIGEST_SIZE],
                struct error *err);
