#include "native/gate.h"

#include "core/rate.h"
#include "core/tenant.h"
#include "native/handlers.h"
#include "native/tenancy_body.h"

#include <string.h>

int gate_take_attach_token(struct call *call, const char *token, struct error *err)
{
    if (!token)
        return error_set(err, ERR_UNAUTHORIZED, "send the attach token as Authorization: Bearer");
    const char *bare = text_after(token, ATTACH_TOKEN_PREFIX);
    if (!bare || !digest_is_valid(bare))
        return error_set(err, ERR_INVALID,
                         "the data plane takes only an attach token: dpt_ and 64 hex digits");
    call->token = bare;
    return 0;
}

static int check_attach_token(struct call *call, struct error *err)
{
    /* The query of a route with a sub-path is the guest's own. */
    static const char *const keys[] = {"token", "access_token", "data_plane_token"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        const char *value = url_param(http_url(call->exchange), keys[i]);
        if (value && (!call->rest || text_after(value, ATTACH_TOKEN_PREFIX)))
            return error_set(err, ERR_INVALID,
                             "a token in the URL is refused: send it as Authorization: Bearer");
    }
    return call->route->authenticates_itself ? 0 : gate_take_attach_token(call, call->token, err);
}

static int check_role(const struct call *call, struct error *err)
{
    if (call->route->access == ACCESS_ADMIN && !call->principal.is_admin)
        return error_set(err, ERR_FORBIDDEN, "this route needs an administrator's login token");
    if (call->principal.platform_role < call->route->platform_role)
        return error_set(err, ERR_FORBIDDEN, "this route is for the platform's operator");
    return 0;
}

int gate_authenticate(struct call *call, struct error *err)
{
    enum access access = call->route->access;
    if (*call->listener->phase == PHASE_STARTING && (access != ACCESS_OPEN || call->route->request))
        return error_set(err, ERR_UNAVAILABLE, "the api is starting, or waiting for the database");
    if (access == ACCESS_OPEN)
        return 0;

    call->token = request_bearer(call->exchange);
    if (access == ACCESS_ATTACH)
        return check_attach_token(call, err);
    if (!call->token)
        return error_set(err, ERR_UNAUTHORIZED,
                         "send an API key or a login token as Authorization: Bearer");

    const char *project = id_or_null(http_header(call->exchange, "x-space-project"));
    if (project && !tenant_name_is_valid(project) && !uuid_is_valid(project))
        return error_set(err, ERR_INVALID, "X-Space-Project must be a project's name or id");
    int r = auth_check(call->token, "native", project, &call->principal, err);
    if (!*call->principal.org_id)
        return r;
    call->org_id = call->principal.org_id;
    bool is_admin = access == ACCESS_ADMIN && call->principal.is_admin;
    return rate_admit(call->org_id, call->principal.requests_per_second, is_admin, err) ?: r ?: check_role(call, err);
}

/* On the admin routes, an operator acts in the organization that has what the path names. */
static int enter_org(struct call *call, enum resource kind, const char *id, struct error *err)
{
    AUTO_JSON json_t *org = NULL;
    int r = id ? org_of(kind, id, call->path_org_id, err) : org_get(call->path_org_id, &org, err);
    if (r == 0)
        call->org_id = call->path_org_id;
    return r;
}

int gate_authorize(struct call *call, struct error *err)
{
    const struct principal *principal = &call->principal;
    enum resource kind = RESOURCE_SANDBOX;
    const char *id = id_or_null(call->sandbox_id);
    bool has_operation = strstr(call->route->path, "{operation_id}");
    if (!id && (has_operation || strstr(call->route->path, "{snapshot_id}"))) {
        kind = has_operation ? RESOURCE_OPERATION : RESOURCE_SNAPSHOT;
        id = call->id;
    }
    bool is_foreign = *call->path_org_id && !text_equal(call->path_org_id, principal->org_id);
    if (call->route->access == ACCESS_ADMIN && principal->platform_role == PLATFORM_OPERATOR)
        return id || is_foreign ? enter_org(call, kind, id, err) : 0;
    if (is_foreign)
        return error_set(err, ERR_NOT_FOUND, "no such organization");
    return id ? auth_check_project(principal, kind, id, err) : 0;
}
