#include "core/throttle.h"

#include "base/mem.h"
#include "crypto/sha256.h"

#include <inttypes.h>
#include <string.h>

static int64_t *bucket(struct throttle *throttle, const char *key)
{
    while (throttle->salt == 0)
        random_bytes(&throttle->salt, sizeof(throttle->salt));
    AUTO_FREE char *salted = xasprintf("%" PRIx64 " %s", throttle->salt, key);
    char digest[DIGEST_SIZE];
    sha256_hex(salted, strlen(salted), digest);
    digest[8] = '\0';
    return &throttle->paid_off_at[strtoul(digest, NULL, 16) % THROTTLE_BUCKETS];
}

int64_t throttle_delay(struct throttle *throttle, const char *key, int64_t now)
{
    int64_t delay = *bucket(throttle, key) - now - (throttle->burst - 1) * throttle->interval_ms;
    return MAX(delay, 0);
}

void throttle_charge(struct throttle *throttle, const char *key, int64_t now)
{
    int64_t *paid_off_at = bucket(throttle, key);
    *paid_off_at = MAX(*paid_off_at, now) + throttle->interval_ms;
}
