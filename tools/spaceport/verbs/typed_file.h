/* The files that people write for the verbs: Dockerfiles, policies, the values of secrets. */
#pragma once

#include "base/buf.h"

/* Fills an empty buffer from the file, or from standard input for "-". UTF-16 with a BOM becomes
 * UTF-8. Fails with ERR_INVALID if the text has a NUL. No message quotes the text. */
int typed_file_read(const char *path, size_t max_bytes, struct buf *out, struct error *err);
