#include "native/page.h"

#include "base/text.h"
#include "dialect/cursor.h"

#define PAGE_DEFAULT 100
#define PAGE_MAX 1000
#define PAGE_MAX_BYTES (MIB(8) - CURSOR_MAX)

int page_open(struct page *page, const struct call *call, const char *collection,
              bool (*key_is_valid)(const char *key), struct error *err)
{
    *page = (struct page){.collection = collection};
    const char *limit_text = url_param(http_url(call->exchange), "limit");
    const char *cursor = url_param(http_url(call->exchange), "cursor");
    uint64_t limit = 0;
    if (limit_text && *limit_text && !text_to_u64(limit_text, UINT16_MAX, &limit))
        return error_set(err, ERR_INVALID, "`limit` must be a number from 0 to 65535");
    if (cursor && *cursor) {
        page->after = cursor_decode(collection, cursor);
        if (!page->after || !key_is_valid(page->after))
            return error_set(err, ERR_INVALID, "`cursor` is not a cursor of a list of %s",
                             collection);
    }
    page->range = (struct range){page->after, limit ? (int)MIN(limit, PAGE_MAX) : PAGE_DEFAULT};
    return 0;
}

static bool is_number(const char *text)
{
    uint64_t number;
    return text_to_u64(text, INT64_MAX, &number);
}

int page_open_numbered(struct page *page, const struct call *call, const char *collection,
                       int64_t *after, struct error *err)
{
    uint64_t number = 0;
    int r = page_open(page, call, collection, is_number, err);
    text_to_u64(page->range.after ?: "0", INT64_MAX, &number);
    *after = (int64_t)number;
    return r;
}

void page_add(struct page *page, const char *key, json_t *item)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, page->count > 0 ? "," : "");
    json_append(&text, item, 0);
    page->more = page->count == page->range.limit ||
                 (page->count > 0 && page->items.length + text.length > PAGE_MAX_BYTES);
    if (!page->more) {
        buf_append(&page->items, text.data, text.length);
        text_copy(page->last_key, sizeof(page->last_key), key);
        page->count++;
    }
    json_decref(item);
}

int page_reply(const struct page *page, struct call *call)
{
    AUTO_FREE char *cursor = page->more ? cursor_encode(page->collection, page->last_key) : NULL;
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "{\"data\":[%s],\"next_cursor\":", buf_text(&page->items));
    if (cursor)
        buf_printf(&text, "\"%s\"}\n", cursor);
    else
        buf_puts(&text, "null}\n");
    http_add_header(call->exchange, "Cache-Control", "no-store");
    http_respond(call->exchange, 200, "application/json", text.data, text.length);
    return 0;
}

int page_reply_with(struct page *page, struct call *call, const json_t *items, const char *key)
{
    for (size_t i = 0; i < json_array_size(items) && !page->more; i++) {
        json_t *item = json_array_get(items, i);
        page_add(page, json_get_text(item, key), json_incref(item));
    }
    return page_reply(page, call);
}

void page_free(struct page *page)
{
    free(page->after);
    buf_free(&page->items);
}
