/* The files of a build's COPY step: a blob, which the client knows by a hash of its own. Nothing
 * checks that hash against the bytes, so it is only ever a key within one organization. */
#include "base/text.h"
#include "core/blob.h"
#include "core/template.h"
#include "dialect/file_body.h"
#include "e2b/asset_token.h"
#include "e2b/routes/templates.h"

#include <inttypes.h>
#include <time.h>

#define URL_LIFETIME_S 3600
#define HASH_MAX_BYTES 128
#define HOST_MAX_BYTES 262

static int check_hash(const char *hash, struct error *err)
{
    if (text_is_made_of(hash, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_-", HASH_MAX_BYTES))
        return 0;
    return error_set(err, ERR_INVALID, "the files' hash has 1 to %d letters, digits, `_` and `-`",
                     HASH_MAX_BYTES);
}

/* The client is sent back the way it came, so it misleads only itself with these headers. */
static int append_origin(const struct http_exchange *exchange, struct buf *url, struct error *err)
{
    const char *host = http_header(exchange, "host") ?: "";
    if (!text_is_made_of(host, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-:[]", HOST_MAX_BYTES))
        return error_set(err, ERR_INVALID, "the Host header is missing, or is no host's name");
    buf_printf(url, "%s://%s", request_scheme(exchange), host);
    return 0;
}

int e2b_offer_upload(struct e2b_call *call, struct error *err)
{
    const char *hash = call->segments[1], *org_id;
    int64_t expires = time(NULL) + URL_LIFETIME_S;
    AUTO_FREE char *subject = xasprintf("%s %" PRId64, hash, expires);
    AUTO_BUF struct buf url = {0};
    char token[TOKEN_SIZE];
    if (template_owner(&call->principal, false, &org_id, err) < 0 || check_hash(hash, err) < 0 ||
        append_origin(call->exchange, &url, err) < 0 ||
        asset_token_make(call, UPLOAD_TOKEN_KIND, subject, token, err) < 0)
        return error_failure(err->code);
    int r = blob_use_key(org_id, hash, NULL, err);
    if (r < 0 && r != ERR_NOT_FOUND)
        return r;
    buf_printf(&url, "/templates/uploads/%s?expires=%" PRId64 "&token=%s", hash, expires, token);
    return e2b_reply(call, json_pack("{s:b, s:s}", "present", r == 0, "url", url.data));
}

int e2b_take_upload(struct e2b_call *call, struct error *err)
{
    const char *hash = call->segments[0];
    int64_t expires = 0;
    if (check_hash(hash, err) < 0 ||
        e2b_param_number(call, "expires", 0, INT64_MAX, &expires, err) < 0)
        return ERR_INVALID;
    if (expires > 0 && expires < time(NULL))
        return error_set(err, ERR_UNAUTHORIZED, "the upload's URL has expired: build again");
    AUTO_FREE char *subject = xasprintf("%s %" PRId64, hash, expires);
    if (asset_token_admit(call, UPLOAD_TOKEN_KIND, subject, url_param(&call->query, "token"), err) <
            0 ||
        file_check_encoding(call->exchange, err) < 0)
        return error_failure(err->code);

    struct actor actor = e2b_actor(call);
    AUTO_JSON json_t *blob = NULL;
    return blob_store(&actor, http_request_head(call->exchange)->content_length, file_read_body,
                      call->exchange, &blob, err)
               ?: blob_set_key(call->org_id, hash, json_get_text(blob, "sha256"), err)
               ?: e2b_reply(call, NULL);
}
