#include "verbs/admin.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "json/json.h"

#include <inttypes.h>
#include <unistd.h>

#define POLL_S 1

/* A host that was wiped comes back under its name, which then means the new node. */
static int find_node(struct client *client, const char *word, char id[ID_SIZE], struct error *err)
{
    static const struct kind kind = {"node", "", "id", "name"};
    AUTO_JSON json_t *nodes = NULL;
    if (admin_list(client, &nodes, err, ADMIN_API "/nodes") < 0)
        return error_failure(err->code);
    AUTO_JSON json_t *present = json_array();
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (!text_equal(reply_text(json_array_get(nodes, i), "state"), "lost"))
            json_array_append(present, json_array_get(nodes, i));
    int result = resolve_among(&kind, present, word, id, err);
    return result == ERR_NOT_FOUND ? resolve_among(&kind, nodes, word, id, err) : result;
}

static void add_node(struct table *table, const json_t *node)
{
    AUTO_FREE char *count = xasprintf("%" PRIu64, reply_count(node, "sandbox_count"));
    AUTO_FREE char *memory =
        xasprintf("%" PRIu64 "/%" PRIu64 " MiB", reply_count(node, "memory_committed_mib"),
                  reply_count(node, "memory_limit_mib"));
    const char *cells[] = {resolve_short_id(reply_text(node, "id")),
                           reply_text(node, "name"),
                           reply_text(node, "state"),
                           json_get_text(node, "drain_phase")
                               ?: reply_text(node, "scheduling_status"),
                           reply_text(node, "runtime"),
                           count,
                           memory};
    for (size_t i = 0; i < ARRAY_LEN(cells); i++)
        table_add(table, cells[i]);
    table_add_age(table, reply_text(node, "last_heartbeat"));
    table_add(table, reply_text(node, "problem"));
}

int verb_node_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *nodes = NULL;
    if (admin_list(client, &nodes, err, ADMIN_API "/nodes") < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, nodes, "id"))
        return 0;
    struct table table =
        table_start((const char *[]){"ID", "NAME", "STATE", "SCHEDULING", "RUNTIME", "SANDBOXES",
                                     "MEMORY", "HEARD", "PROBLEM", NULL});
    for (size_t i = 0; i < json_array_size(nodes); i++)
        add_node(&table, json_array_get(nodes, i));
    table_finish(&table);
    return 0;
}

int verb_node_inspect(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE];
    AUTO_JSON json_t *node = NULL;
    if (find_node(client, args->operands.items[0], id, err) < 0 ||
        admin_call(client, "GET", NULL, &node, err, ADMIN_API "/nodes/%s", id) < 0)
        return error_failure(err->code);
    print_json(node);
    return 0;
}

static int change(struct client *client, const char *word, const void *action, struct error *err)
{
    char id[ID_SIZE];
    return find_node(client, word, id, err)
               ?: admin_call(client, "POST", NULL, NULL, err, ADMIN_API "/nodes/%s:%s", id,
                             (const char *)action);
}

int verb_node_cordon(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, change, "cordon");
}

int verb_node_undrain(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, change, "undrain");
}

int verb_node_terminate(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, change, "terminate");
}

static int explain_stop(const json_t *node, struct error *err)
{
    const json_t *problems = json_object_get(json_object_get(node, "drain"), "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        print_notice("%s: %s", json_get_text(problem, "sandbox_id") ?: reply_text(node, "name"),
                     reply_text(problem, "message"));
    }
    if (text_equal(reply_text(node, "state"), "lost"))
        return error_set(err, ERR_CONFLICT, "the node is lost, with what was left on it");
    if (!json_get_text(node, "drain_phase"))
        return error_set(err, ERR_CONFLICT, "someone has ended the drain");
    return error_set(err, ERR_CONFLICT, "what is left cannot move yet; the drain keeps trying");
}

static int await_drain(struct client *client, const char *id, struct error *err)
{
    for (uint64_t shown = 0;; sleep(POLL_S)) {
        AUTO_JSON json_t *node = NULL;
        if (admin_call(client, "GET", NULL, &node, err, ADMIN_API "/nodes/%s", id) < 0)
            return error_failure(err->code);
        const char *phase = reply_text(node, "drain_phase");
        bool is_lost = text_equal(reply_text(node, "state"), "lost");
        if (text_equal(phase, "drained") && !(is_lost && shown))
            return 0;
        if (is_lost || !text_equal(phase, "draining"))
            return explain_stop(node, err);
        uint64_t sandboxes = reply_count(json_object_get(node, "drain"), "sandboxes_left");
        uint64_t uploads = reply_count(json_object_get(node, "drain"), "uploads_left");
        if (shown != (sandboxes << 32 | uploads))
            print_notice("%" PRIu64 " sandboxes and %" PRIu64 " uploads are left", sandboxes,
                         uploads);
        shown = sandboxes << 32 | uploads;
    }
}

int verb_node_drain(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE];
    AUTO_JSON json_t *body =
        json_pack("{s:s}", "mode", args_get(args, OPTION_DRAIN_FORCE) ? "forced" : "gentle");
    int result =
        find_node(client, args->operands.items[0], id, err)
            ?: admin_call(client, "POST", body, NULL, err, ADMIN_API "/nodes/%s:drain", id);
    if (result == 0 && !args_get(args, OPTION_DRAIN_DETACH))
        result = await_drain(client, id, err);
    if (result == 0)
        print_line(args->operands.items[0]);
    return result;
}
