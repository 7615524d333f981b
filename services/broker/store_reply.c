#include "store_reply.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "envelope.h"
#include "locator.h"
#include "json/json.h"

#include <string.h>

/* Stores often keep the line break that ended a file. */
static int take_text(const char *text, size_t length, struct buf *ret, struct error *err)
{
    while (length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
        length--;
    if (value_check(text, length, err) < 0)
        return error_set(err, ERR_NOT_FOUND, "%s", err->message);
    buf_append(ret, text, length);
    return 0;
}

/* With no field named, the object must have just one. */
static int take_field(json_t *object, const char *field, struct buf *ret, struct error *err)
{
    if (!field && json_object_size(object) != 1)
        return error_set(err, ERR_NOT_FOUND, "the secret has %zu fields, and none was chosen",
                         json_object_size(object));
    const char *text =
        json_get_text(object, field ?: json_object_iter_key(json_object_iter(object)));
    if (!text)
        return error_set(err, ERR_NOT_FOUND, "the secret has no such field, or it is not a string");
    return take_text(text, strlen(text), ret, err);
}

/* AWS gives nearly every error status 400. */
static int explain_aws(long status, const json_t *reply, struct error *err)
{
    static const char *const lasting[] = {"ResourceNotFoundException", "InvalidRequestException",
                                          "InvalidParameterException", "AccessDeniedException",
                                          "DecryptionFailure"};
    const char *type = json_get_text(reply, "__type") ?: "";
    const char *hash = strchr(type, '#');
    type = hash ? hash + 1 : type;
    for (size_t i = 0; i < ARRAY_LEN(lasting); i++)
        if (text_equal(type, lasting[i]))
            return error_set(err, ERR_NOT_FOUND, "%s", type);
    return error_set(err, ERR_UNAVAILABLE, "status %ld %s", status,
                     text_is_made_of(type, TEXT_LOWER TEXT_UPPER, 64) ? type : "");
}

static int read_aws(long status, const json_t *reply, const char *field, struct buf *ret,
                    struct error *err)
{
    if (status != 200)
        return explain_aws(status, reply, err);
    const char *text = json_get_text(reply, "SecretString");
    const char *binary = json_get_text(reply, "SecretBinary");
    AUTO_SECRET struct buf value = {0};
    if (text)
        buf_puts(&value, text);
    else if (!binary || !base64_decode(&value, binary, strlen(binary)))
        return error_set(err, ERR_UNAVAILABLE, "the reply holds no secret");
    if (!field)
        return take_text(buf_text(&value), value.length, ret, err);

    AUTO_JSON json_t *object = NULL;
    if (json_parse(buf_text(&value), value.length, &object, err) < 0)
        return error_set(err, ERR_NOT_FOUND, "the secret is not JSON, so it has no fields");
    return take_field(object, field, ret, err);
}

static int read_vault(long status, const json_t *reply, const char *field, struct buf *ret,
                      struct error *err)
{
    if (status != 200)
        return error_set(err, status == 403 || status == 404 ? ERR_NOT_FOUND : ERR_UNAVAILABLE,
                         "status %ld", status);
    json_t *data = json_object_get(reply, "data");
    if (!json_is_object(data))
        return error_set(err, ERR_UNAVAILABLE, "the reply holds no secret");
    /* Version 2 of the KV engine wraps the fields once more. */
    if (json_is_object(json_object_get(data, "metadata")) && json_object_get(data, "data"))
        data = json_object_get(data, "data");
    return take_field(data, field, ret, err);
}

int store_reply_read(const char *provider, long status, const struct buf *body, const char *field,
                     struct buf *ret, struct error *err)
{
    /* What is not JSON is judged by its status; the parser's message could quote it. */
    AUTO_JSON json_t *reply = NULL;
    struct error ignored;
    json_parse(buf_text(body), body->length, &reply, &ignored);
    return text_equal(provider, PROVIDER_VAULT) ? read_vault(status, reply, field, ret, err)
                                                : read_aws(status, reply, field, ret, err);
}
