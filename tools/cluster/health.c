#include "base/address.h"
#include "base/text.h"
#include "command.h"
#include "health.pb-c.h"
#include "rpc/rpc.h"
#include "settings/settings.h"

#include <stdio.h>

#define CALL_TIMEOUT_MS 5000
#define RETRY_MS 200

static int check(struct rpc_channel *channel, const char *service, struct error *err)
{
    Grpc__Health__V1__HealthCheckRequest request = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
    request.service = (char *)service;
    AUTO_MESSAGE Grpc__Health__V1__HealthCheckResponse *reply = NULL;
    int result = rpc_call(channel, "Check", &request, &reply, deadline_in(CALL_TIMEOUT_MS), err);
    if (result == 0 &&
        reply->status != GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING)
        return error_set(err, ERR_UNAVAILABLE, "NOT_SERVING");
    return result;
}

int command_health(const struct request *request, struct error *err)
{
    const char *text = *request->operand ? request->operand : settings.health_address;
    struct address address;
    if (!*text)
        return error_set(err, ERR_INVALID, "give an address, or set SPACE_HEALTH_ADDRESS");
    if (address_parse(text, &address, err) < 0)
        return error_wrap(err, "%s", text);

    rpc_init();
    struct rpc_channel *channel = rpc_channel_open(text, &grpc__health__v1__health__descriptor);
    int64_t deadline = deadline_in(request->wait_ms);
    int result;
    while (error_is_transient(result = check(channel, request->service, err)) &&
           clock_ms() < deadline)
        coro_sleep(RETRY_MS);
    rpc_channel_close(channel);
    rpc_shutdown();
    if (result < 0)
        return error_wrap(err, "%s", text);
    puts("SERVING");
    return 0;
}
