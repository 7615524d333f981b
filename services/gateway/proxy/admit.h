/* The check of every HTTP request under a name rule, whatever its version. */
#pragma once

#include "proxy/inject.h"

struct request {
    struct request_line line;
    /* From the Host field, and from an absolute target or :authority. Either may be NULL. */
    const char *host, *authority;
    /* Gives the name of each of `fields` in turn, then NULL. *cursor starts as NULL. */
    const char *(*next_name)(const void *fields, const void **cursor);
    const void *fields;
    /* The first value of a field whose name is given in lower case, or NULL. */
    const char *(*value_of)(const void *fields, const char *name);
};

/* Decides, reports the decision, and dials the origin for a connection's first request. On success
 * `ret` is the authority to send on; and under path rules `target`, which is otherwise left empty,
 * is the path and query to send. If the request gets secrets, the caller owns *injection. Fails
 * with ERR_FORBIDDEN, having filled *refusal. Yields. */
int admit_request(struct session *session, const struct request *request,
                  char ret[AUTHORITY_TEXT_SIZE], struct buf *target, struct injection **injection,
                  struct refusal *refusal);

/* The refusal of a CONNECT. */
int refuse_tunnel(struct refusal *refusal);
