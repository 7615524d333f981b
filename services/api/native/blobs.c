#include "native/routes/images.h"

#include "core/blob.h"
#include "native/file_call.h"

int upload_blob(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    json_t *blob = NULL;
    if (file_check_encoding(call->exchange, err) < 0 ||
        blob_store(&actor, http_request_head(call->exchange)->content_length, file_read_body,
                   call->exchange, &blob, err) < 0)
        return error_failure(err->code);
    return call_reply(call, blob);
}

int get_blob(struct call *call, struct error *err)
{
    json_t *blob = NULL;
    return blob_check_sight(&call->principal, err)
               ?: blob_get(call->org_id, call->id, &blob, err) ?: call_reply(call, blob);
}

int renew_blob(struct call *call, struct error *err)
{
    json_t *blob = NULL;
    return blob_check_sight(&call->principal, err)
               ?: blob_use(call->org_id, call->id, &blob, err) ?: call_reply(call, blob);
}

int delete_blob(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return blob_delete(&actor, call->id, err) ?: call_reply(call, NULL);
}
