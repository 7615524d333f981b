#include "core/rule_secret.h"

#include "base/log.h"
#include "base/text.h"
#include "core/credential.h"
#include "policy/credential.h"

#include <string.h>

int rule_secrets_create(const struct actor *actor, const json_t *values, struct error *err)
{
    AUTO_JSON json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *item = json_array_get(values, i);
        const char *name = json_get_text(item, "name"), *host = json_get_text(item, "host");
        char id[UUID_SIZE];
        text_format(id, sizeof(id), "%.*s", UUID_SIZE - 1, name + strlen(RULE_SECRET_PREFIX));
        AUTO_JSON json_t *row = NULL;
        if (credential_seal(actor->org_id, id, json_get_text(item, "value"), &row, err) < 0)
            return error_wrap(err, "a header for %s", host);
        json_object_update_new(
            row, json_pack("{s:s, s:s, s:[s]}", "id", id, "name", name, "allowed_hosts", host));
        json_array_append(rows, row);
    }

    AUTO_FREE char *text = json_format(rows);
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (audit_begin(actor, &transaction, err) < 0 ||
        credential_check_room(transaction, actor->org_id, json_array_size(rows), err) < 0 ||
        core_query_in(
            transaction,
            "INSERT INTO credentials (id, org_id, scope, name, allowed_hosts, provider, "
            "  key_id, sealed_key, sealed_value, created_by) "
            "SELECT id, $1, 'organization', name, allowed_hosts, $2, key_id, sealed_key, "
            "  sealed_value, $3 FROM jsonb_populate_recordset(NULL::credentials, $4)",
            DB_ARGS(actor->org_id, PROVIDER_OWN, id_or_null(actor->principal->user_id), text), NULL,
            err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        AUTO_JSON json_t *details =
            json_pack("{s:O, s:O}", "name", json_object_get(row, "name"), "allowed_hosts",
                      json_object_get(row, "allowed_hosts"));
        struct audit_event event = {.action = "credential.create",
                                    .reason = "header_rule",
                                    .target_id = json_get_text(row, "id"),
                                    .details = details};
        if ((i + 1 < json_array_size(rows) ? audit_record(transaction, actor, &event, err)
                                           : audit_commit(&transaction, actor, &event, err)) < 0)
            return error_failure(err->code);
    }
    return 0;
}

void rule_secrets_discard(const json_t *names)
{
    AUTO_FREE char *text = json_format(names);
    struct error err;
    bool was_shielded = coro_shield(true);
    if (core_query("SELECT drop_rule_secrets(ARRAY(SELECT split_part(name, ':', 2)::uuid "
                   "  FROM jsonb_array_elements_text($1) name), NULL)",
                   DB_ARGS(text), NULL, &err) < 0)
        log_warn("cannot remove the secrets of unused header rules", LOG_ERROR(&err));
    coro_shield(was_shielded);
}
