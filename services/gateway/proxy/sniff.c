#include "proxy/sniff.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define HTTP2_LINE "PRI * HTTP/2.0"

static enum speech sniff_record(const uint8_t *data, size_t length)
{
    if (length < 2)
        return SPEECH_UNSURE;
    if (data[1] == 3)
        return SPEECH_TLS;
    /* Some servers ignore the version of a hello's record. */
    if (data[0] != 22)
        return SPEECH_OTHER;
    if (length < 7)
        return SPEECH_UNSURE;
    return (data[3] || data[4]) && data[5] == 1 && data[6] == 0 ? SPEECH_TLS : SPEECH_OTHER;
}

/* A hello in the format of SSL 2 can still open a TLS session. */
static enum speech sniff_old_hello(const uint8_t *data, size_t length)
{
    if (length < 4)
        return SPEECH_UNSURE;
    return data[2] == 1 && data[3] == 3 ? SPEECH_TLS : SPEECH_OTHER;
}

/* A word, white space, and "HTTP/" somewhere in the rest of the line. */
static enum speech sniff_line(const char *data, size_t length)
{
    const char *next = data, *end = data + MIN(length, SNIFF_BYTES_MAX);
    while (next < end && isspace((unsigned char)*next))
        next++;
    while (next < end && isgraph((unsigned char)*next))
        next++;
    if (next < end && !isspace((unsigned char)*next))
        return SPEECH_OTHER;
    bool has_word = next < end;

    for (; next < end; next++) {
        if (*next == '\0' || *next == '\n')
            return SPEECH_OTHER;
        if (end - next >= 5 && strncasecmp(next, "HTTP/", 5) == 0)
            return SPEECH_HTTP1;
    }
    if (length < SNIFF_BYTES_MAX)
        return SPEECH_UNSURE;
    return has_word || isspace((unsigned char)*data) ? SPEECH_HTTP1 : SPEECH_OTHER;
}

enum speech sniff(const char *data, size_t length)
{
    if (length == 0)
        return SPEECH_UNSURE;
    if (memcmp(data, HTTP2_LINE, MIN(length, strlen(HTTP2_LINE))) == 0)
        return length < strlen(HTTP2_LINE) ? SPEECH_UNSURE : SPEECH_HTTP2;
    const uint8_t *bytes = (const uint8_t *)data;
    if (bytes[0] >= 20 && bytes[0] <= 23)
        return sniff_record(bytes, length);
    return bytes[0] & 0x80 ? sniff_old_hello(bytes, length) : sniff_line(data, length);
}
