#include "startup.h"

#include "boot.h"
#include "snapshots.h"
#include "templates.h"
#include "vms.h"

int startup_run(struct pool *pool, const struct images *images, struct error *err)
{
    if (vms_sweep(pool, err) < 0 || snapshots_sweep(pool, err) < 0 ||
        boot_import(pool, images, err) < 0 || boot_sweep(pool, err) < 0)
        return err->code;
    return templates_import(pool, images, err);
}
