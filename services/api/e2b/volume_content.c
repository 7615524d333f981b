/* A volume's files, through the sandbox that has it mounted for writing, or else through a helper.
 * Either way the agent makes the volume the root of each call, so no path or symlink leaves it. */
#include "e2b/routes/volumes.h"

#include "base/clock.h"
#include "base/text.h"
#include "core/volume.h"
#include "dialect/file_body.h"
#include "dialect/file_options.h"
#include "e2b/asset_token.h"
#include "e2b/envd/listing.h"
#include "e2b/envd/names.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* That of a sandbox's usual user, who can then change what is made here. */
#define USUAL_ID 1000
#define ID_MAX ((int64_t)UINT32_MAX - 1)
#define DEPTH_MAX 1000
#define UNSET (-1)

struct visit {
    struct e2b_call *call;
    struct volume_place place;
    struct buf path;        /* absolute, and clean */
    int64_t uid, gid, mode; /* as asked for, or UNSET */
    int force;              /* likewise */
    char user[24];
};

static void visit_free(struct visit *visit)
{
    buf_free(&visit->path);
}

#define AUTO_VISIT AUTO(visit_free)

static int read_path(struct visit *visit, struct error *err)
{
    const char *given = url_param(&visit->call->query, "path");
    if (!given || strlen(given) >= FILE_PATH_MAX)
        return error_set(err, ERR_INVALID, "`path` is required, and has under %d bytes",
                         FILE_PATH_MAX);
    AUTO_FREE char *copy = xstrdup(given);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
        if (*part && !text_equal(part, "."))
            buf_printf(&visit->path, "/%s", part);
    buf_puts(&visit->path, visit->path.length > 0 ? "" : "/");
    return 0;
}

/* From the body if the route has one, and else from the query. */
static int read_number(const struct e2b_call *call, const char *key, int64_t max, int64_t *ret,
                       struct error *err)
{
    const json_t *value = json_object_get(call->body, key);
    *ret = UNSET;
    if (!value || json_is_null(value))
        return e2b_param_number(call, key, 0, max, ret, err);
    *ret = json_integer_value(value);
    if (json_is_integer(value) && *ret >= 0 && *ret <= max)
        return 0;
    return error_set(err, ERR_INVALID, "`%s` must be a number from 0 to %" PRId64, key, max);
}

static int read_options(struct visit *visit, struct error *err)
{
    const char *force = url_param(&visit->call->query, "force");
    if (force && !text_equal(force, "true") && !text_equal(force, "false"))
        return error_set(err, ERR_INVALID, "`force` must be true or false");
    visit->force = force ? text_equal(force, "true") : UNSET;
    if (read_number(visit->call, "uid", ID_MAX, &visit->uid, err) < 0 ||
        read_number(visit->call, "gid", ID_MAX, &visit->gid, err) < 0 ||
        read_number(visit->call, "mode", ALLPERMS, &visit->mode, err) < 0)
        return ERR_INVALID;
    text_format(visit->user, sizeof(visit->user), "%" PRId64 ":%" PRId64,
                visit->uid == UNSET ? USUAL_ID : visit->uid,
                visit->gid == UNSET ? USUAL_ID : visit->gid);
    return 0;
}

static Guest__FileCall call_for(const struct visit *visit)
{
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file.user = (char *)visit->user;
    file.is_privileged = true;
    file.root = (char *)visit->place.root;
    file.path = visit->path.data;
    return file;
}

static int explain_holder(const struct visit *visit, int code, const char *trouble,
                          struct error *err)
{
    char id[E2B_ID_SIZE];
    e2b_id_format(visit->place.sandbox_id, id);
    return error_set(err, code, "the volume is mounted by sandbox %s, %s", id, trouble);
}

static int open_call(const struct visit *visit, const Guest__FileCall *file, struct transfer **ret,
                     struct error *err)
{
    int r = transfer_open(visit->call->org_id, visit->place.sandbox_id, file, ret, err);
    if (r < 0 && *visit->place.root && e2b_is_gone(err))
        return explain_holder(visit, ERR_CONFLICT, "which is not running: resume it, or kill it",
                              err);
    return r;
}

static json_t *render_time(const Guest__FileTime *time)
{
    char text[RFC3339_SIZE];
    clock_format(time ? file_time_ms(time) : 0, text);
    return json_string(text);
}

static json_t *render_entry(const Guest__FileEntry *entry, const char *path)
{
    const char *type = S_ISREG(entry->mode)   ? "file"
                       : S_ISDIR(entry->mode) ? "directory"
                       : S_ISLNK(entry->mode) ? "symlink"
                                              : "unknown";
    return json_pack("{s:o, s:o, s:s, s:I, s:i, s:I, s:I, s:o, s:o, s:o, s:o*}", "name",
                     json_text(envd_path_name(path)), "path", json_text(path), "type", type, "size",
                     (json_int_t)entry->size_bytes, "mode", (int)(entry->mode & ALLPERMS), "uid",
                     (json_int_t)entry->uid, "gid", (json_int_t)entry->gid, "atime",
                     render_time(entry->accessed), "mtime", render_time(entry->modified), "ctime",
                     render_time(entry->changed), "target",
                     S_ISLNK(entry->mode) ? json_text(entry->symlink_target) : NULL);
}

/* For a call that gives one entry. `ret` may be NULL. */
static int describe(const struct visit *visit, const Guest__FileCall *file, json_t **ret,
                    struct error *err)
{
    AUTO_TRANSFER struct transfer *transfer = NULL;
    const Guest__FileEntry *entry;
    if (open_call(visit, file, &transfer, err) < 0 || transfer_first(transfer, &entry, err) < 0)
        return error_failure(err->code);
    if (!entry->accessed)
        return explain_holder(visit, ERR_CONFLICT,
                              "whose agent is from an earlier release: use its own files", err);
    if (ret)
        *ret = render_entry(entry, visit->path.data);
    return 0;
}

static int stat_path(const struct visit *visit, const char *path, json_t **ret, struct error *err)
{
    Guest__FileStat stat = GUEST__FILE_STAT__INIT;
    Guest__FileCall file = call_for(visit);
    file.path = (char *)path;
    file_verb(&file, STAT, stat, &stat);
    return describe(visit, &file, ret, err);
}

/* An old agent would ignore the root and act on its sandbox's own files, so it is found out first.
 */
static int begin(struct visit *visit, struct e2b_call *call, bool writes, struct error *err)
{
    const char *id = call->segments[0];
    visit->call = call;
    if (asset_token_admit(call, VOLUME_TOKEN_KIND, id, request_bearer(call->exchange), err) < 0 ||
        read_path(visit, err) < 0 || read_options(visit, err) < 0 ||
        volume_locate_files(&call->principal, id, writes, &visit->place, err) < 0)
        return error_failure(err->code);
    return *visit->place.root ? stat_path(visit, "/", NULL, err) : 0;
}

static int check_absent(const struct visit *visit, struct error *err)
{
    int r = stat_path(visit, visit->path.data, NULL, err);
    if (r == 0)
        return error_set(err, ERR_CONFLICT, "%.300s exists, and `force` is not set",
                         visit->path.data);
    return r == ERR_NOT_FOUND ? 0 : r;
}

static int change_and_reply(const struct visit *visit, struct error *err)
{
    Guest__FileChange change = GUEST__FILE_CHANGE__INIT;
    change.sets_uid = visit->uid != UNSET;
    change.uid = (uint32_t)visit->uid;
    change.sets_gid = visit->gid != UNSET;
    change.gid = (uint32_t)visit->gid;
    change.sets_mode = visit->mode != UNSET;
    change.mode = (uint32_t)visit->mode;
    Guest__FileCall file = call_for(visit);
    file_verb(&file, CHANGE, change, &change);
    json_t *entry = NULL;
    return describe(visit, &file, &entry, err) ?: e2b_reply(visit->call, entry);
}

static int run_call(const struct visit *visit, const Guest__FileCall *file, struct error *err)
{
    AUTO_TRANSFER struct transfer *transfer = NULL;
    return open_call(visit, file, &transfer, err) ?: transfer_finish(transfer, NULL, err);
}

int e2b_stat_volume_path(struct e2b_call *call, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    json_t *entry = NULL;
    return begin(&visit, call, false, err)
               ?: stat_path(&visit, visit.path.data, &entry, err) ?: e2b_reply(call, entry);
}

int e2b_change_volume_path(struct e2b_call *call, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    return begin(&visit, call, true, err) ?: change_and_reply(&visit, err);
}

int e2b_remove_volume_path(struct e2b_call *call, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    if (begin(&visit, call, true, err) < 0 || stat_path(&visit, visit.path.data, NULL, err) < 0)
        return error_failure(err->code);
    Guest__FileRemove remove = GUEST__FILE_REMOVE__INIT;
    remove.recursive = true;
    Guest__FileCall file = call_for(&visit);
    file_verb(&file, REMOVE, remove, &remove);
    return run_call(&visit, &file, err) ?: e2b_reply(call, NULL);
}

int e2b_make_volume_dir(struct e2b_call *call, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    if (begin(&visit, call, true, err) < 0 ||
        (visit.force != true && check_absent(&visit, err) < 0))
        return error_failure(err->code);
    Guest__FileMkdir mkdir = GUEST__FILE_MKDIR__INIT;
    mkdir.parents = visit.force == true;
    Guest__FileCall file = call_for(&visit);
    file_verb(&file, MKDIR, mkdir, &mkdir);
    return run_call(&visit, &file, err) ?: change_and_reply(&visit, err);
}

int e2b_list_volume_dir(struct e2b_call *call, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    int64_t depth = 1;
    if (e2b_param_number(call, "depth", 1, DEPTH_MAX, &depth, err) < 0 ||
        begin(&visit, call, false, err) < 0)
        return error_failure(err->code);
    Guest__FileList list = GUEST__FILE_LIST__INIT;
    list.depth = (uint32_t)depth;
    Guest__FileCall file = call_for(&visit);
    file_verb(&file, LIST, list, &list);

    AUTO_TRANSFER struct transfer *transfer = NULL;
    AUTO_LISTING struct listing listing = {0};
    const Guest__FileEntry *entry;
    int r = open_call(&visit, &file, &transfer, err);
    while (r >= 0 && (r = transfer_next(transfer, &entry, err)) > 0) {
        AUTO_FREE char *path = xasprintf("/%s", entry->path + strspn(entry->path, "/"));
        listing_add(&listing, render_entry(entry, path));
        if (listing.is_too_long)
            return error_set(err, ERR_TOO_LARGE,
                             "the listing takes over %zu MiB: ask for less depth",
                             LISTING_MAX_BYTES >> 20);
    }
    if (r < 0)
        return r;
    AUTO_FREE char *text = xasprintf("[%s]", buf_text(&listing.text));
    http_respond(call->exchange, call->route->status, "application/json", text, strlen(text));
    return 0;
}

int e2b_read_volume_file(struct e2b_call *call, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    if (begin(&visit, call, false, err) < 0)
        return error_failure(err->code);
    Guest__FileCall file = call_for(&visit);
    return file_download(call->exchange, call->org_id, visit.place.sandbox_id, &file, err);
}

static int receive_file(const struct visit *visit, struct error *err)
{
    struct http_exchange *exchange = visit->call->exchange;
    Guest__FileWrite write = GUEST__FILE_WRITE__INIT;
    write.parents = visit->force != false;
    Guest__FileCall file = call_for(visit);
    file_verb(&file, WRITE, write, &write);
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    entry.path = visit->path.data;
    entry.default_mode = visit->mode == UNSET;
    entry.mode = S_IFREG | (entry.default_mode ? 0 : (uint32_t)visit->mode);
    entry.size_bytes = http_request_head(exchange)->content_length;
    AUTO_TRANSFER struct transfer *transfer = NULL;
    return open_call(visit, &file, &transfer, err)
               ?: transfer_add(transfer, &entry, err)
               ?: file_copy_in(file_read_body, exchange, transfer, err)
               ?: transfer_commit(transfer, err) ?: transfer_finish(transfer, NULL, err);
}

/* Clients say both that a write replaces a file and that `force` makes it. So only an explicit
 * false keeps it from that, and from making parents. */
int e2b_write_volume_file(struct e2b_call *call, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    if (file_check_encoding(call->exchange, err) < 0 || begin(&visit, call, true, err) < 0 ||
        (visit.force == false && check_absent(&visit, err) < 0))
        return error_failure(err->code);
    return receive_file(&visit, err) ?: change_and_reply(&visit, err);
}
