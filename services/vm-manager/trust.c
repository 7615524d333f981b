#include "trust.h"

#include "base/log.h"
#include "broker.pb-c.h"
#include "crypto/base64.h"
#include "rpc/rpc.h"
#include "settings/settings.h"

#define CALL_TIMEOUT_MS 5000
#define FIRST_POLL_MS 200
#define POLL_MS 5000
/* They go with every command, in a frame of limited size. */
#define AUTHORITIES_MAX_BYTES KIB(128)
/* 64 digits of base64 */
#define PEM_LINE_BYTES 48

static struct coro *poller;
static struct buf authorities;

static void append_pem(struct buf *out, const ProtobufCBinaryData *der)
{
    buf_puts(out, "-----BEGIN CERTIFICATE-----\n");
    for (size_t done = 0; done < der->len; done += PEM_LINE_BYTES) {
        base64_encode(out, der->data + done, MIN(der->len - done, PEM_LINE_BYTES));
        buf_puts(out, "\n");
    }
    buf_puts(out, "-----END CERTIFICATE-----\n");
}

static int fetch(struct rpc_channel *broker, struct error *err)
{
    AUTO_MESSAGE Broker__Trust *trust = NULL;
    if (rpc_call(broker, "GetTrust", NULL, &trust, deadline_in(CALL_TIMEOUT_MS), err) < 0)
        return err->code;
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; i < trust->n_certificates; i++)
        append_pem(&text, &trust->certificates[i]);
    if (text.length > AUTHORITIES_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the broker lists %zu CAs", trust->n_certificates);
    buf_clear(&authorities);
    buf_puts(&authorities, buf_text(&text));
    return 0;
}

static void poll_broker(UNUSED void *arg)
{
    struct rpc_channel *broker =
        rpc_channel_open(settings.broker_address, &broker__broker__descriptor);
    bool was_failing = false;
    do {
        struct error err;
        int result = fetch(broker, &err);
        if (result < 0 && result != ERR_CANCELED && !was_failing)
            log_warn("cannot learn which CAs guests must trust", LOG_ERROR(&err));
        was_failing = result < 0;
    } while (coro_sleep(authorities.length ? POLL_MS : FIRST_POLL_MS) == 0);
    rpc_channel_close(broker);
}

void trust_start(void)
{
    poller = coro_start(poll_broker, NULL);
}

void trust_stop(void)
{
    coro_stop(take(&poller));
    buf_free(&authorities);
}

const char *trust_authorities(void)
{
    return buf_text(&authorities);
}
