/* GET and POST /files: bodies of any size, a piece at a time. */
#include "e2b/routes/files.h"

#include "base/text.h"
#include "core/node.h"
#include "e2b/envd/entry.h"
#include "e2b/envd/gunzip.h"
#include "e2b/envd/multipart.h"
#include "e2b/envd/names.h"
#include "loop/loop.h"

#include <string.h>

#define LABEL_NAME_MAX_BYTES 246 /* with its prefix, the longest name of an extended attribute */
#define LABELS_MAX_BYTES 4096
#define PARTS_MAX 10000
#define PATHS_MAX_BYTES MIB(4)
#define DRAIN_MS 10000

struct upload {
    struct e2b_call *call;
    Guest__FileCall file;
    Guest__FileWrite write;
    Guest__FileLabel labels[HTTP_HEADERS_MAX], *label_pointers[HTTP_HEADERS_MAX];
    char *path; /* the query's, or "" */

    body_source *source;
    void *arg;
    struct gunzip *gunzip;

    struct transfer *transfer;
    struct buf paths; /* of the files so far, each with its NUL */
};

static void upload_free(struct upload *upload)
{
    transfer_close(&upload->transfer);
    gunzip_free(&upload->gunzip);
    for (size_t i = 0; i < upload->write.n_labels; i++)
        free(upload->labels[i].name);
    buf_free(&upload->paths);
}

static int read_query(const struct e2b_call *call, Guest__FileCall *file, char **path,
                      struct error *err)
{
    guest__file_call__init(file);
    file->is_privileged = true;
    file->user = (char *)(url_param(&call->query, "username") ?: "");
    if (strlen(file->user) >= ENVD_USER_SIZE)
        return error_set(err, ERR_INVALID, "`username` is over %d bytes", ENVD_USER_SIZE - 1);
    return envd_path_parse(url_param(&call->query, "path"), "path", path, err);
}

/* What the guest wrote must not run as a page of this origin. */
static void add_download_headers(struct http_exchange *exchange, const char *path)
{
    AUTO_BUF struct buf value = {0};
    buf_puts(&value, "attachment; filename*=UTF-8''");
    for (const char *at = strrchr(path, '/') ? strrchr(path, '/') + 1 : path; *at; at++) {
        if (strchr(TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._", *at))
            buf_append(&value, at, 1);
        else
            buf_printf(&value, "%%%02X", (unsigned char)*at);
    }
    http_add_header(exchange, "Content-Disposition", value.data);
    http_add_header(exchange, "Content-Security-Policy", "sandbox");
}

int envd_download(struct e2b_call *call, struct error *err)
{
    Guest__FileCall file;
    if (read_query(call, &file, &file.path, err) < 0)
        return ERR_INVALID;
    add_download_headers(call->exchange, file.path);
    return file_download(call->exchange, call->org_id, call->sandbox_id, &file, err);
}

static int read_labels(struct upload *upload, struct error *err)
{
    const struct http_head *head = http_request_head(upload->call->exchange);
    size_t total_bytes = 0;
    upload->write.labels = upload->label_pointers;
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        if (strncasecmp(field->name, ENVD_LABEL_HEADER, strlen(ENVD_LABEL_HEADER)) != 0)
            continue;
        const char *name = field->name + strlen(ENVD_LABEL_HEADER);
        total_bytes += strlen(name) + strlen(field->value);
        if (!*name || strlen(name) > LABEL_NAME_MAX_BYTES || total_bytes > LABELS_MAX_BYTES ||
            !text_is_utf8(field->value, strlen(field->value)))
            return error_set(err, ERR_INVALID,
                             "metadata must be text, with keys of 1 to %d bytes, and have up to %d "
                             "bytes in all",
                             LABEL_NAME_MAX_BYTES, LABELS_MAX_BYTES);
        Guest__FileLabel *label = &upload->labels[upload->write.n_labels];
        upload->label_pointers[upload->write.n_labels++] = label;
        guest__file_label__init(label);
        label->value = (char *)field->value;
        label->name = text_lower(xstrdup(name));
    }
    return 0;
}

static int choose_source(struct upload *upload, struct error *err)
{
    struct http_exchange *exchange = upload->call->exchange;
    const char *encoding = http_header(exchange, "content-encoding") ?: "identity";
    upload->source = file_read_body;
    upload->arg = exchange;
    if (strcasecmp(encoding, "gzip") == 0) {
        upload->arg = upload->gunzip = gunzip_new(file_read_body, exchange);
        upload->source = gunzip_read;
    } else if (strcasecmp(encoding, "identity") != 0) {
        return error_set(err, ERR_INVALID, "Content-Encoding must be gzip, or be left out");
    }
    return 0;
}

static int put_file(struct upload *upload, char *path, uint64_t size_bytes, body_source *source,
                    void *arg, struct error *err)
{
    const struct e2b_call *call = upload->call;
    if (!*path)
        return error_set(err, ERR_INVALID, "a file needs `path`, or its part a `filename`");
    buf_append(&upload->paths, path, strlen(path) + 1);
    if (upload->paths.length > PATHS_MAX_BYTES)
        return error_set(err, ERR_INVALID, "the files' paths are over %zu MiB in all",
                         PATHS_MAX_BYTES >> 20);
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    entry.path = path;
    entry.default_mode = true;
    entry.size_bytes = size_bytes;
    if ((!upload->transfer && transfer_open(call->org_id, call->sandbox_id, &upload->file,
                                            &upload->transfer, err) < 0) ||
        transfer_add(upload->transfer, &entry, err) < 0 ||
        file_copy_in(source, arg, upload->transfer, err) < 0)
        return error_failure(err->code);
    return transfer_commit(upload->transfer, err);
}

static int put_part(struct upload *upload, struct multipart *form, struct error *err)
{
    char *path = upload->path;
    /* A signature is for one path, so a part never overrides it. */
    if (*path && upload->transfer)
        return error_set(err, ERR_INVALID, "with `path`, the form may hold only one file");
    if (!*path && envd_path_parse(form->filename, "filename", &path, err) < 0)
        return ERR_INVALID;
    return put_file(upload, path, 0, multipart_read, form, err);
}

static int put_form(struct upload *upload, const char *type, struct error *err)
{
    AUTO_MULTIPART struct multipart form;
    int r = multipart_open(&form, type, upload->source, upload->arg, err);
    for (int parts = 0; r == 0 && (r = multipart_next(&form, err)) > 0; parts++) {
        if (parts == PARTS_MAX)
            return error_set(err, ERR_INVALID, "the form has over %d parts", PARTS_MAX);
        r = text_equal(form.name ?: "", "file") ? put_part(upload, &form, err) : 0;
    }
    if (r == 0 && !upload->transfer)
        return error_set(err, ERR_INVALID, "the form has no part named \"file\"");
    return r;
}

static int put_body(struct upload *upload, struct error *err)
{
    struct http_exchange *exchange = upload->call->exchange;
    const char *type = http_header(exchange, "content-type") ?: "";
    if (strncasecmp(type, "multipart/", strlen("multipart/")) == 0)
        return put_form(upload, type, err);
    if (strncasecmp(type, "application/octet-stream", strlen("application/octet-stream")) != 0)
        return error_set(err, ERR_INVALID,
                         "Content-Type must be multipart/form-data or application/octet-stream");
    uint64_t size_bytes = upload->gunzip ? 0 : http_request_head(exchange)->content_length;
    return put_file(upload, upload->path, size_bytes, upload->source, upload->arg, err);
}

/* Some clients read no answer until they have sent all, and report a broken connection instead. */
static void drain_body(struct http_exchange *exchange)
{
    AUTO_BUF struct buf piece = {0};
    struct error ignored;
    int64_t deadline = deadline_in(DRAIN_MS);
    do {
        buf_clear(&piece);
        coro_yield();
        http_set_patience(exchange, MAX(deadline - clock_ms(), 1));
    } while (clock_ms() < deadline && http_read(exchange, &piece, &ignored) > 0);
}

/* An old agent does not tell the home, and has ignored the metadata. */
static int ask_old_agent(const struct upload *upload, char **ret_home, struct error *err)
{
    if (upload->write.n_labels > 0) {
        node_agent_outdated(err);
        return error_wrap(err, "written without the metadata");
    }
    Guest__FileStat arguments = GUEST__FILE_STAT__INIT;
    Guest__FileCall file = upload->file;
    file.path = ".";
    file_verb(&file, STAT, stat, &arguments);
    AUTO_TRANSFER struct transfer *transfer = NULL;
    const Guest__FileEntry *entry = NULL;
    if (transfer_open(upload->call->org_id, upload->call->sandbox_id, &file, &transfer, err) < 0 ||
        transfer_first(transfer, &entry, err) < 0)
        return error_failure(err->code);
    *ret_home = xstrdup(entry->path);
    return 0;
}

static json_t *written_json(const struct upload *upload, const char *home)
{
    AUTO_JSON json_t *metadata = entry_labels_json(upload->write.labels, upload->write.n_labels);
    json_t *list = json_array();
    const struct buf *paths = &upload->paths;
    for (size_t at = 0; at < paths->length; at += strlen(paths->data + at) + 1) {
        AUTO_FREE char *path = envd_path_clean(home, paths->data + at);
        json_array_append_new(list, json_pack("{s:o, s:o, s:s, s:O*}", "name",
                                              json_text(envd_path_name(path)), "path",
                                              json_text(path), "type", "file", "metadata",
                                              upload->write.n_labels > 0 ? metadata : NULL));
    }
    return list;
}

int envd_upload(struct e2b_call *call, struct error *err)
{
    AUTO(upload_free) struct upload upload = {.call = call, .write = GUEST__FILE_WRITE__INIT};
    if (read_query(call, &upload.file, &upload.path, err) < 0 || read_labels(&upload, err) < 0 ||
        choose_source(&upload, err) < 0)
        return ERR_INVALID;
    upload.file.is_detailed = true;
    upload.write.parents = true;
    file_verb(&upload.file, WRITE, write, &upload.write);

    Guest__FileDone done;
    if (put_body(&upload, err) < 0 || transfer_finish(upload.transfer, &done, err) < 0) {
        bool has_begun = upload.transfer != NULL;
        transfer_close(&upload.transfer);
        if (has_begun && !text_equal(err->reason, REASON_STATUS(408)))
            drain_body(call->exchange);
        return error_failure(err->code);
    }
    AUTO_FREE char *home = NULL;
    if (!*done.home && ask_old_agent(&upload, &home, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, written_json(&upload, home ?: done.home));
}
