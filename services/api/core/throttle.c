#include "core/throttle.h"

#define SECOND_US 1000000

bool throttle_admit(struct throttle *throttle, const char *key, int64_t per_second, int64_t now_us)
{
    if (!throttle->paid_off_at_us)
        throttle->paid_off_at_us = json_object();
    json_t *paid_off_at = json_object_get(throttle->paid_off_at_us, key);
    if (!paid_off_at) {
        paid_off_at = json_integer(now_us);
        json_object_set_new(throttle->paid_off_at_us, key, paid_off_at);
    }
    int64_t later = MAX((int64_t)json_integer_value(paid_off_at), now_us) + SECOND_US / per_second;
    if (later > now_us + SECOND_US)
        return false;
    json_integer_set(paid_off_at, later);
    return true;
}

void throttle_free(struct throttle *throttle)
{
    json_decref(take(&throttle->paid_off_at_us));
}
