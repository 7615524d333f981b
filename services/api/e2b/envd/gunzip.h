/* A gzipped body, inflated a piece at a time however well it is compressed. */
#pragma once

#include "dialect/file_body.h"

struct gunzip;

struct gunzip *gunzip_new(body_source *source, void *arg);
/* Accepts a pointer to NULL. */
void gunzip_free(struct gunzip **gunzip);

/* A body_source. It gives the end only after the checksum was right. Fails as its source does, and
 * with ERR_INVALID. */
ssize_t gunzip_read(void *arg, struct buf *out, struct error *err);
