#include "rpc/access.h"

#include "base/mem.h"
#include "base/text.h"

enum {
    API = 1 << ROLE_API,
    SCHEDULER = 1 << ROLE_SCHEDULER,
    BROKER = 1 << ROLE_BROKER,
    OPERATOR = 1 << ROLE_OPERATOR,
    VM_MANAGER = 1 << ROLE_VM_MANAGER,
    STORE = 1 << ROLE_STORE,
    GATEWAY = 1 << ROLE_GATEWAY,
    ANYONE = (1 << ROLE_COUNT) - 1,
};

static const struct row {
    const char *service;
    const char *method; /* NULL in the row of the service itself */
    enum peer_role server;
    unsigned callers;
} rows[] = {
#define SERVICE(name, role) {.service = (name), .server = (role)},
#define METHOD(owner, name, roles) {.service = (owner), .method = (name), .callers = (roles)},
#include "rpc/access.def"
#undef METHOD
#undef SERVICE
};

int access_check(const char *service, const char *method, const struct peer *caller,
                 const struct peer *self, struct error *err)
{
    const struct row *row = NULL;
    for (size_t i = 0; i < ARRAY_LEN(rows) && !row; i++)
        if (rows[i].method && text_equal(rows[i].method, method) &&
            text_equal(rows[i].service, service))
            row = &rows[i];
    if (!row)
        return error_reason(err, ERR_FORBIDDEN, "method_not_listed",
                            "the table of access does not list %s/%s", service, method);
    if (row->callers == ANYONE || caller->role == ROLE_UNCHECKED)
        return 0;
    if (caller->role == ROLE_ANONYMOUS)
        return error_reason(err, ERR_UNAUTHORIZED, "no_certificate",
                            "%s/%s needs a client certificate", service, method);
    if (!(row->callers & (1U << caller->role)))
        return error_reason(err, ERR_FORBIDDEN, "role_not_allowed", "%s may not call %s/%s",
                            peer_role_name(caller->role), service, method);
    if (*caller->node && *self->node && !text_equal(caller->node, self->node))
        return error_reason(err, ERR_FORBIDDEN, "other_node", "node %s may not call node %s",
                            caller->node, self->node);
    return 0;
}

enum peer_role access_server(const char *service)
{
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        if (!rows[i].method && text_equal(rows[i].service, service))
            return rows[i].server;
    return ROLE_ANONYMOUS;
}
