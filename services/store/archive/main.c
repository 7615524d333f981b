/* spaceport-archive: started by spaceport-ops with the store's settings, and with no key to the
 * database. It opens its directories, and then becomes SPACE_USER if that is set.
 *
 *     spaceport-archive export DIR | import DIR | import-anyway DIR | survey
 *
 * Snapshots' ids come on standard input, sorted, one a line. The result is a JSON object. */
#include "archive/archive.h"
#include "objects/configured.h"
#include "snapshots.h"

#include "base/log.h"
#include "base/text.h"
#include "service/confine.h"
#include "settings/settings.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct job {
    struct task task;
    struct vault vault, archive;
    struct pool pool;
    struct images *images;
    struct fs_names ids;
};

static void job_free(struct job *job)
{
    objects_close(job->vault.objects);
    objects_close(job->archive.objects);
    close_fd(&job->pool.fd);
    images_close(job->images);
    fs_names_free(&job->ids);
}

static int open_dir(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_errno(err, errno, "open %s", path) : fd;
}

static int open_objects_in(const char *path, struct objects **ret, struct error *err)
{
    int fd = open_dir(path, err);
    if (fd < 0)
        return fd;
    *ret = objects_open_directory(fd, OBJECT_RESERVE_BYTES);
    return 0;
}

static int open_pool(struct job *job, struct error *err)
{
    AUTO_FREE char *store_dir = xasprintf("%s/store", settings.pool_dir);
    AUTO_FREE char *beside = fs_beside_program("../guest");
    job->pool.fd = open_dir(store_dir, err);
    if (job->pool.fd < 0)
        return job->pool.fd;
    return images_open(settings.image_dir[0] ? settings.image_dir : beside, &job->images, err);
}

static int give_up_root(struct error *err)
{
    if (!*settings.user || geteuid() != 0)
        return 0;
    struct identity identity;
    return identity_parse(settings.user, &identity, err) ?: identity_assume(&identity, err);
}

static int read_ids(struct fs_names *ids, struct error *err)
{
    for (char line[128]; fgets(line, sizeof(line), stdin);) {
        const char *id = text_trim(line);
        if (snapshots_check_id(id, err) < 0)
            return error_failure(err->code);
        ids->names = xreallocarray(ids->names, ids->count + 1, sizeof(char *));
        ids->names[ids->count++] = xstrdup(id);
    }
    return 0;
}

static int run(const char *verb, const char *dir, json_t *result, struct error *err)
{
    bool surveys = text_equal(verb, "survey"), exports = text_equal(verb, "export");
    bool insists = text_equal(verb, "import-anyway");
    if (!surveys && !(dir && (exports || insists || text_equal(verb, "import"))))
        return error_set(err, ERR_INVALID,
                         "this program is run by `spaceport backup` and `restore`");

    AUTO(job_free) struct job job = {.pool.fd = -1};
    job.vault = job.archive = (struct vault){NULL, &job.task, &job.pool};
    if (settings_load(FOR_STORE, err) < 0 ||
        (objects_are_in_s3() ? objects_open_configured_s3(&job.vault.objects, err)
                             : open_objects_in(settings.object_dir, &job.vault.objects, err)) < 0 ||
        (surveys ? open_pool(&job, err) : open_objects_in(dir, &job.archive.objects, err)) < 0 ||
        give_up_root(err) < 0 || read_ids(&job.ids, err) < 0)
        return error_failure(err->code);
    job.task.threads = (size_t)settings.object_connections;

    if (surveys)
        return archive_survey(&job.vault, job.images, &job.ids, result, err);
    return exports ? archive_export(&job.vault, &job.archive, &job.ids, result, err)
                   : archive_import(&job.archive, &job.vault, insists, err);
}

int main(int argc, char **argv)
{
    log_init("archive", "error", false);
    struct error err;
    AUTO_JSON json_t *result = json_object();
    if (run(argc > 1 ? argv[1] : "", argc > 2 ? argv[2] : NULL, result, &err) < 0) {
        (void)fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    return json_dumpf(result, stdout, JSON_COMPACT) < 0 || fflush(stdout) != 0;
}
