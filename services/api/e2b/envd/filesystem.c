/* The calls of filesystem.Filesystem, but for watches. Like /files, they are privileged: the user
 * decides where a relative path starts and who owns what is made, and limits nothing. */
#include "base/text.h"
#include "dialect/shape.h"
#include "e2b/envd/entry.h"
#include "e2b/envd/names.h"
#include "e2b/routes/files.h"

#include <string.h>

/* `is_required` keeps a path that was left out from meaning the working directory. */
static int read_path(const struct e2b_call *call, const char *field, bool is_required, char **ret,
                     struct error *err)
{
    json_t *path;
    if (shape_unpack(call->body, MEMBERS({field, JSON_STRING, false, &path}), err) < 0)
        return ERR_INVALID;
    if (is_required && json_string_length(path) == 0)
        return error_set(err, ERR_INVALID, "`%s` must not be empty", field);
    return envd_path_parse(json_string_value(path), field, ret, err);
}

static int open_call(const struct e2b_call *call, Guest__FileCall file, struct transfer **ret,
                     struct error *err)
{
    char user[ENVD_USER_SIZE];
    file.user = user;
    file.is_privileged = file.is_detailed = true;
    return envd_user_parse(http_header(call->exchange, "authorization"), user, err)
               ?: transfer_open(call->org_id, call->sandbox_id, &file, ret, err);
}

static int reply_with_entry(struct e2b_call *call, const Guest__FileCall *file, struct error *err)
{
    AUTO_TRANSFER struct transfer *transfer = NULL;
    const Guest__FileEntry *entry = NULL;
    if (open_call(call, *file, &transfer, err) < 0 || transfer_first(transfer, &entry, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, json_pack("{s:o}", "entry", entry_json(entry)));
}

int envd_stat(struct e2b_call *call, struct error *err)
{
    Guest__FileStat arguments = GUEST__FILE_STAT__INIT;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, STAT, stat, &arguments);
    return read_path(call, "path", false, &file.path, err) ?: reply_with_entry(call, &file, err);
}

int envd_make_dir(struct e2b_call *call, struct error *err)
{
    Guest__FileMkdir arguments = GUEST__FILE_MKDIR__INIT;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, CREATE, create, &arguments);
    return read_path(call, "path", false, &file.path, err) ?: reply_with_entry(call, &file, err);
}

int envd_move(struct e2b_call *call, struct error *err)
{
    Guest__FileRename arguments = GUEST__FILE_RENAME__INIT;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, MOVE, move, &arguments);
    if (read_path(call, "source", true, &file.path, err) < 0 ||
        read_path(call, "destination", true, &arguments.new_path, err) < 0)
        return ERR_INVALID;
    return reply_with_entry(call, &file, err);
}

int envd_remove(struct e2b_call *call, struct error *err)
{
    Guest__FileRemove arguments = GUEST__FILE_REMOVE__INIT;
    arguments.recursive = true;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, REMOVE, remove, &arguments);
    AUTO_TRANSFER struct transfer *transfer = NULL;
    if (read_path(call, "path", true, &file.path, err) < 0 ||
        open_call(call, file, &transfer, err) < 0 || transfer_finish(transfer, NULL, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, json_object());
}

/* Each entry is kept as text, which takes a fraction of the memory: its path, a NUL, its JSON and a
 * NUL. */
static int gather_entries(struct transfer *transfer, struct buf *records, size_t *count,
                          struct error *err)
{
    for (size_t listing_bytes = 0;; (*count)++) {
        const Guest__FileEntry *entry = NULL;
        int r = transfer_next(transfer, &entry, err);
        if (r <= 0)
            return r;
        AUTO_JSON json_t *object = entry_json(entry);
        buf_append(records, entry->path, strlen(entry->path) + 1);
        size_t start = records->length;
        json_append(records, object, 0);
        buf_append(records, "", 1);
        listing_bytes += records->length - start;
        if (listing_bytes > LISTING_MAX_BYTES)
            return error_set(err, ERR_INVALID,
                             "the list is over %zu MiB: ask for less depth, or use a command",
                             LISTING_MAX_BYTES >> 20);
    }
}

static const char *next_text(const char *text)
{
    return text + strlen(text) + 1;
}

static int compare_records(const void *a, const void *b)
{
    return envd_path_compare(*(const char *const *)a, *(const char *const *)b);
}

static void reply_sorted(struct e2b_call *call, const char *records, size_t count)
{
    AUTO_FREE const char **sorted = xcalloc(count + 1, sizeof(*sorted));
    for (size_t i = 0; i < count; i++, records = next_text(next_text(records)))
        sorted[i] = records;
    qsort(sorted, count, sizeof(*sorted), compare_records);

    AUTO_BUF struct buf body = {0};
    buf_puts(&body, "{\"entries\":[");
    for (size_t i = 0; i < count; i++)
        buf_printf(&body, "%s%s", i > 0 ? "," : "", next_text(sorted[i]));
    buf_puts(&body, "]}\n");
    http_respond(call->exchange, 200, "application/json", body.data, body.length);
}

int envd_list_dir(struct e2b_call *call, struct error *err)
{
    Guest__FileList arguments = GUEST__FILE_LIST__INIT;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, LIST, list, &arguments);
    json_t *depth;
    if (read_path(call, "path", false, &file.path, err) < 0 ||
        shape_unpack(call->body, MEMBERS({"depth", JSON_INTEGER, false, &depth}), err) < 0 ||
        shape_check_range(depth, REASON_FIELD("depth"), 0, UINT32_MAX, err) < 0)
        return ERR_INVALID;
    arguments.depth = (uint32_t)json_integer_value(depth);

    AUTO_TRANSFER struct transfer *transfer = NULL;
    AUTO_BUF struct buf records = {0};
    size_t count = 0;
    if (open_call(call, file, &transfer, err) < 0 ||
        gather_entries(transfer, &records, &count, err) < 0)
        return error_failure(err->code);
    reply_sorted(call, buf_text(&records), count);
    return 0;
}
