#include "core/changes.h"

#include "core/watch_call.h"

#include <string.h>

/* Far above what an agent sends. */
#define FILES_MAX 20000

int changes_check(const Guest__Reply *reply, struct error *err)
{
    if (!watch_reply_is(reply, GUEST__WATCH_REPLY__KIND_CHANGES))
        return watch_nonsense(err);
    const Guest__ChangeList *list = reply->watch->changes;
    if (list->n_files > FILES_MAX)
        return watch_nonsense(err);
    /* Otherwise one long root, repeated for each file, would make a huge response. */
    for (size_t i = 0; i < list->n_files; i++) {
        const Guest__ChangedFile *file = list->files[i];
        const ProtobufCBinaryData *root =
            file->root < list->n_roots ? &list->roots[file->root] : NULL;
        if (!root || root->len == 0 || root->len > file->path.len ||
            memcmp(root->data, file->path.data, root->len) != 0)
            return watch_nonsense(err);
    }
    return 0;
}

int changes_call(const char *org_id, const char *sandbox_id, const Guest__WatchCall *call,
                 Guest__Reply **ret, struct error *err)
{
    Guest__Request request = watch_request(call);
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    int r = channel_call(org_id, sandbox_id, &request, &reply, deadline_in(WATCH_START_TIMEOUT_MS),
                         err);
    if (r == ERR_TIMEOUT)
        return error_reason(err, ERR_UNAVAILABLE, REASON_NODE_AWAY,
                            "the sandbox's agent did not answer in time");
    if (r < 0 || changes_check(reply, err) < 0)
        return error_failure(err->code);
    *ret = take(&reply);
    return 0;
}

int changes_history(const char *org_id, const char *sandbox_id, int64_t *ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query_row(NULL, "SELECT history FROM sandboxes WHERE org_id = $1 AND id = $2",
                           DB_ARGS(org_id, sandbox_id), "sandbox", &rows, err);
    if (r == 0)
        *ret = db_int(rows, 0, "history");
    return r;
}
