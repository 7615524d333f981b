#include "e2b/ids.h"

#include "base/text.h"

#include <string.h>

void e2b_id_format(const char *uuid, char out[E2B_ID_SIZE])
{
    uuid_compact(uuid, out);
}

json_t *e2b_id_json(const char *uuid)
{
    char id[E2B_ID_SIZE];
    e2b_id_format(uuid, id);
    return json_string(id);
}

bool e2b_id_parse(const char *id, char uuid[UUID_SIZE])
{
    if (uuid_expand(id, uuid))
        return true;
    const char *after = id + strspn(id, TEXT_LOWER);
    const char *bare = *after == '_' ? after + 1 : id;
    return uuid_is_valid(bare) && text_copy(uuid, UUID_SIZE, bare);
}
