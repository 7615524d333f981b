/* HTTP/2 under a name rule, over TLS or with prior knowledge. */
#pragma once

#include "proxy/session.h"

/* Serves streams, starting with what the guest's wire has read, until either side ends. Yields. */
void http2_serve(struct session *session);
