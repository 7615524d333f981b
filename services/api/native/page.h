/* A page of a list, as it is being built. */
#pragma once

#include "native/call.h"

struct page {
    const char *collection;
    struct range range;
    char *after;
    struct buf items;
    int count;
    char last_key[SEGMENT_SIZE];
    bool more;
};

#define AUTO_PAGE AUTO(page_free)

/* Reads `limit` and `cursor`. The page may be freed whatever the result. */
int page_open(struct page *page, const struct call *call, const char *collection,
              bool (*key_is_valid)(const char *key), struct error *err);
/* The same for a collection whose keys are rising numbers. *after is 0 on the first page. */
int page_open_numbered(struct page *page, const struct call *call, const char *collection,
                       int64_t *after, struct error *err);
/* Takes `item`. If the page is full, by count or size, it sets `more` instead. */
void page_add(struct page *page, const char *key, json_t *item);
/* Adds the objects of an array, by their member `key`, and replies. Returns 0. */
int page_reply_with(struct page *page, struct call *call, const json_t *items, const char *key);
/* Returns 0. */
int page_reply(const struct page *page, struct call *call);
void page_free(struct page *page);
