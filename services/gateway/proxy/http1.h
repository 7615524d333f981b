/* HTTP/1.x under a name rule. */
#pragma once

#include "proxy/session.h"

/* Serves requests, starting with what the guest's wire has read, until either side ends. Yields. */
void http1_serve(struct session *session);

/* Answers a request with a refusal. The connection must then be closed. */
void http1_refuse(struct session *session, const struct refusal *refusal, bool is_head);
