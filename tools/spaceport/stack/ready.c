#include "ready.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/client.h"
#include "client/reply.h"
#include "logs.h"
#include "postgres.h"
#include "say.h"
#include "settings/settings.h"
#include "state.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#define POLL_INTERVAL_MS 50
#define PROGRESS_INTERVAL_MS 15000
/* Beyond the time that a guest may take to boot: for recovery, and for importing the images. */
#define PATIENCE_MS 180000
/* A node reports only trouble that it expects to last. */
#define PROBLEM_PATIENCE_MS 10000
#define KILLS_TOLERATED 3
/* Of "2030-01-02T03:04:05.678": this much of a time sorts as text. */
#define INSTANT_LENGTH 23

struct probe {
    const struct stack *stack;
    struct stack_access access;
    bool api_answered, tried_login;
    struct client *admin; /* NULL if the password on file is no good */
    char org[64];
    char runtime[32];
    char problem[512];  /* the last that the node reported */
    int64_t give_up_at; /* NO_DEADLINE unless the node has a problem */
};

static int log_in(struct probe *probe, struct error *err)
{
    AUTO_CLIENT struct client *anyone = client_new(probe->access.api_url, NULL, NULL);
    AUTO_BUF struct buf password = {0};
    AUTO_JSON json_t *body = NULL;
    AUTO_JSON json_t *session = NULL;
    if (fs_read(AT_FDCWD, DIR_PATH(probe->stack, "admin-password"), KIB(4), &password, err) >= 0 &&
        password.length)
        body = json_pack("{s:s, s:s}", "email", "root@local", "password", text_trim(password.data));
    /* Without a password, any request tells whether the API is there. */
    int rc = body ? client_call(anyone, "POST", "/auth/v1/sessions", body, &session, err)
                  : client_call(anyone, "GET", "/auth/v1/me", NULL, NULL, err);
    if (rc < 0 && rc != ERR_UNAUTHORIZED)
        return rc;
    probe->tried_login = true;
    if (session) {
        probe->admin = client_new(probe->access.api_url, NULL, reply_text(session, "token"));
        text_copy(probe->org, sizeof(probe->org),
                  reply_text(json_object_get(session, "org"), "id"));
    }
    return 0;
}

static int make_key(struct probe *probe, struct error *err)
{
    if (!probe->admin)
        return error_set(err, ERR_PRECONDITION,
                         "the stack needs a new API key, but %s/admin-password does not hold the "
                         "password of root@local",
                         probe->stack->dir);
    AUTO_FREE char *path = xasprintf("/admin/api/v1/orgs/%s/api-keys", probe->org);
    AUTO_JSON json_t *body =
        json_pack("{s:s, s:[s, s]}", "name", "local stack", "allowed_surfaces", "native", "ecw");
    AUTO_JSON json_t *reply = NULL;
    if (client_call(probe->admin, "POST", path, body, &reply, err) < 0)
        return error_wrap(err, "make an API key");
    text_copy(probe->access.token, sizeof(probe->access.token), reply_text(reply, "secret"));
    return 0;
}

static int ensure_key(struct probe *probe, struct error *err)
{
    int rc = ERR_UNAUTHORIZED;
    if (probe->access.token[0]) {
        AUTO_CLIENT struct client *user =
            client_new(probe->access.api_url, NULL, probe->access.token);
        rc = client_call(user, "GET", "/v1/sandboxes?limit=1", NULL, NULL, err);
    }
    if (rc == ERR_UNAUTHORIZED)
        rc = make_key(probe, err);
    return rc < 0 ? rc : access_save(probe->stack, &probe->access, err);
}

/* A stack whose password was changed or lost must still start, so the database stands in. */
static int list_nodes(const struct probe *probe, json_t **ret, struct error *err)
{
    if (probe->admin)
        return client_call(probe->admin, "GET", "/admin/api/v1/nodes", NULL, ret, err);
    AUTO_BUF struct buf result = {0};
    if (postgres_query(probe->stack,
                       "SELECT json_build_object('data', json_agg(n)) FROM (SELECT state, runtime, "
                       "problem, rfc3339(last_heartbeat) AS last_heartbeat FROM nodes) n",
                       &result, err) < 0)
        return error_set(err, ERR_UNAVAILABLE, "%s", err->message);
    *ret = json_loads(buf_text(&result), 0, NULL);
    return 0;
}

/* Fails with a transient error that says what is still missing. */
static int probe_once(struct probe *probe, int64_t since_unix_ms, struct error *err)
{
    if ((!probe->tried_login && log_in(probe, err) < 0) ||
        (!probe->api_answered && ensure_key(probe, err) < 0))
        return error_failure(err->code);
    probe->api_answered = true;
    /* It listens only once it has found its master key to be the right one. */
    if (!path_exists(RUN_PATH(probe->stack, "broker/rpc.sock")))
        return error_set(err, ERR_UNAVAILABLE, "the broker is starting");

    AUTO_JSON json_t *nodes = NULL;
    if (list_nodes(probe, &nodes, err) < 0)
        return error_wrap(err, "list the nodes");
    char since[RFC3339_SIZE];
    clock_format(since_unix_ms, since);
    size_t index;
    const json_t *node;
    json_array_foreach(json_object_get(nodes, "data"), index, node) {
        if (strncmp(reply_text(node, "last_heartbeat"), since, INSTANT_LENGTH) <= 0)
            continue;
        text_copy(probe->problem, sizeof(probe->problem), reply_text(node, "problem"));
        bool is_stuck = probe->problem[0] && text_equal(reply_text(node, "state"), "starting");
        int64_t give_up_at = MIN(probe->give_up_at, deadline_in(PROBLEM_PATIENCE_MS));
        probe->give_up_at = is_stuck ? give_up_at : NO_DEADLINE;
        if (text_equal(reply_text(node, "state"), "ready")) {
            text_copy(probe->runtime, sizeof(probe->runtime), reply_text(node, "runtime"));
            return 0;
        }
    }
    return error_set(err, ERR_UNAVAILABLE, "%s",
                     probe->problem[0] ? probe->problem : "the node is starting");
}

static void show_log(const struct startup *startup, size_t unit)
{
    const char *name = unit < UNIT_COUNT ? units[unit].name : SUPERVISOR;
    AUTO_BUF struct buf tail = {0};
    logs_tail(startup->logs_fd, name, startup->log_offsets[unit], &tail);
    if (tail.length)
        (void)fprintf(stderr, "From logs/%s.log:\n%s", name, buf_text(&tail));
}

static int check_processes(const struct startup *startup, const struct roster *roster,
                           struct error *err)
{
    if (process_wait(startup->supervisor_fd, 0)) {
        show_log(startup, UNIT_COUNT);
        return error_set(err, ERR_INTERNAL, "the supervisor has ended");
    }
    for (enum unit_id unit = 0; startup->is_ours && unit < UNIT_COUNT; unit++) {
        const struct roster_entry *entry = &roster->units[unit];
        bool refused = WIFEXITED(entry->last_status) && WEXITSTATUS(entry->last_status) != 0;
        if (!refused && entry->ends <= KILLS_TOLERATED)
            continue;
        AUTO_FREE char *how = process_describe_end(entry->last_status);
        show_log(startup, unit);
        return error_set(err, ERR_INTERNAL, "%s %s", units[unit].name, how);
    }
    return 0;
}

static bool all_are_running(const struct roster *roster)
{
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++)
        if (!roster->units[unit].pid)
            return false;
    return roster->supervisor;
}

static int poll_until_ready(struct probe *probe, const struct startup *startup, struct error *err)
{
    int64_t start = clock_ms();
    int64_t deadline = deadline_in(PATIENCE_MS + settings.boot_timeout_s * 1000);
    int64_t next_progress = deadline_in(PROGRESS_INTERVAL_MS);
    char shown[sizeof(probe->problem)] = "";
    bool is_first_start = !probe->access.token[0];
    for (bool announced = !startup->is_ours;;) {
        struct roster roster = roster_read(probe->stack);
        if (check_processes(startup, &roster, err) < 0)
            return error_failure(err->code);
        int rc = all_are_running(&roster)
                     ? probe_once(probe, roster.started_unix_ms, err)
                     : error_set(err, ERR_UNAVAILABLE, "a service is not running");
        if (rc == 0 || !error_is_transient(rc))
            return rc;

        if (clock_ms() > MIN(deadline, probe->give_up_at)) {
            show_log(startup, probe->api_answered ? UNIT_VM_MANAGER : UNIT_API);
            return error_wrap(err, "the stack did not become ready");
        }
        if (probe->api_answered && !announced)
            say("Waiting for the node%s...",
                is_first_start ? "; a first start imports the images and boots a guest" : "");
        announced |= probe->api_answered;
        /* While the services find each other, a node has problems that are no news. */
        bool problem_lasts = clock_ms() > probe->give_up_at - PROBLEM_PATIENCE_MS / 2;
        if (clock_ms() > next_progress || (problem_lasts && !text_equal(shown, probe->problem))) {
            say("Still waiting after %d s: %s", (int)((clock_ms() - start) / 1000), err->message);
            text_copy(shown, sizeof(shown), probe->problem);
            next_progress = deadline_in(PROGRESS_INTERVAL_MS);
        }
        struct timespec pause = {.tv_nsec = POLL_INTERVAL_MS * 1000000L};
        if (sigtimedwait(&startup->interrupts, NULL, &pause) > 0)
            return error_set(err, ERR_CANCELED, "interrupted");
    }
}

int ready_wait(const struct stack *stack, const struct startup *startup, struct error *err)
{
    struct error ignored;
    struct probe probe = {.stack = stack, .give_up_at = NO_DEADLINE};
    struct stack_access *access = &probe.access;
    stack_read_access(stack->dir, access, &ignored);
    text_format(access->api_url, sizeof(access->api_url), "http://127.0.0.1:%u",
                stack->config.api_port);
    text_format(access->data_plane_url, sizeof(access->data_plane_url), "http://127.0.0.1:%u",
                stack->config.data_port);

    int rc = poll_until_ready(&probe, startup, err);
    if (probe.admin)
        client_call(probe.admin, "DELETE", "/auth/v1/session", NULL, NULL, &ignored);
    client_free(probe.admin);
    if (rc < 0)
        return rc;
    if (text_equal(probe.runtime, "qemu-emulated"))
        say("Sandboxes run in QEMU's software emulation, which is slow and is not a security "
            "boundary.");
    else
        say("Sandboxes run in Firecracker.");
    return fs_replace(AT_FDCWD, RUN_PATH(stack, "runtime"), probe.runtime, strlen(probe.runtime),
                      0644, FS_CACHED, err);
}
