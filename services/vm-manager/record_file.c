#include "record_file.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYNCED_DIR RECORDS_DIR ".synced"
#define SYNC_DELAY_MS 100

static struct {
    int dir_fd, synced_fd;
    struct group syncs;
} files = {.dir_fd = -1, .synced_fd = -1};

static int open_dir(int state_fd, const char *name, struct error *err)
{
    return fs_make_dirs(state_fd, name, 0700, err)
               ?: fs_open_beneath(state_fd, name, O_DIRECTORY, 0, err);
}

/* Removes drafts, and the second names of records that are gone. */
static int tidy(int dir_fd, struct error *err)
{
    AUTO(fs_names_free) struct fs_names found = {0};
    int result = fs_list(dir_fd, ".", &found, err);
    for (size_t i = 0; i < found.count; i++)
        if (text_equal(strrchr(found.names[i], '.'), ".tmp") ||
            faccessat(files.dir_fd, found.names[i], F_OK, 0) < 0)
            unlinkat(dir_fd, found.names[i], 0);
    return result;
}

int record_files_open(int state_fd, struct fs_names *ret, struct error *err)
{
    files.syncs = (struct group){0};
    if ((files.dir_fd = open_dir(state_fd, RECORDS_DIR, err)) < 0 ||
        (files.synced_fd = open_dir(state_fd, SYNCED_DIR, err)) < 0)
        return error_failure(err->code);
    return tidy(files.dir_fd, err)
               ?: tidy(files.synced_fd, err) ?: fs_list(files.dir_fd, ".", ret, err);
}

void record_files_close(void)
{
    group_stop(&files.syncs);
    close_fd(&files.dir_fd);
    close_fd(&files.synced_fd);
}

static bool is_empty(int dir_fd, const char *id)
{
    struct stat status;
    return fstatat(dir_fd, id, &status, 0) == 0 && status.st_size == 0;
}

int record_file_read(const char *id, struct record *ret, struct error *err)
{
    if (is_empty(files.dir_fd, id)) {
        unlinkat(files.dir_fd, id, 0);
        if (linkat(files.synced_fd, id, files.dir_fd, id, 0) < 0)
            return error_errno(err, errno, "take the synced record of sandbox %s", id);
    }
    AUTO_BUF struct buf text = {0};
    return fs_read(files.dir_fd, id, KIB(64), &text, err)
               ?: record_parse(buf_text(&text), text.length, ret, err);
}

int64_t record_file_age_ms(const char *id)
{
    struct stat status;
    if (fstatat(files.dir_fd, id, &status, 0) < 0)
        return 0;
    return MAX(clock_unix_ms() - status.st_mtime * 1000, 0);
}

/* Blocks. The link comes first, so that what is synced and what is kept are the same version. */
static int sync_file(void *id)
{
    struct error ignored;
    AUTO_FREE char *draft = xasprintf("%s.%d.tmp", (char *)id, gettid());
    bool linked = linkat(files.dir_fd, id, files.synced_fd, draft, 0) == 0;
    if (linked && fs_sync(files.synced_fd, draft, &ignored) == 0)
        renameat(files.synced_fd, draft, files.synced_fd, id);
    unlinkat(files.synced_fd, draft, 0);
    if (!linked)
        fs_sync(files.dir_fd, id, &ignored);
    return fs_sync(files.dir_fd, ".", &ignored) ?: fs_sync(files.synced_fd, ".", &ignored);
}

static void sync_soon(void *arg)
{
    AUTO_FREE char *id = arg;
    coro_sleep(SYNC_DELAY_MS);
    loop_offload(sync_file, id);
}

int record_file_write(const char *id, const struct record *record, struct error *err)
{
    AUTO_FREE char *text = record_format(record);
    int result = fs_replace(files.dir_fd, id, text, strlen(text), 0600, FS_CACHED, err);
    if (result == 0)
        group_spawn(&files.syncs, sync_soon, xstrdup(id));
    return result;
}

void record_file_remove(const char *id)
{
    unlinkat(files.dir_fd, id, 0);
    unlinkat(files.synced_fd, id, 0);
}
