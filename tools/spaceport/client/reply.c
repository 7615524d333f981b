#include "client/reply.h"

#include "base/text.h"
#include "json/json.h"

const char *reply_text(const json_t *object, const char *key)
{
    return json_get_text(object, key) ?: "";
}

uint64_t reply_count(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));
    return value > 0 ? (uint64_t)value : 0;
}

const char *reply_token(const json_t *object, const char *key)
{
    const char *text = reply_text(object, key);
    return text_is_made_of(text, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_-.", 4096) ? text : NULL;
}

static int code_of(const char *name, long status)
{
    static const struct {
        const char *name;
        long status;
        int code;
    } codes[] = {
        {"invalid_request", 400, ERR_INVALID},
        {"unauthorized", 401, ERR_UNAUTHORIZED},
        {"forbidden", 403, ERR_FORBIDDEN},
        {"not_found", 404, ERR_NOT_FOUND},
        {"conflict", 409, ERR_CONFLICT},
        {"failed_precondition", 412, ERR_PRECONDITION},
        {"quota_exceeded", 429, ERR_LIMIT},
        {"service_unavailable", 503, ERR_UNAVAILABLE},
        {"capacity_unavailable", 503, ERR_CAPACITY},
    };
    for (size_t i = 0; i < ARRAY_LEN(codes); i++)
        if (text_equal(name, codes[i].name))
            return codes[i].code;
    for (size_t i = 0; i < ARRAY_LEN(codes); i++)
        if (status == codes[i].status)
            return codes[i].code;
    if (status == 502 || status == 504)
        return ERR_UNAVAILABLE;
    return status >= 400 && status < 500 ? ERR_INVALID : ERR_INTERNAL;
}

static const char *reason_of(const json_t *error)
{
    const json_t *details = json_object_get(error, "details");
    for (size_t i = 0; i < json_array_size(details); i++)
        if (text_equal(reply_text(json_array_get(details, i), "key"), "reason"))
            return reply_text(json_array_get(details, i), "value");
    return reply_text(details, "reason");
}

static void fill(struct error *err, int code, const char *reason, const char *message)
{
    error_fill(err, code, reason, "%s", message);
    text_sanitize(err->reason);
    text_sanitize(err->message);
}

bool reply_error(long status, const struct buf *body, struct error *err)
{
    AUTO_JSON json_t *root = json_loadb(buf_text(body), body->length, 0, NULL);
    const json_t *nested = json_object_get(root, "error");
    const json_t *error = json_is_object(nested) ? nested : root;

    int code = code_of(reply_text(error, "code"), status);
    const char *message = json_string_value(nested) ?: reply_text(error, "message");
    if (*message)
        fill(err, code, reason_of(error), message);
    else
        error_fill(err, code, "", "the server answered with HTTP status %ld", status);

    /* A full node stays full for longer than anyone wants to wait for the news. */
    const json_t *retryable = json_object_get(error, "retryable");
    bool may_pass = retryable ? json_is_true(retryable) : code == ERR_UNAVAILABLE;
    return may_pass && code != ERR_CAPACITY;
}

int reply_operation_error(const json_t *operation, struct error *err)
{
    const json_t *error = json_object_get(operation, "terminal_error");
    const char *message = json_string_value(error) ?: reply_text(error, "message");
    AUTO_FREE char *fallback =
        xasprintf("the operation ended as %s", reply_text(operation, "state"));
    fill(err, code_of(reply_text(operation, "terminal_error_code"), 0), reply_text(error, "reason"),
         *message ? message : fallback);
    return error_failure(err->code);
}
