#include "store.h"

#include "metrics/metrics.h"

METRIC_COUNTER(uploaded, "space_object_uploaded_bytes_total",
               "Bytes written to the object store, after compression.");
METRIC_COUNTER(downloaded, "space_object_downloaded_bytes_total",
               "Bytes read from the object store, before decompression.");
METRIC_COUNTER(requests, "space_object_requests_total", "Calls to the object store, by result.",
               "result");

int store_offload(struct store *store, struct claim claim, int (*work)(void *arg), void *arg,
                  struct error *err)
{
    if (claims_acquire(&store->claims, &claim, err) < 0)
        return err->code;
    int result = loop_offload(work, arg);
    claims_release(&store->claims, &claim);
    return result;
}

void store_count_traffic(struct store *store)
{
    struct objects_totals totals = objects_take_totals(store->objects);
    metric_add(&uploaded, (double)totals.uploaded_bytes);
    metric_add(&downloaded, (double)totals.downloaded_bytes);
    metric_add(&requests, (double)totals.successes, "ok");
    metric_add(&requests, (double)totals.failures, "failed");
}
