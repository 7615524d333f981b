/* Plays both a guest and an origin against the pairing of HTTP/2 streams. No request for a denied
 * name may go out, and in whatever order streams end, all that they held must be given back.
 *
 * Each input is played twice: the second time its requests get a secret.
 *
 * The input is a list of frames, each a byte of side and type, and one each of flags, stream and
 * length, before its payload. */
#include "proxy/streams.h"

#include "base/text.h"
#include "proxy/grants.h"

#include <assert.h>
#include <string.h>

#define ALLOWED "a.test"
#define FRAME_HEADER_BYTES 9
#define FROM_ORIGIN 0x80
#define FLUSH_AFTER 0x40
#define LOSE_ORIGIN 0x0f /* in place of a type */

void flow_check(UNUSED struct flow *flow, const char *name, struct verdict *ret)
{
    *ret = (struct verdict){.allowed = text_equal(name, ALLOWED), .reason = "fuzzed"};
}

void flow_check_path(UNUSED struct flow *flow, UNUSED const char *name, UNUSED const char *path,
                     UNUSED struct verdict *verdict)
{
    abort();
}

int flow_dial(UNUSED struct flow *flow, UNUSED const char *name, UNUSED struct verdict *refusal,
              UNUSED struct error *err)
{
    abort();
}

void flow_hang_up(UNUSED struct flow *flow, UNUSED int *fd)
{
}

void flow_report(UNUSED struct flow *flow, const struct flow_event *event)
{
    assert(!event->allowed || text_equal(event->host, ALLOWED));
}

void flow_count(UNUSED struct flow *flow, UNUSED size_t sent, UNUSED size_t received)
{
}

bool flow_reserve(UNUSED struct flow *flow, UNUSED size_t bytes)
{
    return true;
}

void flow_unreserve(UNUSED struct flow *flow, UNUSED size_t bytes)
{
}

static struct credentials *credentials;

void grants_start(UNUSED struct rpc_channel *broker)
{
}

void grants_stop(void)
{
}

int grants_obtain(UNUSED struct flow *flow, const struct use *use, UNUSED const char *path,
                  struct secret *ret[CREDENTIAL_HEADERS_MAX], UNUSED struct refusal *refusal)
{
    struct error err;
    return secret_new(use->headers[0], "aba", 3, &ret[0], &err);
}

void grants_note_refusal(UNUSED struct flow *flow, UNUSED const struct use *use,
                         UNUSED const char *path, UNUSED const struct refusal *refusal)
{
}

const char *flow_sandbox_id(UNUSED const struct flow *flow)
{
    static const char id[UUID_SIZE];
    return id;
}

struct credentials *flow_credentials(UNUSED const struct flow *flow)
{
    return credentials;
}

bool flow_itemize_refusal(UNUSED struct flow *flow)
{
    return true;
}

void flow_revoke(UNUSED struct flow *flow, UNUSED const char *name, UNUSED const char *rule,
                 UNUSED const char *reason, UNUSED const char *message)
{
    abort();
}

struct input {
    const uint8_t *data;
    size_t size;
};

static bool feed(nghttp2_session *peer, const void *data, size_t length)
{
    return nghttp2_session_mem_recv(peer, data, length) >= 0;
}

static int check_field(UNUSED nghttp2_session *witness, UNUSED const nghttp2_frame *frame,
                       const uint8_t *name, UNUSED size_t name_length, const uint8_t *value,
                       UNUSED size_t value_length, UNUSED uint8_t flags, UNUSED void *arg)
{
    assert(!text_equal((const char *)name, "host"));
    if (text_equal((const char *)name, ":authority"))
        assert(text_equal((const char *)value, ALLOWED) ||
               text_equal((const char *)value, ALLOWED ":443"));
    return 0;
}

/* The witness is a server that reads what the origin would. It sent no settings, so it would take
 * their acknowledgement for an error, and read no further. */
static void drain(nghttp2_session *peer, nghttp2_session *witness)
{
    const uint8_t *frame;
    for (ssize_t length; (length = nghttp2_session_mem_send(peer, &frame)) > 0;)
        if (witness && !(frame[3] == NGHTTP2_SETTINGS && (frame[4] & NGHTTP2_FLAG_ACK)))
            feed(witness, frame, (size_t)length);
}

static void play(struct streams *streams, struct input input, nghttp2_session *witness)
{
    static const uint8_t settings[FRAME_HEADER_BYTES] = {[3] = NGHTTP2_SETTINGS};
    nghttp2_session *guest = streams->peers[GUEST], *origin = streams->peers[ORIGIN];
    feed(guest, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
    feed(guest, settings, sizeof(settings));
    feed(origin, settings, sizeof(settings));

    bool *lost = &streams->session->origin.ended;
    for (size_t at = 0; input.size - at >= 4;) {
        const uint8_t *next = input.data + at;
        uint8_t kind = next[0], length = (uint8_t)MIN(next[3], input.size - at - 4);
        uint8_t header[FRAME_HEADER_BYTES] = {0, 0, length, kind & 0x0f, next[1], 0, 0, 0, next[2]};
        nghttp2_session *peer = kind & FROM_ORIGIN ? origin : guest;
        bool is_intact = (kind & 0x0f) != LOSE_ORIGIN &&
                         ((peer == origin && *lost) ||
                          (feed(peer, header, sizeof(header)) && feed(peer, next + 4, length)));
        at += 4 + length;
        if (!is_intact && peer == guest)
            return;
        if (!is_intact) {
            *lost = true;
            streams_lose_origin(streams);
        }
        if ((kind & FLUSH_AFTER) && !*lost)
            drain(origin, witness);
        if (kind & FLUSH_AFTER)
            drain(guest, NULL);
    }
}

static int run(void *arg)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_session *witness;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, check_field);
    nghttp2_session_server_new(&witness, callbacks, NULL);
    nghttp2_session_callbacks_del(callbacks);

    struct flow flow = {.name = ALLOWED, .port = 443};
    struct session session = {.flow = &flow, .name = ALLOWED, .protocol = "https"};
    session.origin.tls = (SSL *)&flow; /* only compared with NULL */
    struct streams streams;
    streams_open(&streams, &session);
    play(&streams, *(struct input *)arg, witness);
    streams_close(&streams);
    assert(session.held_bytes == 0 && streams.count == 0);
    nghttp2_session_del(witness);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    loop_run(run, &(struct input){data, size});

    AUTO_JSON json_t *policy =
        json_pack("{s:[{s:s, s:{s:s}, s:[{s:s, s:s}]}]}", "network_credential_rules", "rule_id",
                  "r", "destination", "exact_host", ALLOWED, "credential_header_bindings",
                  "header_name", "key", "secret_name", "s");
    struct error err;
    if (credentials_read(policy, &credentials, &err) < 0)
        abort();
    loop_run(run, &(struct input){data, size});
    assert(credentials->references == 1);
    credentials_release(&credentials);
    return 0;
}
