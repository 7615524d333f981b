#include "native/tenancy_body.h"

#include "core/password.h"
#include "dialect/instant.h"
#include "dialect/shape.h"
#include "native/ids.h"

#include <string.h>

#define NAME_MAX_BYTES 64
#define EMAIL_MAX_BYTES 254
#define RATE_MAX 1000000

bool tenant_name_is_valid(const char *name)
{
    return text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", NAME_MAX_BYTES) &&
           !strchr("._-", *name) && !uuid_is_valid(name);
}

int body_tenant_name(json_t *body, const char **ret, struct error *err)
{
    json_t *name = NULL;
    if (shape_unpack_strictly(body, MEMBERS({"name", JSON_STRING, true, &name}), err) < 0)
        return ERR_INVALID;
    if (!tenant_name_is_valid(json_string_value(name)))
        return error_reason(err, ERR_INVALID, REASON_FIELD("name"),
                            "`name` must be a letter or digit, then up to %d of those, `.`, `_` "
                            "and `-`, and not a UUID",
                            NAME_MAX_BYTES - 1);
    *ret = json_string_value(name);
    return 0;
}

static bool email_is_valid(const char *typed)
{
    AUTO_FREE char *email = user_normal_email(typed);
    const char *at = strchr(email, '@');
    return text_is_made_of(email, TEXT_LOWER TEXT_DIGITS "@.!#$%&'*+/=?^_`{|}~-",
                           EMAIL_MAX_BYTES) &&
           at && at > email && at[1] && !strchr(at + 1, '@');
}

static int check_password(const json_t *password, const char *reason, struct error *err)
{
    size_t length = json_string_length(password);
    if (password && (length < PASSWORD_MIN || length > PASSWORD_MAX))
        return error_reason(err, ERR_INVALID, reason, "a password must have %d to %d bytes",
                            PASSWORD_MIN, PASSWORD_MAX);
    return 0;
}

/* Whether the text is absent, or in the list, which ends with NULL. */
static bool is_among(const char *text, const char *const *choices)
{
    while (text && *choices && !text_equal(text, *choices))
        choices++;
    return *choices != NULL;
}

#define IS_AMONG(text, ...) is_among(text, (const char *const[]){__VA_ARGS__, NULL})

int body_user(json_t *body, bool is_new, struct user_spec *ret, struct error *err)
{
    json_t *email = NULL, *password = NULL, *role = NULL, *platform_role = NULL, *disabled = NULL;
    if (shape_unpack_strictly(body,
                              MEMBERS({"email", JSON_STRING, is_new, &email},
                                      {"password", JSON_STRING, is_new, &password},
                                      {"role", JSON_STRING, false, &role},
                                      {"platform_role", JSON_STRING, false, &platform_role},
                                      {"disabled", JSON_TRUE, false, &disabled}),
                              err) < 0 ||
        check_password(password, REASON_FIELD("password"), err) < 0)
        return ERR_INVALID;
    struct user_spec spec = {json_string_value(email), json_string_value(password),
                             json_string_value(role), json_string_value(platform_role), disabled};
    if (email && !is_new)
        return error_reason(err, ERR_INVALID, REASON_FIELD("email"), "`email` cannot be changed");
    if (email && !email_is_valid(spec.email))
        return error_reason(err, ERR_INVALID, REASON_FIELD("email"),
                            "`email` must be name@domain, in at most %d ASCII characters",
                            EMAIL_MAX_BYTES);
    if (!IS_AMONG(spec.role, "member", "organization_admin"))
        return error_reason(err, ERR_INVALID, REASON_FIELD("role"),
                            "`role` must be \"member\" or \"organization_admin\"");
    if (!IS_AMONG(spec.platform_role, "none", "observer", "operator"))
        return error_reason(err, ERR_INVALID, REASON_FIELD("platform_role"),
                            "`platform_role` must be \"none\", \"observer\" or \"operator\"");
    *ret = spec;
    return 0;
}

int body_password_change(json_t *body, const char **current, const char **wanted, struct error *err)
{
    json_t *old = NULL, *new = NULL;
    if (shape_unpack_strictly(body,
                              MEMBERS({"current_password", JSON_STRING, true, &old},
                                      {"new_password", JSON_STRING, true, &new}),
                              err) < 0 ||
        check_password(new, REASON_FIELD("new_password"), err) < 0)
        return ERR_INVALID;
    if (json_string_length(old) > PASSWORD_MAX)
        return error_reason(err, ERR_INVALID, REASON_FIELD("current_password"),
                            "a password has at most %d bytes", PASSWORD_MAX);
    *current = json_string_value(old);
    *wanted = json_string_value(new);
    return 0;
}

int body_quota(json_t *body, bool is_for_org, struct error *err)
{
    json_t *sandboxes = NULL, *vcpus = NULL, *memory = NULL, *storage = NULL, *snapshots = NULL;
    json_t *rate = NULL;
    if (shape_unpack_strictly(body,
                              MEMBERS({"sandboxes", JSON_INTEGER, false, &sandboxes},
                                      {"vcpus", JSON_INTEGER, false, &vcpus},
                                      {"memory_mib", JSON_INTEGER, false, &memory},
                                      {"storage_mib", JSON_INTEGER, false, &storage},
                                      {"snapshots", JSON_INTEGER, false, &snapshots},
                                      {"requests_per_second", JSON_INTEGER, false, &rate}),
                              err) < 0)
        return ERR_INVALID;
    if (rate && !is_for_org)
        return error_reason(err, ERR_INVALID, REASON_FIELD("requests_per_second"),
                            "only an organization has `requests_per_second`");
    return shape_check_range(sandboxes, REASON_FIELD("sandboxes"), 0, QUOTA_MAX, err)
               ?: shape_check_range(vcpus, REASON_FIELD("vcpus"), 0, QUOTA_MAX, err)
               ?: shape_check_range(memory, REASON_FIELD("memory_mib"), 0, QUOTA_MAX, err)
               ?: shape_check_range(storage, REASON_FIELD("storage_mib"), 0, QUOTA_MAX, err)
               ?: shape_check_range(snapshots, REASON_FIELD("snapshots"), 0, QUOTA_MAX, err)
               ?: shape_check_range(rate, REASON_FIELD("requests_per_second"), 1, RATE_MAX, err);
}

static bool is_any_text(const char *text)
{
    return *text;
}

static bool is_outcome(const char *text)
{
    return IS_AMONG(text, "ok", "refused", "failed", "requested");
}

static bool is_sandbox_id(const char *text)
{
    return id_bare(SANDBOX_PREFIX, text) != NULL;
}

static bool is_order(const char *text)
{
    return IS_AMONG(text, "asc", "desc");
}

int query_audit_filter(const struct url *url, struct audit_filter *ret, struct error *err)
{
    struct audit_filter filter = {0};
    const char *order = NULL;
    const struct {
        const char *key, **out;
        bool (*is_valid)(const char *text);
        const char *form;
    } keys[] = {
        {"org_id", &filter.org_id, uuid_is_valid, "a UUID"},
        {"action", &filter.action, is_any_text, "an action, or its part before the dot"},
        {"outcome", &filter.outcome, is_outcome, "ok, refused, failed or requested"},
        {"user_id", &filter.user_id, uuid_is_valid, "a UUID"},
        {"key_id", &filter.key_id, uuid_is_valid, "a UUID"},
        {"project_id", &filter.project_id, uuid_is_valid, "a UUID"},
        {"sandbox_id", &filter.sandbox_id, is_sandbox_id, SANDBOX_PREFIX " and a UUID"},
        {"target_id", &filter.target_id, is_any_text, "an id or a name"},
        {"host", &filter.host, is_any_text, "a host's name"},
        {"since", &filter.since, instant_is_valid, INSTANT_FORM},
        {"until", &filter.until, instant_is_valid, INSTANT_FORM},
        {"order", &order, is_order, "asc or desc"},
    };
    for (size_t at = 0; at < url->param_count; at++) {
        const struct url_param *param = &url->params[at];
        if (IS_AMONG(param->key, "limit", "cursor"))
            continue;
        size_t i = 0;
        while (i < ARRAY_LEN(keys) && !text_equal(keys[i].key, param->key))
            i++;
        if (i == ARRAY_LEN(keys))
            return error_set(err, ERR_INVALID, "unknown filter `%.64s`", param->key);
        if (*keys[i].out || !keys[i].is_valid(param->value))
            return error_set(err, ERR_INVALID, "`%s` must be %s, and given once", keys[i].key,
                             keys[i].form);
        *keys[i].out = param->value;
    }
    if (filter.sandbox_id)
        filter.sandbox_id += strlen(SANDBOX_PREFIX);
    filter.oldest_first = order && text_equal(order, "asc");
    *ret = filter;
    return 0;
}
