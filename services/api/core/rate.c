#include "core/rate.h"

#include "core/throttle.h"
#include "metrics/metrics.h"

#include <inttypes.h>

#define ADMIN_RATE_MIN 100

METRIC_COUNTER(throttled, "space_api_throttled_total",
               "Requests that were refused for their organization's rate.");

/* The admin routes have their own, so that a key that floods can still be revoked. */
static struct throttle member_rates, admin_rates;

int rate_admit(const char *org_id, int64_t per_second, bool is_admin_route, struct error *err)
{
    int64_t rate = MAX(per_second, is_admin_route ? ADMIN_RATE_MIN : 1);
    if (throttle_admit(is_admin_route ? &admin_rates : &member_rates, org_id, rate, clock_us()))
        return 0;
    metric_add(&throttled, 1);
    return error_reason(err, ERR_LIMIT, REASON_RATE,
                        "the organization is over its limit of %" PRId64 " requests a second",
                        rate);
}
