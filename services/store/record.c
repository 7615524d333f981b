#include "record.h"

#include "files.h"

#include "base/fs.h"
#include "base/text.h"

#include <string.h>

#define RECORD_VERSION 1
#define RECORD_MAX_BYTES MIB(2)

int record_check_version(const char *text, size_t length, unsigned known, struct error *err)
{
    AUTO_FREE char *copy = xstrndup(text, length);
    uint64_t version;
    if (!text_to_u64(text_trim(copy), UINT32_MAX, &version) || version == 0)
        return error_set(err, ERR_INTERNAL, "damaged: it has no version number");
    if (version > known)
        return error_set(err, ERR_UNSUPPORTED,
                         "version %u was written by a later release of Spaceport; this one reads "
                         "up to version %u",
                         (unsigned)version, known);
    return 0;
}

static int write_as(int dir_fd, const char *path, const void *message,
                    enum fs_durability durability, struct error *err)
{
    AUTO_BUF struct buf record = {0};
    buf_printf(&record, "%d\n", RECORD_VERSION);
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > RECORD_MAX_BYTES - record.length)
        return error_set(err, ERR_TOO_LARGE, "metadata is limited to %zu bytes", RECORD_MAX_BYTES);
    buf_commit(&record, protobuf_c_message_pack(message, (uint8_t *)buf_reserve(&record, size)));
    return fs_replace(dir_fd, path, record.data, record.length, 0444, durability, err);
}

int record_write(int dir_fd, const char *path, const void *message, struct error *err)
{
    return write_as(dir_fd, path, message, FS_SYNCED, err);
}

/* In a new subvolume a sync costs a commit of its own. A reflink only writes the data out. */
int record_add(int dir_fd, const char *path, const void *message, struct error *err)
{
    AUTO_FREE char *draft = xasprintf("%s.draft", path);
    if (write_as(dir_fd, draft, message, FS_CACHED, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = files_clone(dir_fd, draft, dir_fd, path, 0444, err);
    return fd < 0 ? fd : fs_remove_tree(dir_fd, draft, err);
}

int record_parse(const char *data, size_t length, const ProtobufCMessageDescriptor *type, void *ret,
                 struct error *err)
{
    const char *newline = memchr(data, '\n', length);
    if (!newline)
        return error_set(err, ERR_INTERNAL, "damaged: it has no version line");
    size_t head = (size_t)(newline - data) + 1;
    if (record_check_version(data, head, RECORD_VERSION, err) < 0)
        return err->code;

    void *message =
        protobuf_c_message_unpack(type, NULL, length - head, (const uint8_t *)data + head);
    if (!message)
        return error_set(err, ERR_INTERNAL, "damaged: it holds no %s", type->short_name);
    *(void **)ret = message;
    return 0;
}

int record_read(int dir_fd, const char *path, const ProtobufCMessageDescriptor *type, void *ret,
                struct error *err)
{
    AUTO_BUF struct buf record = {0};
    if (fs_read(dir_fd, path, RECORD_MAX_BYTES, &record, err) < 0)
        return err->code;
    if (record_parse(buf_text(&record), record.length, type, ret, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}
