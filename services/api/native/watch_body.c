#include "native/watch_body.h"

#include "base/clock.h"
#include "base/rfc3339.h"
#include "base/text.h"
#include "dialect/cursor.h"
#include "dialect/shape.h"
#include "native/file_name.h"

#include <inttypes.h>
#include <string.h>

#define GLOB_MAX_BYTES 256
#define USER_MAX_BYTES 256
#define WINDOW_MAX_S INT64_C(4294967295)
#define US_PER_S 1000000
#define LAST_US_OF_YEAR_9999 INT64_C(253402300799999999)
#define CURSOR_COLLECTION "changes"

static const char *const default_excludes[] = {".git", "node_modules", "__pycache__", ".cache",
                                               ".venv"};

static int check_user(const json_t *user, struct error *err)
{
    if (user && (json_string_length(user) == 0 || json_string_length(user) > USER_MAX_BYTES))
        return error_reason(err, ERR_INVALID, REASON_FIELD("user"), "`user` has 1 to %d bytes",
                            USER_MAX_BYTES);
    return 0;
}

int body_file_watch(json_t *body, json_t **ret, struct error *err)
{
    json_t *recursive = NULL, *user = NULL;
    AUTO_FREE char *path = NULL;
    if (shape_unpack(body,
                     MEMBERS({"recursive", JSON_TRUE, false, &recursive},
                             {"user", JSON_STRING, false, &user}),
                     err) < 0 ||
        check_user(user, err) < 0 || file_name_from_body(body, "path", &path, err) < 0)
        return error_failure(err->code);
    *ret = json_pack("{s:b, s:O*}", "recursive", json_is_true(recursive), "user", user);
    file_name_set(*ret, "path", path);
    return 0;
}

static int take_texts(const json_t *array, const char *reason, size_t max_count, size_t max_bytes,
                      char **out, struct error *err)
{
    const char *field = text_after(reason, REASON_FIELD(""));
    if (json_array_size(array) > max_count)
        return error_reason(err, ERR_INVALID, reason, "`%s` has at most %zu items", field,
                            max_count);
    for (size_t i = 0; i < json_array_size(array); i++) {
        out[i] = (char *)json_string_value(json_array_get(array, i));
        if (!out[i])
            return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE, "`%s` must hold strings",
                                field);
        if (!*out[i] || strlen(out[i]) > max_bytes)
            return error_reason(err, ERR_INVALID, reason, "each of `%s` has 1 to %zu bytes", field,
                                max_bytes);
    }
    return 0;
}

int body_changes_enable(json_t *body, struct changes_spec *spec, struct error *err)
{
    json_t *roots = NULL, *includes = NULL, *excludes = NULL, *defaults = NULL, *user = NULL;
    char *paths[CHANGE_ROOTS_MAX] = {0};
    if (shape_unpack(body,
                     MEMBERS({"roots", JSON_ARRAY, false, &roots},
                             {"include_globs", JSON_ARRAY, false, &includes},
                             {"exclude_globs", JSON_ARRAY, false, &excludes},
                             {"use_default_excludes", JSON_TRUE, false, &defaults},
                             {"user", JSON_STRING, false, &user}),
                     err) < 0 ||
        check_user(user, err) < 0 ||
        take_texts(roots, REASON_FIELD("roots"), CHANGE_ROOTS_MAX, FILE_PATH_MAX, paths, err) < 0 ||
        take_texts(includes, REASON_FIELD("include_globs"), CHANGE_GLOBS_MAX, GLOB_MAX_BYTES,
                   spec->includes, err) < 0 ||
        take_texts(excludes, REASON_FIELD("exclude_globs"), CHANGE_GLOBS_MAX, GLOB_MAX_BYTES,
                   spec->excludes, err) < 0)
        return error_failure(err->code);

    Guest__EnableChanges *message = &spec->message;
    guest__enable_changes__init(message);
    spec->user = json_string_value(user) ?: "";
    message->roots = spec->roots;
    for (size_t i = 0; i < CHANGE_ROOTS_MAX && paths[i]; i++)
        spec->roots[message->n_roots++] =
            (ProtobufCBinaryData){strlen(paths[i]), (uint8_t *)paths[i]};
    message->include_globs = spec->includes;
    message->n_include_globs = json_array_size(includes);
    message->exclude_globs = spec->excludes;
    message->n_exclude_globs = json_array_size(excludes);
    for (size_t i = 0; i < ARRAY_LEN(default_excludes) && !json_is_false(defaults); i++)
        spec->excludes[message->n_exclude_globs++] = (char *)default_excludes[i];
    return 0;
}

char *changes_cursor(int64_t history, int64_t stamp)
{
    AUTO_FREE char *position = xasprintf("%" PRId64 " %" PRId64, history, MAX(stamp, 0));
    return cursor_encode(CURSOR_COLLECTION, position);
}

static bool parse_cursor(const char *text, struct changes_query *query)
{
    AUTO_FREE char *position = cursor_decode(CURSOR_COLLECTION, text);
    char *rest = position;
    uint64_t history, stamp;
    if (!position || !text_to_u64(strsep(&rest, " "), INT64_MAX, &history) || !rest ||
        !text_to_u64(rest, INT64_MAX, &stamp))
        return false;
    query->history = (int64_t)history;
    query->message.after_stamp = (int64_t)stamp;
    return true;
}

int body_modified(json_t *body, struct changes_query *ret, struct error *err)
{
    json_t *window = NULL, *since = NULL, *cursor = NULL;
    if (shape_unpack(body,
                     MEMBERS({"window_seconds", JSON_INTEGER, false, &window},
                             {"since", JSON_STRING, false, &since},
                             {"cursor", JSON_STRING, false, &cursor}),
                     err) < 0 ||
        shape_check_range(window, REASON_FIELD("window_seconds"), 1, WINDOW_MAX_S, err) < 0)
        return error_failure(err->code);
    if (!!window + !!since + !!cursor > 1)
        return error_set(err, ERR_INVALID,
                         "give at most one of `window_seconds`, `since` and `cursor`");

    struct changes_query query = {GUEST__LIST_CHANGES__INIT, .has_cursor = cursor};
    query.message.window_us = json_integer_value(window) * US_PER_S;
    if (since && !rfc3339_parse(json_string_value(since), &query.message.after_stamp))
        return error_reason(err, ERR_INVALID, REASON_FIELD("since"),
                            "`since` must be a time such as 2030-01-02T03:04:05Z");
    if (cursor && !parse_cursor(json_string_value(cursor), &query))
        return error_reason(err, ERR_INVALID, REASON_FIELD("cursor"),
                            "`cursor` is not one that `modified` has given");
    *ret = query;
    return 0;
}

const char *change_kind_name(Guest__ChangeKind kind)
{
    static const char *const names[] = {"unknown", "created", "modified",
                                        "removed", "renamed", "chmod"};
    return names[(unsigned)kind < ARRAY_LEN(names) ? kind : 0];
}

void change_set_path(json_t *object, const char *field, ProtobufCBinaryData path)
{
    AUTO_FREE char *name = xstrndup(path.len ? (const char *)path.data : "", path.len);
    file_name_set(object, field, name);
}

static json_t *render_stamp(int64_t stamp)
{
    char text[RFC3339_SIZE];
    clock_format(stamp < 0 ? 0 : MIN(stamp, LAST_US_OF_YEAR_9999) / 1000, text);
    return json_string(text);
}

static json_t *render_file(const Guest__ChangeList *list, const Guest__ChangedFile *file)
{
    json_t *rendered = json_object(), *kinds = json_array();
    change_set_path(rendered, "path", file->path);
    change_set_path(rendered, "root", list->roots[file->root]);
    for (unsigned kind = 0; kind <= GUEST__CHANGE_KIND__CHANGE_KIND_CHMOD; kind++)
        if (file->kinds & (1U << kind))
            json_array_append_new(kinds, json_string(change_kind_name(kind)));
    json_object_set_new(rendered, "last_modified_at", render_stamp(file->stamp));
    json_object_set_new(rendered, "kinds", kinds);
    return rendered;
}

json_t *changes_render(const Guest__ChangeList *list)
{
    json_t *files = json_array();
    for (size_t i = 0; i < list->n_files; i++)
        json_array_append_new(files, render_file(list, list->files[i]));
    return json_pack("{s:o, s:o?, s:o?, s:b, s:b}", "files", files, "observed_since",
                     list->enabled ? render_stamp(list->observed_stamp) : NULL, "retained_since",
                     list->enabled ? render_stamp(list->retained_stamp) : NULL,
                     "monitoring_enabled", list->enabled, "overflowed", list->overflowed);
}
