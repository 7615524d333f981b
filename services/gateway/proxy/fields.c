#include "proxy/fields.h"

#include "base/text.h"

#include <string.h>

#define FIELD_OVERHEAD_BYTES 32

void fields_free(struct fields *fields)
{
    buf_free(&fields->text);
    fields->count = 0;
}

bool fields_add(struct fields *fields, const char *name, const char *value, uint8_t flags)
{
    size_t name_size = strlen(name) + 1, value_size = strlen(value) + 1;
    if (fields->text.length + name_size + value_size + fields->count * FIELD_OVERHEAD_BYTES >
        FIELDS_BYTES_MAX)
        return false;
    buf_append(&fields->text, &(uint8_t){flags & NGHTTP2_NV_FLAG_NO_INDEX}, 1);
    buf_append(&fields->text, name, name_size);
    buf_append(&fields->text, value, value_size);
    fields->count++;
    return true;
}

static nghttp2_nv pair(const char *name, const char *value, uint8_t flags)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), flags};
}

static nghttp2_nv take_field(const char **next)
{
    const char *name = *next + 1;
    nghttp2_nv field = pair(name, name + strlen(name) + 1, (uint8_t)name[-1]);
    *next = (const char *)field.value + field.valuelen + 1;
    return field;
}

const char *fields_get(const struct fields *fields, const char *name)
{
    const char *next = fields->text.data;
    for (size_t i = 0; i < fields->count; i++) {
        nghttp2_nv field = take_field(&next);
        if (text_equal((const char *)field.name, name))
            return (const char *)field.value;
    }
    return NULL;
}

const char *fields_next_name(const void *list, const void **cursor)
{
    const struct fields *fields = list;
    const char *next = *cursor ?: fields->text.data;
    if (fields->count == 0 || next == fields->text.data + fields->text.length)
        return NULL;
    nghttp2_nv field = take_field(&next);
    *cursor = next;
    return (const char *)field.name;
}

bool fields_tell_of_encoding(const struct fields *fields)
{
    const char *next = fields->text.data;
    for (size_t i = 0; i < fields->count; i++) {
        nghttp2_nv field = take_field(&next);
        if (field_tells_of_encoding((const char *)field.name, (const char *)field.value))
            return true;
    }
    return false;
}

/* No secret has a control character, so the NULs and the flags stay as they are. */
void fields_mask(struct fields *fields, const struct mask *mask)
{
    mask_whole(mask, fields->text.data, fields->text.length);
}

nghttp2_nv *fields_list(const struct fields *fields, const char *authority,
                        struct added_fields added, size_t *ret_count)
{
    nghttp2_nv *list = xreallocarray(NULL, fields->count + added.count + 1, sizeof(*list));
    size_t count = 0;
    if (authority)
        list[count++] = pair(":authority", authority, NGHTTP2_NV_FLAG_NONE);
    const char *next = fields->text.data;
    for (size_t i = 0; i < fields->count; i++) {
        nghttp2_nv field = take_field(&next);
        const char *name = (const char *)field.name;
        if ((!authority || (!text_equal(name, ":authority") && !text_equal(name, "host"))) &&
            !field_is_displaced(name, added))
            list[count++] = field;
    }
    for (size_t i = 0; i < added.count; i++)
        if (added.items[i].value)
            list[count++] =
                pair(added.items[i].name, added.items[i].value, NGHTTP2_NV_FLAG_NO_INDEX);
    *ret_count = count;
    return list;
}
