/* Rules with the same target share a row of spans, which cuts the ports of both transports into
 * stretches that one rule, or none, wins.
 *
 * Names are in a hash table, and a search probes it once for each label. Address ranges either nest
 * or lie apart, so they are sorted, and each knows the one around it: a search finds the last that
 * starts at or before the address, and walks outwards. A directory narrows that search first.
 * A rule with a path is entered twice: under its name, and under its name and prefix.
 *
 * What a long list adds is cache misses and branches that cannot be foreseen. So a search that
 * finds nothing mostly ends in a small table, of tags for names and of bits for addresses, and one
 * that finds a target has all the rest in one block of memory. */
#include "policy/index.h"

#include "base/id.h"
#include "base/text.h"

#include <endian.h>
#include <string.h>

#define NONE UINT32_MAX
#define PORTS 65536U
#define GROUP_SLOTS 8
#define EACH_BYTE 0x0101010101010101U
#define CELL_BITS 5 /* a bucket of addresses has 32 cells */
#define CACHE_LINE_BYTES 64

__extension__ typedef unsigned __int128 uint128;

/* A service is transport * PORTS + port. A span lasts until the next one starts. */
struct span {
    uint32_t service;
    uint32_t rank;             /* the winner's; the lowest is the strongest */
    const struct match *match; /* NULL, with the rank NONE, if no rule wins */
};

/* One allocation: after the spans come the key, then each match with its text. */
struct row {
    uint32_t count; /* the first span starts at service 0 */
    bool wildcard;
    struct span spans[];
};

struct range {
    uint128 first, last;
    struct row *row;
    uint32_t outer;
};

struct bucket {
    uint32_t start;   /* so many ranges start in earlier buckets */
    uint32_t covered; /* a bit for each cell that a range reaches into */
};

struct family {
    struct range *ranges;
    uint32_t count;
    /* An address's cell is (address - lowest) >> shift, or else the last. */
    uint128 lowest;
    unsigned shift;
    uint32_t last_cell;
    struct bucket *directory;
};

struct index {
    /* A group has a byte for each of its slots: 0 if that is free, else a part of the hash. */
    uint64_t *groups;
    struct row **slots;
    uint32_t group_mask;
    uint64_t multiplier; /* random, so that no policy can be written to collide */
    size_t longest_prefix;
    struct family families[2]; /* by ip_is_v4() */
};

/* A rule, as it is entered. */
struct ranked {
    const struct rule *rule;
    const char *prefix; /* "" for the name alone */
    uint32_t position, rank;
};

/* What a row of names is found by. */
struct key {
    uint64_t hash;
    const char *name, *prefix;
    size_t prefix_length;
    bool wildcard;
};

static const struct span no_winner = {.rank = NONE};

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

static uint64_t tag_of(uint64_t hash)
{
    return hash >> 56 | 0x80;
}

/* Slots fill in order. */
static bool is_full(uint64_t group)
{
    return group >> 63;
}

static void prefetch(const struct row *row)
{
    __builtin_prefetch((const char *)row + CACHE_LINE_BYTES);
    __builtin_prefetch((const char *)row + 2 * CACHE_LINE_BYTES);
}

static bool has_key(const struct row *row, const struct key *key)
{
    prefetch(row);
    const char *name = (const char *)(row->spans + row->count);
    if (row->wildcard != key->wildcard || strcmp(name, key->name) != 0)
        return false;
    const char *prefix = name + strlen(name) + 1;
    if (key->prefix_length == 0)
        return !prefix[0];
    return strncmp(prefix, key->prefix, key->prefix_length) == 0 && !prefix[key->prefix_length];
}

static inline const struct row *row_of(const struct index *index, const struct key *key)
{
    for (uint32_t i = key->hash >> 32;; i++) {
        size_t at = i & index->group_mask;
        uint64_t group = index->groups[at], differences = group ^ tag_of(key->hash) * EACH_BYTE;
        /* The top bit of each byte that is equal, and rarely of another that is in use. */
        uint64_t likely = (differences - EACH_BYTE) & ~differences & EACH_BYTE << 7;
        for (; likely; likely &= likely - 1) {
            const struct row *row = index->slots[at * GROUP_SLOTS + __builtin_ctzll(likely) / 8];
            if (has_key(row, key))
                return row;
        }
        if (!is_full(group))
            return NULL;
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

/* skip[i] leads towards the first span from i on that has no winner yet. */
static uint32_t next_open(uint32_t *skip, uint32_t i)
{
    while (skip[i] != i)
        i = skip[i] = skip[skip[i]];
    return i;
}

/* `group` holds the rules of one target, strongest first. The ranks given are places in it. */
static struct span *cut_spans(const struct ranked *group, size_t size, uint32_t *ret_count)
{
    uint32_t edges[4 * RULE_PORTS_MAX], total = 1;
    for (size_t i = 0; i < size; i++)
        total += list_edges(group[i].rule, edges);
    struct span *spans = xcalloc(total, sizeof(*spans)), *next = spans;
    *next++ = no_winner;
    for (size_t i = 0; i < size; i++)
        for (size_t left = list_edges(group[i].rule, edges); left > 0; left--)
            *next++ = (struct span){.service = edges[left - 1], .rank = NONE};

    qsort(spans, total, sizeof(*spans), compare_spans);
    uint32_t count = 1;
    for (uint32_t i = 1; i < total; i++)
        if (spans[i].service != spans[count - 1].service)
            spans[count++] = spans[i];

    AUTO_FREE uint32_t *skip = xcalloc(count, sizeof(*skip));
    for (uint32_t i = 0; i < count; i++)
        skip[i] = i;
    for (size_t i = 0; i < size; i++) {
        for (size_t left = list_edges(group[i].rule, edges); left > 0; left -= 2) {
            uint32_t at = span_at(spans, count, edges[left - 2]);
            while (spans[at = next_open(skip, at)].service < edges[left - 1]) {
                spans[at].rank = i;
                skip[at] = at + 1;
            }
        }
    }

    uint32_t kept = 1;
    for (uint32_t i = 1; i < count; i++)
        if (spans[i].rank != spans[kept - 1].rank && spans[i].service < 2 * PORTS)
            spans[kept++] = spans[i];
    *ret_count = kept;
    return spans;
}

/* Appends a match, its description and its prefix. Returns where the match is. */
static size_t write_match(const struct ranked *entry, const char *place, struct buf *block)
{
    const struct rule *rule = entry->rule;
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s[%u] ", place, entry->position);
    rule_describe(rule, &text);
    while (block->length % _Alignof(struct match) != 0)
        buf_append(block, "", 1);
    size_t offset = block->length;
    struct match match = {.wildcard = rule->kind == RULE_WILDCARD,
                          .lists_ports = rule->port_count > 0};
    buf_append(block, &match, sizeof(match));
    buf_printf(block, "%.*s%c%s%c", VERDICT_RULE_SIZE - 1, text.data, 0, rule->path_prefix ?: "",
               0);
    return offset;
}

static struct row *row_new(const struct ranked *group, size_t size, const char *place)
{
    struct row head = {.wildcard = group->rule->kind == RULE_WILDCARD};
    AUTO_FREE struct span *spans = cut_spans(group, size, &head.count);
    AUTO_FREE size_t *offsets = xcalloc(size, sizeof(*offsets));
    AUTO_BUF struct buf block = {0};
    buf_append(&block, &head, sizeof(head));
    buf_append(&block, spans, head.count * sizeof(*spans));
    buf_printf(&block, "%s%c%s%c", group->rule->name, 0, group->prefix, 0);
    for (size_t i = 0; i < size; i++)
        offsets[i] = write_match(&group[i], place, &block);

    struct row *row = memcpy(xmalloc(block.length), block.data, block.length);
    for (struct span *span = row->spans; span < row->spans + row->count; span++) {
        if (span->rank == NONE)
            continue;
        const struct ranked *winner = &group[span->rank];
        struct match *match = (void *)((char *)row + offsets[span->rank]);
        match->description = (const char *)(match + 1);
        if (winner->rule->path_prefix)
            match->path_prefix = match->description + strlen(match->description) + 1;
        span->rank = winner->rank;
        span->match = match;
    }
    return row;
}

static void add_name(struct index *index, const struct ranked *entry, struct row *row)
{
    uint64_t hash = 0;
    for (size_t i = strlen(entry->rule->name); i > 0; i--)
        hash = hash_step(index, hash, entry->rule->name[i - 1]);
    for (const char *next = entry->prefix; *next; next++)
        hash = hash_step(index, hash, *next);
    index->longest_prefix = MAX(index->longest_prefix, strlen(entry->prefix));

    size_t at = hash >> 32 & index->group_mask, slot = 0;
    while (is_full(index->groups[at]))
        at = (at + 1) & index->group_mask;
    while (index->slots[at * GROUP_SLOTS + slot])
        slot++;
    index->groups[at] |= tag_of(hash) << 8 * slot;
    index->slots[at * GROUP_SLOTS + slot] = row;
}

/* Ranges come in the order of their starts, an outer one before those inside it. */
static void add_range(struct family *family, const struct rule *rule, struct row *row)
{
    uint128 first = number_of(&rule->address);
    uint128 last = rule->bits == 128 ? first : first | ~(uint128)0 >> rule->bits;
    uint32_t outer = family->count - 1;
    while (outer != NONE && family->ranges[outer].last < first)
        outer = family->ranges[outer].outer;
    family->ranges[family->count++] = (struct range){first, last, row, outer};
}

static uint32_t cell_of(const struct family *family, uint128 address)
{
    return MIN((address - family->lowest) >> family->shift, family->last_cell);
}

/* There are two buckets for each range. */
static void add_directory(struct family *family)
{
    if (family->count == 0)
        return;
    uint32_t buckets = 2 * family->count;
    family->lowest = family->ranges[0].first;
    family->last_cell = (buckets << CELL_BITS) - 1;
    uint128 width = family->ranges[family->count - 1].first - family->lowest;
    while (width >> family->shift > family->last_cell)
        family->shift++;

    family->directory = xcalloc(buckets + 1, sizeof(*family->directory));
    for (const struct range *range = family->ranges; range < family->ranges + family->count;
         range++) {
        uint32_t cell = cell_of(family, range->first), last = cell_of(family, range->last);
        family->directory[(cell >> CELL_BITS) + 1].start++;
        for (; range->outer == NONE && cell <= last; cell++)
            family->directory[cell >> CELL_BITS].covered |= 1U << cell % (1U << CELL_BITS);
    }
    for (uint32_t i = 0; i < buckets; i++)
        family->directory[i + 1].start += family->directory[i].start;
}

static int compare_targets(const struct ranked *left, const struct ranked *right)
{
    const struct rule *a = left->rule, *b = right->rule;
    if (!rule_is_for_names(a) && !rule_is_for_names(b))
        return memcmp(&a->address, &b->address, sizeof(a->address)) ?: (int)a->bits - (int)b->bits;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    return strcmp(a->name, b->name) ?: strcmp(left->prefix, right->prefix);
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return compare_targets(a, b) ?: (int)a->rank - (int)b->rank;
}

static void make_room(struct index *index, const struct ranked *entries, size_t count)
{
    size_t names = 0, ranges[2] = {0};
    for (size_t i = 0; i < count; i++) {
        if (rule_is_for_names(entries[i].rule))
            names++;
        else
            ranges[ip_is_v4(&entries[i].rule->address)]++;
    }
    for (size_t i = 0; i < ARRAY_LEN(ranges); i++)
        index->families[i].ranges = xcalloc(ranges[i] + 1, sizeof(struct range));
    if (names == 0)
        return;
    size_t groups = 1;
    while (groups * GROUP_SLOTS < 2 * names)
        groups *= 2;
    index->group_mask = groups - 1;
    index->groups = xcalloc(groups, sizeof(*index->groups));
    index->slots = xcalloc(groups * GROUP_SLOTS, sizeof(struct row *));
}

static struct index *build(const struct rules *rules, const char *place, bool with_paths)
{
    AUTO_FREE struct ranked *order = xcalloc(2 * rules->count + 1, sizeof(*order));
    size_t count = 0;
    for (uint32_t i = 0; i < rules->count; i++) {
        const struct rule *rule = &rules->items[i];
        uint32_t rank = rule->port_count > 0 ? i : rules->count + i;
        if ((rule->path_prefix != NULL) != with_paths)
            continue;
        order[count++] = (struct ranked){rule, "", i, rank};
        if (with_paths)
            order[count++] = (struct ranked){rule, rule->normal_prefix, i, rank};
    }
    if (count == 0)
        return NULL;

    struct index *index = xcalloc(1, sizeof(*index));
    random_bytes(&index->multiplier, sizeof(index->multiplier));
    index->multiplier |= 1;
    make_room(index, order, count);
    qsort(order, count, sizeof(*order), compare_ranked);
    for (size_t start = 0, end = 0; start < count; start = end) {
        const struct rule *rule = order[start].rule;
        while (end < count && compare_targets(&order[start], &order[end]) == 0)
            end++;
        struct row *row = row_new(order + start, end - start, place);
        if (rule_is_for_names(rule))
            add_name(index, &order[start], row);
        else
            add_range(&index->families[ip_is_v4(&rule->address)], rule, row);
    }
    for (size_t i = 0; i < ARRAY_LEN(index->families); i++)
        add_directory(&index->families[i]);
    return index;
}

struct index *index_new(const struct rules *rules, const char *place)
{
    return build(rules, place, false);
}

struct index *index_new_for_paths(const struct rules *rules, const char *place)
{
    return build(rules, place, true);
}

void index_free(struct index *index)
{
    if (!index)
        return;
    for (size_t i = 0; index->slots && i < (index->group_mask + 1UL) * GROUP_SLOTS; i++)
        free(index->slots[i]);
    for (struct family *family = index->families;
         family < index->families + ARRAY_LEN(index->families); family++) {
        for (uint32_t i = 0; i < family->count; i++)
            free(family->ranges[i].row);
        free(family->ranges);
        free(family->directory);
    }
    free(index->groups);
    free(index->slots);
    free(index);
}

/* The stronger of `best` and the row's winner. */
static const struct span *consult(const struct row *row, struct query *query,
                                  const struct span *best)
{
    uint32_t base = query->transport * PORTS;
    uint32_t at = span_at(row->spans, row->count, base + query->port);
    if (at + 1 < row->count)
        query->same_until = MIN(query->same_until, row->spans[at + 1].service - base);
    return row->spans[at].rank < best->rank ? &row->spans[at] : best;
}

/* The same for the rows of a name with each prefix of the path. */
static const struct span *consult_prefixes(const struct index *index, struct key key,
                                           const char *path, struct query *query,
                                           const struct span *best)
{
    key.prefix = path;
    while (key.prefix_length < index->longest_prefix && path[key.prefix_length]) {
        key.hash = hash_step(index, key.hash, path[key.prefix_length++]);
        const struct row *row =
            path_breaks_at(path, key.prefix_length) ? row_of(index, &key) : NULL;
        if (row)
            best = consult(row, query, best);
    }
    return best;
}

static inline const struct span *consult_name(const struct index *index, struct key key,
                                              const char *path, struct query *query,
                                              const struct span *best)
{
    const struct row *row = row_of(index, &key);
    if (!row)
        return best;
    return path ? consult_prefixes(index, key, path, query, best) : consult(row, query, best);
}

/* With no path, any prefix will do. */
const struct match *index_find_path(const struct index *index, struct query *query,
                                    const char *path)
{
    const char *name = query->name;
    if (!index || !name || !index->groups)
        return NULL;

    const struct span *best = &no_winner;
    uint64_t hash = 0;
    bool top_label = true; /* no rule is that short */
    for (size_t i = strlen(name); i > 0; i--) {
        if (name[i - 1] == '.') {
            struct key suffix = {.hash = hash, .name = name + i, .wildcard = true};
            if (!top_label)
                best = consult_name(index, suffix, path, query, best);
            top_label = false;
        }
        hash = hash_step(index, hash, name[i - 1]);
    }
    return consult_name(index, (struct key){.hash = hash, .name = name}, path, query, best)->match;
}

const struct match *index_find_name(const struct index *index, struct query *query)
{
    return index && query->name ? index_find_path(index, query, NULL) : NULL;
}

const struct match *index_find_address(const struct index *index, struct query *query)
{
    if (!index || !query->address)
        return NULL;
    const struct family *family = &index->families[ip_is_v4(query->address)];
    uint128 address = number_of(query->address);
    if (family->count == 0 || address < family->lowest)
        return NULL;

    uint32_t cell = cell_of(family, address);
    const struct bucket *bucket = &family->directory[cell >> CELL_BITS];
    if (!(bucket->covered >> cell % (1U << CELL_BITS) & 1))
        return NULL;
    uint32_t low = bucket[0].start, high = bucket[1].start;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (family->ranges[middle].first <= address)
            low = middle + 1;
        else
            high = middle;
    }

    const struct span *best = &no_winner;
    for (uint32_t i = low - 1; i != NONE; i = family->ranges[i].outer) {
        if (address <= family->ranges[i].last) {
            prefetch(family->ranges[i].row);
            best = consult(family->ranges[i].row, query, best);
        }
    }
    return best->match;
}

const struct match *index_find(const struct index *index, struct query *query)
{
    return index_find_name(index, query) ?: index_find_address(index, query);
}
