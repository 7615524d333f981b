#include "base/text.h"
#include "blobs.h"
#include "builds/builds.h"
#include "captures.h"
#include "census.h"
#include "chore.h"
#include "leases.h"
#include "node_link.h"
#include "nodes.h"
#include "pools.h"
#include "registry.h"
#include "releases.h"
#include "repair.h"
#include "runner.h"
#include "scheduler.h"
#include "service/service.h"
#include "state_machine.h"
#include "timers.h"
#include "upkeep.h"
#include "usage.h"
#include "volumes.h"

#define CLEANUP_PERIOD_MS 600000

struct scheduler scheduler;

static int run(struct error *err)
{
    if (!settings.database_url[0])
        return error_set(err, ERR_INVALID, "SPACE_DATABASE_URL is required");
    if (!nodes_are_many() && settings.tls_dir[0] &&
        !text_after(settings.vm_manager_address, "unix:"))
        return error_set(err, ERR_INVALID,
                         "over TLS a node must register, so that its name is known: set "
                         "SPACE_SCHEDULER_ADDRESS here and for its vm-manager");
    if (db_open(settings.database_url, settings.database_connections, &scheduler.db, err) < 0)
        return error_wrap(err, "SPACE_DATABASE_URL");
    int result = db_migrate(scheduler.db, err);
    if (result < 0) {
        db_close(scheduler.db);
        return result;
    }

    scheduler.queue = queue_open(settings.redis_address, settings.redis_password);
    scheduler.passing_states = transitions_passing_states();
    nodes_start();
    census_start();
    blobs_start();
    runner_start();
    captures_start();
    timers_start();
    usage_start();
    releases_start();
    pools_start();
    volumes_start();
    builds_start();
    static const struct chore cleanup = {"drop old rows", repair_drop_old_rows, CLEANUP_PERIOD_MS};
    chore_start_alone(&cleanup);
    upkeep_start();
    if (nodes_are_many())
        leases_start();

    result = nodes_are_many() ? registry_run(err) : node_link_run(err);

    builds_stop();
    chores_stop();
    leases_stop();
    captures_stop();
    pools_stop();
    runner_stop();
    free(scheduler.passing_states);
    census_stop();
    nodes_close();
    queue_close(scheduler.queue);
    db_close(scheduler.db);
    return result;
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
