/* The two handshakes of an intercepted connection.
 *
 * The origin's comes first, with the guest's own offer of protocols, and the guest is then given
 * the origin's choice. So both wires speak the same version of HTTP, and nothing is translated. */
#pragma once

#include "proxy/hello.h"
#include "proxy/session.h"

int tls_load(struct error *err);
void tls_unload(void);

/* Secures the origin's wire, and verifies the origin's chain, name and dates, or resumes a session
 * that did. Fails with ERR_FORBIDDEN, having filled *refusal. Yields. */
int tls_connect(struct session *session, const struct hello *hello, struct refusal *refusal);
/* Answers the hello, which is still in the guest's input. Fails likewise. Yields. */
int tls_accept(struct session *session, const struct hello *hello, struct refusal *refusal);

/* Whether this protocol was agreed on. */
bool tls_speaks(const struct wire *wire, const char *protocol);

/* Answers a hello with a fatal alert, if no handshake has begun. */
void tls_refuse(struct session *session, const struct refusal *refusal);
