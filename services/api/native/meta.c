/* What the api says about itself. */
#include "native/handlers.h"
#include "native/openapi.h"

#include <string.h>

static int reply_text(struct call *call, int status, const char *text)
{
    http_respond(call->exchange, status, "text/plain; charset=utf-8", text, strlen(text));
    return 0;
}

int get_health(struct call *call, UNUSED struct error *err)
{
    return reply_text(call, 200, "ok");
}

int get_readiness(struct call *call, UNUSED struct error *err)
{
    enum phase phase = *call->listener->phase;
    if (phase == PHASE_SERVING)
        return reply_text(call, 200, "ok");
    return reply_text(call, 503, phase == PHASE_STARTING ? "starting" : "draining");
}

int get_llms_txt(struct call *call, UNUSED struct error *err)
{
    AUTO_BUF struct buf guide = {0};
    openapi_guide(&guide);
    return reply_text(call, 200, buf_text(&guide));
}

int get_openapi_supported(struct call *call, UNUSED struct error *err)
{
    return call_reply(call, openapi_document(TIER_SUPPORTED));
}

int get_openapi(struct call *call, UNUSED struct error *err)
{
    return call_reply(call, openapi_document(TIER_INCUBATING));
}

int get_openapi_full(struct call *call, UNUSED struct error *err)
{
    return call_reply(call, openapi_document(TIER_FULL));
}
