/* E2B's secrets are the broker's. They list no hosts, so each may go wherever a rule sends it. */
#include "e2b/routes/secrets.h"
#include "base/text.h"
#include "core/credential.h"
#include "dialect/shape.h"
#include "e2b/header_rules.h"

#include <string.h>

#define ID_PREFIX "sec_"
#define METADATA_ENTRIES_MAX 32
#define METADATA_KEY_MAX 128
#define METADATA_VALUE_MAX 1024
#define METADATA_BYTES_MAX 8192

static json_t *render(const struct usable_secret *secret, bool shows_placeholder)
{
    char id[E2B_ID_SIZE];
    e2b_id_format(secret->id, id);
    json_t *placeholder =
        shows_placeholder && secret->may_change
            ? json_sprintf(PLACEHOLDER_START "%s}", secret->placeholder ?: secret->name)
            : NULL;
    return json_pack("{s:s+, s:s, s:I, s:o, s:s, s:s, s:b, s:o*}", "secretID", ID_PREFIX, id,
                     "name", secret->name, "currentVersion", (json_int_t)secret->version,
                     "metadata", json_loads(secret->metadata, 0, NULL), "createdAt",
                     secret->created_at, "updatedAt", secret->updated_at, "randomizedPlaceholder",
                     secret->placeholder != NULL, "placeholder", placeholder);
}

static int find(const struct e2b_call *call, const char *id, const char *name, PGresult **ret,
                struct error *err)
{
    int r =
        credential_list_usable(&call->principal, id, name, (struct range){.limit = 1}, ret, err);
    return r == 0 ? error_set(err, ERR_NOT_FOUND, "no such secret") : MIN(r, 0);
}

static int find_in_path(const struct e2b_call *call, PGresult **ret, struct error *err)
{
    const char *text = call->segments[0];
    char id[UUID_SIZE];
    bool is_id = (text_after(text, ID_PREFIX) && e2b_id_parse(text + strlen(ID_PREFIX), id)) ||
                 (uuid_is_valid(text) && text_copy(id, sizeof(id), text));
    return find(call, is_id ? id : NULL, is_id ? NULL : text, ret, err);
}

static int reply_with_secret(struct e2b_call *call, const json_t *changed, bool shows_placeholder,
                             struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    if (find(call, json_get_text(changed, "credential_reference_id"), NULL, &rows, err) < 0)
        return error_failure(err->code);
    struct usable_secret secret = usable_secret_at(&call->principal, rows, 0);
    return e2b_reply(call, render(&secret, shows_placeholder));
}

static int check_metadata(json_t *metadata, struct error *err)
{
    size_t bytes = 0;
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value) || strlen(key) > METADATA_KEY_MAX ||
            json_string_length(value) > METADATA_VALUE_MAX)
            return error_set(err, ERR_INVALID,
                             "`metadata` takes keys of up to %d bytes, and strings of up to %d",
                             METADATA_KEY_MAX, METADATA_VALUE_MAX);
        bytes += strlen(key) + json_string_length(value);
    }
    if (json_object_size(metadata) > METADATA_ENTRIES_MAX || bytes > METADATA_BYTES_MAX)
        return error_set(err, ERR_INVALID, "`metadata` may have at most %d entries, and %d bytes",
                         METADATA_ENTRIES_MAX, METADATA_BYTES_MAX);
    return 0;
}

int e2b_create_secret(struct e2b_call *call, struct error *err)
{
    json_t *given = NULL, *value = NULL, *metadata = NULL, *randomized = NULL;
    if (shape_unpack(call->body,
                     MEMBERS({"name", JSON_STRING, true, &given},
                             {"value", JSON_STRING, true, &value},
                             {"metadata", JSON_OBJECT, false, &metadata},
                             {"randomizedPlaceholder", JSON_TRUE, false, &randomized}),
                     err) < 0 ||
        check_metadata(metadata, err) < 0)
        return ERR_INVALID;
    AUTO_FREE char *name = text_lower(xstrdup(json_string_value(given)));
    if (!credential_name_is_valid(name) || text_after(name, ID_PREFIX) ||
        text_after(name, RANDOMIZED_PREFIX))
        return error_set(
            err, ERR_INVALID,
            "`name` must be 1 to %d letters, digits and _.-, and be no UUID, nor start "
            "with " ID_PREFIX " or " RANDOMIZED_PREFIX,
            CREDENTIAL_NAME_MAX);

    char random[SECRET_SIZE];
    secret_generate(random);
    AUTO_FREE char *placeholder = xasprintf(RANDOMIZED_PREFIX "%.40s", random);
    AUTO_JSON json_t *hosts = json_pack("[s]", "*"), *made = NULL;
    struct credential_spec spec = {.name = name,
                                   .hosts = hosts,
                                   .scope = SCOPE_UNSET,
                                   .provider = PROVIDER_OWN,
                                   .value = json_string_value(value),
                                   .metadata = metadata,
                                   .placeholder = json_is_true(randomized) ? placeholder : NULL};
    struct actor actor = e2b_actor(call);
    return credential_create(&actor, &spec, &made, err) ?: reply_with_secret(call, made, true, err);
}

int e2b_list_secrets(struct e2b_call *call, struct error *err)
{
    AUTO_E2B_PAGE struct e2b_page page;
    AUTO_ROWS PGresult *rows = NULL;
    int count = e2b_page_open(&page, call, "secrets", uuid_is_valid, err)
                    ?: credential_list_usable(&call->principal, NULL, NULL, page.range, &rows, err);
    for (int row = 0; row < count; row++) {
        struct usable_secret secret = usable_secret_at(&call->principal, rows, row);
        e2b_page_add(&page, secret.id, render(&secret, true));
    }
    return count < 0 ? count : e2b_page_reply(&page, call);
}

int e2b_get_secret(struct e2b_call *call, struct error *err)
{
    const char *wish = url_param(&call->query, "includePlaceholder") ?: "";
    if (*wish && !text_equal(wish, "true") && !text_equal(wish, "false"))
        return error_set(err, ERR_INVALID, "`includePlaceholder` must be true or false");
    AUTO_ROWS PGresult *rows = NULL;
    if (find_in_path(call, &rows, err) < 0)
        return error_failure(err->code);
    struct usable_secret secret = usable_secret_at(&call->principal, rows, 0);
    if (text_equal(wish, "true") && !secret.may_change)
        return error_set(err, ERR_FORBIDDEN,
                         "only those who may change a secret see its placeholder");
    return e2b_reply(call, render(&secret, !text_equal(wish, "false")));
}

int e2b_update_secret(struct e2b_call *call, struct error *err)
{
    json_t *value = NULL, *metadata = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    if (shape_unpack(call->body,
                     MEMBERS({"value", JSON_STRING, true, &value},
                             {"metadata", JSON_OBJECT, false, &metadata}),
                     err) < 0 ||
        check_metadata(metadata, err) < 0 || find_in_path(call, &rows, err) < 0)
        return error_failure(err->code);
    struct rotation rotation = {.value = json_string_value(value), .metadata = metadata};
    struct actor actor = e2b_actor(call);
    AUTO_JSON json_t *changed = NULL;
    return credential_rotate(&actor, usable_secret_at(&call->principal, rows, 0).id, &rotation,
                             &changed, err)
               ?: reply_with_secret(call, changed, false, err);
}

int e2b_delete_secret(struct e2b_call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    struct actor actor = e2b_actor(call);
    if (find_in_path(call, &rows, err) < 0 ||
        credential_revoke(&actor, usable_secret_at(&call->principal, rows, 0).id, false, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, NULL);
}
