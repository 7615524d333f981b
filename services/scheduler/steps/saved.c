/* Steps that put a sandbox to rest in a capture, and what all steps do with captures. */
#include "base/text.h"
#include "captures.h"
#include "nodes.h"
#include "scheduler.h"
#include "steps/mounts.h"
#include "steps/steps.h"

#include <inttypes.h>

/* A wake that comes at once need not compete with an upload. */
#define UPLOAD_DELAY_MS 1000

static void choose_new(struct operation *operation, bool has_memory, uint64_t size_bytes)
{
    text_copy(operation->capture_id, UUID_SIZE, operation->id);
    operation->capture_has_memory = has_memory;
    operation->capture_bytes = size_bytes;
}

static int call_capturing(struct operation *operation, const char *method, const void *request,
                          const struct mounts *mounts, bool has_memory, struct error *err)
{
    AUTO_MESSAGE Node__Captured *captured = NULL;
    int result = step_call(operation, method, request, &captured, err);
    if (result != 0)
        return result;
    choose_new(operation, has_memory, captured->size_bytes);
    mounts_note_saved(operation, mounts, captured);
    return 0;
}

static int capture_all(struct operation *operation, const char *method, struct error *err)
{
    Node__CaptureRequest request = NODE__CAPTURE_REQUEST__INIT;
    request.sandbox_id = (char *)operation->sandbox_id;
    request.generation = operation->generation;
    request.snapshot_id = (char *)operation->id;
    request.disk_only = operation_has_flag(operation, "disk_only");
    struct mounts mounts;
    mounts_to_save(operation, &mounts);
    mounts_put_in(&request, &mounts);
    return call_capturing(operation, method, &request, &mounts, !request.disk_only, err);
}

static int capture_disk(struct operation *operation, bool flush, struct error *err)
{
    Node__StopRequest request = NODE__STOP_REQUEST__INIT;
    request.sandbox_id = (char *)operation->sandbox_id;
    request.generation = operation->generation;
    request.snapshot_id = (char *)operation->id;
    request.flush = flush;
    struct mounts mounts;
    mounts_to_save(operation, &mounts);
    mounts_put_in(&request, &mounts);
    return call_capturing(operation, "Stop", &request, &mounts, false, err);
}

int saved_take(struct operation *operation, struct error *err)
{
    if (state_is_live(operation->from_state))
        return capture_all(operation, "Capture", err);
    text_copy(operation->capture_id, UUID_SIZE, operation->saved_id);
    return 0;
}

int saved_record(struct db *transaction, const struct operation *operation, struct error *err)
{
    return execute(transaction,
                   "WITH held AS (UPDATE operations SET capture_id = $2 WHERE id = $1) "
                   "INSERT INTO captures (id, type, node_id, vcpus, memory_mib, size_bytes,"
                   "  held_until) "
                   "SELECT $2, $4, node_id, vcpus, memory_mib, $5, now() + $6 * interval '1 ms' "
                   "FROM sandboxes WHERE id = $3 AND $1 = $2",
                   DB_ARGS(operation->id, operation->capture_id, operation->sandbox_id,
                           operation->capture_has_memory ? "full" : "disk",
                           DB_INT(operation->capture_bytes), DB_INT(UPLOAD_DELAY_MS)),
                   err)
               ?: mounts_record(transaction, operation, err);
}

int saved_make_current(struct db *transaction, const struct operation *operation, bool undoes_past,
                       struct error *err)
{
    return execute(transaction,
                   "UPDATE sandboxes s SET capture_id = c.id, history = history + $3,"
                   "  vcpus = c.vcpus, memory_mib = c.memory_mib,"
                   "  fallback_capture_id = CASE WHEN c.durable_at IS NULL THEN coalesce("
                   "    (SELECT id FROM captures"
                   "     WHERE id = s.capture_id AND durable_at IS NOT NULL),"
                   "    fallback_capture_id) END "
                   "FROM captures c WHERE s.id = $1 AND c.id = $2",
                   DB_ARGS(operation->sandbox_id, operation->capture_id, DB_INT(undoes_past)), err);
}

int saved_abandon(struct db *transaction, const struct operation *operation, bool settled,
                  struct error *err)
{
    int64_t delay_ms = settled ? 0 : NODE_TIMEOUT_MS;
    return execute(transaction,
                   "INSERT INTO captures (id, type, state, node_id, vcpus, memory_mib, held_until) "
                   "VALUES ($1, 'full', 'purging', $3, 0, 0, now() + $2 * interval '1 ms') "
                   "ON CONFLICT DO NOTHING",
                   DB_ARGS(operation->id, DB_INT(delay_ms), operation->node_id), err)
               ?: mounts_abandon(transaction, operation, delay_ms, err);
}

struct shown_transfer {
    const struct operation *operation;
    const char *doing;
};

static int show_progress(const Store__Progress *progress, void *arg, UNUSED struct error *err)
{
    const struct shown_transfer *transfer = arg;
    AUTO_FREE char *text = xasprintf("%s: %" PRIu64 " of %" PRIu64 " MiB", transfer->doing,
                                     progress->done_bytes >> 20, progress->total_bytes >> 20);
    operation_report(transfer->operation, text);
    return 0;
}

static int fetch_to(struct link *link, const struct operation *operation, const char *capture_id,
                    struct error *err)
{
    struct shown_transfer transfer = {operation, "fetching the snapshot"};
    int result = capture_fetch(link, capture_id, show_progress, &transfer, err);
    if (result < 0 && text_equal(err->reason, "snapshot_lost"))
        return error_reason(err, ERR_PRECONDITION, "snapshot_lost",
                            "%s; a rollback to @last-durable goes back to an earlier state",
                            err->message);
    return result;
}

int saved_fetch(const struct operation *operation, const char *capture_id, struct error *err)
{
    AUTO_LINK struct link *link = NULL;
    if ((operation->is_placed ? link_open(operation->node_id, &link, err)
                              : link_open_any(operation->node_id, &link, err)) < 0)
        return error_failure(err->code);
    return fetch_to(link, operation, capture_id, err);
}

static int suspend(struct operation *operation, struct error *err)
{
    return capture_all(operation, "Suspend", err);
}

static int stop(struct operation *operation, struct error *err)
{
    return capture_disk(operation, true, err);
}

static int kill_vm(struct operation *operation, struct error *err)
{
    return capture_disk(operation, false, err);
}

static int keep_disk(struct operation *operation, struct error *err)
{
    Store__CopyDiskRequest request = STORE__COPY_DISK_REQUEST__INIT;
    request.snapshot_id = (char *)operation->id;
    request.source_id = (char *)operation->saved_id;
    AUTO_MESSAGE Store__Snapshot *made = NULL;
    AUTO_LINK struct link *link = NULL;
    /* The copy's row will name the sandbox's node. */
    if (link_open_any(operation->node_id, &link, err) < 0 ||
        (nodes_are_many() && step_set_node(operation, link->node_id, err) < 0))
        return error_failure(err->code);
    int result = fetch_to(link, operation, operation->saved_id, err)
                     ?: rpc_call(link->store, "CopyDisk", &request, &made,
                                 deadline_in(NODE_TIMEOUT_MS), err);
    if (result == 0)
        choose_new(operation, false, made->size_bytes);
    return result;
}

static int come_to_rest(struct db *transaction, const struct operation *operation,
                        struct error *err)
{
    return saved_record(transaction, operation, err)
               ?: saved_make_current(transaction, operation, !operation->capture_has_memory, err);
}

static int rest_in_copy(struct db *transaction, const struct operation *operation,
                        struct error *err)
{
    return come_to_rest(transaction, operation, err)
               ?: mounts_copy_parts(transaction, operation, err);
}

static int upload(struct operation *operation, struct error *err)
{
    struct shown_transfer transfer = {operation, "uploading the snapshot"};
    const char *id = operation->capture_id[0] ? operation->capture_id : operation->saved_id;
    if (capture_upload(id, show_progress, &transfer, err) < 0)
        return error_wrap(err, "saved on the node, but not durable yet");
    return 0;
}

#define RESTS .record = come_to_rest, .captures = true

const struct step step_suspend = {.run = suspend, RESTS, .changes_vm = true};
const struct step step_stop = {.run = stop, RESTS, .changes_vm = true};
const struct step step_kill = {.run = kill_vm, RESTS, .changes_vm = true};
const struct step step_keep_disk = {.run = keep_disk, .record = rest_in_copy, .captures = true};
const struct step step_upload = {.run = upload};
