#include "service/service.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "http/server.h"
#include "metrics/metrics.h"
#include "rpc/health.h"
#include "service/certificates.h"
#include "service/confine.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

METRIC_GAUGE(start_time, "process_start_time_seconds", "When the service started, in Unix time.");
METRIC_GAUGE(heap_bytes, "space_heap_bytes", "Memory that is allocated and not freed.");

static struct identity identity;
static int signal_fd = -1;

static int print_help(const struct service *service)
{
    struct error err;
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "Usage: spaceport-%s [--help | --version]\n\n%s\n\nSettings:\n",
               service->name, service->summary);
    settings_help(service->settings, &text);
    return fs_write_all(STDOUT_FILENO, text.data, text.length, &err) < 0;
}

#ifdef SPACE_SANITIZE
/* gcc has no header for it. NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*) */
size_t __sanitizer_get_current_allocated_bytes(void);
#endif

/* Unlike the resident size, this falls with each free, and so shows a slow leak. */
static size_t measure_heap(void)
{
#ifdef SPACE_SANITIZE
    return __sanitizer_get_current_allocated_bytes();
#else
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
#endif
}

static void serve_metrics(struct http_exchange *exchange, UNUSED void *arg)
{
    AUTO_BUF struct buf body = {0};
    int status = 200;
    if (text_equal(http_path(exchange), "/metrics")) {
        metric_set(&heap_bytes, (double)measure_heap());
        metrics_render(&body);
    } else if (text_equal(http_path(exchange), "/healthz")) {
        buf_puts(&body, "ok");
    } else {
        status = 404;
        buf_puts(&body, "Try /metrics or /healthz.\n");
    }
    http_respond(exchange, status, "text/plain; version=0.0.4", body.data, body.length);
}

static void cancel_on_signal(void *coro)
{
    if (coro_wait_fd(signal_fd, WAIT_READ, NO_DEADLINE) == 0) {
        log_info("stopping");
        rpc_health_set(false);
        coro_cancel(coro);
    }
}

struct run {
    const struct service *service;
    struct error *err;
};

static int run_service(void *arg)
{
    const struct run *run = arg;
    struct http_server *metrics = NULL;
    if (settings.metrics_address[0] &&
        http_server_start(settings.metrics_address, serve_metrics, NULL, &metrics, run->err) < 0)
        return error_wrap(run->err, "SPACE_METRICS_ADDRESS");
    metric_set(&start_time, (double)clock_unix_ms() / 1000);

    struct coro *watcher = coro_start(cancel_on_signal, coro_self());
    rpc_init();
    log_info("started", LOG_TEXT("version", SPACE_VERSION), LOG_INT("uid", getuid()));
    struct rpc_server *health = NULL;
    int result = certificates_start(run->err);
    if (result == 0 && *settings.health_address &&
        rpc_health_listen(settings.health_address, &health, run->err) < 0)
        result = error_wrap(run->err, "SPACE_HEALTH_ADDRESS");
    if (result == 0)
        result = run->service->run(run->err);
    rpc_server_stop(health);
    certificates_stop();
    coro_stop(watcher);
    if (metrics)
        http_server_stop(metrics);
    rpc_shutdown();
    return result == ERR_CANCELED ? 0 : result;
}

/* Every thread and coroutine inherits the mask, so it is set before there are any. */
static int take_signals(struct error *err)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal_fd = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
    return signal_fd < 0 ? error_errno(err, errno, "watch for signals") : 0;
}

static void raise_file_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static int start(const struct service *service, struct error *err)
{
    int result = settings_load(service->settings, err);
    if (result < 0)
        return result;
    log_init(service->name, settings.log_level, text_equal(settings.log_format, "json"));

    bool root = geteuid() == 0;
    identity = (struct identity){.uid = geteuid(), .groups = {getegid()}, .group_count = 1};
    if (root && !settings.user[0])
        return error_set(err, ERR_INVALID, "SPACE_USER must say whom to run as in place of root");
    if (root && identity_parse(settings.user, &identity, err) < 0)
        return error_wrap(err, "SPACE_USER=%s", settings.user);

    umask(022);
    raise_file_limit();
    if (take_signals(err) < 0 || certificates_prepare(service->name, err) < 0 ||
        (service->prepare && service->prepare(err) < 0) ||
        (root && identity_assume(&identity, err) < 0) || seccomp_confine(err) < 0)
        return error_failure(err->code);
    /* libpq looks for a client certificate there, and fails if it may not. */
    if (root)
        unsetenv("HOME");
    return loop_run(run_service, &(struct run){service, err});
}

int service_main(const struct service *service, int argc, char **argv)
{
    if (argc == 2 && (text_equal(argv[1], "--help") || text_equal(argv[1], "-h")))
        return print_help(service);
    if (argc == 2 && text_equal(argv[1], "--version"))
        return printf("spaceport-%s %s\n", service->name, SPACE_VERSION) < 0;
    if (argc > 1) {
        fprintf(stderr, "spaceport-%s takes no arguments; --help lists its settings\n",
                service->name);
        return 2;
    }

    log_init(service->name, "info", !text_equal(getenv("SPACE_LOG_FORMAT"), "text"));
    struct error err = {0};
    if (start(service, &err) < 0) {
        log_error("cannot run", LOG_ERROR(&err));
        return 1;
    }
    log_info("stopped");
    return 0;
}

void service_wait(void)
{
    struct waitq never = {0};
    rpc_health_set(!coro_is_canceled());
    waitq_wait(&never, NO_DEADLINE);
}

int service_own_dir(const char *path, unsigned mode, struct error *err)
{
    int result = fs_make_dirs(AT_FDCWD, path, 0755, err);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0 || fchown(fd, identity.uid, identity.groups[0]) < 0 || fchmod(fd, mode) < 0)
        return error_errno(err, errno, "take directory %s", path);
    return take_fd(&fd);
}
