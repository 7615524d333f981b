#include "core/compact_id.h"

#include "base/text.h"

#include <string.h>

void uuid_compact(const char *uuid, char out[COMPACT_ID_SIZE])
{
    text_format(out, COMPACT_ID_SIZE, "%.8s%.4s%.4s%.4s%.12s", uuid, uuid + 9, uuid + 14, uuid + 19,
                uuid + 24);
}

bool uuid_expand(const char *digits, char uuid[UUID_SIZE])
{
    return strlen(digits) == COMPACT_ID_SIZE - 1 &&
           text_is_made_of(digits, TEXT_HEX, COMPACT_ID_SIZE - 1) &&
           text_format(uuid, UUID_SIZE, "%.8s-%.4s-%.4s-%.4s-%.12s", digits, digits + 8,
                       digits + 12, digits + 16, digits + 20);
}
