#include "verbs/admin.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "verbs/units.h"
#include "json/json.h"

#include <inttypes.h>
#include <string.h>

#define TARGET_MAX 1000

static void add_pool(struct table *table, const json_t *pool)
{
    char memory[32];
    units_format_size(reply_count(pool, "memory_mib"), memory, sizeof(memory));
    AUTO_FREE char *digest = xasprintf("%.12s", reply_text(pool, "content_hash"));
    AUTO_FREE char *cpus = xasprintf("%" PRIu64, reply_count(pool, "vcpu"));
    AUTO_FREE char *ready = xasprintf("%" PRIu64 "/%" PRIu64, reply_count(pool, "ready_slots"),
                                      reply_count(pool, "target_ready_slots"));
    const char *cells[] = {reply_text(pool, "template_name"),
                           digest,
                           cpus,
                           memory,
                           json_is_true(json_object_get(pool, "enabled")) ? ready : "disabled",
                           reply_text(pool, "managed_by"),
                           reply_text(pool, "problem")};
    for (size_t i = 0; i < ARRAY_LEN(cells); i++)
        table_add(table, cells[i]);
}

int verb_pool_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *pools = NULL;
    if (admin_call(client, "GET", NULL, &pools, err, ADMIN_API "/warm-pools") < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, pools, "id"))
        return 0;
    struct table table = table_start((const char *[]){"TEMPLATE", "DIGEST", "CPUS", "MEMORY",
                                                      "READY", "MANAGED BY", "PROBLEM", NULL});
    for (size_t i = 0; i < json_array_size(pools); i++)
        add_pool(&table, json_array_get(pools, i));
    table_finish(&table);
    return 0;
}

static int read_counts(const char *text, uint64_t *min, uint64_t *max, struct error *err)
{
    const char *dash = strchr(text, '-');
    AUTO_FREE char *first = xstrndup(text, strcspn(text, "-"));
    if (!text_to_u64(first, TARGET_MAX, min) ||
        !text_to_u64(dash ? dash + 1 : first, TARGET_MAX, max) || *min > *max)
        return error_set(err, ERR_INVALID, "'%s' is not a count or a range such as 2-10, up to %d",
                         text, TARGET_MAX);
    return 0;
}

int verb_pool_set(struct client *client, const struct args *args, struct error *err)
{
    const char **words = args->operands.items, *memory = args_get(args, OPTION_MEMORY);
    uint64_t min = 0, max = 0, memory_mib = 512;
    char org[ID_SIZE];
    AUTO_JSON json_t *body = json_pack("{s:i, s:i}", "vcpu", 1, "retain_releases", 1);
    if (read_counts(words[1], &min, &max, err) < 0 ||
        (memory && units_parse_size(memory, &memory_mib, err) < 0) ||
        request_set_text(body, "template_name", words[0], "the name", err) < 0 ||
        request_set_number(body, "vcpu", args, OPTION_CPUS, 1, err) < 0 ||
        admin_org(client, args, org, err) < 0)
        return error_failure(err->code);
    json_object_update_new(body,
                           json_pack("{s:s, s:I, s:I, s:I, s:b}", "org_id", org, "memory_mib",
                                     (json_int_t)memory_mib, "min_ready_slots", (json_int_t)min,
                                     "max_ready_slots", (json_int_t)max, "enabled", max > 0));
    AUTO_JSON json_t *policy = NULL;
    return admin_call(client, "PUT", body, &policy, err, ADMIN_API "/warm-pool-policies")
               ?: admin_print_made(args, policy);
}
