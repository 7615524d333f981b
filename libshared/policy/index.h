/* A list of rules, arranged so that the cost of a search does not grow with their number. Private
 * to this library. */
#pragma once

#include "policy/rule.h"

struct index;

/* `place` starts each rule's description. No rules give NULL, which is a valid, empty index. The
 * first takes the rules that have no path, and the second the others. */
struct index *index_new(const struct rules *rules, const char *place);
struct index *index_new_for_paths(const struct rules *rules, const char *place);
void index_free(struct index *index);

struct query {
    /* Either may be NULL. The address has been through ip_unwrap(). */
    const char *name;
    const struct ip *address;
    enum transport transport;
    uint16_t port;
    /* Searches lower this to a later port, below which their answers stay the same. */
    uint32_t same_until;
};

struct match {
    const char *description;
    const char *path_prefix; /* as written, or NULL */
    bool wildcard;
    bool lists_ports;
};

/* The first matching rule of those that list ports, else the first of the rest, else NULL. */
const struct match *index_find_name(const struct index *index, struct query *query);
const struct match *index_find_address(const struct index *index, struct query *query);
/* Of the rules that index_find_name() would choose from, those that cover a normal path. */
const struct match *index_find_path(const struct index *index, struct query *query,
                                    const char *path);
/* By the name, and failing that by the address. */
const struct match *index_find(const struct index *index, struct query *query);
