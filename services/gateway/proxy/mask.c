/* Knuth, Morris and Pratt's search. Its state is how much of the needle the stream ends with, which
 * is also how much must be held back. */
#include "proxy/mask.h"

#include <assert.h>
#include <string.h>

/* While nothing is matched, memmem() skips to the needle's first bytes. */
#define LEAD_BYTES 8

struct needle {
    size_t length;
    char *text;
    /* For each number of bytes matched: how many still are, if the match starts later. */
    uint16_t fallback[];
};

struct search {
    const struct needle *needle;
    size_t matched;
};

static size_t advance(const struct needle *needle, size_t matched, char next)
{
    while (matched > 0 && needle->text[matched] != next)
        matched = needle->fallback[matched];
    return matched + (needle->text[matched] == next);
}

static size_t size_for(size_t length)
{
    return sizeof(struct needle) + (length + 1) * sizeof(uint16_t) + length;
}

struct needle *needle_new(const char *text, size_t length)
{
    assert(length > 0 && length <= NEEDLE_MAX);
    struct needle *needle = xcalloc(1, size_for(length));
    needle->length = length;
    needle->text = memcpy(needle->fallback + length + 1, text, length);
    for (size_t i = 1; i < length; i++)
        needle->fallback[i + 1] = (uint16_t)advance(needle, needle->fallback[i], text[i]);
    return needle;
}

void needle_free(struct needle *needle)
{
    if (needle)
        explicit_bzero(needle, size_for(needle->length));
    free(needle);
}

void mask_add(struct mask *mask, const struct needle *needle)
{
    mask->searches = xreallocarray(mask->searches, mask->count + 1, sizeof(struct search));
    mask->searches[mask->count++] = (struct search){needle, 0};
}

void mask_free(struct mask *mask)
{
    free(take(&mask->searches));
    mask->count = 0;
    buf_free(&mask->held);
}

/* `copy` is a copy of `data`, with at least search->matched bytes of the stream before it. */
static void hide(struct search *search, const char *data, size_t length, char *copy)
{
    const struct needle *needle = search->needle;
    size_t lead = MIN(LEAD_BYTES, needle->length), matched = search->matched, hidden_until = 0;
    for (size_t at = 0; at < length;) {
        if (matched == 0 && length - at >= lead) {
            const char *found = memmem(data + at, length - at, needle->text, lead);
            at = found ? (size_t)(found - data) : length - lead + 1;
            if (at == length)
                break;
        }
        matched = advance(needle, matched, data[at++]);
        if (matched < needle->length)
            continue;
        size_t fresh = hidden_until ? MIN(matched, at - hidden_until) : matched;
        memset(copy + at - fresh, '*', fresh);
        hidden_until = at;
        matched = needle->fallback[matched];
    }
    search->matched = matched;
}

void mask_feed(struct mask *mask, const char *data, size_t length, struct buf *out)
{
    if (length == 0)
        return;
    buf_append(out, buf_text(&mask->held), mask->held.length);
    buf_clear(&mask->held);
    buf_append(out, data, length);
    size_t unsure = 0;
    for (size_t i = 0; i < mask->count; i++) {
        hide(&mask->searches[i], data, length, out->data + out->length - length);
        unsure = MAX(unsure, mask->searches[i].matched);
    }
    if (unsure == 0)
        return;
    out->length -= unsure;
    buf_append(&mask->held, out->data + out->length, unsure);
    out->data[out->length] = '\0';
}

void mask_flush(struct mask *mask, struct buf *out)
{
    if (mask->held.length == 0)
        return;
    buf_append(out, mask->held.data, mask->held.length);
    buf_clear(&mask->held);
    for (size_t i = 0; i < mask->count; i++)
        mask->searches[i].matched = 0;
}

void mask_whole(const struct mask *mask, char *data, size_t length)
{
    /* Hiding one needle must not keep another from being found, so they search the original. */
    AUTO_FREE char *original = NULL;
    for (size_t i = 0; length > 0 && i < mask->count; i++) {
        const struct needle *needle = mask->searches[i].needle;
        if (!original && !memmem(data, length, needle->text, needle->length))
            continue;
        original = original ?: memcpy(xmalloc(length), data, length);
        hide(&(struct search){needle, 0}, original, length, data);
    }
}
