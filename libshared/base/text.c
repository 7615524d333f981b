#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_is_made_of(const char *text, const char *alphabet, size_t max_length)
{
    size_t length = strspn(text, alphabet);
    return length >= 1 && length <= max_length && text[length] == '\0';
}

bool text_copy(char *out, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    bool whole = text[length] == '\0';
    memmove(out, text, length);
    out[length] = '\0';
    return whole;
}

bool text_format(char *out, size_t size, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(out, size, format, args);
    va_end(args);
    return length >= 0 && (size_t)length < size;
}

char *text_trim(char *text)
{
    static const char space[] = " \t\r\n\v\f";
    if (text_after(text, "\xef\xbb\xbf"))
        text += 3;
    text += strspn(text, space);
    size_t length = strlen(text);
    while (length > 0 && strchr(space, text[length - 1]))
        text[--length] = '\0';
    return text;
}

char *text_lower(char *text)
{
    for (char *at = text; *at; at++)
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
    return text;
}

bool text_to_u64(const char *text, uint64_t max, uint64_t *ret)
{
    if (!text_is_made_of(text, TEXT_DIGITS, SIZE_MAX))
        return false;
    uint64_t value = 0;
    for (; *text; text++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *text - '0', &value))
            return false;
    if (value > max)
        return false;
    *ret = value;
    return true;
}

void text_hex(char *out, const void *data, size_t length)
{
    const uint8_t *bytes = data;
    for (size_t i = 0; i < length; i++) {
        *out++ = TEXT_HEX[bytes[i] >> 4];
        *out++ = TEXT_HEX[bytes[i] & 15];
    }
    *out = '\0';
}

size_t text_utf8_char(const char *text, size_t length)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    if (length == 0)
        return 0;
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;

    size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (size > length)
        return 0;
    uint32_t point = bytes[0] & (0x7f >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= smallest[size] && point <= 0x10ffff && !surrogate ? size : 0;
}

bool text_is_utf8(const char *text, size_t length)
{
    while (length > 0) {
        size_t size = text_utf8_char(text, length);
        if (size == 0)
            return false;
        text += size;
        length -= size;
    }
    return true;
}

bool text_is_control(const char *character)
{
    const uint8_t *bytes = (const uint8_t *)character;
    return bytes[0] < 0x20 || bytes[0] == 0x7f || (bytes[0] == 0xc2 && bytes[1] < 0xa0);
}

void text_sanitize(char *text)
{
    size_t length = strlen(text);
    while (length > 0) {
        size_t size = text_utf8_char(text, length);
        if (size == 0 || text_is_control(text)) {
            *text = '?';
            size = 1;
        }
        text += size;
        length -= size;
    }
}
