/* The store. It uses root only to take its directory and to open the images. */
#include "server.h"
#include "startup.h"

#include "base/fs.h"
#include "service/service.h"

static int store_fd = -1;
static struct images *images;
static struct pool pool = {.lock_fd = -1};

static int prepare(struct error *err)
{
    if (pool_check_filesystem(settings.pool_dir, err) < 0)
        return error_wrap(err, "SPACE_POOL_DIR");
    AUTO_FREE char *store_dir = xasprintf("%s/store", settings.pool_dir);
    store_fd = service_own_dir(store_dir, 0700, err);
    if (store_fd < 0)
        return store_fd;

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
        result = server_run(&pool, err);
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
    return service_main(&store, argc, argv);
}
