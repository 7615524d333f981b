#include "node.h"

#include "base/id.h"
#include "base/text.h"
#include "cluster.pb-c.h"
#include "metrics/metrics.h"
#include "rpc/peer.h"
#include "store.pb-c.h"

#define POOLS_MAX 64
#define RETRY_MS 200
#define CALL_TIMEOUT_MS 10000

METRIC_GAUGE(vm_count, "simulated_vms", "Sandboxes that have a VM, on all the nodes.");
METRIC_COUNTER(creates, "simulated_creates_total", "Creates, by what they found.", "result");

struct node {
    json_t *spec, *sandboxes;
    struct rpc_channel *scheduler;
    struct rpc_server *server;
    char boot_id[UUID_SIZE];
    uint64_t epoch;
    int64_t committed_mib;
    Node__PoolList *pools; /* NULL until it is told */
    uint32_t ready[POOLS_MAX];
    struct waitq told;
    Node__CreateRequest *delayed;
};

static struct {
    struct node **all;
    size_t count;
    struct group reporters;
} nodes;

static char *text_of(const struct node *node, const char *key)
{
    return (char *)(json_get_text(node->spec, key) ?: "");
}

static int64_t number_of(const struct node *node, const char *key)
{
    return json_integer_value(json_object_get(node->spec, key));
}

static struct node *called(const struct rpc_exchange *exchange)
{
    const struct rpc_server *server = rpc_server_of(exchange);
    size_t i = 0;
    while (nodes.all[i]->server != server)
        i++;
    return nodes.all[i];
}

static void end_vm(struct node *node, const char *sandbox_id)
{
    node->committed_mib -= json_integer_value(json_object_get(node->sandboxes, sandbox_id));
    if (json_object_del(node->sandboxes, sandbox_id) == 0)
        metric_add(&vm_count, -1);
}

static int describe_vm(struct rpc_exchange *exchange, const char *sandbox_id)
{
    const struct node *node = called(exchange);
    Node__Sandbox reply = NODE__SANDBOX__INIT;
    reply.sandbox_id = (char *)sandbox_id;
    reply.runtime = text_of(node, "runtime");
    reply.absent = !json_object_get(node->sandboxes, sandbox_id);
    return rpc_reply(exchange, &reply);
}

static bool claim_warm(struct node *node, const Common__Shape *wanted)
{
    for (size_t i = 0; node->pools && i < node->pools->n_pools; i++) {
        const Common__Shape *shape = node->pools->pools[i]->shape;
        if (node->ready[i] > 0 && text_equal(shape->template_digest, wanted->template_digest) &&
            shape->vcpus == wanted->vcpus && shape->memory_mib == wanted->memory_mib &&
            shape->disk_mib == wanted->disk_mib) {
            node->ready[i]--;
            return true;
        }
    }
    return false;
}

static void start_vm(struct node *node, const Node__CreateRequest *request)
{
    json_object_set_new(node->sandboxes, request->sandbox_id,
                        json_integer(request->shape->memory_mib));
    node->committed_mib += request->shape->memory_mib;
    metric_add(&vm_count, 1);
}

/* The create that was delayed comes right after this call. */
static void overtake(struct node *node, const Node__ChangeRequest *request)
{
    if (!node->delayed || !text_equal(node->delayed->sandbox_id, request->sandbox_id))
        return;
    bool is_stale = node->delayed->generation < request->generation;
    metric_add(&creates, 1, is_stale ? "stale" : "late");
    if (!is_stale)
        start_vm(node, node->delayed);
    message_free(take(&node->delayed));
}

static int create(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__CreateRequest *request = message;
    struct node *node = called(exchange);
    if (json_object_get(node->sandboxes, request->sandbox_id)) {
        metric_add(&creates, 1, "repeated");
        return describe_vm(exchange, request->sandbox_id);
    }
    if (json_is_true(json_object_get(node->spec, "delays_creates"))) {
        message_free(node->delayed);
        node->delayed = message_copy(request);
        return error_set(err, ERR_UNAVAILABLE, "the connection has broken");
    }
    bool disk_is_full = json_is_true(json_object_get(node->spec, "disk_full"));
    if (disk_is_full ||
        node->committed_mib + request->shape->memory_mib > number_of(node, "memory_mib")) {
        metric_add(&creates, 1, "refused");
        return error_reason(err, ERR_CAPACITY, disk_is_full ? "disk_full" : "memory_full",
                            "node %s is full", text_of(node, "name"));
    }
    start_vm(node, request);
    metric_add(&creates, 1,
               !*request->snapshot_id && claim_warm(node, request->shape) ? "warm" : "cold");
    if (number_of(node, "create_ms") > 0)
        coro_sleep(number_of(node, "create_ms"));
    return describe_vm(exchange, request->sandbox_id);
}

static int inspect(struct rpc_exchange *exchange, const void *request, UNUSED struct error *err)
{
    return describe_vm(exchange, ((const Node__ChangeRequest *)request)->sandbox_id);
}

static int discard(struct rpc_exchange *exchange, const void *request, UNUSED struct error *err)
{
    end_vm(called(exchange), ((const Node__ChangeRequest *)request)->sandbox_id);
    overtake(called(exchange), request);
    return 0;
}

static int delete_vm(struct rpc_exchange *exchange, const void *request, UNUSED struct error *err)
{
    end_vm(called(exchange), ((const Node__DeleteRequest *)request)->sandbox_id);
    return 0;
}

static int suspend(struct rpc_exchange *exchange, const void *request, UNUSED struct error *err)
{
    end_vm(called(exchange), ((const Node__CaptureRequest *)request)->sandbox_id);
    return 0;
}

static int list(struct rpc_exchange *exchange, UNUSED const void *request, UNUSED struct error *err)
{
    json_t *sandboxes = called(exchange)->sandboxes, *memory_mib;
    size_t count = json_object_size(sandboxes);
    AUTO_FREE Node__Sandbox *items = xcalloc(count + 1, sizeof(*items));
    AUTO_FREE Node__Sandbox **pointers = xcalloc(count + 1, sizeof(Node__Sandbox *));
    Node__SandboxList reply = NODE__SANDBOX_LIST__INIT;
    reply.sandboxes = pointers;
    const char *id;
    json_object_foreach(sandboxes, id, memory_mib) {
        Node__Sandbox *item = &items[reply.n_sandboxes];
        node__sandbox__init(item);
        item->sandbox_id = (char *)id;
        pointers[reply.n_sandboxes++] = item;
    }
    return rpc_reply(exchange, &reply);
}

static void refill(struct node *node)
{
    for (size_t i = 0; node->pools && i < node->pools->n_pools; i++)
        node->ready[i] = node->pools->pools[i]->target;
}

static int set_pools(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    struct node *node = called(exchange);
    if (((const Node__PoolList *)request)->n_pools > POOLS_MAX)
        return error_set(err, ERR_INVALID, "a node has at most %d pools", POOLS_MAX);
    message_free(node->pools);
    node->pools = message_copy(request);
    refill(node);
    waitq_wake_all(&node->told);
    return 0;
}

static int read_stats(struct rpc_exchange *exchange, UNUSED const void *request,
                      UNUSED struct error *err)
{
    Guest__Usage usage = GUEST__USAGE__INIT;
    Node__Stats reply = NODE__STATS__INIT;
    reply.usage = &usage;
    return rpc_reply(exchange, &reply);
}

static int describe_store(struct rpc_exchange *exchange, UNUSED const void *request,
                          UNUSED struct error *err)
{
    Store__Template seed = STORE__TEMPLATE__INIT, *templates[] = {&seed};
    seed.name = "seed";
    seed.digest = text_of(called(exchange), "image");
    seed.size_bytes = MIB(256);
    seed.current = true;
    Store__Description reply = STORE__DESCRIPTION__INIT;
    reply.n_templates = 1;
    reply.templates = templates;
    return rpc_reply(exchange, &reply);
}

static int agree(UNUSED struct rpc_exchange *exchange, UNUSED const void *request,
                 UNUSED struct error *err)
{
    return 0;
}

/* Returns how long to wait before the next. */
static int64_t report(struct node *node)
{
    Node__PoolCount counts[POOLS_MAX], *pointers[POOLS_MAX];
    Node__Status status = NODE__STATUS__INIT;
    status.node_id = text_of(node, "id");
    status.name = text_of(node, "name");
    status.boot_id = node->boot_id;
    status.runtime = text_of(node, "runtime");
    status.cpu_model = text_of(node, "cpu_model");
    status.cpu_count = 64;
    status.vmm_version = "simulated 1.0";
    status.state = node->pools ? "ready" : "starting";
    status.memory_limit_mib = number_of(node, "memory_mib");
    status.memory_committed_mib = node->committed_mib;
    status.sandbox_count = json_object_size(node->sandboxes);
    status.pools = pointers;
    refill(node);
    AUTO_MESSAGE Node__PoolList *pools = node->pools ? message_copy(node->pools) : NULL;
    for (size_t i = 0; pools && i < pools->n_pools; i++) {
        Node__PoolCount *count = pointers[status.n_pools++] = &counts[i];
        node__pool_count__init(count);
        count->shape = pools->pools[i]->shape;
        count->ready = node->ready[i];
        status.warm_count += count->ready;
    }

    Cluster__Report request = CLUSTER__REPORT__INIT;
    request.status = &status;
    request.vm_manager_address = request.store_address = text_of(node, "address");
    request.epoch = node->epoch;
    struct error ignored;
    AUTO_MESSAGE Cluster__Lease *lease = NULL;
    if (rpc_call(node->scheduler, "Heartbeat", &request, &lease, deadline_in(CALL_TIMEOUT_MS),
                 &ignored) < 0)
        return RETRY_MS;
    if (lease->epoch <= node->epoch)
        return lease->renew_after_ms;
    for (void *first; (first = json_object_iter(node->sandboxes));)
        end_vm(node, json_object_iter_key(first));
    node->epoch = lease->epoch;
    return 0;
}

/* Real nodes do not start at the same instant, and so do not report at one. Each keeps to its own
 * beat, also after this process has been frozen. */
static void keep_reporting(void *arg)
{
    struct node *node = arg;
    uint16_t chance;
    random_bytes(&chance, sizeof(chance));
    int64_t due = deadline_in(chance % (10 * (int64_t)nodes.count));
    while (waitq_wait(&node->told, due) != ERR_CANCELED) {
        int64_t pause_ms = report(node);
        int64_t late_ms = clock_ms() - due;
        if (late_ms >= 0)
            due = deadline_in(pause_ms - late_ms % MAX(pause_ms, 1));
    }
}

int node_start(json_t *spec, struct rpc_channel *scheduler, struct error *err)
{
    static const struct rpc_method vm_manager[] = {{"List", list, false},
                                                   {"SetPools", set_pools, false},
                                                   {"Create", create, false},
                                                   {"Inspect", inspect, false},
                                                   {"Pause", agree, false},
                                                   {"Resume", agree, false},
                                                   {"Suspend", suspend, false},
                                                   {"Discard", discard, false},
                                                   {"Delete", delete_vm, false},
                                                   {"ReadStats", read_stats, false},
                                                   {0}};
    static const struct rpc_method store[] = {{"Describe", describe_store, false},
                                              {"ListSnapshots", agree, false},
                                              {"UploadSnapshot", agree, true},
                                              {"FetchSnapshot", agree, true},
                                              {"DeleteSnapshot", agree, false},
                                              {"PurgeSnapshot", agree, false},
                                              {0}};
    struct node *node = xcalloc(1, sizeof(*node));
    nodes.all = xreallocarray(nodes.all, nodes.count + 1, sizeof(struct node *));
    nodes.all[nodes.count++] = node;
    node->spec = spec;
    node->scheduler = scheduler;
    node->sandboxes = json_object_get(spec, "sandboxes");
    if (!json_is_object(node->sandboxes))
        return error_set(err, ERR_INVALID, "a node needs `sandboxes`");
    uuid_generate(node->boot_id);
    const char *id;
    json_t *memory_mib;
    json_object_foreach(node->sandboxes, id, memory_mib)
        node->committed_mib += json_integer_value(memory_mib);
    metric_add(&vm_count, (double)json_object_size(node->sandboxes));

    if (rpc_server_start(text_of(node, "address"), &node__vm_manager__descriptor, vm_manager,
                         &node->server, err) < 0)
        return error_failure(err->code);
    rpc_server_add(node->server, &store__store__descriptor, store);
    group_spawn(&nodes.reporters, keep_reporting, node);
    return 0;
}

void nodes_stop(void)
{
    group_stop(&nodes.reporters);
    while (nodes.count > 0) {
        struct node *node = nodes.all[--nodes.count];
        rpc_server_stop(node->server);
        message_free(node->pools);
        message_free(node->delayed);
        free(node);
    }
    free(take(&nodes.all));
}
