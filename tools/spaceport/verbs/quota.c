#include "base/text.h"
#include "client/reply.h"
#include "verbs/admin.h"
#include "verbs/print.h"
#include "verbs/units.h"
#include "json/json.h"

#include <inttypes.h>

static const struct limit {
    const char *name, *key;
    bool is_size;
} limits[] = {
    {"sandboxes", "sandboxes", false}, {"vcpus", "vcpus", false},
    {"memory", "memory_mib", true},    {"storage", "storage_mib", true},
    {"snapshots", "snapshots", false}, {"requests", "requests_per_second", false},
};

static void add_amount(struct table *table, const json_t *amounts, const struct limit *limit)
{
    char text[32] = "";
    uint64_t amount = reply_count(amounts, limit->key);
    if (amount > 0 && limit->is_size)
        units_format_size(amount, text, sizeof(text));
    else if (json_is_integer(json_object_get(amounts, limit->key)))
        text_format(text, sizeof(text), "%" PRIu64, amount);
    table_add(table, text);
}

static int print_quota(const struct args *args, const json_t *reply)
{
    if (args_get(args, OPTION_JSON)) {
        print_json(reply);
        return 0;
    }
    struct table table = table_start((const char *[]){"WHAT", "USED", "LIMIT", NULL});
    for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
        table_add(&table, limits[i].name);
        add_amount(&table, json_object_get(reply, "usage"), &limits[i]);
        add_amount(&table, json_object_get(reply, "quota"), &limits[i]);
    }
    table_finish(&table);
    return 0;
}

static int call_quota(struct client *client, const struct args *args, const json_t *changes,
                      struct error *err)
{
    char org[ID_SIZE];
    AUTO_BUF struct buf project = {0};
    AUTO_JSON json_t *reply = NULL;
    int result = admin_org(client, args, org, err)
                     ?: admin_project_path(client, args, org, &project, err)
                     ?: admin_call(client, changes ? "PATCH" : "GET", changes, &reply, err,
                                   ADMIN_API "/orgs/%s%s/quota", org, buf_text(&project));
    return result ?: print_quota(args, reply);
}

int verb_quota_show(struct client *client, const struct args *args, struct error *err)
{
    if (args_get(args, OPTION_TENANT_ORG) || args_get(args, OPTION_TENANT_PROJECT))
        return call_quota(client, args, NULL, err);
    AUTO_JSON json_t *reply = NULL;
    int result = client_call(client, "GET", "/v1/quota", NULL, &reply, err);
    return result ?: print_quota(args, reply);
}

static int add_change(json_t *changes, const char *word, struct error *err)
{
    for (const struct limit *limit = limits; limit < limits + ARRAY_LEN(limits); limit++) {
        const char *value = text_after(text_after(word, limit->name) ?: "", "=");
        if (!value)
            continue;
        uint64_t amount = 0;
        bool is_default = text_equal(value, "default");
        if (!is_default && !text_to_u64(value, INT64_MAX, &amount)) {
            if (!limit->is_size)
                return error_set(err, ERR_INVALID, "%s: '%s' is not a whole number", limit->name,
                                 value);
            if (units_parse_size(value, &amount, err) < 0)
                return error_wrap(err, "%s", limit->name);
        }
        json_object_set_new(changes, limit->key,
                            is_default ? json_null() : json_integer((json_int_t)amount));
        return 0;
    }
    return error_set(err, ERR_INVALID, "'%s' sets no limit; see `spaceport help quota set`", word);
}

int verb_quota_set(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *changes = json_object();
    for (size_t i = 0; i < args->operands.count; i++)
        if (add_change(changes, args->operands.items[i], err) < 0)
            return error_failure(err->code);
    return call_quota(client, args, changes, err);
}
