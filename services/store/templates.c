#include "templates.h"

#include "files.h"
#include "record.h"
#include "sealed.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define KIND "templates"
#define IMAGE_FILE "rootfs.ext4"
#define NAME_SUFFIX ".name"

int templates_open(const struct pool *pool, const char *digest, struct error *err)
{
    if (!digest_is_valid(digest))
        return error_set(err, ERR_INVALID, "malformed template digest");
    AUTO_CLOSE int dir_fd = sealed_open(pool->fd, KIND, digest, err);
    if (dir_fd == ERR_NOT_FOUND)
        return error_set(err, ERR_NOT_FOUND, "this node has no template %s", digest);
    return dir_fd < 0 ? dir_fd : fs_open_beneath(dir_fd, IMAGE_FILE, O_RDONLY, 0, err);
}

static char *name_path(const char *name)
{
    return xasprintf("names/%s" NAME_SUFFIX, name);
}

/* Any failure here means only that the image is imported again. */
static bool is_imported(const struct pool *pool, const struct image *image)
{
    struct error ignored;
    AUTO_FREE char *path = name_path(image->name);
    AUTO_MESSAGE Store__Import *last = NULL;
    if (record_read(pool->fd, path, &store__import__descriptor, &last, &ignored) < 0 ||
        !text_equal(last->stamp, image->stamp))
        return false;
    AUTO_CLOSE int fd = templates_open(pool, last->digest, &ignored);
    return fd >= 0;
}

struct release {
    int image_fd;
    Store__Template meta;
};

static int fill_release(int dir_fd, const void *arg, struct error *err)
{
    const struct release *release = arg;
    AUTO_CLOSE int fd = files_clone_fd(release->image_fd, dir_fd, IMAGE_FILE, 0444, err);
    return fd < 0 ? fd : record_write(dir_fd, "meta", &release->meta, err);
}

static int import(const struct pool *pool, struct image *image, struct error *err)
{
    /* The digest, and so the place, is known only after the copy. A crash leaves no trace of it. */
    int64_t start_ms = clock_ms();
    AUTO_CLOSE int copy_fd = openat(pool->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (copy_fd < 0)
        return error_errno(err, errno, "create a file");
    AUTO(sha256_free_pointer) struct sha256 *hash = sha256_new();
    if (images_copy(image, copy_fd, hash, err) < 0)
        return err->code;
    char digest[DIGEST_SIZE];
    sha256_finish(hash, digest);

    struct stat status;
    if (fstat(copy_fd, &status) < 0)
        return error_errno(err, errno, "examine the copy");
    struct release release = {.image_fd = copy_fd, .meta = STORE__TEMPLATE__INIT};
    release.meta.name = image->name;
    release.meta.digest = digest;
    release.meta.size_bytes = (uint64_t)status.st_size;
    if (sealed_make(pool->fd, KIND, digest, fill_release, &release, err) < 0)
        return err->code;

    Store__Import record = STORE__IMPORT__INIT;
    record.digest = digest;
    record.stamp = image->stamp;
    AUTO_FREE char *path = name_path(image->name);
    if (record_write(pool->fd, path, &record, err) < 0)
        return err->code;
    log_info("template imported", LOG_TEXT("name", release.meta.name),
             LOG_TEXT("digest", record.digest), LOG_INT("took_ms", clock_ms() - start_ms));
    return 0;
}

/* The name that an entry of names/ is for; NULL for a half-written one. */
static char *name_of_entry(const char *entry)
{
    const char *suffix = strrchr(entry, '.');
    if (!suffix || !text_equal(suffix, NAME_SUFFIX))
        return NULL;
    return xstrndup(entry, (size_t)(suffix - entry));
}

/* Returns how many names remain. */
static int sweep_names(const struct pool *pool, struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    if (fs_list(pool->fd, "names", &list, err) < 0)
        return err->code;

    int count = 0;
    for (size_t i = 0; i < list.count; i++) {
        AUTO_FREE char *name = name_of_entry(list.names[i]);
        AUTO_FREE char *path = xasprintf("names/%s", list.names[i]);
        if (name)
            count++;
        else if (fs_remove_tree(pool->fd, path, err) < 0)
            return err->code;
    }
    return count;
}

int templates_import(const struct pool *pool, const struct images *images, struct error *err)
{
    if (sealed_sweep(pool->fd, KIND, err) < 0)
        return err->code;
    int name_count = sweep_names(pool, err);
    if (name_count < 0)
        return name_count;
    if (name_count == 0 && images->template_count == 0)
        return images_missing(images, "seed.ext4 or other template", err);

    for (size_t i = 0; i < images->template_count; i++) {
        struct image *image = &images->templates[i];
        if (is_imported(pool, image) || import(pool, image, err) == 0)
            continue;
        int result = error_wrap(err, "import template %s", image->name);
        if (result != ERR_CAPACITY || name_count == 0)
            return result;
        log_warn("skipping an image until the next start", LOG_ERROR(err));
    }
    return 0;
}

/* `name` is NULL for a release that is not current; it then has the name that it came with. */
static int describe(const struct pool *pool, const char *digest, const char *name,
                    Store__Description *description, struct error *err)
{
    AUTO_CLOSE int dir_fd = sealed_open(pool->fd, KIND, digest, err);
    AUTO_MESSAGE Store__Template *meta = NULL;
    if (dir_fd < 0 || record_read(dir_fd, "meta", &store__template__descriptor, &meta, err) < 0)
        return error_wrap(err, "template %s", name ?: digest);

    Store__Template *entry = xmalloc(sizeof(*entry));
    store__template__init(entry);
    entry->name = xstrdup(name ?: meta->name);
    entry->digest = xstrdup(digest);
    entry->size_bytes = meta->size_bytes;
    entry->current = name != NULL;
    description->templates = xreallocarray(description->templates, description->n_templates + 1,
                                           sizeof(Store__Template *));
    description->templates[description->n_templates++] = entry;
    return 0;
}

static bool is_described(const Store__Description *description, const char *digest)
{
    for (size_t i = 0; i < description->n_templates; i++)
        if (text_equal(description->templates[i]->digest, digest))
            return true;
    return false;
}

int templates_describe(const struct pool *pool, Store__Description *description, struct error *err)
{
    AUTO(fs_names_free) struct fs_names names = {0};
    AUTO(fs_names_free) struct fs_names releases = {0};
    if (fs_list(pool->fd, "names", &names, err) < 0 || fs_list(pool->fd, KIND, &releases, err) < 0)
        return err->code;

    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *name = name_of_entry(names.names[i]);
        if (!name)
            continue;
        AUTO_FREE char *path = name_path(name);
        AUTO_MESSAGE Store__Import *last = NULL;
        if (record_read(pool->fd, path, &store__import__descriptor, &last, err) < 0 ||
            describe(pool, last->digest, name, description, err) < 0)
            return err->code;
    }
    for (size_t i = 0; i < releases.count; i++)
        if (!is_described(description, releases.names[i]) &&
            describe(pool, releases.names[i], NULL, description, err) < 0)
            return err->code;
    return 0;
}
