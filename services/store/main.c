/* The store. It uses root only to take its directories, to open the images and to start the
 * unpacker, which gives root up too. */
#include "import/registry.h"
#include "import/unpacker.h"
#include "objects/configured.h"
#include "server.h"
#include "startup.h"

#include "base/fs.h"
#include "service/service.h"

#include <malloc.h>

static int store_fd = -1;
static struct objects *objects;
static struct images *images;
static struct pool pool = {.lock_fd = -1};

static int open_objects(struct error *err)
{
    if (objects_are_in_s3())
        return objects_open_configured_s3(&objects, err);

    int fd = service_own_dir(settings.object_dir, 0700, err);
    if (fd < 0)
        return error_wrap(err, "SPACE_OBJECT_DIR");
    objects = objects_open_directory(fd, OBJECT_RESERVE_BYTES);
    return 0;
}

static int prepare(struct error *err)
{
    if (pool_check_filesystem(settings.pool_dir, err) < 0)
        return error_wrap(err, "SPACE_POOL_DIR");
    AUTO_FREE char *store_dir = xasprintf("%s/store", settings.pool_dir);
    store_fd = service_own_dir(store_dir, 0700, err);
    if (store_fd < 0 || open_objects(err) < 0 || registries_load(err) < 0 ||
        unpacker_start(err) < 0)
        return err->code;

    AUTO_FREE char *beside = fs_beside_program("../guest");
    return images_open(settings.image_dir[0] ? settings.image_dir : beside, &images, err);
}

static int open_pool(void *arg)
{
    struct error *err = arg;
    if (pool_open(store_fd, MIB(settings.pool_reserve_mib), &pool, err) < 0)
        return error_wrap(err, "%s/store", settings.pool_dir);
    return startup_run(&pool, images, err);
}

static int run(struct error *err)
{
    int result = loop_offload(open_pool, err);
    images_close(take(&images));
    if (result == 0)
        result = server_run(&pool, objects, err);
    unpacker_stop();
    registries_unload();
    objects_close(take(&objects));
    pool_close(&pool);
    close_fd(&store_fd);
    return result;
}

int main(int argc, char **argv)
{
    static const struct service store = {
        .name = "store",
        .summary = "Keeps the templates, disks and snapshots of one node, on btrfs.",
        .settings = FOR_STORE,
        .prepare = prepare,
        .run = run,
    };
    /* Transfers' threads come and go with buffers of some MiB. An arena for each would keep those
     * for good, out of the reach of upkeep's malloc_trim(). */
    mallopt(M_ARENA_MAX, 1);
    return service_main(&store, argc, argv);
}
