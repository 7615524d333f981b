#include "aws/key.h"

#include "base/rfc3339.h"
#include "base/text.h"
#include "json/json.h"

#include <string.h>

#define KEY_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._+/=@:"
#define KEY_MAX_BYTES 256
#define TOKEN_MAX_BYTES KIB(16)

static const char *get_word(const json_t *object, const char *name, size_t max_bytes)
{
    const char *text = json_get_text(object, name);
    return text && text_is_made_of(text, KEY_CHARACTERS, max_bytes) ? text : NULL;
}

static void wipe(const char *text)
{
    if (text)
        explicit_bzero((char *)text, strlen(text));
}

int aws_key_parse(const struct buf *json, struct aws_key *ret, struct error *err)
{
    AUTO_JSON json_t *reply = NULL;
    if (json_parse(buf_text(json), json->length, &reply, err) < 0)
        return error_set(err, ERR_PROTOCOL, "the reply is not JSON");

    struct aws_key key = {
        .id = (char *)get_word(reply, "AccessKeyId", KEY_MAX_BYTES),
        .secret = (char *)get_word(reply, "SecretAccessKey", KEY_MAX_BYTES),
        .session_token = (char *)get_word(reply, "Token", TOKEN_MAX_BYTES),
    };
    int64_t expires_unix_us = 0;
    bool dated = rfc3339_parse(json_get_text(reply, "Expiration") ?: "", &expires_unix_us);
    key.expires_unix_ms = expires_unix_us / 1000000 * 1000; /* a little early is safe */
    const char *missing = !key.id              ? "AccessKeyId"
                          : !key.secret        ? "SecretAccessKey"
                          : !key.session_token ? "Token"
                          : !dated             ? "Expiration"
                                               : NULL;
    if (!missing)
        *ret = aws_key_copy(&key);
    wipe(key.secret);
    wipe(key.session_token);
    return missing ? error_set(err, ERR_PROTOCOL, "the reply has no valid %s", missing) : 0;
}

struct aws_key aws_key_copy(const struct aws_key *key)
{
    return (struct aws_key){xstrdup(key->id), xstrdup(key->secret), xstrdup(key->session_token),
                            key->expires_unix_ms};
}

void aws_key_free(struct aws_key *key)
{
    wipe(key->secret);
    wipe(key->session_token);
    free(key->id);
    free(key->secret);
    free(key->session_token);
    *key = (struct aws_key){0};
}
