/* Reading and writing files by the page, and asking btrfs where their pages lie. All of it blocks.
 */
#pragma once

#include "durable/layout.h"

/* What lies past the end of the file reads as zeros. */
int pages_read(int fd, uint32_t page, uint32_t pages, char *out, struct error *err);
int pages_write(int fd, uint32_t page, uint32_t pages, const char *data, struct error *err);
/* Makes them share the blocks of the same pages of another file. */
int pages_clone(int from_fd, int to_fd, uint32_t page, uint32_t pages, struct error *err);

/* Fills `out`, which has room for the chunk, from the file that the layout is of, and gives its
 * digest. That is the chunk's own only if the file has all of the chunk. */
int pages_gather(int fd, const struct layout *layout, const struct chunk *chunk, char *out,
                 char digest[DIGEST_SIZE], struct error *err);

/* Walks over the extents of a file that no longer changes. */
struct extents;

#define ADDRESS_HOLE UINT64_C(0)
#define ADDRESS_UNKNOWN UINT64_MAX

struct extents *extents_new(int fd);
void extents_free(struct extents **extents);
/* Moves *page on to the first page, from there, that is no hole; NONE if there is none. Calls of
 * this and the next must not go backwards. */
int extents_seek(struct extents *extents, uint32_t *page, struct error *err);
/* Gives each page's address in the pool. Two open files that have the same known address for a
 * page have the same bytes there. */
int extents_locate(struct extents *extents, uint32_t page, uint32_t pages, uint64_t *addresses,
                   struct error *err);
