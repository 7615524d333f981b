/* The TLS 1.3 sessions that one sandbox's connections may resume with their origins. That spares
 * both ends the certificates and the signature. The keys are still agreed afresh, and no request is
 * sent early.
 *
 * A resumed session rests on the verification of an earlier one. So only a full handshake leaves a
 * ticket, which serves the same destination for five minutes at most, and never past the expiry of
 * a certificate in the chain. Nothing here yields. */
#pragma once

#include <openssl/types.h>
#include <stddef.h>
#include <stdint.h>

#define TICKETS_MAX 8

/* Zeroed is empty. It must outlive the connections that it was given. */
struct tickets {
    struct ticket *kept[TICKETS_MAX];
    uint64_t epoch;
};

/* Forgets all, and refuses those that open connections are still to get. */
void tickets_clear(struct tickets *tickets);

/* Prepares a client's context, which must verify its peers. */
void tickets_enable(SSL_CTX *context);
/* Before the handshake. `destination` says all that must be the same for a ticket to serve. */
void tickets_offer(struct tickets *tickets, SSL *tls, const char *destination);
/* After it, however it went. Harmless without tickets_offer(). */
void tickets_settle(SSL *tls);
