/* What watches and change lists share: both are a WatchCall to the agent. Nothing here yields. */
#pragma once

#include "core/channel.h"

/* The agent first walks the whole tree. */
#define WATCH_START_TIMEOUT_MS 120000

/* It borrows the call. */
static inline Guest__Request watch_request(const Guest__WatchCall *call)
{
    Guest__Request request = GUEST__REQUEST__INIT;
    request.call_case = GUEST__REQUEST__CALL_WATCH;
    request.watch = (Guest__WatchCall *)call;
    return request;
}

static inline bool watch_reply_is(const Guest__Reply *reply, Guest__WatchReply__KindCase kind)
{
    return reply->result_case == GUEST__REPLY__RESULT_WATCH && reply->watch->kind_case == kind;
}

static inline int watch_nonsense(struct error *err)
{
    return error_set(err, ERR_PROTOCOL, "the sandbox's agent sent nonsense about its files");
}
