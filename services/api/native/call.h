/* One request to the native API, as its handler gets it: authenticated, with its path's ids checked
 * and its body parsed. */
#pragma once

#include "core/audit.h"
#include "core/process.h"
#include "native/ids.h"
#include "native/native.h"
#include "native/routes.h"

#define SEGMENT_SIZE 256

struct call {
    struct http_exchange *exchange;
    const struct listener *listener;
    const struct route *route;
    char request_id[REQUEST_ID_MAX + 1];
    int64_t start_us;

    const char *token; /* without any prefix */
    struct principal principal;
    const char *org_id; /* the principal's, or the path's if an operator names another */

    /* From the path. Ids have lost their prefixes. */
    char sandbox_id[SEGMENT_SIZE];
    char path_org_id[SEGMENT_SIZE];
    char id[SEGMENT_SIZE];   /* of whatever else it names */
    const char *id_prefix;   /* that `id` had */
    char part[SEGMENT_SIZE]; /* of the template in `id`: a tag, a digest or a build */
    char project_id[SEGMENT_SIZE];
    const char *rest; /* what a last "*" stands for, decoded: "" or "/..."; else NULL */

    json_t *body;
    bool is_admitted;  /* it has reached its handler */
    bool owes_outcome; /* to the audit log */
};

/* For core/audit.h. It points into the call. */
struct actor call_actor(const struct call *call);

/* Responds with the route's status. Takes `body`, which may be NULL. Returns 0. */
int call_reply(struct call *call, json_t *body);
/* Responds with the plane's error shape. */
void call_fail(struct call *call, const struct error *err);

/* Whether the Accept header names text/event-stream. */
bool call_wants_stream(const struct call *call);
/* Sets *ret to 0 without the header. */
int call_last_event_id(const struct call *call, int64_t *ret, struct error *err);
/* Queues an event on a started stream. Takes `data`. */
void call_add_event(struct call *call, const char *type, int64_t id, json_t *data);
/* Queues the `error` event that ends a stream. */
void call_add_error_event(struct call *call, const struct error *err);

/* From the Idempotency-Key, the route, the path's sandbox, and `meaning`: the parsed body in a
 * fixed form, which this takes and which may be NULL. */
struct idempotency call_idempotency(const struct call *call, json_t *meaning);
