#include "images.h"

#include "files.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define TEMPLATE_SUFFIX ".ext4"

static bool name_is_valid(const char *name)
{
    return text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", IMAGE_NAME_MAX) &&
           name[0] != '.';
}

/* The device is left out, as its number can differ after a reboot. The change time catches a
 * rewrite that has kept the size and put the modification time back. */
static int take_stamp(int fd, char stamp[IMAGE_STAMP_SIZE], struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(err, errno, "examine it");
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "it is not a regular file");
    if (status.st_size == 0)
        return error_set(err, ERR_INVALID,
                         "it is empty; make it again with deploy/guest/build-images");
    text_format(stamp, IMAGE_STAMP_SIZE, "%ju:%jd:%jd.%ld:%jd.%ld", (uintmax_t)status.st_ino,
                (intmax_t)status.st_size, (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return 0;
}

static int open_image(const char *dir, const char *file, const char *name, struct image *image,
                      struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", dir, file);
    text_copy(image->name, sizeof(image->name), name);
    /* O_NONBLOCK: a FIFO is to be refused, not waited for. */
    image->fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (image->fd < 0)
        return errno == ENOENT ? 0 : error_errno(err, errno, "open %s", path);
    return take_stamp(image->fd, image->stamp, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

static int open_templates(struct images *images, struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    int result = fs_list(AT_FDCWD, images->dir, &list, err);
    if (result < 0)
        return result == ERR_NOT_FOUND ? 0 : result;

    images->templates = xcalloc(list.count + 1, sizeof(*images->templates));
    for (size_t i = 0; i < list.count; i++) {
        const char *file = list.names[i];
        const char *suffix = strrchr(file, '.');
        if (!suffix || !text_equal(suffix, TEMPLATE_SUFFIX) || file[0] == '.')
            continue;
        AUTO_FREE char *name = xstrndup(file, (size_t)(suffix - file));
        if (!name_is_valid(name)) {
            log_warn("skipping an image: a name has at most 64 letters, digits, '.', '_' and '-'",
                     LOG_TEXT("file", file));
            continue;
        }
        struct image *image = &images->templates[images->template_count++];
        if (open_image(images->dir, file, name, image, err) < 0)
            return err->code;
        if (image->fd < 0) {
            log_warn("skipping an image whose symlink leads nowhere", LOG_TEXT("file", file));
            images->template_count--;
        }
    }
    return 0;
}

int images_open(const char *dir, struct images **ret, struct error *err)
{
    struct images *images = xcalloc(1, sizeof(*images));
    images->dir = xstrdup(dir);
    images->kernel.fd = images->modules.fd = images->agent.fd = -1;
    if (open_image(dir, "vmlinux", "vmlinux", &images->kernel, err) < 0 ||
        open_image(dir, "modules.cpio", "modules.cpio", &images->modules, err) < 0 ||
        open_image(dir, "agent.cpio", "agent.cpio", &images->agent, err) < 0 ||
        open_templates(images, err) < 0) {
        images_close(images);
        return err->code;
    }
    *ret = images;
    return 0;
}

void images_close(struct images *images)
{
    if (!images)
        return;
    close_fd(&images->kernel.fd);
    close_fd(&images->modules.fd);
    close_fd(&images->agent.fd);
    for (size_t i = 0; i < images->template_count; i++)
        close_fd(&images->templates[i].fd);
    free(images->templates);
    free(images->dir);
    free(images);
}

int images_copy(const struct image *image, int to_fd, struct sha256 *hash, struct error *err)
{
    char stamp[IMAGE_STAMP_SIZE];
    if (files_append(image->fd, to_fd, hash, err) < 0 || take_stamp(image->fd, stamp, err) < 0)
        return error_wrap(err, "copy %s", image->name);
    if (!text_equal(stamp, image->stamp))
        return error_set(err, ERR_BUSY, "%s changed while it was being imported", image->name);
    return 0;
}

int images_missing(const struct images *images, const char *file, struct error *err)
{
    return error_set(err, ERR_PRECONDITION,
                     "%s has no %s: make the guest's images with deploy/guest/build-images, or set "
                     "SPACE_IMAGE_DIR to where they are",
                     images->dir, file);
}
