#include "census.h"

#include "base/text.h"
#include "chore.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "scheduler.h"
#include "json/json.h"

#define PERIOD_PER_NODE_MS 4
#define SHUN_MS 10000
/* Enough for a heartbeat's time at several hundred launches a second. */
#define NOTES_MAX 4096
#define ISOLATING_RUNTIME "firecracker"
#define IS_KNOWN CENSUS_IS_KNOWN("$1")

METRIC_GAUGE(open_count, "space_nodes_taking_work", "Nodes that this scheduler may choose.");

struct note {
    int64_t at;
    char node_id[UUID_SIZE];
    bool is_refusal;
    char warm_digest[DIGEST_SIZE]; /* empty if it takes no warm VM */
    struct fleet_size size;
};

static struct {
    struct fleet *fleet;
    bool is_mixed;
    int64_t taken_at;
    struct lock taking;
    struct note notes[NOTES_MAX]; /* a ring */
    size_t note_count;
} census;

const struct fleet_platform *census_preferred_platform(void)
{
    static const struct fleet_platform isolating = {.runtime = ISOLATING_RUNTIME};
    return census.is_mixed ? &isolating : NULL;
}

static void add_digests(struct fleet *fleet, const char *list,
                        void (*add)(struct fleet *fleet, const char *digest))
{
    AUTO_JSON json_t *digests = json_loads(list ?: "[]", 0, NULL);
    for (size_t i = 0; i < json_array_size(digests); i++)
        add(fleet, json_string_value(json_array_get(digests, i)) ?: "");
}

static uint32_t number_of(const json_t *pool, const char *key)
{
    return (uint32_t)json_integer_value(json_object_get(pool, key));
}

static void add_node(struct fleet *fleet, const PGresult *rows, int row)
{
    const char *state = db_text(rows, row, "state");
    bool is_known = db_bool(rows, row, "is_known");
    struct fleet_node node = {
        .is_heard = is_known && !text_equal(state, "unreachable"),
        .is_open = is_known && db_bool(rows, row, "takes_work"),
        .is_last_resort = !text_equal(state, "ready"),
        .memory_limit_mib = db_int(rows, row, "memory_limit_mib"),
        .memory_committed_mib = db_int(rows, row, "memory_committed_mib"),
    };
    text_copy(node.id, sizeof(node.id), db_text(rows, row, "id"));
    text_copy(node.boot_id, sizeof(node.boot_id), db_text(rows, row, "boot_id") ?: "");
    node.platform =
        fleet_platform_of(db_text(rows, row, "runtime"), db_text(rows, row, "cpu_model"),
                          db_text(rows, row, "vmm_version"));
    fleet_add_node(fleet, &node);

    add_digests(fleet, db_text(rows, row, "images"), fleet_add_image);
    add_digests(fleet, db_text(rows, row, "templates"), fleet_add_template);
    AUTO_JSON json_t *pools = json_loads(db_text(rows, row, "pools"), 0, NULL);
    for (size_t i = 0; i < json_array_size(pools); i++) {
        const json_t *pool = json_array_get(pools, i);
        struct fleet_size size = {number_of(pool, "vcpus"), number_of(pool, "memory_mib"),
                                  number_of(pool, "disk_mib")};
        fleet_add_warm(fleet, json_get_text(pool, "digest") ?: "", size, number_of(pool, "ready"));
    }
}

static void apply(const struct note *note, struct fleet_node *node)
{
    struct fleet_need need = {
        .digest = note->warm_digest, .size = note->size, .takes_warm = note->warm_digest[0]};
    if (note->is_refusal)
        node->is_last_resort = true;
    else
        fleet_charge(census.fleet, node, &need);
}

/* The fleet's nodes are in the order of the rows. */
static void apply_unreported(const PGresult *rows, int64_t now)
{
    for (size_t i = 0; i < MIN(census.note_count, NOTES_MAX); i++) {
        const struct note *note = &census.notes[i];
        struct fleet_node *node = fleet_find(census.fleet, note->node_id);
        if (!node)
            continue;
        int row = (int)(node - fleet_at(census.fleet, 0));
        if (now - note->at <= (note->is_refusal ? SHUN_MS : db_int(rows, row, "silent_ms")))
            apply(note, node);
    }
}

static int read_nodes(struct error *err)
{
    static const char sql[] =
        "SELECT id, boot_id, state, takes_work, runtime, cpu_model, vmm_version, memory_limit_mib,"
        "  memory_committed_mib, images, templates, pools, " IS_KNOWN " AS is_known,"
        "  (extract(epoch FROM now() - last_heartbeat) * 1000)::bigint AS silent_ms "
        "FROM nodes WHERE state <> 'lost' AND scheduling_status <> 'terminated' ORDER BY id";
    int64_t started_at = clock_ms();
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db, sql, DB_ARGS(nodes_are_many() ? "f" : "t"), &rows, err);
    if (count < 0)
        return count;

    uint64_t seed;
    random_bytes(&seed, sizeof(seed));
    fleet_free(&census.fleet);
    census.fleet = fleet_new(seed);
    census.taken_at = started_at;
    int isolating = 0, emulating = 0;
    for (int i = 0; i < count; i++) {
        add_node(census.fleet, rows, i);
        bool isolates = text_equal(db_text(rows, i, "runtime"), ISOLATING_RUNTIME);
        isolating += fleet_at(census.fleet, i)->is_open && isolates;
        emulating += fleet_at(census.fleet, i)->is_open && !isolates;
    }
    census.is_mixed = isolating > 0 && emulating > 0;
    metric_set(&open_count, isolating + emulating);
    fleet_seal(census.fleet);
    apply_unreported(rows, started_at);
    return 0;
}

int census_take(int64_t max_age_ms, struct error *err)
{
    int64_t since = clock_ms() - max_age_ms;
    if (census.fleet && census.taken_at > since)
        return 0;
    if (lock_acquire(&census.taking, NO_DEADLINE) < 0)
        return wait_error(err, ERR_CANCELED, "read the nodes");
    int result = census.fleet && census.taken_at > since ? 0 : read_nodes(err);
    lock_release(&census.taking);
    return result;
}

struct fleet *census_fleet(void)
{
    return census.fleet;
}

int64_t census_period_ms(void)
{
    int64_t count = census.fleet ? (int64_t)fleet_count(census.fleet) : 0;
    return MAX(CENSUS_PERIOD_MIN_MS, count * PERIOD_PER_NODE_MS);
}

static void remember(struct fleet_node *node, struct note note)
{
    note.at = clock_ms();
    text_copy(note.node_id, sizeof(note.node_id), node->id);
    census.notes[census.note_count++ % NOTES_MAX] = note;
    apply(&note, node);
}

void census_charge(struct fleet_node *node, const struct fleet_need *need)
{
    struct note note = {.size = need->size};
    if (need->takes_warm)
        text_copy(note.warm_digest, sizeof(note.warm_digest), need->digest);
    remember(node, note);
}

void census_shun(const char *node_id)
{
    struct fleet_node *node = census.fleet ? fleet_find(census.fleet, node_id) : NULL;
    if (node)
        remember(node, (struct note){.is_refusal = true});
}

static int keep_fresh(struct error *err)
{
    return census_take(census_period_ms(), err);
}

void census_start(void)
{
    static const struct chore chore = {"take a census of the nodes", keep_fresh,
                                       CENSUS_PERIOD_MIN_MS / 4};
    if (nodes_are_many())
        chore_start(&chore);
}

void census_stop(void)
{
    fleet_free(&census.fleet);
}
