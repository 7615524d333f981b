/* The broker: serves protos/broker.proto. */
#include "authority.h"
#include "custody.h"
#include "enrollment.h"
#include "envelope.h"
#include "events.h"
#include "logins.h"
#include "outside.h"
#include "reach.h"
#include "uses.h"

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/members.h"
#include "metrics/metrics.h"
#include "rpc/health.h"
#include "service/service.h"
#include "json/json.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <sys/resource.h>

#define UPKEEP_PERIOD_MS (60 * 60 * 1000)
#define UPKEEP_RETRY_MS 1000

METRIC_COUNTER(leaves, "space_certificates_total", "Requests for a leaf certificate, by result.",
               "result");

static struct keyring ring;
static struct db *db;
static struct queue *queue;
static struct authority *authority;

static int get_trust(struct rpc_exchange *exchange, UNUSED const void *request, struct error *err)
{
    AUTO_MESSAGE Broker__Trust *trust = NULL;
    int result = authority_trust(authority, &trust, err);
    return result < 0 ? result : rpc_reply(exchange, trust);
}

static int sign_certificate(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Broker__SignRequest *request = message;
    AUTO_MESSAGE Broker__Certificate *certificate = NULL;
    int result = reach_check(db, rpc_caller(exchange), request->sandbox_id, err)
                     ?: authority_sign(authority, request, &certificate, err);
    metric_add(&leaves, 1, result < 0 ? error_name(result) : "ok");
    return result < 0 ? result : rpc_reply(exchange, certificate);
}

static int rotate(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Broker__RotateRequest *request = message;
    int result = authority_rotate(authority, request->id, request->force, err);
    return result < 0 ? result : get_trust(exchange, NULL, err);
}

static int record_events(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    Broker__EventList kept = BROKER__EVENT_LIST__INIT;
    int result = reach_keep_events(db, rpc_caller(exchange), request, &kept, err)
                     ?: events_record(db, queue, &kept, err);
    free(kept.events);
    return result;
}

static int use_secrets(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Broker__UseRequest *request = message;
    const char *sandbox_id = request->use ? request->use->sandbox_id : "";
    AUTO(grant_free) Broker__Grant *grant = NULL;
    int result = reach_check(db, rpc_caller(exchange), sandbox_id, err)
                     ?: uses_grant(db, &ring, request, &grant, err);
    return result < 0 ? result : rpc_reply(exchange, grant);
}

static int report_uses(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    Broker__UseReportList kept = BROKER__USE_REPORT_LIST__INIT;
    int result = reach_keep_reports(db, rpc_caller(exchange), request, &kept, err)
                     ?: uses_report(db, &kept, err);
    free(kept.reports);
    return result;
}

static int check_uses(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    AUTO_MESSAGE Broker__UseVerdicts *verdicts = NULL;
    int result = uses_check(db, request, &verdicts, err)
                     ?: reach_judge_uses(db, rpc_caller(exchange), request, verdicts, err);
    return result < 0 ? result : rpc_reply(exchange, verdicts);
}

static int seal_secret(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Broker__SealRequest *request = message;
    const struct master_key *key;
    if (!uuid_is_valid(request->org_id) || !uuid_is_valid(request->id))
        return error_set(err, ERR_INVALID, "org_id and id must be UUIDs");
    if (value_check(request->value.data, request->value.len, err) < 0 ||
        custody_key_in_use(db, &ring, &key, err) < 0)
        return error_failure(err->code);

    AUTO_FREE char *sealed_key = NULL, *sealed_value = NULL;
    envelope_seal(&key->key, (struct owner){request->org_id, request->id}, request->value.data,
                  request->value.len, &sealed_key, &sealed_value);
    explicit_bzero(request->value.data, request->value.len);
    Broker__SealedSecret reply = BROKER__SEALED_SECRET__INIT;
    reply.key_id = (char *)key->id;
    reply.sealed_key = sealed_key;
    reply.sealed_value = sealed_value;
    return rpc_reply(exchange, &reply);
}

static int check_locator(UNUSED struct rpc_exchange *exchange, const void *message,
                         struct error *err)
{
    const Broker__Locator *request = message;
    int result = outside_check(request->org_id, request->provider, request->locator, NULL, err);
    for (size_t i = 0; i < request->n_hosts && result == 0; i++)
        result = outside_check(request->org_id, request->provider, request->locator,
                               request->hosts[i], err);
    return result;
}

/* clang-format off */
#define GATEWAY_METHODS                                      \
    {.name = "SignCertificate", .handle = sign_certificate}, \
    {.name = "RecordEvents", .handle = record_events},       \
    {.name = "UseSecrets", .handle = use_secrets},           \
    {.name = "ReportUses", .handle = report_uses},           \
    {.name = "CheckUses", .handle = check_uses}
#define CONTROL_METHODS                            \
    {.name = "GetTrust", .handle = get_trust},     \
    {.name = "Rotate", .handle = rotate},          \
    {.name = "SealSecret", .handle = seal_secret}, \
    {.name = "CheckLocator", .handle = check_locator}
/* clang-format on */

static const struct rpc_method gateway_methods[] = {GATEWAY_METHODS, {0}};
static const struct rpc_method control_methods[] = {CONTROL_METHODS, {0}};
static const struct rpc_method all_methods[] = {GATEWAY_METHODS, CONTROL_METHODS, {0}};

static void wipe_and_free(void *memory)
{
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

static int prepare(struct error *err)
{
    if (!settings.database_url[0])
        return error_set(err, ERR_INVALID, "SPACE_DATABASE_URL is required");
    if (text_equal(settings.broker_gateway_address, settings.broker_address))
        return error_set(err, ERR_INVALID,
                         "SPACE_BROKER_GATEWAY_ADDRESS must differ from SPACE_BROKER_ADDRESS");
    /* A core file would hold the keys. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return error_errno(err, errno, "turn core files off");
    if (keyring_load(settings.broker_key_file, &ring, err) < 0)
        return error_wrap(err, "SPACE_BROKER_KEY_FILE");
    /* Outside stores send their secrets as JSON. */
    json_set_alloc_funcs(xmalloc, wipe_and_free);
    return enrollment_prepare(err) ?: outside_prepare(err);
}

/* Returns how long to wait before the next time. A damaged CA does not stop the broker: events
 * still get through, and a forced rotation is a way out. */
static int64_t maintain(void)
{
    struct error err;
    if ((uses_sweep(db, &err) == 0 && enrollment_sweep(&err) == 0 &&
         authority_maintain(authority, &err) == 0) ||
        coro_is_canceled())
        return UPKEEP_PERIOD_MS;
    if (error_is_transient(err.code))
        return UPKEEP_RETRY_MS;
    log_error("TLS cannot be intercepted: restore the master key, or force a rotation of the CA",
              LOG_ERROR(&err));
    return UPKEEP_PERIOD_MS;
}

static int open_database(struct error *err)
{
    int result;
    do
        result = db_migrate(db, err) ?: custody_take(db, &ring, settings.broker_lost_key, err);
    while (result == ERR_UNAVAILABLE && coro_sleep(UPKEEP_RETRY_MS) == 0);
    return coro_is_canceled() ? wait_error(err, ERR_CANCELED, "start") : result;
}

static int serve(struct error *err)
{
    if (enrollment_start(db, err) < 0)
        return error_failure(err->code);
    int64_t pause_ms = maintain();
    members_guard(db);
    struct rpc_server *server = NULL, *for_gateways = NULL;
    int result = 0;
    if (*settings.broker_gateway_address)
        result = rpc_server_start(settings.broker_gateway_address, &broker__broker__descriptor,
                                  gateway_methods, &for_gateways, err);
    if (for_gateways)
        enrollment_serve(for_gateways);
    if (result == 0)
        result = rpc_server_start(settings.broker_address, &broker__broker__descriptor,
                                  for_gateways ? control_methods : all_methods, &server, err);
    if (result == 0) {
        logins_serve(server, db, &ring);
        enrollment_serve(server);
        rpc_health_set(!coro_is_canceled());
    }
    while (result == 0 && coro_sleep(pause_ms) == 0)
        pause_ms = maintain();
    rpc_server_stop(server);
    rpc_server_stop(for_gateways);
    members_guard(NULL);
    return result;
}

static int run(struct error *err)
{
    if (db_open(settings.database_url, settings.database_connections, &db, err) < 0)
        return error_wrap(err, "SPACE_DATABASE_URL");
    int result = open_database(err);
    if (result == 0) {
        queue = queue_open(settings.redis_address, settings.redis_password);
        authority = authority_new(db, &ring);
        outside_start();
        result = serve(err);
        outside_stop();
        authority_free(take(&authority));
        queue_close(take(&queue));
    }
    db_close(take(&db));
    explicit_bzero(&ring, sizeof(ring));
    return result;
}

int main(int argc, char **argv)
{
    static const struct service service = {
        .name = "broker",
        .summary = "Keeps secrets and the CA that intercepts TLS, and records egress events.",
        .settings = FOR_BROKER,
        .prepare = prepare,
        .run = run,
    };
    return service_main(&service, argc, argv);
}
