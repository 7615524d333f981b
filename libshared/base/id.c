#include "base/id.h"

#include "base/clock.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

void random_bytes(void *out, size_t length)
{
    for (char *next = out; length > 0;) {
        ssize_t got = getrandom(next, length, 0);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            abort();
        next += got;
        length -= got;
    }
}

void uuid_generate(char out[UUID_SIZE])
{
    /* 48 bits of milliseconds and 12 of their fraction, as RFC 9562 allows, made to rise. */
    static _Thread_local uint64_t last;
    uint64_t now_ns = clock_unix_ns();
    uint64_t stamp = (now_ns / 1000000) << 12 | (now_ns % 1000000) * 4096 / 1000000;
    last = stamp > last ? stamp : last + 1;

    uint64_t noise;
    random_bytes(&noise, sizeof(noise));
    text_format(out, UUID_SIZE, "%08x-%04x-7%03x-%04x-%012llx", (unsigned)(last >> 28),
                (unsigned)(last >> 12 & 0xffff), (unsigned)(last & 0xfff),
                (unsigned)(0x8000 | noise >> 50), (unsigned long long)(noise & 0xffffffffffff));
}

bool uuid_is_valid(const char *text)
{
    for (size_t i = 0; i < UUID_SIZE - 1; i++) {
        bool hyphen = i == 8 || i == 13 || i == 18 || i == 23;
        if (!text[i] || !strchr(hyphen ? "-" : TEXT_HEX, text[i]))
            return false;
    }
    return text[UUID_SIZE - 1] == '\0';
}

bool digest_is_valid(const char *text)
{
    return text_is_made_of(text, TEXT_HEX, DIGEST_SIZE - 1) && strlen(text) == DIGEST_SIZE - 1;
}
