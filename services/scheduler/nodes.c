#include "nodes.h"

#include "base/text.h"
#include "chore.h"
#include "images.pb-c.h"
#include "rpc/peer.h"
#include "scheduler.h"
#include "settings/settings.h"
#include "store.pb-c.h"
#include "json/json.h"

#include <search.h>
#include <string.h>

#define REFRESH_MS 1000

#define SELECT_NODES                                  \
    "SELECT id, name, address, store_address, epoch," \
    "  state <> 'unreachable' AND images IS NOT NULL AS heard FROM nodes WHERE state <> 'lost' "

static struct {
    struct link *only; /* NULL if nodes register */
    struct link **links;
    size_t count, turn;
    void *index; /* a tsearch() tree; a link begins with its node's id */
    uint64_t refreshes;
} nodes;

bool nodes_are_many(void)
{
    return settings.scheduler_address[0];
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct link *find(const char *node_id)
{
    struct link **found = node_id ? tfind(node_id, &nodes.index, compare_ids) : NULL;
    return found ? *found : NULL;
}

static struct rpc_channel *open_channel(const char *address,
                                        const ProtobufCServiceDescriptor *service, const char *name)
{
    return name ? rpc_channel_open_node(address, service, name)
                : rpc_channel_open(address, service);
}

static struct link *link_new(const char *name, const char *vm_manager, const char *store)
{
    struct link *link = xcalloc(1, sizeof(*link));
    link->references = 1;
    link->vm_manager = open_channel(vm_manager, &node__vm_manager__descriptor, name);
    link->store = open_channel(store, &store__store__descriptor, name);
    link->images = open_channel(store, &images__images__descriptor, name);
    return link;
}

void link_release(struct link **released)
{
    struct link *link = take(released);
    if (!link || --link->references > 0)
        return;
    rpc_channel_close(link->vm_manager);
    rpc_channel_close(link->store);
    rpc_channel_close(link->images);
    free(link->route);
    free(link);
}

static struct link *remember(const PGresult *rows, int row)
{
    const char *id = db_text(rows, row, "id"), *name = db_text(rows, row, "name");
    const char *vm_manager = db_text(rows, row, "address");
    const char *store = db_text(rows, row, "store_address") ?: settings.store_address;
    AUTO_FREE char *route = xasprintf("%s %s %s", name, vm_manager, store);
    struct link *link = find(id);
    if (!link || !text_equal(link->route, route)) {
        if (link) {
            tdelete(link, &nodes.index, compare_ids);
            link->is_heard = false;
        }
        link = link_new(name, vm_manager, store);
        link->route = take(&route);
        text_copy(link->node_id, sizeof(link->node_id), id);
        if (!tsearch(link, &nodes.index, compare_ids))
            abort();
        nodes.links = xreallocarray(nodes.links, nodes.count + 1, sizeof(struct link *));
        nodes.links[nodes.count++] = link;
    }
    link->epoch = db_int(rows, row, "epoch");
    link->is_heard = db_bool(rows, row, "heard");
    link->seen_in = nodes.refreshes;
    return link;
}

static void forget_unseen(void)
{
    for (size_t i = nodes.count; i-- > 0;) {
        struct link *link = nodes.links[i];
        if (link->seen_in == nodes.refreshes)
            continue;
        if (find(link->node_id) == link)
            tdelete(link, &nodes.index, compare_ids);
        nodes.links[i] = nodes.links[--nodes.count];
        link_release(&link);
    }
}

static int refresh(struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db, SELECT_NODES, DB_NO_ARGS, &rows, err);
    if (count < 0)
        return count;
    nodes.refreshes++;
    for (int i = 0; i < count; i++)
        remember(rows, i);
    forget_unseen();
    return 0;
}

void nodes_start(void)
{
    static const struct chore chore = {
        .what = "read the nodes", .run = refresh, .period_ms = REFRESH_MS};
    if (nodes_are_many()) {
        chore_start(&chore);
        return;
    }
    nodes.only = link_new(NULL, settings.vm_manager_address, settings.store_address);
    nodes.only->is_heard = true;
}

void nodes_close(void)
{
    link_release(&nodes.only);
    nodes.refreshes++;
    forget_unseen();
    free(take(&nodes.links));
}

void nodes_follow(const char *node_id)
{
    text_copy(nodes.only->node_id, UUID_SIZE, node_id ?: "");
}

bool nodes_are_ready(void)
{
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.links[i]->is_heard)
            return true;
    return nodes.only && nodes.only->node_id[0];
}

static int hand_out(struct link *link, struct link **ret)
{
    link->references++;
    *ret = link;
    return 0;
}

int link_open(const char *node_id, struct link **ret, struct error *err)
{
    struct link *link = nodes.only ?: find(node_id);
    if (link)
        return hand_out(link, ret);
    if (!node_id)
        return error_set(err, ERR_UNAVAILABLE, "waiting for a node");

    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db, SELECT_NODES "AND id = $1", DB_ARGS(node_id), &row, err);
    if (count < 0)
        return count;
    if (count == 0)
        return error_reason(err, ERR_PRECONDITION, REASON_NODE_LOST, "node %s is lost", node_id);
    return hand_out(remember(row, 0), ret);
}

int link_open_any(const char *preferred_id, struct link **ret, struct error *err)
{
    struct link *link = nodes.only ?: find(preferred_id);
    for (size_t i = 0; i < nodes.count && !(link && link->is_heard); i++)
        link = nodes.links[nodes.turn++ % nodes.count];
    if (!link || !link->is_heard)
        return error_set(err, ERR_UNAVAILABLE, "waiting for a node");
    return hand_out(link, ret);
}

int node_call(const char *node_id, const char *method, const void *request, void *ret,
              int64_t deadline, struct error *err)
{
    AUTO_LINK struct link *link = NULL;
    if (link_open(node_id, &link, err) < 0)
        return error_failure(err->code);
    return rpc_call(link->vm_manager, method, request, ret, deadline, err);
}

static json_t *text_or_null(const char *text)
{
    return json_text(*text ? text : NULL);
}

static json_t *format_pools(const Node__Status *status)
{
    json_t *counts = json_array();
    for (size_t i = 0; i < status->n_pools; i++) {
        const Node__PoolCount *pool = status->pools[i];
        const Common__Shape *shape = pool->shape;
        if (shape)
            json_array_append_new(
                counts, json_pack("{s:o, s:i, s:i, s:i, s:i, s:i, s:o}", "digest",
                                  json_text(shape->template_digest), "vcpus", (int)shape->vcpus,
                                  "memory_mib", (int)shape->memory_mib, "disk_mib",
                                  (int)shape->disk_mib, "ready", (int)pool->ready, "warming",
                                  (int)pool->warming, "problem", text_or_null(pool->problem)));
    }
    return counts;
}

char *nodes_format_status(const Node__Status *status)
{
    AUTO_JSON json_t *report = json_pack(
        "{s:o, s:o, s:o, s:o, s:s, s:o, s:o, s:i, s:o, s:I, s:I, s:i, s:i, s:o}", "id",
        json_text(status->node_id), "name", json_text(status->name), "boot_id",
        json_text(status->boot_id), "runtime", json_text(status->runtime), "state",
        text_equal(status->state, "ready") ? "ready" : "starting", "problem",
        text_or_null(status->problem), "cpu_model", text_or_null(status->cpu_model), "cpu_count",
        (int)status->cpu_count, "vmm_version", text_or_null(status->vmm_version),
        "memory_limit_mib", (json_int_t)status->memory_limit_mib, "memory_committed_mib",
        (json_int_t)status->memory_committed_mib, "sandbox_count", (int)status->sandbox_count,
        "warm_count", (int)status->warm_count, "pools", format_pools(status));
    return json_format(report);
}
