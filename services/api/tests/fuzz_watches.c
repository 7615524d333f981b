/* The input is both a request's body and a guest's reply. */
#include "core/changes.h"
#include "native/watch_body.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_JSON json_t *body = NULL;
    if (json_parse((const char *)data, size, &body, &err) == 0) {
        AUTO_JSON json_t *target = NULL;
        AUTO_JSON json_t *since = json_pack("{s:O}", "since", body);
        struct changes_spec spec;
        struct changes_query query;
        assert(body_file_watch(body, &target, &err) < 0 || json_get_text(target, "path"));
        body_changes_enable(body, &spec, &err);
        body_modified(body, &query, &err);
        body_modified(since, &query, &err);
    }

    AUTO_MESSAGE Guest__Reply *reply = guest__reply__unpack(NULL, size, data);
    if (reply && changes_check(reply, &err) == 0) {
        AUTO_JSON json_t *rendered = changes_render(reply->watch->changes);
        assert(json_array_size(json_object_get(rendered, "files")) ==
               reply->watch->changes->n_files);
    }
    return 0;
}
