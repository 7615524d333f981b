#include "e2b/envd/listing.h"

void listing_add(struct listing *listing, json_t *item)
{
    if (!listing->is_too_long) {
        buf_puts(&listing->text, listing->text.length > 0 ? "," : "");
        json_append(&listing->text, item, 0);
        listing->is_too_long = listing->text.length > LISTING_MAX_BYTES;
    }
    json_decref(item);
}

int listing_close(struct listing *listing, const char *name, struct error *err)
{
    if (listing->is_too_long)
        return error_set(err, ERR_PRECONDITION, "the list of %s is over %zu MiB", name,
                         LISTING_MAX_BYTES >> 20);
    AUTO_BUF struct buf items = listing->text;
    listing->text = (struct buf){0};
    buf_printf(&listing->text, "{\"%s\":[%s]}\n", name, buf_text(&items));
    return 0;
}

void listing_free(struct listing *listing)
{
    buf_free(&listing->text);
}
