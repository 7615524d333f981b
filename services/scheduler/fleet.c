/* What the nodes have is one sorted array, so those with a given template or warm VM are a range of
 * it. A choice goes through the reasons from the best down. For each it takes a few nodes that
 * qualify, from a random place on, and of those the least loaded. The chance also keeps several
 * schedulers from all choosing the same node. */
#include "fleet.h"

#include "base/mem.h"
#include "base/text.h"

#include <string.h>

#define SAMPLE_COUNT 8
/* Beyond this, a cached template no longer draws sandboxes, and another node fetches it. */
#define BUSY_PERCENT 80

enum kind {
    KIND_IMAGE,
    KIND_TEMPLATE,
    KIND_WARM
};

struct stock {
    /* Compared as bytes, so it has no padding that is not zeroed. */
    struct key {
        char digest[DIGEST_SIZE + 3];
        uint32_t kind;
        struct fleet_size size;
    } key;
    uint32_t node, count;
};

struct fleet {
    struct fleet_node *nodes;
    struct stock *stock;
    size_t node_count, stock_count;
    uint64_t random;
};

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 33) * 0xff51afd7ed558ccdULL;
    value = (value ^ value >> 33) * 0xc4ceb9fe1a85ec53ULL;
    return value ^ value >> 33;
}

static uint64_t hash(uint64_t seed, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        seed = seed * 257 + ((const unsigned char *)bytes)[i];
    return mix(seed);
}

struct fleet_platform fleet_platform_of(const char *runtime, const char *cpu_model,
                                        const char *vmm_version)
{
    struct fleet_platform platform;
    text_copy(platform.runtime, sizeof(platform.runtime), runtime ?: "");
    text_copy(platform.cpu_model, sizeof(platform.cpu_model), cpu_model ?: "");
    text_copy(platform.vmm_version, sizeof(platform.vmm_version), vmm_version ?: "");
    return platform;
}

static bool part_fits(const char *part, const char *wanted)
{
    return !*wanted || text_equal(part, wanted);
}

bool fleet_platform_fits(const struct fleet_platform *platform, const struct fleet_platform *wanted)
{
    return part_fits(platform->runtime, wanted->runtime) &&
           part_fits(platform->cpu_model, wanted->cpu_model) &&
           part_fits(platform->vmm_version, wanted->vmm_version);
}

struct fleet *fleet_new(uint64_t seed)
{
    struct fleet *fleet = xcalloc(1, sizeof(*fleet));
    fleet->random = seed;
    return fleet;
}

void fleet_free(struct fleet **fleet)
{
    if (*fleet) {
        free((*fleet)->nodes);
        free((*fleet)->stock);
    }
    free(take(fleet));
}

/* Doubles it whenever the count is a power of two. */
static void *with_room(void *items, size_t count, size_t size)
{
    return count & (count - 1) ? items : xreallocarray(items, MAX(2 * count, 1), size);
}

void fleet_add_node(struct fleet *fleet, const struct fleet_node *node)
{
    fleet->nodes = with_room(fleet->nodes, fleet->node_count, sizeof(*node));
    fleet->nodes[fleet->node_count++] = *node;
}

static struct stock stock_of(enum kind kind, const char *digest, struct fleet_size size,
                             size_t node)
{
    struct stock stock = {.key.kind = kind, .node = node};
    memcpy(stock.key.digest, digest, strnlen(digest, DIGEST_SIZE));
    if (kind == KIND_WARM)
        stock.key.size = size;
    return stock;
}

static void add_stock(struct fleet *fleet, enum kind kind, const char *digest,
                      struct fleet_size size, uint32_t count)
{
    fleet->stock = with_room(fleet->stock, fleet->stock_count, sizeof(struct stock));
    fleet->stock[fleet->stock_count] = stock_of(kind, digest, size, fleet->node_count - 1);
    fleet->stock[fleet->stock_count++].count = count;
}

void fleet_add_image(struct fleet *fleet, const char *digest)
{
    add_stock(fleet, KIND_IMAGE, digest, (struct fleet_size){0}, 1);
}

void fleet_add_template(struct fleet *fleet, const char *digest)
{
    add_stock(fleet, KIND_TEMPLATE, digest, (struct fleet_size){0}, 1);
}

void fleet_add_warm(struct fleet *fleet, const char *digest, struct fleet_size size, uint32_t count)
{
    if (count > 0)
        add_stock(fleet, KIND_WARM, digest, size, count);
}

static int compare_stock(const void *left, const void *right)
{
    const struct stock *a = left, *b = right;
    return memcmp(&a->key, &b->key, sizeof(a->key)) ?: (a->node > b->node) - (a->node < b->node);
}

void fleet_seal(struct fleet *fleet)
{
    if (fleet->stock)
        qsort(fleet->stock, fleet->stock_count, sizeof(struct stock), compare_stock);
}

/* Where that node's entry is, or would be. */
static size_t place_of(const struct fleet *fleet, const struct stock *wanted)
{
    size_t low = 0, high = fleet->stock_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_stock(&fleet->stock[middle], wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct stock *find_stock(const struct fleet *fleet, enum kind kind,
                                const struct fleet_need *need, const struct fleet_node *node)
{
    struct stock wanted = stock_of(kind, need->digest, need->size, node - fleet->nodes);
    size_t place = place_of(fleet, &wanted);
    return place < fleet->stock_count && compare_stock(&fleet->stock[place], &wanted) == 0
               ? &fleet->stock[place]
               : NULL;
}

size_t fleet_count(const struct fleet *fleet)
{
    return fleet->node_count;
}

struct fleet_node *fleet_at(const struct fleet *fleet, size_t index)
{
    return &fleet->nodes[index];
}

static int compare_id(const void *id, const void *node)
{
    return strcmp(id, ((const struct fleet_node *)node)->id);
}

struct fleet_node *fleet_find(const struct fleet *fleet, const char *id)
{
    if (!id || !fleet->nodes)
        return NULL;
    return bsearch(id, fleet->nodes, fleet->node_count, sizeof(*fleet->nodes), compare_id);
}

bool fleet_could_serve(const struct fleet *fleet, const struct fleet_node *node,
                       const struct fleet_need *need)
{
    for (size_t i = 0; i < FLEET_AVOID_MAX && need->avoid[i]; i++)
        if (text_equal(need->avoid[i], node->id))
            return false;
    return node->is_open && (!need->only_node || text_equal(need->only_node, node->id)) &&
           (!need->platform || fleet_platform_fits(&node->platform, need->platform)) &&
           (!need->needs_image || find_stock(fleet, KIND_IMAGE, need, node));
}

/* The share of its memory that would be taken. */
static double load_with(const struct fleet_node *node, const struct fleet_need *need)
{
    return (double)(node->memory_committed_mib + need->size.memory_mib) /
           (double)MAX(node->memory_limit_mib, 1);
}

static bool qualifies(const struct fleet *fleet, const struct fleet_node *node,
                      const struct fleet_need *need, enum fleet_reason reason)
{
    if (reason != FLEET_LAST_RESORT && (node->is_last_resort || load_with(node, need) > 1))
        return false;
    if (reason == FLEET_CACHED && (100 * load_with(node, need) > BUSY_PERCENT ||
                                   node->launches_since_report >= FLEET_BUSY_LAUNCHES))
        return false;
    return fleet_could_serve(fleet, node, need);
}

static struct fleet_node *choose_for(struct fleet *fleet, const struct fleet_need *need,
                                     enum fleet_reason reason)
{
    if (reason == FLEET_HOME) {
        struct fleet_node *home = fleet_find(fleet, need->home_node);
        return home && qualifies(fleet, home, need, reason) ? home : NULL;
    }
    size_t first = 0, count = fleet->node_count;
    bool by_stock = reason == FLEET_WARM || reason == FLEET_CACHED;
    if (by_stock) {
        if (!need->digest || (reason == FLEET_WARM && !need->takes_warm))
            return NULL;
        struct stock bound =
            stock_of(reason == FLEET_WARM ? KIND_WARM : KIND_TEMPLATE, need->digest, need->size, 0);
        first = place_of(fleet, &bound);
        bound.node = UINT32_MAX;
        count = place_of(fleet, &bound) - first;
    }

    struct fleet_node *best = NULL;
    uint64_t start = mix(++fleet->random) >> 1;
    for (size_t i = 0, found = 0; i < count && found < SAMPLE_COUNT; i++) {
        size_t index = first + (start + i) % count;
        if (by_stock && fleet->stock[index].count == 0)
            continue;
        struct fleet_node *node = &fleet->nodes[by_stock ? fleet->stock[index].node : index];
        if (!qualifies(fleet, node, need, reason))
            continue;
        found++;
        if (!best || load_with(node, need) < load_with(best, need))
            best = node;
    }
    return best;
}

struct fleet_node *fleet_choose(struct fleet *fleet, const struct fleet_need *need,
                                enum fleet_reason *ret_reason)
{
    for (enum fleet_reason reason = FLEET_HOME; reason <= FLEET_LAST_RESORT; reason++) {
        struct fleet_node *node = choose_for(fleet, need, reason);
        if (node) {
            *ret_reason = reason;
            return node;
        }
    }
    return NULL;
}

void fleet_charge(struct fleet *fleet, struct fleet_node *node, const struct fleet_need *need)
{
    node->memory_committed_mib += need->size.memory_mib;
    node->launches_since_report++;
    struct stock *warm =
        need->digest && need->takes_warm ? find_stock(fleet, KIND_WARM, need, node) : NULL;
    if (warm && warm->count > 0)
        warm->count--;
}

struct rank {
    uint64_t draw;
    uint32_t node;
    bool has_room;
};

static int compare_ranks(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
    return b->has_room - a->has_room ?: (a->draw > b->draw) - (a->draw < b->draw);
}

/* Rendezvous hashing gives the order of the nodes, and VMs are dealt to them in turn. */
int fleet_spread(const struct fleet *fleet, const struct fleet_need *need, uint32_t target,
                 uint32_t max_nodes, int64_t *spare_mib, uint32_t *ret_shares)
{
    struct stock pool = stock_of(KIND_WARM, need->digest, need->size, 0);
    uint64_t seed = hash(0, &pool.key, sizeof(pool.key));
    int64_t each_mib = need->size.memory_mib;
    AUTO_FREE struct rank *ranks = xcalloc(fleet->node_count + 1, sizeof(*ranks));
    size_t count = 0;
    for (size_t i = 0; i < fleet->node_count; i++) {
        const struct fleet_node *node = &fleet->nodes[i];
        ret_shares[i] = 0;
        if (fleet_could_serve(fleet, node, need))
            ranks[count++] =
                (struct rank){hash(seed, node->id, strlen(node->id)), i, spare_mib[i] >= each_mib};
    }
    if (count == 0)
        return -1;
    qsort(ranks, count, sizeof(*ranks), compare_ranks);

    count = MIN(count, max_nodes);
    for (uint32_t before = UINT32_MAX; target > 0 && target != before;) {
        before = target;
        for (size_t i = 0; i < count && target > 0; i++) {
            uint32_t node = ranks[i].node;
            if (spare_mib[node] < each_mib)
                continue;
            spare_mib[node] -= each_mib;
            ret_shares[node]++;
            target--;
        }
    }
    ret_shares[ranks[0].node] += target;
    return (int)ranks[0].node;
}
