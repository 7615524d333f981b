#include "native/file_name.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "dialect/shape.h"

#include <string.h>

void file_name_set(json_t *object, const char *field, const char *name)
{
    json_object_set_new(object, field, json_text(name));
    if (!name || text_is_utf8(name, strlen(name)))
        return;
    AUTO_FREE char *twin = xasprintf("%s_base64", field);
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, name, strlen(name));
    json_object_set_new(object, twin, json_string(buf_text(&encoded)));
}

static int choose(const char *field, const char *plain, const char *encoded, char **ret,
                  struct error *err)
{
    if (!plain && !encoded)
        return error_set(err, ERR_INVALID, "`%s` is required", field);
    if (plain && encoded)
        return error_set(err, ERR_INVALID, "give `%s` or `%s_base64`, not both", field, field);

    AUTO_BUF struct buf name = {0};
    if (plain)
        buf_puts(&name, plain);
    else if (!base64_decode(&name, encoded, strlen(encoded)) &&
             !base64url_decode(&name, encoded, strlen(encoded)))
        return error_set(err, ERR_INVALID, "`%s_base64` is not base64", field);
    if (name.length == 0 || name.length > FILE_PATH_MAX || strlen(name.data) != name.length)
        return error_set(err, ERR_INVALID, "`%s` must have 1 to %d bytes, and no NUL", field,
                         FILE_PATH_MAX);
    *ret = buf_take(&name);
    return 0;
}

int file_name_from_body(const json_t *body, const char *field, char **ret, struct error *err)
{
    AUTO_FREE char *twin = xasprintf("%s_base64", field);
    json_t *plain, *encoded;
    if (shape_unpack(
            body,
            MEMBERS({field, JSON_STRING, false, &plain}, {twin, JSON_STRING, false, &encoded}),
            err) < 0)
        return ERR_INVALID;
    return choose(field, json_string_value(plain), json_string_value(encoded), ret, err);
}

int file_name_from_query(const struct url *url, const char *field, char **ret, struct error *err)
{
    AUTO_FREE char *twin = xasprintf("%s_base64", field);
    return choose(field, url_param(url, field), url_param(url, twin), ret, err);
}
