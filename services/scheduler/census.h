/* This scheduler's view of the nodes: what they last reported, and what it has sent them since. */
#pragma once

#include "base/error.h"
#include "fleet.h"

#define CENSUS_PERIOD_MIN_MS 1000

/* In SQL, for a row of `nodes`: whether its images are among the releases. The one node of an
 * earlier release has recorded its own, and has no list of them. */
#define CENSUS_IS_KNOWN(is_sole) \
    "(images IS NOT NULL OR " is_sole " AND EXISTS (SELECT FROM template_releases))"

/* Where nodes register, starts the chore that keeps it fresh. */
void census_start(void);
/* After all that uses it has ended. */
void census_stop(void);

/* How old it is let to get: longer among more nodes. */
int64_t census_period_ms(void);
/* Reads the nodes, unless that has been done within the time. Yields only to do so. */
int census_take(int64_t max_age_ms, struct error *err);
/* All nodes that are not lost. After a census_take() that succeeded; valid until the next yield. */
struct fleet *census_fleet(void);

/* Emulation is no security boundary. So where only some open nodes emulate, this is what the others
 * have in common; else it is NULL. */
const struct fleet_platform *census_preferred_platform(void);

/* Counts a launch against the node, until a report of the node's includes it. */
void census_charge(struct fleet_node *node, const struct fleet_need *need);
/* Makes the node a last resort for a while: no report shows that its disk or its slots are full. */
void census_shun(const char *node_id);
