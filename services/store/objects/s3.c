/* Objects in an S3 bucket, by PutObject, GetObject, HeadObject, DeleteObject and ListObjectsV2. */
#include "objects/backend.h"
#include "objects/s3_http.h"
#include "objects/s3_reply.h"

#include "base/text.h"

#include <string.h>
#include <time.h>

#define ERROR_MAX_BYTES KIB(64)
#define PAGE_MAX_BYTES MIB(8)
#define PAGES_MAX 100000
#define UNRESERVED TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._~"

struct s3 {
    struct objects objects;
    struct s3_http *http;
    char *prefix; /* empty, or with a '/' at its end */
    bool path_style;
};

/* Only S3's own word makes an object missing. A 404 may also be for the bucket, or from a server
 * that is not S3 at all. */
static int refusal(const struct s3_request *request, struct error *err)
{
    AUTO(s3_reply_free) struct s3_reply reply = {0};
    s3_reply_parse(&request->reply, 0, &reply, err);
    const char *code = reply.code ?: "";
    if (request->status == 404 && text_equal(code, "NoSuchKey"))
        return error_set(err, ERR_NOT_FOUND, "there is no such object");

    bool full = request->status == 507 || strstr(code, "Quota") || strstr(code, "StorageFull");
    return error_reason(err, ERR_UNAVAILABLE, full ? "disk_full" : "", "HTTP %ld%s%.64s%s%.160s",
                        request->status, code[0] ? " " : "", code, reply.message ? ": " : "",
                        reply.message ?: "");
}

static int call(struct objects *objects, struct task *task, const char *key,
                struct s3_request *request, struct error *err)
{
    struct s3 *s3 = (struct s3 *)objects;
    AUTO_FREE char *target = xasprintf("/%s%s", s3->prefix, key);
    request->target = target;
    request->max_reply_bytes = MAX(request->max_reply_bytes, ERROR_MAX_BYTES);
    int result = s3_http_send(s3->http, task, request, err);
    request->target = NULL;
    if (result < 0)
        return result;
    return request->status == 200 || request->status == 204 ? 0 : refusal(request, err);
}

static int put(struct objects *objects, struct task *task, const char *key, const struct buf *data,
               UNUSED enum objects_use use, struct error *err)
{
    AUTO(s3_request_free) struct s3_request request = {.method = "PUT", .body = data};
    return call(objects, task, key, &request, err);
}

static int get(struct objects *objects, struct task *task, const char *key, size_t max_bytes,
               struct buf *out, struct error *err)
{
    AUTO(s3_request_free)
    struct s3_request request = {.method = "GET", .max_reply_bytes = max_bytes};
    int result = call(objects, task, key, &request, err);
    if (result < 0)
        return result;
    if (request.reply.length > max_bytes)
        return error_set(err, ERR_TOO_LARGE, "it is larger than %zu bytes", max_bytes);
    struct buf empty = *out;
    *out = request.reply;
    request.reply = empty;
    return 0;
}

static int has(struct objects *objects, struct task *task, const char *key, struct error *err)
{
    AUTO(s3_request_free) struct s3_request request = {.method = "HEAD"};
    int result = call(objects, task, key, &request, err);
    if (result == 0)
        return !request.is_empty;
    return request.status == 404 ? 0 : result;
}

static int remove_object(struct objects *objects, struct task *task, const char *key,
                         struct error *err)
{
    AUTO(s3_request_free) struct s3_request request = {.method = "DELETE"};
    int result = call(objects, task, key, &request, err);
    return result == ERR_NOT_FOUND ? 0 : result;
}

static void append_encoded(struct buf *out, const char *text)
{
    for (; *text; text++) {
        if (strchr(UNRESERVED, *text))
            buf_append(out, text, 1);
        else
            buf_printf(out, "%%%02X", (unsigned char)*text);
    }
}

static int list_page(struct s3 *s3, struct task *task, const char *prefix, const char *token,
                     struct s3_reply *out, struct error *err)
{
    AUTO_BUF struct buf target = {0};
    buf_puts(&target, s3->path_style ? "?" : "/?");
    if (token) {
        buf_puts(&target, "continuation-token=");
        append_encoded(&target, token);
        buf_puts(&target, "&");
    }
    buf_puts(&target, "list-type=2&prefix=");
    append_encoded(&target, s3->prefix);
    append_encoded(&target, prefix);

    AUTO(s3_request_free)
    struct s3_request request = {
        .method = "GET", .target = target.data, .max_reply_bytes = PAGE_MAX_BYTES};
    if (s3_http_send(s3->http, task, &request, err) < 0)
        return err->code;
    if (request.status != 200)
        return refusal(&request, err);
    if (s3_reply_parse(&request.reply, request.date_s ?: time(NULL), out, err) < 0)
        return err->code;
    /* Taking part of a listing for all of it would have chunks collected that are needed. */
    if (!out->is_listing || (out->truncated && !(out->next_token && out->next_token[0])))
        return error_set(err, ERR_PROTOCOL, "the reply is not that of ListObjectsV2");
    return 0;
}

static int list(struct objects *objects, struct task *task, const char *prefix, struct listing *out,
                struct error *err)
{
    struct s3 *s3 = (struct s3 *)objects;
    AUTO_FREE char *token = NULL;
    for (int pages = 0; pages < PAGES_MAX; pages++) {
        AUTO(s3_reply_free) struct s3_reply page = {0};
        if (list_page(s3, task, prefix, token, &page, err) < 0)
            return err->code;
        for (size_t i = 0; i < page.listing.count; i++) {
            /* What others have put there is left out, and so never comes into a URL. */
            const char *key = text_after(page.listing.items[i].key, s3->prefix);
            if (key && text_after(key, prefix) && !strstr(key, "..") &&
                text_is_made_of(key, TEXT_LOWER TEXT_DIGITS "./-", 256) &&
                key[strlen(key) - 1] != '/')
                listing_add(out, key, page.listing.items[i].age_s);
        }
        if (!page.truncated)
            return 0;
        free(token);
        token = take(&page.next_token);
    }
    return error_set(err, ERR_PROTOCOL, "the listing has more than %d pages", PAGES_MAX);
}

static void sweep(struct objects *objects)
{
    s3_http_close_idle(((struct s3 *)objects)->http);
}

static void close_s3(struct objects *objects)
{
    struct s3 *s3 = (struct s3 *)objects;
    s3_http_free(s3->http);
    free(s3->prefix);
    free(s3);
}

int objects_open_s3(const struct s3_config *config, struct objects **ret, struct error *err)
{
    static const struct objects_ops ops = {put, get, has, remove_object, list, close_s3, sweep};
    const char *folder = config->prefix + strspn(config->prefix, "/");
    bool closed = !folder[0] || folder[strlen(folder) - 1] == '/';
    AUTO_FREE char *prefix = xasprintf("%s%s", folder, closed ? "" : "/");
    if (prefix[0] && (!text_is_made_of(prefix, UNRESERVED "/", 256) || strstr(prefix, "//") ||
                      strstr(prefix, "./")))
        return error_set(err, ERR_INVALID,
                         "SPACE_S3_PREFIX: expected a folder of letters, digits and -._~");
    struct s3_http *http = NULL;
    if (s3_http_new(config, &http, err) < 0)
        return err->code;

    struct s3 *s3 = xcalloc(1, sizeof(*s3));
    s3->objects.ops = &ops;
    s3->http = http;
    s3->prefix = take(&prefix);
    s3->path_style = config->path_style;
    *ret = &s3->objects;
    return 0;
}
