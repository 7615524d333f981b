#include "base/log.h"
#include "node_link.h"
#include "repair.h"
#include "runner.h"
#include "scheduler.h"
#include "service/service.h"
#include "store.pb-c.h"

#define CLEANUP_PERIOD_MS 600000

struct scheduler scheduler;

static int run(struct error *err)
{
    if (!settings.database_url[0])
        return error_set(err, ERR_INVALID, "SPACE_DATABASE_URL is required");
    if (db_open(settings.database_url, settings.database_connections, &scheduler.db, err) < 0)
        return error_wrap(err, "SPACE_DATABASE_URL");
    int result = db_migrate(scheduler.db, err);
    if (result < 0) {
        db_close(scheduler.db);
        return result;
    }

    scheduler.queue = queue_open(settings.redis_address, settings.redis_password);
    scheduler.vm_manager =
        rpc_channel_open(settings.vm_manager_address, &node__vm_manager__descriptor);
    scheduler.store = rpc_channel_open(settings.store_address, &store__store__descriptor);
    runner_start();
    struct coro *node_link = coro_start(node_link_run, NULL);

    do {
        if (repair_drop_old_rows(err) < 0 && !coro_is_canceled())
            log_warn("cannot drop old rows", LOG_ERROR(err));
    } while (coro_sleep(CLEANUP_PERIOD_MS) == 0);

    coro_stop(node_link);
    runner_stop();
    rpc_channel_close(scheduler.store);
    rpc_channel_close(scheduler.vm_manager);
    queue_close(scheduler.queue);
    db_close(scheduler.db);
    return 0;
}

int main(int argc, char **argv)
{
    static const struct service service = {
        .name = "scheduler",
        .summary = "Runs the operations that the api has accepted, and keeps nodes in step with "
                   "PostgreSQL.",
        .settings = FOR_SCHEDULER,
        .run = run,
    };
    return service_main(&service, argc, argv);
}
