/* One rule, and its written forms. Private to this library. */
#pragma once

#include "policy/policy.h"

#define RULE_PORTS_MAX 32

enum rule_kind {
    RULE_DOMAIN,
    RULE_WILDCARD,
    RULE_IP,
    RULE_CIDR,
};

struct port_range {
    uint16_t first, last;
};

struct rule {
    enum rule_kind kind;
    char name[NAME_SIZE]; /* of a wildcard, what follows "*." */
    struct ip address;
    unsigned bits; /* of 128, for IPv4 too */
    bool tcp, udp;
    /* Sorted and apart. None stands for all. */
    struct port_range ports[RULE_PORTS_MAX];
    size_t port_count;
    bool single_port; /* written as an exemption's "port" */
    /* As written, and as it is matched. NULL stands for all that the name serves. */
    char *path_prefix, *normal_prefix;
};

/* What a list of rules accepts. */
enum {
    RULES_NO_WILDCARDS = 1 << 0,
    RULES_EXEMPTIONS = 1 << 1, /* "port" may stand for "ports" */
    RULES_PATHS = 1 << 2,
};

struct rules {
    struct rule *items;
    size_t count;
};

#define AUTO_RULES AUTO(rules_free)

void rules_free(struct rules *rules);

/* Reads an array; NULL and JSON's null are empty ones. An error starts with `place`. */
int rules_from_json(const json_t *input, const char *place, unsigned flags, struct rules *ret,
                    struct error *err);
/* Reads names, wildcards, addresses and CIDRs that are separated by commas. */
int rules_from_text(const char *text, const char *place, struct rules *ret, struct error *err);
json_t *rules_to_json(const struct rules *rules);

static inline bool rule_is_for_names(const struct rule *rule)
{
    return rule->kind == RULE_DOMAIN || rule->kind == RULE_WILDCARD;
}

/* Appends, for example, "cidr 192.0.2.0/24 udp ports 53,5000-5010". */
void rule_describe(const struct rule *rule, struct buf *out);

/* An object's member, with NULL for JSON's null too. */
const json_t *member_of(const json_t *object, const char *key);
/* Refuses all but an object whose members are in `known`, which ends with NULL. */
int check_members(const json_t *object, const char *place, const char *const *known,
                  struct error *err);
