/* Who may make a call. */
#pragma once

#include "native/call.h"

/* Finds out who is calling, counts the request, and checks that they may use the route. */
int gate_authenticate(struct call *call, struct error *err);
/* Once the path's ids are known: whether what they name is open to the caller. */
int gate_authorize(struct call *call, struct error *err);

/* Sets call->token to the bare form of an attach token, which may be NULL, or says what is wrong
 * with it. For a route that authenticates by itself. Does not yield. */
int gate_take_attach_token(struct call *call, const char *token, struct error *err);
