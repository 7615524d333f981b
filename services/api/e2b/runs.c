/* Deadlines, pausing and resuming. E2B's pause is the core's suspend, or without memory its stop.
 */
#include "e2b/routes/sandboxes.h"

#include "base/text.h"
#include "core/guest.h"
#include "core/run.h"
#include "crypto/sha256.h"
#include "dialect/shape.h"
#include "e2b/operation.h"
#include "e2b/sandbox_body.h"
#include "e2b/sandbox_view.h"
#include "e2b/template_ref.h"

#include <inttypes.h>
#include <string.h>

#define CONNECT_TIMEOUT_S 300

int e2b_set_timeout(struct e2b_call *call, struct error *err)
{
    int64_t timeout_s = -1;
    AUTO_ROWS PGresult *rows = NULL;
    if (e2b_body_timeout(call->body, &timeout_s, err) < 0 ||
        e2b_sandbox_get(call, call->sandbox_id, &rows, err) < 0)
        return error_failure(err->code);
    struct sandbox sandbox = sandbox_at(rows, 0);
    if (e2b_sandbox_is_paused(&sandbox))
        return error_set(err, ERR_NOT_FOUND, "the sandbox is paused: connect to it with a timeout");
    return run_move_deadline(call->org_id, call->sandbox_id, timeout_s, false, err)
               ?: e2b_reply(call, NULL);
}

int e2b_set_retention(struct e2b_call *call, struct error *err)
{
    int64_t limit_s;
    AUTO_ROWS PGresult *rows = NULL;
    if (!json_object_get(call->body, "pausedRetentionSeconds"))
        return error_set(err, ERR_INVALID, "`pausedRetentionSeconds` is required: null removes it");
    if (e2b_body_retention(call->body, &limit_s, err) < 0 ||
        e2b_sandbox_get(call, call->sandbox_id, &rows, err) < 0 ||
        run_limit_rest(call->org_id, call->sandbox_id, limit_s, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, NULL);
}

static int check_guest(const struct e2b_call *call, bool must_answer, struct error *err)
{
    struct guest_stats stats;
    int r = guest_read_stats(call->org_id, call->sandbox_id, &stats, err);
    AUTO_MESSAGE Node__Stats *message = r == 0 ? stats.message : NULL;
    /* An old agent, or a change of state, is no silence. */
    if (message || !(error_is_transient(r) || r == ERR_PROTOCOL))
        return 0;
    if (must_answer)
        return error_set(err, ERR_UNAVAILABLE,
                         "the sandbox's agent does not answer, so it runs on: %s", err->message);
    return run_note_silence(call->org_id, call->sandbox_id, err);
}

int e2b_pause_sandbox(struct e2b_call *call, struct error *err)
{
    json_t *memory = NULL, *is_strict = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    if (shape_unpack(call->body,
                     MEMBERS({"memory", JSON_TRUE, false, &memory},
                             {"requireHealthyGuest", JSON_TRUE, false, &is_strict}),
                     err) < 0 ||
        e2b_sandbox_get(call, call->sandbox_id, &rows, err) < 0)
        return error_failure(err->code);
    struct sandbox sandbox = sandbox_at(rows, 0);
    if (e2b_sandbox_is_paused(&sandbox))
        return error_set(err, ERR_CONFLICT, "the sandbox is already paused");
    bool disk_only = json_is_false(memory);
    if (check_guest(call, disk_only || json_is_true(is_strict), err) < 0 ||
        e2b_act(call, disk_only ? "stop" : "suspend", NULL, NULL, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, NULL);
}

static int restore(const struct e2b_call *call, const struct sandbox *sandbox, struct error *err)
{
    int r = e2b_act(call, "wake", NULL, NULL, err);
    if (r < 0 && r != ERR_NOT_FOUND && sandbox->guest_was_silent)
        return error_reason(err, ERR_CONFLICT, E2B_REASON_SILENT,
                            "the sandbox was paused while its agent did not answer: %s",
                            err->message);
    return r;
}

/* Requests that find the same pause share one kill, so that none kills what another has started. A
 * kill that has failed is not the last word. */
static int end_run(const struct e2b_call *call, const struct sandbox *sandbox, struct error *err)
{
    struct idempotency shared;
    /* A boot that fails starts no run. */
    AUTO_FREE char *run = xasprintf("e2b reboot %s %s", sandbox->position,
                                    sandbox->failure ? sandbox->updated_at : "");
    sha256_hex(run, strlen(run), shared.key);
    text_copy(shared.request, sizeof(shared.request), shared.key);
    AUTO_ACCEPTED struct accepted accepted = {0};
    int r = action_submit(call->org_id, call->sandbox_id, "kill", NULL, &shared, &accepted, err);
    r = e2b_finish(call, r, &accepted, err);
    return r < 0 && accepted.finished ? e2b_act(call, "kill", NULL, NULL, err) : r;
}

static int resume(const struct e2b_call *call, const struct sandbox *sandbox, bool drops_memory,
                  struct sandbox_size size, struct error *err)
{
    size.vcpus = size.vcpus ?: sandbox->size.vcpus;
    size.memory_mib = size.memory_mib ?: sandbox->size.memory_mib;
    bool resizes = size.vcpus != sandbox->size.vcpus || size.memory_mib != sandbox->size.memory_mib;
    bool is_stopped = text_after(sandbox->state, "stopp");
    bool has_memory = !is_stopped && !text_equal(sandbox->state, "failed");
    if (has_memory && !drops_memory && resizes)
        return error_set(err, ERR_INVALID,
                         "a sandbox's memory can be restored only at `cpuCount` %" PRId64
                         " and `memoryMB` %" PRId64 ": reboot it to resume with another size",
                         sandbox->size.vcpus, sandbox->size.memory_mib);
    if (has_memory && !drops_memory)
        return restore(call, sandbox, err);

    AUTO_JSON json_t *update =
        json_pack("{s:{s:I, s:I}}", "resources", "vcpus", (json_int_t)size.vcpus, "memory_mib",
                  (json_int_t)size.memory_mib);
    if (resizes && (e2b_template_check_size(call->org_id, sandbox->template, size.vcpus,
                                            size.memory_mib, err) < 0 ||
                    e2b_act(call, "update", update, NULL, err) < 0))
        return error_failure(err->code);
    if (!is_stopped && end_run(call, sandbox, err) < 0)
        return error_failure(err->code);
    return e2b_act(call, "start", NULL, NULL, err);
}

/* The deadline is moved before the state is read, so that one which falls due now either is put
 * off or shows. */
static int lengthen(const struct e2b_call *call, int64_t timeout_s, PGresult **rows,
                    struct error *err)
{
    db_rows_free(rows);
    return run_move_deadline(call->org_id, call->sandbox_id, timeout_s, true, err)
               ?: e2b_sandbox_get(call, call->sandbox_id, rows, err);
}

int e2b_connect_sandbox(struct e2b_call *call, struct error *err)
{
    int64_t timeout_s = CONNECT_TIMEOUT_S;
    struct sandbox_size size;
    json_t *memory = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    if (shape_unpack(call->body, MEMBERS({"memory", JSON_TRUE, false, &memory}), err) < 0 ||
        e2b_body_timeout(call->body, &timeout_s, err) < 0 ||
        e2b_body_size(call->body, &size, err) < 0 || lengthen(call, timeout_s, &rows, err) < 0)
        return error_failure(err->code);
    struct sandbox sandbox = sandbox_at(rows, 0);
    bool was_paused = e2b_sandbox_is_paused(&sandbox);
    if (!text_equal(sandbox.state, "running")) {
        /* For one that is on its way, a wake only waits. */
        int r = was_paused ? resume(call, &sandbox, json_is_false(memory), size, err)
                           : e2b_act(call, "wake", NULL, NULL, err);
        if (r < 0 || lengthen(call, timeout_s, &rows, err) < 0)
            return error_failure(err->code);
        sandbox = sandbox_at(rows, 0);
    }
    return e2b_reply_with(call, was_paused ? 201 : 200, e2b_render_handle(call, &sandbox));
}
