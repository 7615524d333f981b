/* The table in access.def. Services go by their full names. */
#pragma once

#include "rpc/peer.h"

/* Whether `caller` may call the method of a process that is `self`. Fails with ERR_UNAUTHORIZED if
 * it would need a certificate, and otherwise with ERR_FORBIDDEN. */
int access_check(const char *service, const char *method, const struct peer *caller,
                 const struct peer *self, struct error *err);

/* The role that serves it. ROLE_ANONYMOUS, which no server can prove to be, if there is no one. */
enum peer_role access_server(const char *service);
