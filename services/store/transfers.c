#include "transfers.h"

#include "background.h"
#include "cache.h"
#include "durable/fetch.h"
#include "durable/upload.h"
#include "upkeep.h"

#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#define REPORT_MS 500

METRIC_HISTOGRAM(durations, "space_snapshot_transfer_seconds",
                 "Uploads and fetches of snapshots, with the wait for their turn.", "kind",
                 "result");

struct transfer {
    struct store *store;
    enum transfer_kind kind;
    char *id;
    size_t callers;
    struct coro *coro;
    bool done;
    int result;
    struct error err;
    struct waitq ended;
    LIST_ENTRY(transfer) link;

    struct task task;
    struct vault vault;
    struct fetch *fetch;
};

static LIST_HEAD(, transfer) transfers;
static struct waitq transfer_removed;

static int upload_work(void *arg, struct error *err)
{
    struct transfer *transfer = arg;
    return upload_run(&transfer->vault, transfer->id, err);
}

static int upload(struct transfer *transfer, struct error *err)
{
    return background_run(&transfer->task, BACKGROUND_YIELDING, upload_work, transfer, err);
}

static int begin_work(void *arg, struct error *err)
{
    struct transfer *transfer = arg;
    return fetch_begin(&transfer->vault, transfer->id, &transfer->fetch, err);
}

static int download_work(void *arg, struct error *err)
{
    return fetch_download(((struct transfer *)arg)->fetch, err);
}

static int finish_work(void *arg)
{
    struct transfer *transfer = arg;
    return fetch_finish(transfer->fetch, &transfer->err);
}

static int free_work(void *arg)
{
    fetch_free(arg);
    return 0;
}

static int fetch_steps(struct transfer *transfer, struct error *err)
{
    struct store *store = transfer->store;
    struct task *task = &transfer->task;
    if (background_run(task, BACKGROUND_URGENT, begin_work, transfer, err) < 0)
        return err->code;
    int result = background_run(task, BACKGROUND_URGENT, download_work, transfer, err);
    if (result == ERR_CAPACITY && cache_make_room(store->cache, fetch_size_bytes(transfer->fetch)))
        result = background_run(task, BACKGROUND_URGENT, download_work, transfer, err);
    if (result < 0)
        return result;

    cache_touch(store->cache, transfer->id);
    return store_offload(store, (struct claim){.snapshot_id = transfer->id}, finish_work, transfer,
                         err);
}

static int fetch(struct transfer *transfer, struct error *err)
{
    int result = fetch_steps(transfer, err);
    loop_offload(free_work, take(&transfer->fetch));
    upkeep_request(transfer->store->upkeep, result < 0);
    return result;
}

/* Each kind has its own turns, so that a wake never waits behind uploads. */
static struct lane {
    const char *name;
    int (*run)(struct transfer *transfer, struct error *err);
    size_t free_turns;
    struct waitq turn_ended;
} lanes[] = {
    [TRANSFER_UPLOAD] = {.name = "upload", .run = upload, .free_turns = 4},
    [TRANSFER_FETCH] = {.name = "fetch", .run = fetch, .free_turns = 8},
};

static int run_in_turn(struct transfer *transfer, struct lane *lane)
{
    while (lane->free_turns == 0)
        if (waitq_wait(&lane->turn_ended, NO_DEADLINE) < 0)
            return wait_error(&transfer->err, ERR_CANCELED, "wait for a turn to transfer");
    lane->free_turns--;
    int result = lane->run(transfer, &transfer->err);
    lane->free_turns++;
    waitq_wake_all(&lane->turn_ended);
    return result;
}

static void run(void *arg)
{
    struct transfer *transfer = arg;
    struct lane *lane = &lanes[transfer->kind];
    int64_t start_us = clock_us();
    int result = run_in_turn(transfer, lane);
    metric_since(&durations, start_us, lane->name, error_name(result));
    store_count_traffic(transfer->store);
    if (result == 0) {
        log_info("transferred a snapshot", LOG_TEXT("kind", lane->name),
                 LOG_TEXT("snapshot", transfer->id), LOG_INT("bytes", transfer->task.done_bytes),
                 LOG_INT("took_ms", (clock_us() - start_us) / 1000));
        cache_request(transfer->store->cache);
    }
    transfer->result = result;
    transfer->done = true;
    waitq_wake_all(&transfer->ended);
}

static struct transfer *find(const char *id)
{
    struct transfer *transfer;
    LIST_FOREACH(transfer, &transfers, link) {
        if (text_equal(transfer->id, id))
            break;
    }
    return transfer;
}

static struct transfer *add(enum transfer_kind kind, const char *id)
{
    struct transfer *transfer = xcalloc(1, sizeof(*transfer));
    transfer->kind = kind;
    transfer->id = xstrdup(id);
    LIST_INSERT_HEAD(&transfers, transfer, link);
    return transfer;
}

static void discard(struct transfer *transfer)
{
    LIST_REMOVE(transfer, link);
    free(transfer->id);
    free(transfer);
    waitq_wake_all(&transfer_removed);
}

static struct transfer *start(struct store *store, enum transfer_kind kind, const char *id)
{
    struct transfer *transfer = add(kind, id);
    transfer->store = store;
    transfer->task.threads = (size_t)settings.object_connections;
    transfer->vault = (struct vault){store->objects, &transfer->task, store->pool};
    transfer->coro = coro_start(run, transfer);
    return transfer;
}

static int report(struct rpc_exchange *exchange, const struct task *task, struct error *err)
{
    Store__Progress progress = STORE__PROGRESS__INIT;
    progress.done_bytes = task->done_bytes;
    progress.total_bytes = task->total_bytes;
    return rpc_send(exchange, &progress, err);
}

/* Sends a report whenever the wait has taken REPORT_MS. */
static int wait_a_while(struct waitq *queue, struct rpc_exchange *exchange, const struct task *task,
                        struct error *err)
{
    int result = waitq_wait(queue, deadline_in(REPORT_MS));
    if (result == ERR_TIMEOUT)
        return report(exchange, task, err);
    return result < 0 ? wait_error(err, result, "wait for a transfer") : 0;
}

static int watch(struct transfer *transfer, struct rpc_exchange *exchange, struct error *err)
{
    while (!transfer->done) {
        if (wait_a_while(&transfer->ended, exchange, &transfer->task, err) < 0)
            return err->code;
        store_count_traffic(transfer->store);
    }
    if (transfer->result == 0)
        return report(exchange, &transfer->task, err);
    *err = transfer->err;
    return transfer->result;
}

int transfers_follow(struct store *store, enum transfer_kind kind, const char *id,
                     struct rpc_exchange *exchange, struct error *err)
{
    static const struct task not_begun;
    struct transfer *transfer;
    while ((transfer = find(id)) &&
           (transfer->kind != kind || transfer->callers == 0 || transfer->done))
        if (wait_a_while(&transfer_removed, exchange, &not_begun, err) < 0)
            return err->code;

    transfer = transfer ?: start(store, kind, id);
    transfer->callers++;
    int result = watch(transfer, exchange, err);
    if (--transfer->callers == 0) {
        coro_stop(take(&transfer->coro));
        discard(transfer);
    }
    return result;
}

int transfers_bar(const char *id, struct transfer **ret, struct error *err)
{
    for (struct transfer *other; (other = find(id));) {
        if (other->coro)
            coro_cancel(other->coro);
        int result = waitq_wait(&transfer_removed, NO_DEADLINE);
        if (result < 0)
            return wait_error(err, result, "wait for a transfer to stop");
    }
    *ret = add(TRANSFER_BARRIER, id);
    return 0;
}

void transfers_lift(struct transfer *barrier)
{
    discard(barrier);
}
