#include "native/credential_body.h"

#include "crypto/sha256.h"
#include "dialect/duration.h"
#include "dialect/instant.h"
#include "dialect/shape.h"
#include "native/ids.h"
#include "policy/host.h"

#include <string.h>

#define HOSTS_MAX 64
#define RATE_REQUESTS_MAX 1000000000
#define RATE_PERIOD_MAX_S 86400
#define REQUEST_ID_MAX_BYTES 1024
#define FIELD_MAX_BYTES 256

void credential_body_free(struct credential_body *parsed)
{
    json_decref(take(&parsed->hosts));
}

static int parse_hosts(const json_t *hosts, json_t *out, struct error *err)
{
    if (json_array_size(hosts) == 0 || json_array_size(hosts) > HOSTS_MAX)
        return error_reason(err, ERR_INVALID, REASON_FIELD("allowed_hosts"),
                            "`allowed_hosts` must have 1 to %d names", HOSTS_MAX);
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *text = json_string_value(json_array_get(hosts, i)) ?: "";
        const char *rest = text_after(text, "*.") ?: text;
        char name[NAME_SIZE];
        if (name_canonicalize(rest, strlen(rest), name, err) < 0 || !strchr(name, '.'))
            return error_reason(err, ERR_INVALID, REASON_FIELD("allowed_hosts"),
                                "`allowed_hosts[%zu]` must be a name such as api.example.test or "
                                "*.example.test, with no scheme, port or path",
                                i);
        json_array_append_new(out, json_sprintf("%s%s", rest == text ? "" : "*.", name));
    }
    return 0;
}

/* {"type", "id"}, or the type alone. */
static int parse_scope(json_t *scope, struct credential_spec *spec, struct error *err)
{
    json_t *type = scope, *id = NULL;
    spec->scope = SCOPE_UNSET;
    if (!scope || json_is_null(scope))
        return 0;
    if (!json_is_string(scope) &&
        shape_unpack_strictly(
            scope, MEMBERS({"type", JSON_STRING, true, &type}, {"id", JSON_STRING, false, &id}),
            err) < 0)
        return error_wrap(err, "scope");

    for (enum scope each = 0; each < SCOPE_UNSET; each++)
        if (text_equal(json_string_value(type), scope_names[each]))
            spec->scope = each;
    if (spec->scope == SCOPE_UNSET)
        return error_reason(err, ERR_INVALID, REASON_FIELD("scope"),
                            "a scope is organization, project, user or sandbox");
    const char *prefix = spec->scope == SCOPE_SANDBOX ? SANDBOX_PREFIX : "";
    if (id && !(spec->scope_id = id_bare(prefix, json_string_value(id))))
        return error_reason(err, ERR_INVALID, REASON_FIELD("scope"), "`scope.id` is malformed");
    return 0;
}

static int parse_rate(json_t *rate, struct credential_spec *spec, struct error *err)
{
    json_t *requests = NULL, *period = NULL;
    if (shape_unpack_strictly(rate,
                              MEMBERS({"requests", JSON_INTEGER, true, &requests},
                                      {"period", JSON_STRING, true, &period}),
                              err) < 0)
        return error_wrap(err, "rate_limit");
    spec->rate_requests = json_integer_value(requests);
    if (!duration_parse_seconds(json_string_value(period), &spec->rate_period_s) ||
        spec->rate_period_s > RATE_PERIOD_MAX_S)
        return error_reason(err, ERR_INVALID, REASON_FIELD("rate_limit.period"),
                            "`rate_limit.period` must be whole seconds from \"1s\" to \"1d\"");
    return shape_check_range(requests, REASON_FIELD("rate_limit.requests"), 1, RATE_REQUESTS_MAX,
                             err);
}

static int parse_expiry(const json_t *value, const char **ret, struct error *err)
{
    *ret = json_string_value(value);
    if (*ret && !instant_is_valid(*ret))
        return error_reason(err, ERR_INVALID, REASON_FIELD("expires_at"),
                            "`expires_at` must be " INSTANT_FORM);
    return 0;
}

/* Parses what secrets and references share, and takes it out of `rest`, a copy of the body. */
static int parse_terms(json_t *rest, bool needs_name, struct credential_body *ret,
                       struct error *err)
{
    struct credential_spec *spec = &ret->spec;
    json_t *name = NULL, *hosts = NULL, *rate = NULL, *expiry = NULL;
    const struct member *members = MEMBERS(
        {"name", JSON_STRING, needs_name, &name},
        {"allowed_hosts", JSON_ARRAY, json_get_text(rest, "name") != NULL, &hosts},
        {"rate_limit", JSON_OBJECT, false, &rate}, {"expires_at", JSON_STRING, false, &expiry});
    if (shape_unpack(rest, members, err) < 0)
        return error_failure(err->code);
    spec->name = json_string_value(name);
    if (name && !credential_name_is_valid(spec->name))
        return error_reason(err, ERR_INVALID, REASON_FIELD("name"),
                            "`name` must be 1 to %d letters, digits and _.-, and not a UUID",
                            CREDENTIAL_NAME_MAX);
    spec->hosts = ret->hosts = hosts ? json_array() : NULL;
    if ((hosts && parse_hosts(hosts, ret->hosts, err) < 0) ||
        parse_scope(json_object_get(rest, "scope"), spec, err) < 0 ||
        (rate && parse_rate(rate, spec, err) < 0) ||
        parse_expiry(expiry, &spec->expires_at, err) < 0)
        return error_failure(err->code);

    json_object_del(rest, "scope");
    for (const struct member *member = members; member->name; member++)
        json_object_del(rest, member->name);
    return 0;
}

int credential_body_parse(json_t *body, struct credential_body *ret, struct error *err)
{
    AUTO_JSON json_t *rest = json_copy(body);
    json_t *value = NULL;
    if (parse_terms(rest, true, ret, err) < 0 ||
        shape_unpack_strictly(rest, MEMBERS({"value", JSON_STRING, true, &value}), err) < 0)
        return error_failure(err->code);
    ret->spec.provider = PROVIDER_OWN;
    ret->spec.value = json_string_value(value);
    return 0;
}

/* The digests are stored for good, so their form never changes. */
static void digest_request(const char *request_id, struct credential_body *parsed)
{
    const struct credential_spec *spec = &parsed->spec;
    AUTO_JSON json_t *meaning = json_pack(
        "[s, s, s?, s?, O?, s?, s?, I, I, s?]", spec->provider, spec->locator, spec->field,
        spec->name, parsed->hosts, spec->scope == SCOPE_UNSET ? NULL : scope_names[spec->scope],
        spec->scope_id, (json_int_t)spec->rate_requests, (json_int_t)spec->rate_period_s,
        spec->expires_at);
    AUTO_FREE char *text = json_format(meaning);
    sha256_hex(request_id, strlen(request_id), parsed->idempotency.key);
    sha256_hex(text, strlen(text), parsed->idempotency.request);
    parsed->spec.idempotency = &parsed->idempotency;
}

int reference_body_parse(json_t *body, struct credential_body *ret, struct error *err)
{
    AUTO_JSON json_t *rest = json_copy(body);
    if (parse_terms(rest, false, ret, err) < 0)
        return error_failure(err->code);
    const char *provider = json_get_text(body, "provider") ?: "";
    bool is_vault = text_equal(provider, "vault");
    if (!is_vault && !text_equal(provider, "aws_secrets_manager"))
        return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE,
                            "`provider` must be aws_secrets_manager or vault; POST /v1/credentials "
                            "takes a value itself");

    json_t *request_id = NULL, *locator = NULL, *field = NULL;
    if (shape_unpack_strictly(
            rest,
            MEMBERS({"provider", JSON_STRING, true, NULL},
                    {"request_id", JSON_STRING, true, &request_id},
                    {is_vault ? "path" : "secret_arn", JSON_STRING, true, &locator},
                    {"field", JSON_STRING, false, &field}),
            err) < 0)
        return error_failure(err->code);
    if (json_string_length(request_id) == 0 ||
        json_string_length(request_id) > REQUEST_ID_MAX_BYTES)
        return error_reason(err, ERR_INVALID, REASON_FIELD("request_id"),
                            "`request_id` must have 1 to %d bytes", REQUEST_ID_MAX_BYTES);
    if (json_string_length(field) > FIELD_MAX_BYTES)
        return error_reason(err, ERR_INVALID, REASON_FIELD("field"),
                            "`field` may have at most %d bytes", FIELD_MAX_BYTES);
    ret->spec.provider = provider;
    ret->spec.locator = json_string_value(locator);
    ret->spec.field = json_string_value(field);
    digest_request(json_string_value(request_id), ret);
    return 0;
}

int rotation_body_parse(json_t *body, struct rotation *ret, struct error *err)
{
    json_t *value = NULL, *expiry = NULL;
    if (shape_unpack_strictly(body,
                              MEMBERS({"value", JSON_STRING, false, &value},
                                      {"expires_at", JSON_STRING, false, &expiry}),
                              err) < 0)
        return error_failure(err->code);
    *ret = (struct rotation){.value = json_string_value(value),
                             .sets_expiry = json_object_get(body, "expires_at") != NULL};
    return parse_expiry(expiry, &ret->expires_at, err);
}
