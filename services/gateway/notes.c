#include "notes.h"

#include "base/fs.h"
#include "base/text.h"
#include "guest/link.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define NOTE_VERSION 1
#define NOTE_SUFFIX ".owner"
#define NOTE_MAX_BYTES 4096

static char *note_name(uint32_t number)
{
    return xasprintf("%u" NOTE_SUFFIX, number);
}

int notes_write(int dir_fd, uint32_t number, const char *vm_id, struct error *err)
{
    AUTO_FREE char *name = note_name(number);
    AUTO_FREE char *line = xasprintf("%d %s\n", NOTE_VERSION, vm_id);
    return fs_replace(dir_fd, name, line, strlen(line), 0600, FS_CACHED, err);
}

int notes_remove(int dir_fd, uint32_t number, struct error *err)
{
    AUTO_FREE char *name = note_name(number);
    if (unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT)
        return error_errno(err, errno, "remove %s", name);
    return 0;
}

int notes_parse(const char *data, size_t length, char vm_id[UUID_SIZE], struct error *err)
{
    AUTO_FREE char *line = xstrndup(data, length);
    char *rest = text_trim(line);
    uint64_t version;
    if (!text_to_u64(strsep(&rest, " "), UINT32_MAX, &version) || version == 0)
        return error_set(err, ERR_INVALID, "the note has no version");
    if (version > NOTE_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "the note has version %u, from a later release; this one reads version %d",
                         (unsigned)version, NOTE_VERSION);
    if (!rest || !uuid_is_valid(rest))
        return error_set(err, ERR_INVALID, "the note names no VM");
    text_copy(vm_id, UUID_SIZE, rest);
    return 0;
}

int notes_read(int dir_fd, uint32_t number, char vm_id[UUID_SIZE], struct error *err)
{
    AUTO_FREE char *name = note_name(number);
    AUTO_BUF struct buf note = {0};
    if (fs_read(dir_fd, name, NOTE_MAX_BYTES, &note, err) < 0)
        return err->code;
    if (notes_parse(buf_text(&note), note.length, vm_id, err) < 0)
        return error_wrap(err, "%s", name);
    return 0;
}

int notes_sweep(int dir_fd, const bool *keep, struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    if (fs_list(dir_fd, ".", &list, err) < 0)
        return err->code;

    for (size_t i = 0; i < list.count; i++) {
        const char *name = list.names[i];
        const char *suffix = strchr(name, '.');
        if (!suffix)
            continue;
        AUTO_FREE char *digits = xstrndup(name, (size_t)(suffix - name));
        uint64_t number;
        if (!text_to_u64(digits, SLOT_COUNT_MAX - 1, &number) || keep[number])
            continue;
        if (unlinkat(dir_fd, name, 0) < 0)
            return error_errno(err, errno, "remove %s", name);
    }
    return 0;
}
