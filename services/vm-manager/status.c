#include "status.h"

#include "capacity.h"
#include "node.h"
#include "pool.h"

/* Messages that borrow from the sandboxes. */
struct listing {
    bool failed_only;
    size_t seen, count;
    Node__Sandbox **items;
};

Node__Sandbox status_of_sandbox(const struct sandbox *sandbox)
{
    Node__Sandbox message = NODE__SANDBOX__INIT;
    message.sandbox_id = (char *)sandbox->id;
    message.generation = sandbox->state.generation;
    message.absent = !sandbox->vm;
    if (message.absent)
        return message;
    message.is_unused = sandbox->state.is_unused;
    message.paused = sandbox->state.paused;
    message.runtime = (char *)sandbox->vm->identity.driver->runtime;
    message.failure = sandbox->vm->ended ? sandbox->vm->failure : "";
    return message;
}

static void add_to_listing(const struct sandbox *sandbox, void *arg)
{
    struct listing *listing = arg;
    listing->seen++;
    if (listing->failed_only && !sandbox->vm->ended)
        return;
    Node__Sandbox *item = xmalloc(sizeof(*item));
    *item = status_of_sandbox(sandbox);
    listing->items = xreallocarray(listing->items, listing->count + 1, sizeof(Node__Sandbox *));
    listing->items[listing->count++] = item;
}

static void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->items[i]);
    free(listing->items);
}

Node__Status *status_describe(void)
{
    AUTO(listing_free) struct listing failed = {.failed_only = true};
    sandboxes_visit(add_to_listing, &failed);
    AUTO(pool_status_free) struct pool_status pools = pool_status();

    Node__Status status = NODE__STATUS__INIT;
    status.node_id = node.id;
    status.name = (char *)node_name();
    status.boot_id = node.boot_id;
    status.cpu_model = node.host.cpu_model;
    status.cpu_count = node.host.cpu_count;
    status.vmm_version = node.vmm_version.text;
    status.runtime = node.driver ? (char *)node.driver->runtime : "";
    status.state = pools.ready && node.driver ? "ready" : "starting";
    status.problem = (char *)pools.problem;
    status.memory_limit_mib = node_memory_limit_mib();
    status.memory_committed_mib = capacity_committed_mib();
    status.sandbox_count = failed.seen - failed.count;
    status.warm_count = pools.warm_count;
    status.n_pools = pools.count;
    status.pools = pools.counts;
    status.n_failed = failed.count;
    status.failed = failed.items;
    return message_copy(&status);
}

Node__SandboxList *status_list(void)
{
    AUTO(listing_free) struct listing all = {0};
    sandboxes_visit(add_to_listing, &all);
    Node__SandboxList list = NODE__SANDBOX_LIST__INIT;
    list.node_id = node.id;
    list.n_sandboxes = all.count;
    list.sandboxes = all.items;
    return message_copy(&list);
}
