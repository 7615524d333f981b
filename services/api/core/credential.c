#include "core/credential.h"

#include "base/log.h"
#include "base/text.h"
#include "broker.pb-c.h"
#include "rpc/rpc.h"
#include "settings/settings.h"

#include <string.h>

#define BROKER_TIMEOUT_MS 10000

const char *const scope_names[SCOPE_UNSET] = {"organization", "project", "user", "sandbox"};

bool credential_name_is_valid(const char *name)
{
    return text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_.-", CREDENTIAL_NAME_MAX) &&
           !uuid_is_valid(name);
}

static int call_broker(const char *method, const void *request, void *ret, struct error *err)
{
    int r = rpc_call(core.broker, method, request, ret, deadline_in(BROKER_TIMEOUT_MS), err);
    if (r < 0 && (error_is_transient(r) || text_equal(err->reason, "wrong_master_key"))) {
        log_warn("the broker is unavailable", LOG_ERROR(err));
        return error_set(err, ERR_UNAVAILABLE, "the broker is unavailable");
    }
    return r;
}

static int seal(const char *org_id, const char *id, const char *value, Broker__SealedSecret **ret,
                struct error *err)
{
    Broker__SealRequest request = BROKER__SEAL_REQUEST__INIT;
    request.org_id = (char *)org_id;
    request.id = (char *)id;
    request.value = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
    return call_broker("SealSecret", &request, ret, err);
}

int credential_seal(const char *org_id, const char *id, const char *value, json_t **ret,
                    struct error *err)
{
    AUTO_MESSAGE Broker__SealedSecret *sealed = NULL;
    if (seal(org_id, id, value, &sealed, err) < 0)
        return error_failure(err->code);
    *ret = json_pack("{s:s, s:s, s:s}", "key_id", sealed->key_id, "sealed_key", sealed->sealed_key,
                     "sealed_value", sealed->sealed_value);
    return 0;
}

static int check_locator(const char *org_id, const struct credential_spec *spec, struct error *err)
{
    Broker__Locator request = BROKER__LOCATOR__INIT;
    request.org_id = (char *)org_id;
    request.provider = (char *)spec->provider;
    request.locator = (char *)spec->locator;
    request.n_hosts = json_array_size(spec->hosts);
    AUTO_FREE char **hosts = xcalloc(request.n_hosts + 1, sizeof(*hosts));
    for (size_t i = 0; i < request.n_hosts; i++)
        hosts[i] = (char *)json_string_value(json_array_get(spec->hosts, i));
    request.hosts = hosts;
    return call_broker("CheckLocator", &request, NULL, err);
}

/* A key for one project. */
static bool is_confined(const struct principal *who)
{
    return *who->viewer && text_equal(who->viewer, who->project_id);
}

/* The user whose own secrets are the caller's; such a key must not reach beyond its project. */
static const char *own_user(const struct principal *who)
{
    return is_confined(who) ? NULL : id_or_null(who->user_id);
}

/* For a scope that the caller can see. A member may not write to a project: a secret there would
 * take the place of the organization's in other people's sandboxes. */
static int check_right(const struct principal *who, enum scope scope, const char *scope_id,
                       struct error *err)
{
    if (who->role == ROLE_ADMIN || scope == SCOPE_SANDBOX ||
        (scope == SCOPE_PROJECT && is_confined(who)) ||
        (scope == SCOPE_USER && own_user(who) && text_equal(scope_id, who->user_id)))
        return 0;
    return error_set(err, ERR_FORBIDDEN, "only an administrator may change this %s's secrets",
                     scope_names[scope]);
}

/* A scope, with the others that all of its sandboxes are in. */
struct place {
    enum scope scope;
    char project_id[UUID_SIZE], user_id[UUID_SIZE], sandbox_id[UUID_SIZE];
};

static enum scope widest_scope(const struct principal *who, const struct credential_spec *spec)
{
    if (who->role != ROLE_ADMIN && !is_confined(who) && spec->name)
        return SCOPE_USER;
    return *who->project_id ? SCOPE_PROJECT : SCOPE_ORGANIZATION;
}

static int find_place(struct db *transaction, const struct principal *who,
                      const struct credential_spec *spec, struct place *ret, struct error *err)
{
    enum scope scope = spec->scope == SCOPE_UNSET ? widest_scope(who, spec) : spec->scope;
    const char *own[SCOPE_UNSET] = {who->org_id, id_or_null(who->project_id) ?: who->org_id,
                                    id_or_null(who->user_id)};
    const char *id = spec->scope_id ?: own[scope];
    if (!id)
        return error_set(err, ERR_INVALID, "`scope.id` must name the %s", scope_names[scope]);

    /* The sandbox is locked so that its delete, which takes its secrets along, comes after. */
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query_row(
        transaction,
        "SELECT NULL::uuid AS project_id, NULL::uuid AS user_id "
        "  WHERE $1 = 'organization' AND $2::uuid = $3::uuid "
        "UNION ALL SELECT id, NULL FROM projects "
        "  WHERE $1 = 'project' AND id = $2 AND org_id = $3 AND sees_project($4, id) "
        "UNION ALL SELECT NULL, id FROM users WHERE $1 = 'user' AND id = $2 AND org_id = $3 "
        "UNION ALL SELECT * FROM (SELECT project_id, user_id FROM sandboxes "
        "  WHERE $1 = 'sandbox' AND id = $2 AND org_id = $3 AND state <> 'deleted' "
        "    AND sees_project($4, project_id) FOR SHARE) s",
        DB_ARGS(scope_names[scope], id, who->org_id, id_or_null(who->viewer)), scope_names[scope],
        &rows, err);
    if (r < 0)
        return r;
    /* Any member may make the contract's kind of reference: with no name it displaces nothing. */
    if ((spec->name || is_confined(who) || scope == SCOPE_USER) &&
        check_right(who, scope, id, err) < 0)
        return error_failure(err->code);

    *ret = (struct place){.scope = scope};
    text_copy(ret->project_id, UUID_SIZE, db_text(rows, 0, "project_id") ?: "");
    text_copy(ret->user_id, UUID_SIZE, db_text(rows, 0, "user_id") ?: "");
    text_copy(ret->sandbox_id, UUID_SIZE, scope == SCOPE_SANDBOX ? id : "");
    return 0;
}

/* Each use is held to the wider secrets' limits in any case. This tells the user early. */
static int check_namesakes(struct db *transaction, const char *org_id,
                           const struct credential_spec *spec, const struct place *place,
                           struct error *err)
{
    AUTO_FREE char *hosts = spec->hosts ? json_format(spec->hosts) : NULL;
    AUTO_ROWS PGresult *rows = NULL;
    int count = core_query_in(
        transaction,
        "SELECT scope, $7::bigint * rate_period_s > rate_requests * $8::bigint AS is_faster, "
        "  (SELECT min(h) FROM jsonb_array_elements_text($6) h "
        "   WHERE NOT host_is_among(h, allowed_hosts)) AS other_host "
        "FROM credentials_named($1, $2, $3, $4, $5) ORDER BY scope DESC",
        DB_ARGS(org_id, id_or_null(place->project_id), id_or_null(place->user_id),
                id_or_null(place->sandbox_id), spec->name, hosts, DB_INT(spec->rate_requests),
                DB_INT(spec->rate_period_s)),
        &rows, err);
    for (int row = 0; row < count; row++) {
        const char *scope = db_text(rows, row, "scope"), *host = db_text(rows, row, "other_host");
        if (text_equal(scope, scope_names[place->scope]))
            return error_reason(err, ERR_CONFLICT, "name_taken",
                                "this %s already has a secret named %s: rotate or revoke that one",
                                scope, spec->name);
        if (host || db_bool(rows, row, "is_faster"))
            return error_reason(err, ERR_INVALID, "loosens_wider_secret",
                                "the %s's secret named %s does not allow %s, and a narrower scope "
                                "can only tighten its limits",
                                scope, spec->name, host ?: "so many requests");
    }
    return MIN(count, 0);
}

/* `instant` may be NULL. */
static int check_future(const char *instant, struct error *err)
{
    int r = instant
                ? core_query("SELECT WHERE $1::timestamptz <= now()", DB_ARGS(instant), NULL, err)
                : 0;
    return r <= 0 ? r : error_set(err, ERR_INVALID, "`expires_at` has passed");
}

int credential_check_room(struct db *transaction, const char *org_id, size_t count,
                          struct error *err)
{
    int r =
        core_query_in(transaction,
                      "SELECT FROM credentials WHERE org_id = $1 AND revoked_at IS NULL "
                      "HAVING count(*) + $3 > $2",
                      DB_ARGS(org_id, DB_INT(settings.secrets_per_org), DB_INT(count)), NULL, err);
    return r <= 0 ? r
                  : error_reason(err, ERR_LIMIT, REASON_QUOTA,
                                 "the organization has its %d secrets: revoke one first",
                                 (int)settings.secrets_per_org);
}

/* Returns 1 and the first result if the request was made before. */
static int replay(struct db *transaction, const char *org_id, const struct idempotency *idempotency,
                  json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = idempotency ? core_query_in(transaction,
                                        "SELECT request_hash, credential_json(c) AS credential "
                                        "FROM credentials c WHERE org_id = $1 AND request_key = $2",
                                        DB_ARGS(org_id, idempotency->key), &rows, err)
                        : 0;
    if (r <= 0)
        return r;
    if (!text_equal(db_text(rows, 0, "request_hash"), idempotency->request))
        return error_reason(err, ERR_CONFLICT, REASON_KEY_CONFLICT,
                            "this request_id was used for a different reference");
    *ret = json_loads(db_text(rows, 0, "credential"), 0, NULL);
    return 1;
}

static int insert(struct db *transaction, const struct principal *who, const char *id,
                  const struct credential_spec *spec, const struct place *place,
                  const Broker__SealedSecret *sealed, json_t **ret, struct error *err)
{
    AUTO_FREE char *hosts = spec->hosts ? json_format(spec->hosts) : NULL;
    AUTO_FREE char *metadata = spec->metadata ? json_format(spec->metadata) : xstrdup("{}");
    const struct idempotency *request = spec->idempotency;
    return core_query_json_in(
        transaction,
        "INSERT INTO credentials AS c (id, org_id, scope, project_id, user_id, sandbox_id, name, "
        "  allowed_hosts, rate_requests, rate_period_s, expires_at, provider, key_id, sealed_key, "
        "  sealed_value, locator, field, request_key, request_hash, created_by, metadata, "
        "  placeholder) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, "
        "  (SELECT array_agg(h) FROM jsonb_array_elements_text($8) h), nullif($9, 0), "
        "  nullif($10, 0), $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22) "
        "RETURNING credential_json(c)",
        DB_ARGS(id, who->org_id, scope_names[place->scope], id_or_null(place->project_id),
                place->scope == SCOPE_USER ? place->user_id : NULL, id_or_null(place->sandbox_id),
                spec->name, hosts, DB_INT(spec->rate_requests), DB_INT(spec->rate_period_s),
                spec->expires_at, spec->provider, sealed ? sealed->key_id : NULL,
                sealed ? sealed->sealed_key : NULL, sealed ? sealed->sealed_value : NULL,
                spec->locator, spec->field, request ? request->key : NULL,
                request ? request->request : NULL, id_or_null(who->user_id), metadata,
                spec->placeholder),
        "secret", ret, err);
}

int credential_create(const struct actor *actor, const struct credential_spec *spec, json_t **ret,
                      struct error *err)
{
    const char *org_id = actor->org_id;
    int r = replay(NULL, org_id, spec->idempotency, ret, err);
    if (r != 0)
        return MIN(r, 0);

    char id[UUID_SIZE];
    uuid_generate(id);
    AUTO_MESSAGE Broker__SealedSecret *sealed = NULL;
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (check_future(spec->expires_at, err) < 0 ||
        (spec->value ? seal(org_id, id, spec->value, &sealed, err)
                     : check_locator(org_id, spec, err)) < 0 ||
        audit_begin(actor, &transaction, err) < 0)
        return error_failure(err->code);
    r = replay(transaction, org_id, spec->idempotency, ret, err);
    if (r != 0)
        return MIN(r, 0);

    struct place place = {0};
    AUTO_JSON json_t *made = NULL;
    if (find_place(transaction, actor->principal, spec, &place, err) < 0 ||
        check_namesakes(transaction, org_id, spec, &place, err) < 0 ||
        credential_check_room(transaction, org_id, 1, err) < 0 ||
        insert(transaction, actor->principal, id, spec, &place, sealed, &made, err) < 0 ||
        audit_commit(&transaction, actor,
                     &(struct audit_event){.action = "credential.create",
                                           .target_id = id,
                                           .project_id = place.project_id,
                                           .sandbox_id = place.sandbox_id,
                                           .details = made},
                     err) < 0)
        return error_failure(err->code);
    *ret = take(&made);
    return 0;
}

#define VISIBLE "org_id = $1 AND sees_credential(c, $2, $3, $4) "
#define VIEWER(who) \
    (who)->org_id, id_or_null((who)->viewer), own_user(who), (who)->role == ROLE_ADMIN ? "t" : "f"

int credential_list(const struct principal *who, struct credential_filter filter,
                    struct range range, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(credential), '[]') FROM ("
        "  SELECT credential_json(c) AS credential FROM credentials c WHERE " VISIBLE
        "    AND id BETWEEN coalesce($5::uuid, '00000000-0000-0000-0000-000000000000') "
        "           AND coalesce($5, $8) AND id <> $8 AND ($6::text IS NULL OR name = $6) "
        "    AND coalesce(credential_state(c) = $7, $5 IS NOT NULL OR revoked_at IS NULL) "
        "  ORDER BY id DESC LIMIT $9) page",
        DB_ARGS(VIEWER(who), filter.id, filter.name, filter.state, range.after ?: UUID_ABOVE_ALL,
                DB_INT(range.limit + 1)),
        "secret", ret, err);
}

int credential_list_usable(const struct principal *who, const char *id, const char *name,
                           struct range range, PGresult **ret, struct error *err)
{
    return core_query(
        "SELECT id, name, version, metadata, placeholder, scope_id, rfc3339(created_at) AS "
        "created_at, "
        "  rfc3339(coalesce(rotated_at, created_at)) AS updated_at, "
        "  array_position(enum_range(scope), scope) - 1 AS rank "
        "FROM credentials c WHERE " VISIBLE "AND revoked_at IS NULL AND name IS NOT NULL "
        "  AND scope_id IN ($1, coalesce($5, $1), $3) AND id = coalesce($6, id) "
        "  AND ($7::text IS NULL OR name IN ($7, lower($7))) AND id < $8 "
        "ORDER BY name = $7 DESC, CASE WHEN $7 IS NOT NULL THEN scope END DESC, id DESC LIMIT $9",
        DB_ARGS(VIEWER(who), id_or_null(who->project_id), id, name, range.after ?: UUID_ABOVE_ALL,
                DB_INT(range.limit + 1)),
        ret, err);
}

struct usable_secret usable_secret_at(const struct principal *who, const PGresult *rows, int row)
{
    struct error refusal;
    return (struct usable_secret){
        .id = db_text(rows, row, "id"),
        .name = db_text(rows, row, "name"),
        .created_at = db_text(rows, row, "created_at"),
        .updated_at = db_text(rows, row, "updated_at"),
        .metadata = db_text(rows, row, "metadata"),
        .placeholder = db_text(rows, row, "placeholder"),
        .version = db_int(rows, row, "version"),
        .may_change = check_right(who, (enum scope)db_int(rows, row, "rank"),
                                  db_text(rows, row, "scope_id"), &refusal) == 0,
    };
}

/* Gives the row of one that the caller may change. Its scope and its kind never do. */
static int find_own(const struct principal *who, const char *id, PGresult **ret, struct error *err)
{
    int r = core_query_row(
        NULL,
        "SELECT array_position(enum_range(scope), scope) - 1 AS scope, scope_id, "
        "  project_id, sandbox_id, locator, name IS NULL AND created_by = $3 AS made "
        "FROM credentials c WHERE " VISIBLE "AND id = $5",
        DB_ARGS(VIEWER(who), id), "secret", ret, err);
    if (r < 0)
        return r;
    if (db_bool(*ret, 0, "made"))
        return 0;
    return check_right(who, (enum scope)db_int(*ret, 0, "scope"), db_text(*ret, 0, "scope_id"),
                       err);
}

static struct audit_event event_of(const char *action, const char *id, const PGresult *row)
{
    return (struct audit_event){.action = action,
                                .target_id = id,
                                .project_id = db_text(row, 0, "project_id"),
                                .sandbox_id = db_text(row, 0, "sandbox_id")};
}

int credential_rotate(const struct actor *actor, const char *id, const struct rotation *rotation,
                      json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    AUTO_MESSAGE Broker__SealedSecret *sealed = NULL;
    if (find_own(actor->principal, id, &row, err) < 0)
        return error_failure(err->code);
    if (!rotation->value == !db_text(row, 0, "locator"))
        return error_set(err, ERR_INVALID, "%s",
                         rotation->value ? "this secret is in an outside store: change it there"
                                         : "`value` is required");
    if (check_future(rotation->expires_at, err) < 0 ||
        (rotation->value && seal(actor->org_id, id, rotation->value, &sealed, err) < 0))
        return error_failure(err->code);

    AUTO_FREE char *metadata = rotation->metadata ? json_format(rotation->metadata) : NULL;
    int r = audit_change(
        actor, event_of("credential.rotate", id, row),
        "UPDATE credentials c SET key_id = $2, sealed_key = $3, sealed_value = $4, "
        "  version = version + 1, rotated_at = now(), metadata = coalesce($7, metadata), "
        "  expires_at = CASE WHEN $5 THEN $6 ELSE expires_at END "
        "WHERE id = $1 AND revoked_at IS NULL RETURNING credential_json(c)",
        DB_ARGS(id, sealed ? sealed->key_id : NULL, sealed ? sealed->sealed_key : NULL,
                sealed ? sealed->sealed_value : NULL, rotation->sets_expiry ? "t" : "f",
                rotation->expires_at, metadata),
        "secret", ret, err);
    if (r == ERR_NOT_FOUND)
        return error_reason(err, ERR_CONFLICT, "secret_revoked",
                            "this secret has been revoked: create another");
    return r;
}

static int check_unattached(const char *org_id, const char *id, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r =
        core_query("SELECT holder FROM ("
                   "  SELECT 'sandbox sbx_' || id AS holder, network_policy FROM sandboxes "
                   "  WHERE org_id = $1 AND state <> 'deleted' "
                   "  UNION ALL SELECT 'template ' || name, network_policy FROM template_defaults "
                   "  WHERE org_id = $1) policies "
                   "WHERE jsonb_path_exists(network_policy, '$.network_credential_rules[*]"
                   ".credential_header_bindings[*] ? (@.credential_reference_id == $id)', "
                   "  jsonb_build_object('id', $2::text)) LIMIT 1",
                   DB_ARGS(org_id, id), &rows, err);
    return r <= 0 ? r
                  : error_reason(err, ERR_PRECONDITION, "credential_attached",
                                 "the policy of %s has this reference; DELETE /v1/credentials/%s "
                                 "revokes it all the same",
                                 db_text(rows, 0, "holder"), id);
}

int credential_revoke(const struct actor *actor, const char *id, bool if_unattached,
                      struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    if (find_own(actor->principal, id, &row, err) < 0 ||
        (if_unattached && check_unattached(actor->org_id, id, err) < 0))
        return error_failure(err->code);
    int r = audit_change(actor, event_of("credential.revoke", id, row),
                         "UPDATE credentials c SET revoked_at = now(), key_id = NULL, "
                         "  sealed_key = NULL, sealed_value = NULL "
                         "WHERE id = $1 AND revoked_at IS NULL RETURNING credential_json(c)",
                         DB_ARGS(id), "secret", NULL, err);
    return r == ERR_NOT_FOUND ? 0 : r;
}
