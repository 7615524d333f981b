/* Limits the rate of each key: a second's worth at once, and after that evenly. Every key that it
 * has seen takes memory, so keys must come from a bounded set. Nothing yields. */
#pragma once

#include "json/json.h"

/* Zeroed is empty. */
struct throttle {
    json_t *paid_off_at_us; /* by key */
};

/* Counts one event, or returns false if it would exceed the rate, which is 1 to 1,000,000. */
bool throttle_admit(struct throttle *throttle, const char *key, int64_t per_second, int64_t now_us);
void throttle_free(struct throttle *throttle);
