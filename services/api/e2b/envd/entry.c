#include "e2b/envd/entry.h"

#include "base/clock.h"
#include "base/text.h"
#include "dialect/file_options.h"
#include "e2b/envd/names.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define SECONDS_TEXT_BYTES 19 /* of an RFC 3339 time */

json_t *entry_labels_json(Guest__FileLabel *const *labels, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++) {
        AUTO_JSON json_t *name = json_text(labels[i]->name);
        json_object_set_new(object, json_string_value(name), json_text(labels[i]->value));
    }
    return object;
}

/* Clients leave out what has none: devices, sockets and FIFOs. */
static const char *type_name(uint32_t mode)
{
    if (S_ISREG(mode))
        return "FILE_TYPE_FILE";
    if (S_ISDIR(mode))
        return "FILE_TYPE_DIRECTORY";
    return S_ISLNK(mode) ? "FILE_TYPE_SYMLINK" : NULL;
}

/* As `ls -l` has them. */
static json_t *permissions_json(uint32_t mode)
{
    char text[] = "-rwxrwxrwx";
    text[0] = "?pc?d?b?-?l?s???"[(mode & S_IFMT) >> 12];
    for (int i = 0; i < 9; i++)
        if (!(mode & (S_IRUSR >> i)))
            text[1 + i] = '-';
    for (int i = 0; i < 3; i++)
        if (mode & (S_ISUID >> i))
            text[3 + 3 * i] = (text[3 + 3 * i] == 'x' ? "sst" : "SST")[i];
    return json_string(text);
}

static json_t *name_or_id(const char *name, uint32_t id)
{
    return *name ? json_text(name) : json_sprintf("%u", id);
}

static json_t *time_json(const Guest__FileTime *time)
{
    char text[RFC3339_SIZE];
    clock_format(file_time_ms(time), text);
    return json_sprintf("%.*s.%06uZ", SECONDS_TEXT_BYTES, text, time->nanoseconds / 1000);
}

json_t *entry_json(const Guest__FileEntry *entry)
{
    static const Guest__FileDetails none = GUEST__FILE_DETAILS__INIT;
    const Guest__FileDetails *details = entry->details ?: &none;
    AUTO_FREE char *path = envd_path_clean("", entry->path);
    /* A symlink has the type and the mode of the file or directory that it leads to. */
    uint32_t mode = type_name(details->target_mode) ? details->target_mode : entry->mode;
    json_t *object = json_pack(
        "{s:o, s:o, s:s*, s:o, s:i, s:o, s:o, s:o, s:o, s:o}", "name",
        json_text(envd_path_name(path)), "path", json_text(path), "type", type_name(mode), "size",
        json_sprintf("%" PRIu64, entry->size_bytes), "mode", (int)(mode & ACCESSPERMS),
        "permissions", permissions_json(entry->mode), "owner",
        name_or_id(details->owner, entry->uid), "group", name_or_id(details->group, entry->gid),
        "modifiedTime", time_json(entry->modified), "metadata",
        entry_labels_json(details->labels, details->n_labels));
    if (S_ISLNK(entry->mode)) {
        const char *target = *details->target_path ? details->target_path : entry->symlink_target;
        json_object_set_new(object, "isSymlink", json_true());
        json_object_set_new(object, "symlinkTarget", json_text(target));
    }
    return object;
}

json_t *entry_event_json(const Guest__WatchEvent *event)
{
    static const char *const types[] = {
        [GUEST__CHANGE_KIND__CHANGE_KIND_CREATED] = "EVENT_TYPE_CREATE",
        [GUEST__CHANGE_KIND__CHANGE_KIND_MODIFIED] = "EVENT_TYPE_WRITE",
        [GUEST__CHANGE_KIND__CHANGE_KIND_REMOVED] = "EVENT_TYPE_REMOVE",
        [GUEST__CHANGE_KIND__CHANGE_KIND_RENAMED] = "EVENT_TYPE_RENAME",
        [GUEST__CHANGE_KIND__CHANGE_KIND_CHMOD] = "EVENT_TYPE_CHMOD",
    };
    size_t kind = (size_t)event->kind;
    if (kind >= ARRAY_LEN(types) || !types[kind] || event->path.len == 0 ||
        (event->entry && !transfer_entry_is_sound(event->entry)))
        return NULL;
    AUTO_FREE char *name = xstrndup((const char *)event->path.data, event->path.len);
    return json_pack("{s:o, s:s, s:o*}", "name", json_text(name), "type", types[kind], "entry",
                     event->entry ? entry_json(event->entry) : NULL);
}
