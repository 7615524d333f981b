/* Limits how often something may happen for each key: a burst, then one in each interval.
 *
 * Keys share a fixed number of buckets by a salted hash, so a flood of keys can neither use up
 * memory nor make the throttle forget one. Times are in milliseconds. Nothing yields. */
#pragma once

#include <stdint.h>

#define THROTTLE_BUCKETS 4096

/* Set the first two, and zero the rest. */
struct throttle {
    int64_t burst;
    int64_t interval_ms;
    uint64_t salt;
    int64_t paid_off_at[THROTTLE_BUCKETS];
};

/* How long the key must wait; 0 if it may go ahead. */
int64_t throttle_delay(struct throttle *throttle, const char *key, int64_t now);
void throttle_charge(struct throttle *throttle, const char *key, int64_t now);
