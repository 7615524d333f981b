/* Rules with the same target share a row of spans, which cuts the ports of both transports into
 * stretches that one rule, or none, wins.
 *
 * Names are in a hash table, and a search probes it once for each label. Address ranges either nest
 * or lie apart, so they are sorted, and each knows the one around it: a search finds the last that
 * starts at or before the address, and walks outwards. A directory narrows that search first. */
#include "policy/index.h"

#include "base/id.h"
#include "base/text.h"

#include <endian.h>
#include <string.h>

#define NONE UINT32_MAX
#define PORTS 65536U

__extension__ typedef unsigned __int128 uint128;

/* A service is transport * PORTS + port. A span lasts until the next one starts. */
struct span {
    uint32_t service;
    uint32_t rank; /* the winner's place in index->matches, or NONE */
};

struct row {
    uint32_t start, count; /* in index->spans; the first span starts at service 0 */
};

struct name_slot {
    const char *name; /* NULL in a free slot */
    uint32_t check;   /* a part of the hash, which saves most comparisons */
    bool wildcard;
    struct row row;
};

struct range {
    uint128 first, last;
    struct row row;
    uint32_t outer;
};

struct family {
    struct range *ranges;
    uint32_t count;
    /* directory[i] ranges lie in buckets before i; the bucket is (first - lowest) >> shift. */
    uint32_t *directory;
    unsigned shift;
};

struct index {
    struct match *matches; /* strongest first */
    uint32_t count;
    struct span *spans;
    uint32_t span_count, span_capacity;
    struct name_slot *slots;
    uint32_t slot_mask;
    uint64_t multiplier;       /* random, so that no policy can be written to collide */
    struct family families[2]; /* by ip_is_v4() */
};

struct ranked {
    const struct rule *rule;
    uint32_t rank;
};

static uint128 number_of(const struct ip *ip)
{
    uint64_t halves[2];
    memcpy(halves, ip->bytes, sizeof(halves));
    return (uint128)be64toh(halves[0]) << 64 | be64toh(halves[1]);
}

/* Names are hashed from their end, which gives the hash of each suffix on the way. */
static uint64_t hash_step(const struct index *index, uint64_t hash, char c)
{
    hash = (hash + (uint8_t)c) * index->multiplier;
    return hash ^ hash >> 32;
}

/* The name's slot, or the free one where it belongs. */
static struct name_slot *slot_of(const struct index *index, const char *name, uint64_t hash,
                                 bool wildcard)
{
    for (uint32_t i = hash >> 32;; i++) {
        struct name_slot *slot = &index->slots[i & index->slot_mask];
        if (!slot->name || (slot->check == (uint32_t)hash && slot->wildcard == wildcard &&
                            text_equal(slot->name, name)))
            return slot;
    }
}

/* The last span that starts at or before the service. */
static uint32_t span_at(const struct span *spans, uint32_t count, uint32_t service)
{
    uint32_t low = 0;
    for (; count > 1; count -= count / 2)
        low += spans[low + count / 2].service <= service ? count / 2 : 0;
    return low;
}

static int compare_spans(const void *a, const void *b)
{
    return (int)((const struct span *)a)->service - (int)((const struct span *)b)->service;
}

/* Writes where each stretch of a rule's services starts, and where the next would. */
static size_t list_edges(const struct rule *rule, uint32_t edges[4 * RULE_PORTS_MAX])
{
    size_t count = 0;
    for (uint32_t transport = TRANSPORT_TCP; transport <= TRANSPORT_UDP; transport++) {
        if (!(transport == TRANSPORT_TCP ? rule->tcp : rule->udp))
            continue;
        for (size_t i = 0; i < MAX(rule->port_count, 1); i++) {
            edges[count++] = transport * PORTS + (rule->port_count ? rule->ports[i].first : 0);
            edges[count++] =
                transport * PORTS + (rule->port_count ? rule->ports[i].last + 1U : PORTS);
        }
    }
    return count;
}

static void add_span(struct index *index, uint32_t service)
{
    if (index->span_count == index->span_capacity) {
        index->span_capacity = 2 * index->span_capacity + 8;
        index->spans = xreallocarray(index->spans, index->span_capacity, sizeof(*index->spans));
    }
    index->spans[index->span_count++] = (struct span){service, NONE};
}

/* skip[i] leads towards the first span from i on that has no winner yet. */
static uint32_t next_open(uint32_t *skip, uint32_t i)
{
    while (skip[i] != i)
        i = skip[i] = skip[skip[i]];
    return i;
}

/* `group` holds the rules of one target, strongest first. */
static struct row add_row(struct index *index, const struct ranked *group, size_t size)
{
    uint32_t edges[4 * RULE_PORTS_MAX], start = index->span_count;
    add_span(index, 0);
    for (size_t i = 0; i < size; i++)
        for (size_t left = list_edges(group[i].rule, edges); left > 0; left--)
            add_span(index, edges[left - 1]);

    struct span *spans = index->spans + start;
    qsort(spans, index->span_count - start, sizeof(*spans), compare_spans);
    uint32_t count = 1;
    for (uint32_t i = 1; i < index->span_count - start; i++)
        if (spans[i].service != spans[count - 1].service)
            spans[count++] = spans[i];

    AUTO_FREE uint32_t *skip = xcalloc(count, sizeof(*skip));
    for (uint32_t i = 0; i < count; i++)
        skip[i] = i;
    for (size_t i = 0; i < size; i++) {
        for (size_t left = list_edges(group[i].rule, edges); left > 0; left -= 2) {
            uint32_t at = span_at(spans, count, edges[left - 2]);
            while (spans[at = next_open(skip, at)].service < edges[left - 1]) {
                spans[at].rank = group[i].rank;
                skip[at] = at + 1;
            }
        }
    }

    uint32_t kept = 1;
    for (uint32_t i = 1; i < count; i++)
        if (spans[i].rank != spans[kept - 1].rank && spans[i].service < 2 * PORTS)
            spans[kept++] = spans[i];
    index->span_count = start + kept;
    return (struct row){start, kept};
}

static void add_name(struct index *index, const struct rule *rule, struct row row)
{
    uint64_t hash = 0;
    for (size_t i = strlen(rule->name); i > 0; i--)
        hash = hash_step(index, hash, rule->name[i - 1]);
    bool wildcard = rule->kind == RULE_WILDCARD;
    *slot_of(index, rule->name, hash, wildcard) =
        (struct name_slot){xstrdup(rule->name), hash, wildcard, row};
}

/* Ranges come in the order of their starts, an outer one before those inside it. */
static void add_range(struct family *family, const struct rule *rule, struct row row)
{
    uint128 first = number_of(&rule->address);
    uint128 last = rule->bits == 128 ? first : first | ~(uint128)0 >> rule->bits;
    uint32_t outer = family->count - 1;
    while (outer != NONE && family->ranges[outer].last < first)
        outer = family->ranges[outer].outer;
    family->ranges[family->count++] = (struct range){first, last, row, outer};
}

/* There are as many buckets as ranges. */
static uint32_t bucket_of(const struct family *family, uint128 address)
{
    return MIN((address - family->ranges[0].first) >> family->shift, family->count - 1);
}

static void add_directory(struct family *family)
{
    if (family->count == 0)
        return;
    uint128 width = family->ranges[family->count - 1].first - family->ranges[0].first;
    while (width >> family->shift >= family->count)
        family->shift++;

    family->directory = xcalloc(family->count + 1, sizeof(*family->directory));
    for (uint32_t i = 0; i < family->count; i++)
        family->directory[bucket_of(family, family->ranges[i].first) + 1]++;
    for (uint32_t i = 0; i < family->count; i++)
        family->directory[i + 1] += family->directory[i];
}

static int compare_targets(const struct rule *a, const struct rule *b)
{
    if (rule_is_for_names(a) || rule_is_for_names(b))
        return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->name, b->name);
    return memcmp(&a->address, &b->address, sizeof(a->address)) ?: (int)a->bits - (int)b->bits;
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return compare_targets(a->rule, b->rule) ?: (int)a->rank - (int)b->rank;
}

static void add_match(struct index *index, const struct rule *rule, const char *place,
                      size_t position)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s[%zu] ", place, position);
    rule_describe(rule, &text);
    index->matches[index->count++] = (struct match){
        .description = xstrndup(text.data, MIN(text.length, VERDICT_RULE_SIZE - 1)),
        .wildcard = rule->kind == RULE_WILDCARD,
        .lists_ports = rule->port_count > 0,
    };
}

static void make_room(struct index *index, const struct rules *rules)
{
    size_t names = 0, ranges[2] = {0};
    for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
        if (rule_is_for_names(rule))
            names++;
        else
            ranges[ip_is_v4(&rule->address)]++;
    }
    for (size_t i = 0; i < ARRAY_LEN(ranges); i++)
        index->families[i].ranges = xcalloc(ranges[i] + 1, sizeof(struct range));
    while (index->slot_mask < 2 * names)
        index->slot_mask = 2 * index->slot_mask + 1;
    index->slots = xcalloc(index->slot_mask + 1, sizeof(*index->slots));
    index->matches = xcalloc(rules->count, sizeof(*index->matches));
}

struct index *index_new(const struct rules *rules, const char *place)
{
    if (rules->count == 0)
        return NULL;
    struct index *index = xcalloc(1, sizeof(*index));
    random_bytes(&index->multiplier, sizeof(index->multiplier));
    index->multiplier |= 1;
    make_room(index, rules);

    AUTO_FREE struct ranked *order = xcalloc(rules->count, sizeof(*order));
    for (int with_ports = 1; with_ports >= 0; with_ports--) {
        for (size_t i = 0; i < rules->count; i++) {
            if ((rules->items[i].port_count > 0) == with_ports) {
                order[index->count] = (struct ranked){&rules->items[i], index->count};
                add_match(index, &rules->items[i], place, i);
            }
        }
    }

    qsort(order, rules->count, sizeof(*order), compare_ranked);
    for (size_t start = 0, end = 0; start < rules->count; start = end) {
        const struct rule *rule = order[start].rule;
        while (end < rules->count && compare_targets(rule, order[end].rule) == 0)
            end++;
        struct row row = add_row(index, order + start, end - start);
        if (rule_is_for_names(rule))
            add_name(index, rule, row);
        else
            add_range(&index->families[ip_is_v4(&rule->address)], rule, row);
    }
    for (size_t i = 0; i < ARRAY_LEN(index->families); i++)
        add_directory(&index->families[i]);
    return index;
}

void index_free(struct index *index)
{
    if (!index)
        return;
    for (uint32_t i = 0; i < index->count; i++)
        free((char *)index->matches[i].description);
    for (uint32_t i = 0; i <= index->slot_mask; i++)
        free((char *)index->slots[i].name);
    for (size_t i = 0; i < ARRAY_LEN(index->families); i++) {
        free(index->families[i].ranges);
        free(index->families[i].directory);
    }
    free(index->matches);
    free(index->slots);
    free(index->spans);
    free(index);
}

/* The stronger of `rank` and the row's winner. */
static uint32_t consult(const struct index *index, struct row row, struct query *query,
                        uint32_t rank)
{
    if (row.count == 0)
        return rank;
    const struct span *spans = index->spans + row.start;
    uint32_t base = query->transport * PORTS, at = span_at(spans, row.count, base + query->port);
    if (at + 1 < row.count)
        query->same_until = MIN(query->same_until, spans[at + 1].service - base);
    return MIN(rank, spans[at].rank);
}

const struct match *index_find_name(const struct index *index, struct query *query)
{
    const char *name = query->name;
    if (!index || !name || index->slot_mask == 0)
        return NULL;

    uint32_t rank = NONE;
    uint64_t hash = 0;
    bool top_label = true; /* no rule is that short */
    for (size_t i = strlen(name); i > 0; i--) {
        if (name[i - 1] == '.') {
            if (!top_label)
                rank = consult(index, slot_of(index, name + i, hash, true)->row, query, rank);
            top_label = false;
        }
        hash = hash_step(index, hash, name[i - 1]);
    }
    rank = consult(index, slot_of(index, name, hash, false)->row, query, rank);
    return rank == NONE ? NULL : &index->matches[rank];
}

const struct match *index_find_address(const struct index *index, struct query *query)
{
    if (!index || !query->address)
        return NULL;
    const struct family *family = &index->families[ip_is_v4(query->address)];
    uint128 address = number_of(query->address);
    if (family->count == 0 || address < family->ranges[0].first)
        return NULL;

    uint32_t bucket = bucket_of(family, address);
    uint32_t low = family->directory[bucket], high = family->directory[bucket + 1];
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (family->ranges[middle].first <= address)
            low = middle + 1;
        else
            high = middle;
    }

    uint32_t rank = NONE;
    for (uint32_t i = low - 1; i != NONE; i = family->ranges[i].outer)
        if (address <= family->ranges[i].last)
            rank = consult(index, family->ranges[i].row, query, rank);
    return rank == NONE ? NULL : &index->matches[rank];
}

const struct match *index_find(const struct index *index, struct query *query)
{
    return index_find_name(index, query) ?: index_find_address(index, query);
}
