#include "attempt.h"

#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "scheduler.h"
#include "settings/settings.h"
#include "steps/steps.h"

METRIC_HISTOGRAM(attempt_seconds, "space_operation_seconds",
                 "Attempts at operations, by verb and by how they ended.", "verb", "outcome");

struct attempt {
    struct operation *operation;
    const struct transition *transition; /* NULL if the verb does not apply */
    const struct step *step;

    /* With neither an outcome nor a next verb, the operation is tried again. */
    struct ending ending;
    struct error cause;
    char failure[512];
    /* No call that it has made to the node can still take effect. */
    bool settled;

    bool over;
    struct waitq changed;
};

static void succeed(struct attempt *attempt)
{
    const struct transition *row = attempt->transition;
    const struct operation *operation = attempt->operation;
    const char *to = row->to ?: operation->from_state;
    if (text_equal(to, STATE_SAVED))
        to = operation->capture_has_memory ? "suspended" : "stopped";

    bool goes_on = row->then && (!row->then_if || operation_has_flag(operation, row->then_if));
    attempt->ending = (struct ending){
        .outcome = goes_on ? NULL : "succeeded",
        .next_verb = goes_on ? row->then : NULL,
        .sandbox_state = row->during ? to : NULL,
        .counts_as_access = !goes_on && row->to && text_equal(to, "running") &&
                            !text_equal(operation->origin, "stack") &&
                            !text_equal(operation->origin, "drain"),
    };
}

static void give_up(struct attempt *attempt, const char *outcome, const char *sandbox_state)
{
    attempt->ending = (struct ending){
        .outcome = outcome,
        .sandbox_state = sandbox_state,
        .failure = attempt->failure[0] ? attempt->failure : NULL,
        .cause = &attempt->cause,
    };
}

/* A call that failed may have taken effect all the same, so the node is asked how things stand. As
 * long as that is unknown, or the step may have worked, the operation stays open. */
static void give_up_as_the_node_has_it(struct attempt *attempt, const char *outcome)
{
    struct operation *operation = attempt->operation;
    struct error ignored;
    AUTO_MESSAGE Node__Sandbox *seen = NULL;
    if (operation_void_calls(operation, &ignored) < 0 ||
        step_call_node("Inspect", operation, &seen, &ignored) < 0)
        return;

    bool had_vm = state_is_live(operation->from_state);
    bool has_vm = !seen->absent && !seen->failure[0];
    if (text_equal(outcome, "expired") && (had_vm ? seen->absent : has_vm))
        return;
    /* Its capture may be all that is left of the sandbox; only the node can say that it is not. */
    if (attempt->step->captures && seen->absent &&
        !text_equal(attempt->cause.reason, "sandbox_not_running"))
        return;
    attempt->settled = true;
    text_copy(attempt->failure, sizeof(attempt->failure),
              seen->absent ? "its node no longer has the sandbox" : seen->failure);
    text_sanitize(attempt->failure);
    give_up(attempt, outcome,
            has_vm   ? (seen->paused ? "paused" : "running")
            : had_vm ? "failed"
                     : operation->from_state);
}

/* A launch that found no node has left nothing anywhere. With one node, no record is kept. */
static bool may_have_reached_a_node(const struct attempt *attempt)
{
    enum step_kind step = attempt->transition->step;
    return !nodes_are_many() || attempt->operation->is_placed ||
           (step != STEP_LAUNCH && step != STEP_BOOT);
}

static void handle_failure(struct attempt *attempt)
{
    const struct operation *operation = attempt->operation;
    const struct step *step = attempt->step;
    int code = attempt->cause.code;
    bool transient = error_is_transient(code) || code == ERR_STALE;
    if (coro_is_canceled() || step->patience == PATIENCE_ENDLESS)
        return;
    if (transient && (step->patience == PATIENCE_WHILE_AWAY ||
                      operation->age_ms < settings.operation_timeout_s * 1000))
        return;

    const char *outcome = transient ? "expired" : "failed";
    if (text_equal(operation->from_state, "creating"))
        give_up(attempt, outcome, "failed");
    else if (step->changes_vm && may_have_reached_a_node(attempt))
        give_up_as_the_node_has_it(attempt, outcome);
    else
        give_up(attempt, outcome, attempt->transition->during ? operation->from_state : NULL);
}

static void work(void *arg)
{
    struct attempt *attempt = arg;
    if (attempt->step->run(attempt->operation, &attempt->cause) == 0)
        succeed(attempt);
    else
        handle_failure(attempt);
    attempt->over = true;
    waitq_wake_all(&attempt->changed);
}

static bool must_give_way(const struct attempt *attempt)
{
    /* What it is saving may be all that is left of a volume's last writes. */
    if (attempt->operation->mounts && attempt->step->captures)
        return false;
    enum waiting waiting = attempt->operation->waiting;
    return (waiting == WAITING_DELETE && attempt->transition->step != STEP_DELETE) ||
           (waiting != WAITING_NONE && attempt->transition->step == STEP_UPLOAD);
}

static void give_way(struct attempt *attempt)
{
    if (attempt->transition->step == STEP_UPLOAD) {
        error_fill(&attempt->cause, ERR_UNAVAILABLE, "not_durable",
                   "saved on the node, but not durable yet: the upload goes on in the background, "
                   "since a later operation was waiting");
        give_up(attempt, "failed", NULL);
    } else {
        error_fill(&attempt->cause, ERR_CANCELED, "deleted", "the sandbox is being deleted");
        give_up(attempt, "canceled", "deleting");
    }
}

static bool is_decided(const struct attempt *attempt)
{
    return attempt->ending.outcome || attempt->ending.next_verb;
}

static void run_step(struct attempt *attempt)
{
    if (!must_give_way(attempt)) {
        struct coro *worker = coro_start(work, attempt);
        struct error err;
        while (!attempt->over && !must_give_way(attempt)) {
            int waited = waitq_wait(&attempt->changed, deadline_in(LEASE_MS / 4));
            if (waited == ERR_CANCELED ||
                (waited == ERR_TIMEOUT && operation_renew(attempt->operation, &err) == ERR_STALE))
                break;
        }
        coro_stop(worker);
    }
    if (!is_decided(attempt) && must_give_way(attempt))
        give_way(attempt);
}

static void decide(struct attempt *attempt)
{
    const struct operation *operation = attempt->operation;
    if (operation->moot) {
        error_fill(&attempt->cause, ERR_CANCELED, "not_idle", "the sandbox is no longer idle");
        give_up(attempt, "canceled", NULL);
    } else if (transition_find(operation->verb, operation->from_state, &attempt->transition,
                               &attempt->cause) < 0) {
        give_up(attempt, "failed", NULL);
    } else {
        attempt->step = step_of(attempt->transition->step);
        if (attempt->step->run)
            run_step(attempt);
        else
            succeed(attempt);
    }
}

/* What the step has made and the operation's end are one commit. */
static int record(const struct attempt *attempt, struct error *err)
{
    struct operation *operation = attempt->operation;
    const struct ending *ending = &attempt->ending;
    const struct step *step = attempt->step;
    if (!is_decided(attempt))
        return operation_requeue(operation, &attempt->cause, err);
    if (!ending->cause && !step->record)
        return operation_end(scheduler.db, operation, ending, err);

    /* A capture may also be left from an attempt before the sandbox failed. */
    bool may_have_captured = !step ? operation->attempt > 1 : step->captures;
    AUTO_ROLLBACK struct db *transaction = NULL;
    int result = operation_begin(operation, &transaction, err);
    if (result == 0 && !ending->cause)
        result = step->record(transaction, operation, err);
    else if (result == 0)
        result = snapshot_undo(transaction, operation, ending->cause, err)
                     ?: fork_undo(transaction, operation, err);
    if (result == 0 && ending->cause && may_have_captured)
        result = saved_abandon(transaction, operation, attempt->settled, err);
    int more = result ?: operation_end(transaction, operation, ending, err);
    if (more < 0 || db_commit(&transaction, err) < 0)
        return error_failure(err->code);
    fork_announce(operation);
    return more;
}

int attempt_run(struct operation *operation, struct error *err)
{
    int64_t start_us = clock_us();
    if (operation->entered_state)
        queue_publish(scheduler.queue, operation->sandbox_id);
    struct attempt attempt = {.operation = operation};
    decide(&attempt);

    /* Also while stopping, so that the next scheduler need not wait out the lease. */
    bool shielded = coro_shield(true);
    int more = record(&attempt, err);
    coro_shield(shielded);
    queue_publish(scheduler.queue, operation->sandbox_id);
    scheduler.ended_count++;
    waitq_wake_all(&scheduler.operation_ended);

    bool worked = is_decided(&attempt) && !attempt.ending.cause;
    const char *outcome = worked ? "succeeded" : attempt.ending.outcome ?: "queued";
    metric_since(&attempt_seconds, start_us, attempt.transition ? operation->verb : "refused",
                 outcome);
    log_at(worked ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, "operation",
           LOG_TEXT("operation", operation->id), LOG_TEXT("verb", operation->verb),
           LOG_TEXT("sandbox", operation->sandbox_id), LOG_TEXT("outcome", outcome),
           LOG_INT("attempt", operation->attempt), LOG_INT("took_us", clock_us() - start_us),
           LOG_TEXT(worked ? NULL : "error", attempt.cause.message));
    return more;
}
