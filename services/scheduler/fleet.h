/* The nodes as placement sees them, and the choices among them. Nothing here yields or does I/O.
 *
 * It is a guess, a few seconds old. A node has the last word on what fits on it. */
#pragma once

#include "base/id.h"

#include <stdint.h>

#define FLEET_AVOID_MAX 8
/* With this many launches since its last report, what a node has cached draws no more to it. */
#define FLEET_BUSY_LAUNCHES 16

struct fleet_size {
    uint32_t vcpus, memory_mib, disk_mib;
};

/* What decides whether a node can restore a VM's memory. */
struct fleet_platform {
    char runtime[32], cpu_model[128], vmm_version[96];
};

/* NULL gives an empty part. */
struct fleet_platform fleet_platform_of(const char *runtime, const char *cpu_model,
                                        const char *vmm_version);
/* An empty part of `wanted` stands for any. */
bool fleet_platform_fits(const struct fleet_platform *platform,
                         const struct fleet_platform *wanted);

struct fleet_node {
    char id[UUID_SIZE], boot_id[UUID_SIZE];
    struct fleet_platform platform;
    /* It reports, and its templates are known; and beyond that, it may be given work. */
    bool is_heard, is_open;
    /* It has no base snapshot ready yet, or has refused a sandbox of late. */
    bool is_last_resort;
    int64_t memory_limit_mib, memory_committed_mib;
    uint32_t launches_since_report;
};

struct fleet_need {
    const char *digest; /* NULL if no template is needed */
    struct fleet_size size;
    /* Whether a warm VM of that digest and size would serve. */
    bool takes_warm;
    /* The digest is that of an image, which a node cannot fetch. */
    bool needs_image;
    const struct fleet_platform *platform; /* NULL for any */
    const char *only_node;                 /* NULL for any */
    const char *home_node;                 /* NULL unless that node has a copy of its saved state */
    const char *avoid[FLEET_AVOID_MAX];
};

/* Why a node was chosen, from the best reason to the worst. */
enum fleet_reason {
    FLEET_HOME,
    FLEET_WARM,
    FLEET_CACHED,
    FLEET_ROOM,
    FLEET_LAST_RESORT
};

struct fleet;

struct fleet *fleet_new(uint64_t seed);
/* Sets *fleet to NULL, and accepts that. */
void fleet_free(struct fleet **fleet);

/* Add the nodes in the order of their ids, each followed by what it has. Then seal it. */
void fleet_add_node(struct fleet *fleet, const struct fleet_node *node);
void fleet_add_image(struct fleet *fleet, const char *digest);
void fleet_add_template(struct fleet *fleet, const char *digest);
void fleet_add_warm(struct fleet *fleet, const char *digest, struct fleet_size size,
                    uint32_t count);
void fleet_seal(struct fleet *fleet);

size_t fleet_count(const struct fleet *fleet);
struct fleet_node *fleet_at(const struct fleet *fleet, size_t index);
/* NULL if there is none. */
struct fleet_node *fleet_find(const struct fleet *fleet, const char *id);

/* Whether it may be chosen, however full it is. */
bool fleet_could_serve(const struct fleet *fleet, const struct fleet_node *node,
                       const struct fleet_need *need);
/* NULL only if no node could ever serve it: one that looks full is still given as a last resort.
 * While nodes have room, it looks at a fixed number of them. */
struct fleet_node *fleet_choose(struct fleet *fleet, const struct fleet_need *need,
                                enum fleet_reason *ret_reason);
/* Counts the launch against the node's memory and warm VMs. */
void fleet_charge(struct fleet *fleet, struct fleet_node *node, const struct fleet_need *need);

/* Shares out a pool of `target` VMs among at most `max_nodes` that could serve it and have room.
 * `spare_mib` and `ret_shares` have an entry for each node; the first is reduced by what is given.
 * The same pool goes to the same nodes each time, so that a change moves few VMs. Returns the index
 * of the first of them, which also gets what fits nowhere; or -1 if none could serve it. */
int fleet_spread(const struct fleet *fleet, const struct fleet_need *need, uint32_t target,
                 uint32_t max_nodes, int64_t *spare_mib, uint32_t *ret_shares);
