/* A reply's one array, which a guest fills. It is kept as text: a tree of JSON can take fifty times
 * the memory of the frames that it came from. */
#pragma once

#include "base/buf.h"
#include "json/json.h"

#define LISTING_MAX_BYTES MIB(32)

/* Zeroed is empty. */
struct listing {
    struct buf text;
    bool is_too_long;
};

#define AUTO_LISTING AUTO(listing_free)

/* Takes the item. It is dropped if the listing is too long. */
void listing_add(struct listing *listing, json_t *item);
/* Makes `text` an object whose member `name` is the array. Fails with ERR_PRECONDITION. */
int listing_close(struct listing *listing, const char *name, struct error *err);
void listing_free(struct listing *listing);
