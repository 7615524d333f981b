#include "envelope.h"

#include "base/id.h"
#include "base/text.h"

#include <string.h>

int value_check(const void *value, size_t length, struct error *err)
{
    const char *text = value;
    if (length == 0 || length > VALUE_MAX_BYTES)
        return error_set(err, ERR_INVALID, "a secret must have 1 to %d bytes", VALUE_MAX_BYTES);
    /* A server would drop the space, and what it echoes would then escape masking. */
    if (text[0] == ' ' || text[length - 1] == ' ')
        return error_set(err, ERR_INVALID, "a secret must not begin or end with a space");
    for (size_t at = 0, size; at < length; at += size) {
        size = text_utf8_char(text + at, length - at);
        if (size == 0 || text_is_control(text + at))
            return error_set(err, ERR_INVALID,
                             "a secret is sent in a header, so it must be UTF-8 with no line break "
                             "or other control character");
    }
    return 0;
}

static char *context_of(const char *column, struct owner owner)
{
    return xasprintf("credentials.%s %s %s", column, owner.org_id, owner.id);
}

static void key_wipe(struct seal_key *key)
{
    explicit_bzero(key, sizeof(*key));
}

static char *seal_data_key(const struct seal_key *master, struct owner owner,
                           const struct seal_key *key)
{
    AUTO_FREE char *context = context_of("sealed_key", owner);
    return seal(master, context, key, sizeof(*key));
}

static int open_data_key(const struct seal_key *master, struct owner owner, const char *sealed,
                         struct seal_key *ret, struct error *err)
{
    AUTO_FREE char *context = context_of("sealed_key", owner);
    AUTO_SECRET struct buf key = {0};
    if (unseal(master, context, sealed, &key, err) < 0 || key.length != sizeof(*ret))
        return error_set(err, ERR_PRECONDITION, "the data key of secret %s is damaged", owner.id);
    memcpy(ret, key.data, sizeof(*ret));
    return 0;
}

void envelope_seal(const struct seal_key *master, struct owner owner, const void *value,
                   size_t length, char **ret_key, char **ret_value)
{
    AUTO(key_wipe) struct seal_key key;
    random_bytes(&key, sizeof(key));
    AUTO_FREE char *context = context_of("sealed_value", owner);
    *ret_key = seal_data_key(master, owner, &key);
    *ret_value = seal(&key, context, value, length);
}

int envelope_open(const struct seal_key *master, struct owner owner, const char *sealed_key,
                  const char *sealed_value, struct buf *ret, struct error *err)
{
    AUTO(key_wipe) struct seal_key key;
    AUTO_FREE char *context = context_of("sealed_value", owner);
    if (open_data_key(master, owner, sealed_key, &key, err) < 0)
        return error_failure(err->code);
    if (unseal(&key, context, sealed_value, ret, err) < 0)
        return error_set(err, ERR_PRECONDITION, "the value of secret %s is damaged", owner.id);
    return 0;
}

int envelope_move(const struct seal_key *from, const struct seal_key *to, struct owner owner,
                  const char *sealed_key, char **ret, struct error *err)
{
    AUTO(key_wipe) struct seal_key key;
    if (open_data_key(from, owner, sealed_key, &key, err) < 0)
        return error_failure(err->code);
    *ret = seal_data_key(to, owner, &key);
    return 0;
}
