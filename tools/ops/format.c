#include "format.h"

#include "base/fs.h"
#include "base/text.h"
#include "child.h"
#include "crypto/sha256.h"
#include "json/json.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_NAME "spaceport-backup"
#define FIELDS "{s:s, s:s, s:s, s:i, s:i, s:i, s:i, s:i, s:i}"
#define SUMS_MAX_BYTES MIB(4096)
#define READ_BYTES MIB(1)
/* In a line of the checksums. */
#define NAME_OFFSET (DIGEST_SIZE + 1)

void backup_encode(const struct backup *backup, struct buf *out)
{
    AUTO_JSON json_t *json =
        json_pack("{s:s, s:i}", "format", FORMAT_NAME, "version", BACKUP_VERSION);
    json_object_update_new(
        json, json_pack(FIELDS, "created_at", backup->created_at, "release", backup->release,
                        "master_key_id", backup->master_key_id, "schema_version",
                        backup->schema_version, "saved_states", backup->saved_states, "lost_states",
                        backup->lost_states, "running_sandboxes", backup->running_sandboxes,
                        "api_port", backup->api_port, "data_port", backup->data_port));
    AUTO_FREE char *text = json_dumps(json, JSON_INDENT(2));
    buf_printf(out, "%s\n", text);
}

static bool copy_word(char *out, size_t size, const char *text)
{
    return (!*text || text_is_made_of(text, TEXT_LOWER TEXT_UPPER TEXT_DIGITS ".:+~-", size - 1)) &&
           text_copy(out, size, text);
}

static bool is_port(int number)
{
    return number >= 0 && number <= UINT16_MAX;
}

int backup_decode(const char *text, size_t length, struct backup *ret, struct error *err)
{
    AUTO_JSON json_t *json = NULL;
    if (json_parse(text, length, &json, err) < 0 ||
        !text_equal(json_get_text(json, "format") ?: "", FORMAT_NAME))
        return error_set(err, ERR_PROTOCOL,
                         BACKUP_DESCRIPTION " is damaged, or is not from `spaceport backup`");
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    if (version > BACKUP_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "it has format %lld, and this release knows only %d: restore it with the "
                         "release that wrote it, or a later one",
                         version, BACKUP_VERSION);

    struct backup backup = {0};
    const char *created_at, *release, *key_id;
    if (version < 1 ||
        json_unpack(json, FIELDS, "created_at", &created_at, "release", &release, "master_key_id",
                    &key_id, "schema_version", &backup.schema_version, "saved_states",
                    &backup.saved_states, "lost_states", &backup.lost_states, "running_sandboxes",
                    &backup.running_sandboxes, "api_port", &backup.api_port, "data_port",
                    &backup.data_port) < 0 ||
        !copy_word(backup.created_at, sizeof(backup.created_at), created_at) ||
        !copy_word(backup.release, sizeof(backup.release), release) ||
        !copy_word(backup.master_key_id, sizeof(backup.master_key_id), key_id) ||
        backup.schema_version < 1 || !is_port(backup.api_port) || !is_port(backup.data_port))
        return error_set(err, ERR_PROTOCOL, BACKUP_DESCRIPTION " lacks a field, or has a bad one");
    *ret = backup;
    return 0;
}

static int hash_file(int fd, const char *path, char digest[DIGEST_SIZE], struct error *err)
{
    AUTO_FREE char *data = xmalloc(READ_BYTES);
    struct sha256 *hash = sha256_new();
    int rc = 0;
    for (ssize_t length; rc == 0 && (length = read(fd, data, READ_BYTES)) != 0;) {
        rc = length < 0 ? error_errno(err, errno, "read %s", path) : interrupts_check(err);
        if (rc == 0)
            sha256_update(hash, data, (size_t)length);
    }
    sha256_finish(hash, digest);
    sha256_free(hash);
    return rc;
}

/* Appends a line for each file, down to `depth` levels below the path. One that is missing has
 * none. */
static int add_sums(int dir_fd, const char *path, int depth, struct buf *sums, struct error *err)
{
    AUTO_CLOSE int fd = fs_open_beneath(dir_fd, path, O_RDONLY | O_NONBLOCK, 0, err);
    if (fd < 0)
        return fd == ERR_NOT_FOUND ? 0 : fd;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(err, errno, "examine %s", path);
    if (strchr(path, '\n') || !(S_ISREG(status.st_mode) || (S_ISDIR(status.st_mode) && depth > 0)))
        return error_set(err, ERR_PROTOCOL, "%s is no part of a backup", path);
    if (S_ISREG(status.st_mode)) {
        char digest[DIGEST_SIZE];
        if (hash_file(fd, path, digest, err) < 0)
            return error_failure(err->code);
        buf_printf(sums, "%s  %s\n", digest, path);
        return 0;
    }

    AUTO(fs_names_free) struct fs_names entries = {0};
    int rc = fs_list(fd, ".", &entries, err);
    for (size_t i = 0; rc == 0 && i < entries.count; i++) {
        AUTO_FREE char *entry = xasprintf("%s/%s", path, entries.names[i]);
        rc = add_sums(dir_fd, entry, depth - 1, sums, err);
    }
    return rc;
}

/* The lines are in the order of their names. */
static int compute_sums(int dir_fd, struct buf *sums, struct error *err)
{
    static const char *const files[] = {BACKUP_DESCRIPTION, BACKUP_DUMP, BACKUP_KEYS,
                                        BACKUP_SEALED_KEYS};
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        if (add_sums(dir_fd, files[i], 0, sums, err) < 0)
            return error_failure(err->code);
    return add_sums(dir_fd, BACKUP_OBJECTS "/chunks", 2, sums, err)
               ?: add_sums(dir_fd, BACKUP_OBJECTS "/snapshots", 1, sums, err);
}

int backup_finish(int dir_fd, const struct backup *backup, struct error *err)
{
    AUTO_BUF struct buf description = {0}, sums = {0};
    backup_encode(backup, &description);
    if (fs_replace(dir_fd, BACKUP_DESCRIPTION, description.data, description.length, 0600,
                   FS_SYNCED, err) < 0 ||
        compute_sums(dir_fd, &sums, err) < 0)
        return error_failure(err->code);
    if (sums.length > SUMS_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "it has too many objects for one backup");
    return fs_replace(dir_fd, BACKUP_SUMS, sums.data, sums.length, 0600, FS_SYNCED, err);
}

static char *name_in(const char *line)
{
    size_t length = strcspn(line, "\n");
    return length > NAME_OFFSET && line[length] ? xstrndup(line + NAME_OFFSET, length - NAME_OFFSET)
                                                : NULL;
}

int backup_compare_sums(const struct buf *listed, const struct buf *found, struct error *err)
{
    size_t at = 0, line = 0;
    for (; at < MIN(listed->length, found->length) && listed->data[at] == found->data[at]; at++)
        if (listed->data[at] == '\n')
            line = at + 1;
    if (at == listed->length && at == found->length)
        return 0;

    AUTO_FREE char *expected = name_in(buf_text(listed) + line);
    AUTO_FREE char *actual = name_in(buf_text(found) + line);
    if (expected && actual && text_equal(expected, actual))
        return error_set(err, ERR_PROTOCOL, "%s is damaged or cut short: its checksum is wrong",
                         actual);
    if (expected && (!actual || strcmp(expected, actual) < 0))
        return error_set(err, ERR_PROTOCOL, "%s is missing", expected);
    if (!actual)
        return error_set(err, ERR_PROTOCOL, BACKUP_SUMS " is damaged");
    return error_set(err, ERR_PROTOCOL, "%s is not in " BACKUP_SUMS ", which may be cut short",
                     actual);
}

int backup_verify(int dir_fd, struct backup *ret, struct error *err)
{
    AUTO_BUF struct buf description = {0}, listed = {0}, found = {0};
    struct backup backup;
    int rc = fs_read(dir_fd, BACKUP_DESCRIPTION, KIB(64), &description, err);
    if (rc == ERR_NOT_FOUND)
        return error_set(err, rc,
                         "it has no " BACKUP_DESCRIPTION ", so it is not a finished backup");
    if (rc < 0 || backup_decode(buf_text(&description), description.length, &backup, err) < 0 ||
        fs_read(dir_fd, BACKUP_SUMS, SUMS_MAX_BYTES, &listed, err) < 0 ||
        compute_sums(dir_fd, &found, err) < 0 || backup_compare_sums(&listed, &found, err) < 0)
        return error_failure(err->code);
    *ret = backup;
    return 0;
}
