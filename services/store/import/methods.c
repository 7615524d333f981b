#include "import/methods.h"

#include "background.h"
#include "cache.h"
#include "import/blobs.h"
#include "import/import.h"
#include "upkeep.h"

#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#include <inttypes.h>

#define REPORT_MS 500
#define IMPORTS_MAX 2 /* at once */
#define RESOLVE_TIMEOUT_S 120
/* A guess at what an import needs of the pool, by the size of its input. */
#define ROOM_FACTOR 8

METRIC_HISTOGRAM(durations, "space_image_import_seconds",
                 "Imports of images, with the wait for their turn.", "source", "result");

static struct store *store;
static size_t import_count;
static struct waitq import_ended;

struct blob_call {
    struct task task;
    const char *id;
    uint32_t index;
    struct buf part;
};

static int call_objects(int (*work)(void *arg, struct error *err), struct blob_call *call,
                        struct error *err)
{
    int result = background_run(&call->task, BACKGROUND_URGENT, work, call, err);
    store_count_traffic(store);
    return result;
}

static int write_work(void *arg, struct error *err)
{
    struct blob_call *call = arg;
    return blobs_write(store->objects, &call->task, call->id, call->index, &call->part, err);
}

static int write_blob(UNUSED struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Images__BlobPart *part = message;
    struct blob_call call = {.id = part->blob_id,
                             .index = part->index,
                             .part = {.data = (char *)part->data.data, .length = part->data.len}};
    return call_objects(write_work, &call, err);
}

static int read_work(void *arg, struct error *err)
{
    struct blob_call *call = arg;
    return blobs_read(store->objects, &call->task, call->id, call->index, &call->part, err);
}

static int read_blob(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    Images__BlobPart part = *(const Images__BlobPart *)message;
    struct blob_call call = {.id = part.blob_id, .index = part.index};
    int result = call_objects(read_work, &call, err);
    part.data = (ProtobufCBinaryData){call.part.length, (uint8_t *)call.part.data};
    result = result ?: rpc_reply(exchange, &part);
    buf_free(&call.part);
    return result;
}

static int delete_work(void *arg, struct error *err)
{
    struct blob_call *call = arg;
    return blobs_delete(store->objects, &call->task, call->id, err);
}

static int delete_blob(UNUSED struct rpc_exchange *exchange, const void *message, struct error *err)
{
    struct blob_call call = {.id = ((const Images__Blob *)message)->blob_id};
    return call_objects(delete_work, &call, err);
}

static const Images__Source empty_source = IMAGES__SOURCE__INIT;

static void describe_stage(const struct import *import, char *out, size_t size)
{
    uint32_t stage = import->stage, layer = import->layer, count = import->layer_count;
    if (stage == STAGE_DOWNLOADING || stage == STAGE_UNPACKING)
        text_format(out, size, "%s layer %u of %u",
                    stage == STAGE_DOWNLOADING ? "downloading" : "unpacking", layer, count);
    else
        text_copy(out, size,
                  stage == STAGE_WAITING     ? "waiting for other imports"
                  : stage == STAGE_RESOLVING ? "asking the registry"
                  : stage == STAGE_READING   ? "reading the archive"
                                             : "writing the disk");
}

static int report(struct rpc_exchange *exchange, const struct import *import, Images__Image *image,
                  struct error *err)
{
    char activity[64];
    describe_stage(import, activity, sizeof(activity));
    Images__ImportProgress progress = IMAGES__IMPORT_PROGRESS__INIT;
    progress.activity = activity;
    progress.done_bytes = import->task.done_bytes;
    progress.total_bytes = import->task.total_bytes;
    progress.image = image;
    return rpc_send(exchange, &progress, err);
}

/* One of import.h's calls, on a thread. */
struct step {
    struct import *import;
    int (*run)(struct import *import, struct error *err);
    bool done;
    struct waitq ended;
    int result;
    struct error err;
};

static int step_work(void *arg, struct error *err)
{
    struct step *step = arg;
    return step->run(step->import, err);
}

static int claimed_work(void *arg)
{
    return step_work(arg, &((struct step *)arg)->err);
}

static int run_claimed(struct import *import, int (*run)(struct import *, struct error *),
                       struct error *err)
{
    struct step step = {.import = import, .run = run};
    struct claim claim = {.snapshot_id = import->snapshot_id};
    int result = store_offload(store, claim, claimed_work, &step, &step.err);
    *err = step.err;
    return result;
}

static void run_in_background(void *arg)
{
    struct step *step = arg;
    step->result =
        background_run(&step->import->task, BACKGROUND_URGENT, step_work, step, &step->err);
    step->done = true;
    waitq_wake_all(&step->ended);
}

/* Reports meanwhile, unless `exchange` is NULL. */
static int run_timed(struct import *import, int (*run)(struct import *, struct error *),
                     int64_t timeout_s, struct rpc_exchange *exchange, struct error *err)
{
    struct step step = {.import = import, .run = run};
    struct coro *coro = coro_start(run_in_background, &step);
    int64_t deadline = deadline_in(timeout_s * 1000);
    int result = 0;
    while (!step.done && result == 0) {
        if (waitq_wait(&step.ended, deadline_in(REPORT_MS)) == ERR_CANCELED)
            result = wait_error(err, ERR_CANCELED, "import an image");
        else if (!step.done && clock_ms() > deadline)
            result = error_set(err, ERR_LIMIT, "%s took over %" PRId64 " s%s",
                               exchange ? "the import" : "the registry", timeout_s,
                               exchange ? " (SPACE_IMPORT_TIMEOUT_S)" : "");
        else if (!step.done && exchange)
            result = report(exchange, import, NULL, err);
    }
    coro_stop(coro);
    if (result == 0 && step.result < 0) {
        *err = step.err;
        text_sanitize(err->message);
    }
    return result ?: step.result;
}

static int resolve(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    AUTO(import_free) struct import import = {.source = message, .disk_fd = -1};
    if (import.source->blob)
        return error_set(err, ERR_INVALID, "only an image in a registry can be resolved");
    return run_timed(&import, import_resolve, RESOLVE_TIMEOUT_S, NULL, err)
               ?: rpc_reply(exchange, import.image);
}

/* Deleting a large file takes a while. */
static int drop_disk(void *import)
{
    close_fd(&((struct import *)import)->disk_fd);
    return 0;
}

static int unpack_and_seal(struct import *import, struct rpc_exchange *exchange, struct error *err)
{
    int result = run_timed(import, import_unpack, settings.import_timeout_s, exchange, err);
    if (result < 0)
        loop_offload(drop_disk, import);
    if (result == ERR_CAPACITY && cache_make_room(store->cache, ROOM_FACTOR * import->input_bytes))
        result = run_timed(import, import_unpack, settings.import_timeout_s, exchange, err);
    if (result == 0 && coro_is_canceled())
        result = wait_error(err, ERR_CANCELED, "import an image");
    result = result ?: run_claimed(import, import_seal, err);
    loop_offload(drop_disk, import);
    upkeep_request(store->upkeep, true);
    return result;
}

static int run_in_turn(struct import *import, struct rpc_exchange *exchange, struct error *err)
{
    while (import_count >= IMPORTS_MAX) {
        int result = waitq_wait(&import_ended, deadline_in(REPORT_MS));
        if (result == ERR_CANCELED)
            return wait_error(err, result, "wait for other imports");
        if (result < 0 && report(exchange, import, NULL, err) < 0)
            return err->code;
    }
    import_count++;
    import->stage = STAGE_WRITING;
    int result = unpack_and_seal(import, exchange, err);
    import_count--;
    waitq_wake_all(&import_ended);
    store_count_traffic(store);
    return result;
}

static int import_image(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Images__ImportRequest *request = message;
    AUTO(import_free)
    struct import import = {.pool = store->pool,
                            .objects = store->objects,
                            .source = request->source ?: &empty_source,
                            .snapshot_id = request->snapshot_id,
                            .disk_fd = -1};
    int result = run_claimed(&import, import_recall, err);
    if (result == ERR_NOT_FOUND) {
        const Images__Source *source = import.source;
        int64_t start_us = clock_us();
        result = run_in_turn(&import, exchange, err);
        metric_since(&durations, start_us,
                     source->blob         ? "archive"
                     : *source->reference ? "registry"
                                          : "empty",
                     error_name(result));
        if (result == 0)
            log_info("imported an image", LOG_TEXT("snapshot", import.snapshot_id),
                     LOG_TEXT("digest", import.image->digest),
                     LOG_INT("took_ms", (clock_us() - start_us) / 1000));
    }
    import.stage = STAGE_DONE;
    return result ?: report(exchange, &import, import.image, err);
}

void import_serve(struct rpc_server *server, struct store *served)
{
    static const struct rpc_method methods[] = {
        {.name = "WriteBlob", .handle = write_blob},
        {.name = "ReadBlob", .handle = read_blob},
        {.name = "DeleteBlob", .handle = delete_blob},
        {.name = "Resolve", .handle = resolve},
        {.name = "Import", .handle = import_image, .streams = true},
        {0},
    };
    store = served;
    rpc_server_add(server, &images__images__descriptor, methods);
}
