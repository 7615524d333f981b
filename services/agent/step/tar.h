/* Tar archives, with their owners, modes, times, links and extended attributes. */
#pragma once

#include "base/error.h"
#include "json/json.h"

/* Whether the file is a tar: plain, or compressed by gzip, bzip2, xz or zstd. */
bool tar_is_archive(const char *path);

/* Unpacks such an archive into a directory. No entry may lead out of that. */
int tar_unpack(int fd, const char *directory, struct error *err);

/* Writes the results of tree_match() as 000000/NAME, 000001/NAME and so on. */
int tar_pack(const json_t *matches, int fd, struct error *err);
