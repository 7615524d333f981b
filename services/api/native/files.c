/* POST {sb}/files:<verb>. Each handler checks its whole body before it calls the guest. */
#include "native/routes/files.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "crypto/sha256.h"
#include "dialect/file_options.h"
#include "dialect/shape.h"
#include "native/file_call.h"
#include "native/file_name.h"

#include <string.h>
#include <sys/stat.h>

#define DATA_MAX_BYTES MIB(16)
#define BATCH_MAX 256
#define BATCH_MAX_BYTES MIB(3)
#define LIST_MAX 10000
#define LIST_NAMES_MAX_BYTES MIB(8)

/* A body's `path` and `user`, and the call that is made of them. */
struct request {
    struct call *call;
    char *path;
    json_t *user;
    Guest__FileCall file;
    struct transfer *transfer;
};

static void request_free(struct request *request)
{
    transfer_close(&request->transfer);
    free(request->path);
}

#define AUTO_REQUEST AUTO(request_free)

/* The request may be freed whatever the result. `field` names its path, if it has one. */
static int request_read(struct request *request, struct call *call, const char *field,
                        const struct member *members, struct error *err)
{
    *request = (struct request){.call = call, .file = GUEST__FILE_CALL__INIT};
    if (shape_unpack(call->body, MEMBERS({"user", JSON_STRING, false, &request->user}), err) < 0 ||
        (members && shape_unpack(call->body, members, err) < 0) ||
        (field && file_name_from_body(call->body, field, &request->path, err) < 0))
        return ERR_INVALID;
    request->file.path = request->path ?: "";
    return 0;
}

static int request_open(struct request *request, struct error *err)
{
    return file_open(request->call, json_string_value(request->user), &request->file,
                     &request->transfer, err);
}

static void hash_message(struct sha256 *hash, const void *message)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    AUTO_FREE uint8_t *packed = xmalloc(length);
    protobuf_c_message_pack(message, packed);
    sha256_update(hash, &length, sizeof(length));
    sha256_update(hash, packed, length);
}

/* One file of a write. */
struct content {
    Guest__FileEntry entry;
    char *path;
    struct buf data;
};

struct contents {
    struct content *items;
    size_t count;
};

static void contents_free(struct contents *contents)
{
    for (size_t i = 0; i < contents->count; i++) {
        free(contents->items[i].path);
        buf_free(&contents->items[i].data);
    }
    free(contents->items);
}

/* Makes a call that changes something, under the Idempotency-Key. What the request means is taken
 * from the call and not the body, so that spelling does not count; and it leaves out the sandbox,
 * since a fork's child has its parent's keys. */
static int change(struct request *request, const struct contents *contents, struct error *err)
{
    struct idempotency idempotency = call_idempotency(request->call, NULL);
    struct sha256 *hash = sha256_new();
    request->file.user = (char *)(json_string_value(request->user) ?: "");
    hash_message(hash, &request->file);
    for (size_t i = 0; i < contents->count; i++) {
        const struct content *content = &contents->items[i];
        hash_message(hash, &content->entry);
        sha256_update(hash, buf_text(&content->data), content->data.length);
    }
    sha256_finish(hash, idempotency.request);
    sha256_free(hash);

    request->file.key = idempotency.key;
    request->file.request = idempotency.request;
    int r = request_open(request, err);
    request->file.key = request->file.request = NULL;
    for (size_t i = 0; r == 0 && i < contents->count; i++) {
        const struct content *content = &contents->items[i];
        r = transfer_add(request->transfer, &content->entry, err)
                ?: transfer_write(request->transfer, content->data.data, content->data.length, err)
                ?: transfer_commit(request->transfer, err);
    }
    return file_result(r ?: transfer_finish(request->transfer, NULL, err), err);
}

static int change_and_reply(struct request *request, struct error *err)
{
    return change(request, &(struct contents){0}, err)
               ?: call_reply(request->call, json_pack("{s:b}", "ok", true));
}

static const char *type_name(uint32_t mode)
{
    if (S_ISREG(mode))
        return "file";
    if (S_ISDIR(mode))
        return "directory";
    return S_ISLNK(mode) ? "symlink" : "other";
}

static json_t *render_entry(const Guest__FileEntry *entry)
{
    size_t end = strlen(entry->path);
    while (end > 1 && entry->path[end - 1] == '/')
        end--;
    AUTO_FREE char *path = xstrndup(entry->path, end);
    const char *slash = strrchr(path, '/');
    char modified_at[RFC3339_SIZE];
    clock_format(file_time_ms(entry->modified), modified_at);

    json_t *info = json_object();
    file_name_set(info, "path", path);
    file_name_set(info, "name", slash && slash[1] ? slash + 1 : path);
    json_object_update_new(
        info, json_pack("{s:s, s:I, s:i, s:s, s:I, s:I, s:I}", "file_type", type_name(entry->mode),
                        "size_bytes", (json_int_t)entry->size_bytes, "mode",
                        (int)(entry->mode & ALLPERMS), "modified_at", modified_at, "owner_uid",
                        (json_int_t)entry->uid, "owner_gid", (json_int_t)entry->gid, "link_count",
                        (json_int_t)MIN(entry->link_count, (uint64_t)INT64_MAX)));
    file_name_set(info, "symlink_target", S_ISLNK(entry->mode) ? entry->symlink_target : NULL);
    return info;
}

int stat_file(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    json_t *follow;
    if (request_read(&request, call, "path", MEMBERS({"follow", JSON_TRUE, false, &follow}), err) <
        0)
        return ERR_INVALID;
    Guest__FileStat stat = GUEST__FILE_STAT__INIT;
    stat.follow = json_is_true(follow);
    file_verb(&request.file, STAT, stat, &stat);
    const Guest__FileEntry *entry;
    int r = request_open(&request, err) ?: transfer_first(request.transfer, &entry, err);
    return file_result(r, err)
               ?: call_reply(call, json_pack("{s:o}", "entry", render_entry(entry)));
}

struct listing {
    struct listed {
        char *path;
        json_t *info;
    } * items;
    size_t count, name_bytes;
};

static void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->items[i].path);
        json_decref(listing->items[i].info);
    }
    free(listing->items);
}

/* By name, with what a directory holds right after it. */
static int compare_listed(const void *left, const void *right)
{
    const char *a = ((const struct listed *)left)->path, *b = ((const struct listed *)right)->path;
    while (*a && *a == *b) {
        a++;
        b++;
    }
    if (*a && *b && (*a == '/' || *b == '/'))
        return *a == '/' ? -1 : 1;
    return (unsigned char)*a - (unsigned char)*b;
}

static int collect(struct transfer *transfer, struct listing *listing, struct error *err)
{
    listing->items = xcalloc(LIST_MAX, sizeof(*listing->items));
    const Guest__FileEntry *entry;
    int r;
    while ((r = transfer_next(transfer, &entry, err)) > 0) {
        listing->name_bytes += strlen(entry->path) + strlen(entry->symlink_target);
        if (listing->count == LIST_MAX || listing->name_bytes > LIST_NAMES_MAX_BYTES)
            return error_set(err, ERR_INVALID,
                             "the list has over %d entries, or over %zu MiB of names: ask for a "
                             "lower `depth`, or for a directory further down",
                             LIST_MAX, LIST_NAMES_MAX_BYTES >> 20);
        listing->items[listing->count++] =
            (struct listed){xstrdup(entry->path), render_entry(entry)};
    }
    qsort(listing->items, listing->count, sizeof(*listing->items), compare_listed);
    return r;
}

int list_files(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    json_t *depth;
    if (request_read(&request, call, "path", MEMBERS({"depth", JSON_INTEGER, false, &depth}), err) <
            0 ||
        shape_check_range(depth, REASON_FIELD("depth"), 1, UINT32_MAX, err) < 0)
        return ERR_INVALID;
    Guest__FileList list = GUEST__FILE_LIST__INIT;
    list.depth = depth ? (uint32_t)json_integer_value(depth) : 1;
    file_verb(&request.file, LIST, list, &list);
    AUTO(listing_free) struct listing listing = {0};
    int r = request_open(&request, err) ?: collect(request.transfer, &listing, err);
    if (r < 0)
        return file_result(r, err);

    json_t *entries = json_array();
    for (size_t i = 0; i < listing.count; i++)
        json_array_append(entries, listing.items[i].info);
    return call_reply(call, json_pack("{s:o}", "entries", entries));
}

int read_file(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    json_t *offset, *length;
    if (request_read(&request, call, "path",
                     MEMBERS({"offset", JSON_INTEGER, false, &offset},
                             {"length", JSON_INTEGER, true, &length}),
                     err) < 0 ||
        shape_check_range(offset, REASON_FIELD("offset"), 0, INT64_MAX, err) < 0 ||
        shape_check_range(length, REASON_FIELD("length"), 1, DATA_MAX_BYTES, err) < 0)
        return ERR_INVALID;
    Guest__FileRead range = GUEST__FILE_READ__INIT;
    range.offset = (uint64_t)json_integer_value(offset);
    range.length = (uint64_t)json_integer_value(length);
    file_verb(&request.file, READ, read, &range);
    const Guest__FileEntry *entry;
    int r = request_open(&request, err) ?: transfer_first(request.transfer, &entry, err);
    if (r == 0 && entry->data_bytes > range.length)
        r = error_set(err, ERR_PROTOCOL, "the sandbox sent more than was asked for");
    if (r == 0)
        file_send(call->exchange, 200, request.transfer, entry);
    return file_result(r, err);
}

static int read_content(const json_t *object, bool parents, struct content *content,
                        struct error *err)
{
    json_t *data, *append;
    if (shape_unpack(object,
                     MEMBERS({"data_base64", JSON_STRING, true, &data},
                             {"append", JSON_TRUE, false, &append}),
                     err) < 0 ||
        file_name_from_body(object, "path", &content->path, err) < 0)
        return ERR_INVALID;
    if (parents && json_is_true(append))
        return error_set(err, ERR_INVALID, "a batch with `parents` cannot `append`");
    if (!base64_decode(&content->data, json_string_value(data), json_string_length(data)))
        return error_set(err, ERR_INVALID, "`data_base64` must be standard, padded base64");

    Guest__FileEntry *entry = &content->entry;
    guest__file_entry__init(entry);
    entry->path = content->path;
    entry->size_bytes = content->data.length;
    entry->default_mode = true;
    if (json_is_true(append))
        entry->placement = GUEST__FILE_PLACEMENT__FILE_PLACEMENT_APPEND;
    return 0;
}

static int write_contents(struct request *request, const struct contents *contents, bool parents,
                          struct error *err)
{
    Guest__FileWrite arguments = GUEST__FILE_WRITE__INIT;
    arguments.parents = parents;
    file_verb(&request->file, WRITE, write, &arguments);
    int r = change(request, contents, err);
    request->file.write = NULL;
    return r;
}

int write_file(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    AUTO(contents_free) struct contents contents = {xcalloc(1, sizeof(struct content)), 1};
    json_t *parents;
    if (request_read(&request, call, NULL, MEMBERS({"parents", JSON_TRUE, false, &parents}), err) <
            0 ||
        read_content(call->body, false, contents.items, err) < 0)
        return ERR_INVALID;
    json_object_del(call->body, "data_base64");
    size_t size = contents.items->data.length;
    if (size > DATA_MAX_BYTES)
        return error_set(err, ERR_INVALID,
                         "`data_base64` may hold up to %zu MiB; PUT files?path= takes any size",
                         DATA_MAX_BYTES >> 20);
    return write_contents(&request, &contents, json_is_true(parents), err)
               ?: call_reply(call, json_pack("{s:I}", "bytes_written", (json_int_t)size));
}

int write_files(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    json_t *entries, *parents;
    if (request_read(&request, call, NULL,
                     MEMBERS({"entries", JSON_ARRAY, true, &entries},
                             {"parents", JSON_TRUE, false, &parents}),
                     err) < 0)
        return ERR_INVALID;
    size_t count = json_array_size(entries), size = 0;
    if (count > BATCH_MAX)
        return error_set(err, ERR_INVALID, "a batch may have up to %d `entries`", BATCH_MAX);

    AUTO(contents_free) struct contents contents = {xcalloc(count, sizeof(struct content)), count};
    for (size_t i = 0; i < count; i++) {
        struct content *content = &contents.items[i];
        if (read_content(json_array_get(entries, i), json_is_true(parents), content, err) < 0)
            return error_wrap(err, "entries[%zu]", i);
        size += strlen(content->path) + content->data.length;
    }
    if (size > BATCH_MAX_BYTES)
        return error_set(err, ERR_INVALID, "a batch may hold up to %zu MiB of data and paths",
                         BATCH_MAX_BYTES >> 20);
    return write_contents(&request, &contents, json_is_true(parents), err)
               ?: call_reply(call, json_pack("{s:I}", "files_written", (json_int_t)count));
}

int make_directory(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    json_t *parents;
    if (request_read(&request, call, "path", MEMBERS({"parents", JSON_TRUE, false, &parents}),
                     err) < 0)
        return ERR_INVALID;
    Guest__FileMkdir arguments = GUEST__FILE_MKDIR__INIT;
    arguments.parents = !json_is_false(parents);
    file_verb(&request.file, MKDIR, mkdir, &arguments);
    return change_and_reply(&request, err);
}

int remove_file(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    json_t *recursive;
    if (request_read(&request, call, "path", MEMBERS({"recursive", JSON_TRUE, false, &recursive}),
                     err) < 0)
        return ERR_INVALID;
    Guest__FileRemove arguments = GUEST__FILE_REMOVE__INIT;
    arguments.recursive = json_is_true(recursive);
    file_verb(&request.file, REMOVE, remove, &arguments);
    return change_and_reply(&request, err);
}

int rename_file(struct call *call, struct error *err)
{
    AUTO_REQUEST struct request request;
    AUTO_FREE char *new_path = NULL;
    if (request_read(&request, call, "old_path", NULL, err) < 0 ||
        file_name_from_body(call->body, "new_path", &new_path, err) < 0)
        return ERR_INVALID;
    Guest__FileRename arguments = GUEST__FILE_RENAME__INIT;
    arguments.new_path = new_path;
    file_verb(&request.file, RENAME, rename, &arguments);
    return change_and_reply(&request, err);
}
