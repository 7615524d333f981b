#include "proxy/tickets.h"

#include "base/clock.h"
#include "base/text.h"
#include "crypto/pem.h"

#include <openssl/ssl.h>

#define LIFE_MS (5 * 60 * 1000)
/* Of the ticket, and of the chain that its session holds on to. */
#define BYTES_MAX KIB(16)

struct ticket {
    char *destination;
    SSL_SESSION *session;
    int64_t expiry;
};

/* What a connection may leave. It belongs to the connection. */
struct claim {
    struct tickets *tickets;
    uint64_t epoch;
    char *destination;
    int64_t expiry; /* 0 unless it has verified the origin itself */
};

static int claim_index = -1;

static void ticket_free(struct ticket **pointer)
{
    struct ticket *ticket = take(pointer);
    if (!ticket)
        return;
    SSL_SESSION_free(ticket->session);
    free(ticket->destination);
    free(ticket);
}

void tickets_clear(struct tickets *tickets)
{
    for (size_t i = 0; i < TICKETS_MAX; i++)
        ticket_free(&tickets->kept[i]);
    tickets->epoch++;
}

/* NULL if there is none. Drops those that have expired. */
static struct ticket **find(struct tickets *tickets, const char *destination)
{
    struct ticket **found = NULL;
    int64_t now = clock_ms();
    for (struct ticket **place = tickets->kept; place < tickets->kept + TICKETS_MAX; place++) {
        if (*place && (*place)->expiry <= now)
            ticket_free(place);
        else if (*place && text_equal((*place)->destination, destination))
            found = place;
    }
    return found;
}

/* An empty place, or else that of the first to expire. */
static struct ticket **find_room(struct tickets *tickets)
{
    struct ticket **room = tickets->kept;
    for (size_t i = 1; i < TICKETS_MAX && *room; i++)
        if (!tickets->kept[i] || tickets->kept[i]->expiry < (*room)->expiry)
            room = &tickets->kept[i];
    return room;
}

/* OpenSSL spoils a connection's session when that is resumed or ends abruptly, so the connections
 * never have the one that is kept. */
static SSL_SESSION *copy_of(const SSL_SESSION *session)
{
    SSL_SESSION *copy = SSL_SESSION_dup(session);
    if (!copy)
        abort();
    return copy;
}

static size_t size_of(const SSL *tls, const SSL_SESSION *session)
{
    const unsigned char *data;
    size_t bytes;
    SSL_SESSION_get0_ticket(session, &data, &bytes);
    const STACK_OF(X509) *chain = SSL_get_peer_cert_chain(tls);
    for (int i = 0; i < sk_X509_num(chain); i++)
        bytes += (size_t)i2d_X509(sk_X509_value(chain, i), NULL);
    return bytes;
}

/* Returns 0, which leaves the session to OpenSSL. */
static int keep(SSL *tls, SSL_SESSION *session)
{
    struct claim *claim = SSL_get_ex_data(tls, claim_index);
    if (!claim || claim->expiry == 0)
        return 0;
    int64_t expiry = claim->expiry;
    claim->expiry = 0;
    if (claim->epoch != claim->tickets->epoch || size_of(tls, session) > BYTES_MAX)
        return 0;

    struct ticket **place = find(claim->tickets, claim->destination) ?: find_room(claim->tickets);
    ticket_free(place);
    *place = xmalloc(sizeof(**place));
    **place = (struct ticket){xstrdup(claim->destination), copy_of(session), expiry};
    return 0;
}

static void claim_free(UNUSED void *tls, void *data, UNUSED CRYPTO_EX_DATA *all, UNUSED int index,
                       UNUSED long number, UNUSED void *arg)
{
    struct claim *claim = data;
    if (claim)
        free(claim->destination);
    free(claim);
}

void tickets_enable(SSL_CTX *context)
{
    if (claim_index < 0)
        claim_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, claim_free);
    if (claim_index < 0)
        abort();
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, keep);
}

void tickets_offer(struct tickets *tickets, SSL *tls, const char *destination)
{
    struct claim *claim = xmalloc(sizeof(*claim));
    *claim = (struct claim){tickets, tickets->epoch, xstrdup(destination), 0};
    struct ticket **place = find(tickets, destination);
    SSL_SESSION *session = place ? copy_of((*place)->session) : NULL;
    if (!SSL_set_ex_data(tls, claim_index, claim) || (session && !SSL_set_session(tls, session)))
        abort();
    SSL_SESSION_free(session);
}

void tickets_settle(SSL *tls)
{
    struct claim *claim = SSL_get_ex_data(tls, claim_index);
    if (!claim)
        return;
    if (!SSL_is_init_finished(tls)) {
        /* The ticket may have been the cause. */
        struct ticket **place = find(claim->tickets, claim->destination);
        if (place)
            ticket_free(place);
    } else if (!SSL_session_reused(tls) && SSL_version(tls) >= TLS1_3_VERSION) {
        int64_t valid_ms = pem_first_expiry_unix_ms(SSL_get0_verified_chain(tls)) - clock_unix_ms();
        claim->expiry = deadline_in(MIN(valid_ms, LIFE_MS));
    }
}
