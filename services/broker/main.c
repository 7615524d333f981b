/* The broker: serves protos/broker.proto. */
#include "authority.h"
#include "events.h"

#include "base/log.h"
#include "metrics/metrics.h"
#include "rpc/rpc.h"
#include "service/service.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

#define UPKEEP_PERIOD_MS (60 * 60 * 1000)
#define UPKEEP_RETRY_MS 1000

METRIC_COUNTER(leaves, "space_certificates_total", "Requests for a leaf certificate, by result.",
               "result");

static struct master_key master_key;
static struct db *db;
static struct queue *queue;
static struct authority *authority;

static int get_trust(struct rpc_exchange *exchange, UNUSED const void *request, struct error *err)
{
    AUTO_MESSAGE Broker__Trust *trust = NULL;
    int result = authority_trust(authority, &trust, err);
    return result < 0 ? result : rpc_reply(exchange, trust);
}

static int sign_certificate(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    AUTO_MESSAGE Broker__Certificate *certificate = NULL;
    int result = authority_sign(authority, request, &certificate, err);
    metric_add(&leaves, 1, result < 0 ? error_name(result) : "ok");
    return result < 0 ? result : rpc_reply(exchange, certificate);
}

static int rotate(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Broker__RotateRequest *request = message;
    int result = authority_rotate(authority, request->id, request->force, err);
    return result < 0 ? result : get_trust(exchange, NULL, err);
}

static int record_events(UNUSED struct rpc_exchange *exchange, const void *request,
                         struct error *err)
{
    return events_record(db, queue, request, err);
}

static const struct rpc_method methods[] = {
    {.name = "GetTrust", .handle = get_trust},
    {.name = "SignCertificate", .handle = sign_certificate},
    {.name = "Rotate", .handle = rotate},
    {.name = "RecordEvents", .handle = record_events},
    {0},
};

static int prepare(struct error *err)
{
    if (!settings.database_url[0])
        return error_set(err, ERR_INVALID, "SPACE_DATABASE_URL is required");
    /* A core file would hold the keys. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return error_errno(err, errno, "turn core files off");
    if (master_key_load(settings.broker_key_file, &master_key, err) < 0)
        return error_wrap(err, "SPACE_BROKER_KEY_FILE");
    return 0;
}

/* Returns how long to wait before the next time. A key that cannot be opened does not stop the
 * broker: events still get through, and a forced rotation is a way out. */
static int64_t maintain(void)
{
    struct error err;
    if (authority_maintain(authority, &err) == 0 || coro_is_canceled())
        return UPKEEP_PERIOD_MS;
    if (error_is_transient(err.code))
        return UPKEEP_RETRY_MS;
    log_error("TLS cannot be intercepted: restore the master key, or force a rotation of the CA",
              LOG_ERROR(&err));
    return UPKEEP_PERIOD_MS;
}

static int serve(struct error *err)
{
    int64_t pause_ms = maintain();
    struct rpc_server *server = NULL;
    int result = rpc_server_start(settings.broker_address, &broker__broker__descriptor, methods,
                                  &server, err);
    while (result == 0 && coro_sleep(pause_ms) == 0)
        pause_ms = maintain();
    rpc_server_stop(server);
    return result;
}

static int run(struct error *err)
{
    if (db_open(settings.database_url, settings.database_connections, &db, err) < 0)
        return error_wrap(err, "SPACE_DATABASE_URL");
    int result = db_migrate(db, err);
    if (result == 0) {
        queue = queue_open(settings.redis_address, settings.redis_password);
        authority = authority_new(db, &master_key);
        result = serve(err);
        authority_free(take(&authority));
        queue_close(take(&queue));
    }
    db_close(take(&db));
    explicit_bzero(&master_key, sizeof(master_key));
    return result;
}

int main(int argc, char **argv)
{
    static const struct service service = {
        .name = "broker",
        .summary = "Keeps the CA that intercepts sandboxes' TLS, and records egress events.",
        .settings = FOR_BROKER,
        .prepare = prepare,
        .run = run,
    };
    return service_main(&service, argc, argv);
}
