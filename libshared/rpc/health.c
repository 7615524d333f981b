#include "rpc/health.h"

#include "base/text.h"
#include "health.pb-c.h"
#include "rpc/internal.h"

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name
/* Anyone may watch, and for as long as they like. */
#define WATCHERS_MAX 64

static bool is_serving;
static struct waitq changed;
static unsigned watchers;

void rpc_health_set(bool serving)
{
    is_serving = serving;
    waitq_wake_all(&changed);
}

static Grpc__Health__V1__HealthCheckResponse
status_of(const struct rpc_exchange *exchange, const Grpc__Health__V1__HealthCheckRequest *request)
{
    Grpc__Health__V1__HealthCheckResponse reply = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    if (text_equal(request->service, "liveness"))
        reply.status = STATUS(SERVING);
    else if (*request->service && !rpc_is_offered(exchange, request->service))
        reply.status = STATUS(SERVICE_UNKNOWN);
    else
        reply.status = is_serving ? STATUS(SERVING) : STATUS(NOT_SERVING);
    return reply;
}

static int check(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    Grpc__Health__V1__HealthCheckResponse reply = status_of(exchange, request);
    if (reply.status == STATUS(SERVICE_UNKNOWN))
        return error_set(err, ERR_NOT_FOUND, "no such service here");
    return rpc_reply(exchange, &reply);
}

static int watch(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    if (watchers == WATCHERS_MAX)
        return error_set(err, ERR_LIMIT, "%d clients watch already; use Check", WATCHERS_MAX);
    watchers++;
    Grpc__Health__V1__HealthCheckResponse sent = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    int result = 0;
    while (result == 0) {
        Grpc__Health__V1__HealthCheckResponse now = status_of(exchange, request);
        if (now.status != sent.status)
            result = rpc_send(exchange, &now, err);
        else if (waitq_wait(&changed, NO_DEADLINE) < 0)
            result = wait_error(err, ERR_CANCELED, "watch");
        sent = now;
    }
    watchers--;
    return result;
}

void rpc_health_add(struct rpc_server *server)
{
    static const struct rpc_method methods[] = {
        {.name = "Check", .handle = check},
        {.name = "Watch", .handle = watch, .streams = true},
        {0},
    };
    rpc_server_add(server, &grpc__health__v1__health__descriptor, methods);
}
