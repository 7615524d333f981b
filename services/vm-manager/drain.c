/* spaceport-drain: has the node that it runs on drained, and waits for that. It takes the settings
 * and the certificate of the node's vm-manager. */
#include "base/fs.h"
#include "base/text.h"
#include "cluster.pb-c.h"
#include "rpc/rpc.h"
#include "service/service.h"

#include <getopt.h>
#include <stdio.h>

#define POLL_MS 1000
#define CALL_TIMEOUT_MS 10000

static const char usage[] =
    "Usage: spaceport-drain [--force] [--timeout SECONDS] | --undo\n\n"
    "Moves this node's sandboxes to other nodes, and uploads the snapshots that only it has.\n"
    "Run it with vm-manager's settings, while the node's services run. It exits with 0 once\n"
    "nothing is left, and with 1 if something cannot move or the time is up.\n\n"
    "  --force            suspend the sandboxes that cannot move\n"
    "  --timeout SECONDS  how long to wait (600); the drain goes on afterwards\n"
    "  --undo             take work again, as the node does when vm-manager next starts\n";

static struct {
    bool force, undo;
    uint64_t timeout_s;
} options = {.timeout_s = 600};

static void show(Cluster__DrainProgress *progress, struct buf *shown)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s: %u sandboxes and %u uploads are left\n", progress->phase,
               progress->sandboxes_left, progress->uploads_left);
    for (size_t i = 0; i < progress->n_problems; i++) {
        text_sanitize(progress->problems[i]);
        buf_printf(&text, "  %s\n", progress->problems[i]);
    }
    if (text_equal(buf_text(&text), buf_text(shown)))
        return;
    fputs(buf_text(&text), stdout);
    fflush(stdout);
    buf_free(shown);
    buf_puts(shown, buf_text(&text));
}

/* Returns whether it is over. */
static int ask(struct rpc_channel *scheduler, const Cluster__DrainRequest *request,
               struct buf *shown, struct error *err)
{
    AUTO_MESSAGE Cluster__DrainProgress *progress = NULL;
    int result = rpc_call(scheduler, options.undo ? "Undrain" : "Drain", request, &progress,
                          deadline_in(CALL_TIMEOUT_MS), err);
    if (result != 0 || options.undo)
        return result ?: 1;
    show(progress, shown);
    if (text_equal(progress->phase, "drained"))
        return 1;
    if (text_equal(progress->phase, "draining"))
        return 0;
    return error_set(err, ERR_CONFLICT, "%s",
                     text_equal(progress->phase, "blocked") ? "what is left cannot move"
                                                            : "the node has been terminated");
}

static int follow(struct rpc_channel *scheduler, char *node_id, struct error *err)
{
    Cluster__DrainRequest request = CLUSTER__DRAIN_REQUEST__INIT;
    request.node_id = node_id;
    request.force = options.force;
    AUTO_BUF struct buf shown = {0};
    for (int64_t deadline = deadline_in((int64_t)options.timeout_s * 1000);;) {
        int result = ask(scheduler, &request, &shown, err);
        if (result > 0)
            return 0;
        /* To a service, ERR_CANCELED would be an orderly end. */
        if (result < 0 && result != ERR_CANCELED && !error_is_transient(result))
            return result;
        if (clock_ms() >= deadline || coro_sleep(POLL_MS) < 0)
            return error_set(err, ERR_TIMEOUT, "the node is not drained yet%s%s",
                             result < 0 ? ": " : "", result < 0 ? err->message : "");
    }
}

static int run(struct error *err)
{
    if (!settings.scheduler_address[0]) {
        puts("SPACE_SCHEDULER_ADDRESS is not set: this is the only node, and nothing can move");
        return 0;
    }
    AUTO_FREE char *path = xasprintf("%s/node-id", settings.vm_state_dir);
    AUTO_BUF struct buf id = {0};
    if (fs_read(AT_FDCWD, path, KIB(1), &id, err) < 0)
        return error_wrap(err, "SPACE_VM_STATE_DIR");
    buf_puts(&id, "\n");
    struct rpc_channel *scheduler =
        rpc_channel_open(settings.scheduler_address, &cluster__cluster__descriptor);
    int result = follow(scheduler, text_trim(id.data), err);
    rpc_channel_close(scheduler);
    return result;
}

int main(int argc, char **argv)
{
    static const struct option known[] = {{"force", no_argument, NULL, 'f'},
                                          {"undo", no_argument, NULL, 'u'},
                                          {"timeout", required_argument, NULL, 't'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    bool is_wrong = false;
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) >= 0;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        options.force |= option == 'f';
        options.undo |= option == 'u';
        is_wrong |=
            option == '?' || (option == 't' && !text_to_u64(optarg, 604800, &options.timeout_s));
    }
    if (is_wrong || optind < argc) {
        fputs(usage, stderr);
        return 2;
    }

    /* These are the running vm-manager's. */
    unsetenv("SPACE_METRICS_ADDRESS");
    unsetenv("SPACE_HEALTH_ADDRESS");
    setenv("SPACE_TLS_RENEW", "0", true);
    setenv("SPACE_LOG_LEVEL", "error", true);
    setenv("SPACE_LOG_FORMAT", "text", true);
    static const struct service service = {
        .name = "vm-manager", .summary = "", .settings = FOR_VM_MANAGER, .run = run};
    return service_main(&service, 1, argv);
}
