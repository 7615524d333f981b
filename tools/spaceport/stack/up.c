/* `spaceport up` finds a stack in one of three conditions:
 *
 *   down, or half up   It clears what is left and starts afresh. A failure takes it all down again.
 *   unsupervised, or   It replaces the units under a new supervisor. The VMs run on, whatever
 *   an older release's fails.
 *   up                 It only waits for it to be ready, unless --replace asks for the above.
 *
 * Then it wakes the sandboxes that a `down` has suspended. */
#include "base/text.h"
#include "cgroup.h"
#include "checks.h"
#include "down.h"
#include "local_tls.h"
#include "logs.h"
#include "objects.h"
#include "options.h"
#include "park.h"
#include "pool.h"
#include "provision.h"
#include "ready.h"
#include "rundir.h"
#include "say.h"
#include "settings/settings.h"
#include "stack.h"
#include "state.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_API_PORT 8080
#define DEFAULT_DATA_PORT 8090
#define DEFAULT_TLS_PORT 8443
/* Below the ports that the kernel gives to outgoing connections. */
#define SPARE_PORTS_FIRST 24000
#define SPARE_PORTS 4000

struct launch {
    const struct options *options;
    struct stack stack;
    struct startup startup;
    pid_t supervisor;
};

static void launch_free(struct launch *launch)
{
    close_fd(&launch->startup.supervisor_fd);
    close_fd(&launch->startup.logs_fd);
    explicit_bzero(&launch->stack.secrets, sizeof(launch->stack.secrets));
}

static int check_host(const struct launch *launch, struct error *err)
{
    AUTO(findings_free) struct findings findings = {0};
    checks_run(&launch->stack, launch->options->pool_bytes, &findings);
    int rc = 0;
    for (size_t i = 0; i < findings.count; i++) {
        const struct finding *finding = &findings.items[i];
        if (finding->verdict == VERDICT_FAIL) {
            say("%s: %s", finding->name, finding->detail);
            say("  -> %s", finding->remedy);
            rc = error_set(err, ERR_PRECONDITION, "cannot start, for the reasons above");
        } else if (finding->verdict == VERDICT_WARN && text_equal(finding->name, "settings")) {
            say("warning: %s", finding->detail);
        }
    }
    return rc;
}

static int check_path_is_free(const struct stack *stack, struct error *err)
{
    if (!rundir_has_moved(stack))
        return 0;
    return error_set(err, ERR_CONFLICT,
                     "a stack that was started in %s has been renamed, and is still up; take it "
                     "down first",
                     stack->dir);
}

static int check_port(uint16_t port, const char *option, struct error *err)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return 0;
    if (errno == EADDRINUSE)
        return error_set(err, ERR_CONFLICT, "port %u is in use; choose another with %s", port,
                         option);
    return error_errno(err, errno, "listen on 127.0.0.1:%u", port);
}

static bool suits_tls(const struct config *config, uint16_t port)
{
    struct error ignored;
    return port && port != config->api_port && port != config->data_port &&
           check_port(port, "", &ignored) == 0;
}

/* Unless one is asked for, any will do: clients learn it from the api. */
static int choose_tls_port(struct launch *launch, struct error *err)
{
    struct config *config = &launch->stack.config;
    uint16_t wanted = launch->options->tls_port, last = config->tls_port;
    if (wanted == config->api_port || wanted == config->data_port)
        return error_set(err, ERR_INVALID, "--tls-port %u is the stack's port for something else",
                         wanted);
    config->tls_port = wanted ?: last ?: config->api_port == DEFAULT_API_PORT ? DEFAULT_TLS_PORT : 0;
    uint64_t first = strtoull(launch->stack.id, NULL, 16);
    for (unsigned i = 0; !wanted && i < SPARE_PORTS && !suits_tls(config, config->tls_port); i++)
        config->tls_port = (uint16_t)(SPARE_PORTS_FIRST + (first + i) % SPARE_PORTS);
    if (!wanted && last && last != config->tls_port && launch->stack.has_config)
        say("Port %u is taken, so TLS is now on port %u.", last, config->tls_port);
    return check_port(config->tls_port, "--tls-port", err);
}

static int choose_ports(struct launch *launch, struct error *err)
{
    struct config *config = &launch->stack.config;
    config->api_port = launch->options->port ?: config->api_port ?: DEFAULT_API_PORT;
    config->data_port = launch->options->data_port ?: config->data_port ?: DEFAULT_DATA_PORT;
    if (config->api_port == config->data_port)
        return error_set(err, ERR_INVALID, "--port and --data-port are both %u", config->api_port);
    if (check_port(config->api_port, "--port", err) < 0)
        return error_failure(err->code);
    return check_port(config->data_port, "--data-port", err) ?: choose_tls_port(launch, err);
}

static int refuse_changes(const struct launch *launch, struct error *err)
{
    const struct options *options = launch->options;
    const struct config *config = &launch->stack.config;
    struct stat image = {0};
    stat(DIR_PATH(&launch->stack, "pool.img"), &image);
    if ((options->port && options->port != config->api_port) ||
        (options->data_port && options->data_port != config->data_port) ||
        (options->tls_port && config->tls_port && options->tls_port != config->tls_port) ||
        (options->pool_bytes && options->pool_bytes != (uint64_t)image.st_size))
        return error_set(err, ERR_CONFLICT,
                         "the stack is up, on ports %u and %u; take it down to change its ports or "
                         "its pool's size",
                         config->api_port, config->data_port);
    return 0;
}

static int check_objects(const struct launch *launch, struct error *err)
{
    return launch->options->objects_moved ? 0 : objects_check_location(&launch->stack, err);
}

static int open_logs(struct launch *launch, struct error *err)
{
    struct startup *startup = &launch->startup;
    close_fd(&startup->logs_fd);
    if (path_make_dir(DIR_PATH(&launch->stack, "logs"), 0, 0700, err) < 0 ||
        (startup->logs_fd = logs_open_dir(&launch->stack, err)) < 0)
        return error_failure(err->code);
    for (size_t unit = 0; unit <= UNIT_COUNT; unit++)
        startup->log_offsets[unit] =
            logs_size(startup->logs_fd, unit < UNIT_COUNT ? units[unit].name : SUPERVISOR);
    return 0;
}

static int start_supervisor(struct launch *launch, struct error *err)
{
    struct stack *stack = &launch->stack;
    if (secrets_complete(stack, err) < 0 || local_tls_prepare(stack, err) < 0 ||
        open_logs(launch, err) < 0)
        return error_failure(err->code);
    AUTO_CLOSE int log = logs_open(launch->startup.logs_fd, SUPERVISOR, err);
    if (log < 0)
        return log;
    unlink(RUN_PATH(stack, "roster.json"));

    AUTO_COMMAND struct command command = {0};
    AUTO_FREE char *program = fs_beside_program("spaceport-" SUPERVISOR);
    WORDS_ADD(&command.args, program, stack->dir);
    units_inherit_env(FOR_SERVICES, &command.env);
    text_copy(command.cgroup, sizeof(command.cgroup), UNIT_CGROUP(stack, SUPERVISOR));
    say("Starting the services...");
    launch->supervisor = command_start(&command, -1, log, err);
    if (launch->supervisor < 0)
        return launch->supervisor;
    launch->startup.is_ours = true;
    launch->startup.supervisor_fd = process_open(launch->supervisor);
    return ready_wait(stack, &launch->startup, err);
}

static int start_afresh(struct launch *launch, struct error *err)
{
    struct stack *stack = &launch->stack;
    if (stack_has_remains(stack)) {
        say("Clearing what an earlier run left...");
        if (stack_remove_remains(stack, err) < 0 ||
            stack_locate(launch->options->dir, stack, err) < 0)
            return error_failure(err->code);
    }
    if (choose_ports(launch, err) < 0 || check_objects(launch, err) < 0)
        return error_failure(err->code);
    struct config before = stack->config;
    if (provision_stack(stack, launch->options->pool_bytes, err) == 0 &&
        start_supervisor(launch, err) == 0)
        return 0;

    struct error also;
    if (stack_remove_remains(stack, &also) < 0)
        say("warning: %s", also.message);
    /* A bucket that was mistyped must not become the place of the snapshots. */
    if (stack->has_config && !text_equal(before.objects, stack->config.objects)) {
        struct stack saved = *stack;
        if (config_load(&saved, &also) == 0) {
            text_copy(saved.config.objects, sizeof(saved.config.objects), before.objects);
            config_save(&saved, &also);
        }
    }
    return error_failure(err->code);
}

static int replace_units(struct launch *launch, const char *why, struct error *err)
{
    struct stack *stack = &launch->stack;
    if (check_objects(launch, err) < 0)
        return error_failure(err->code);
    say("%s. Replacing it and the services; sandboxes keep running.", why);
    close_fd(&launch->startup.supervisor_fd);
    objects_location(stack->config.objects);
    if (stack_stop_units(stack, err) < 0 || rundir_furnish(stack, err) < 0 ||
        choose_tls_port(launch, err) < 0 || config_save(stack, err) < 0)
        return error_failure(err->code);
    return start_supervisor(launch, err);
}

static int rejoin(struct launch *launch, struct error *err)
{
    struct stack *stack = &launch->stack;
    if (refuse_changes(launch, err) < 0 || secrets_load(stack, err) < 0)
        return error_failure(err->code);
    park_admit_requests(stack);
    struct roster roster = roster_read(stack);
    launch->supervisor = roster.supervisor;
    launch->startup.supervisor_fd =
        cgroup_open_process(UNIT_CGROUP(stack, SUPERVISOR), launch->supervisor);
    if (launch->startup.supervisor_fd < 0)
        return replace_units(launch, "The supervisor is gone", err);
    if (roster.is_outdated || !stack->config.tls_port)
        return replace_units(launch, "The supervisor is an earlier release's", err);
    if (launch->options->replace)
        return replace_units(launch, "The supervisor has the old programs and settings", err);
    say("The stack is up already, with the settings that it was started with.");
    launch->startup.is_ours = false;
    return open_logs(launch, err) < 0 ? err->code : ready_wait(stack, &launch->startup, err);
}

/* With `only_repair`, a stack that was taken down meanwhile stays down. */
static int bring_up(struct launch *launch, bool only_repair, struct error *err)
{
    struct stack *stack = &launch->stack;
    AUTO_CLOSE int lock = stack_lock(stack, err);
    if (lock < 0)
        return lock;
    /* From here on, a signal must not leave things half done. */
    sigprocmask(SIG_BLOCK, &launch->startup.interrupts, NULL);
    /* Whoever had the lock may have changed the config. */
    if (stack_locate(launch->options->dir, stack, err) < 0)
        return error_failure(err->code);
    bool is_up = stack->has_config && rundir_is_usable(stack);
    if (!is_up && only_repair)
        return 0;
    if ((is_up ? rejoin : start_afresh)(launch, err) < 0)
        return error_failure(err->code);
    park_undo(stack);
    return 0;
}

static int stay_in_foreground(struct launch *launch, struct error *err)
{
    struct startup *startup = &launch->startup;
    AUTO_CLOSE int signal_fd = signalfd(-1, &startup->interrupts, SFD_CLOEXEC);
    if (signal_fd < 0)
        return error_errno(err, errno, "wait for signals");
    /* A second `up` only watches: its end must not take down what another command started. */
    bool is_owner = startup->is_ours;
    say(is_owner ? "Press Ctrl-C to take it down." : "Press Ctrl-C to leave; the stack stays up.");
    while (startup->supervisor_fd >= 0) {
        struct pollfd sources[] = {{.fd = signal_fd, .events = POLLIN},
                                   {.fd = startup->supervisor_fd, .events = POLLIN}};
        if (poll(sources, ARRAY_LEN(sources), -1) < 0)
            continue;
        if (sources[0].revents)
            return is_owner ? stack_take_down(&launch->stack, launch->options, err) : 0;

        waitpid(launch->supervisor, NULL, WNOHANG);
        close_fd(&startup->supervisor_fd);
        if (!is_owner || !rundir_is_usable(&launch->stack))
            break;
        int rc = bring_up(launch, true, err);
        if (rc < 0)
            return rc == ERR_CANCELED ? stack_take_down(&launch->stack, launch->options, err) : rc;
    }
    say("The stack has stopped.");
    return 0;
}

static void choose_interrupts(sigset_t *interrupts)
{
    sigemptyset(interrupts);
    sigaddset(interrupts, SIGINT);
    sigaddset(interrupts, SIGTERM);
    /* nohup asks to outlive the terminal. */
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(interrupts, SIGHUP);
}

static int run(const struct options *options, struct error *err)
{
    if (need_root(err) < 0)
        return ERR_FORBIDDEN;
    umask(022);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL);
    AUTO(launch_free)
    struct launch launch = {.options = options, .startup = {.supervisor_fd = -1, .logs_fd = -1}};
    struct stack *stack = &launch.stack;
    choose_interrupts(&launch.startup.interrupts);

    /* What can be refused is refused before the directory is made. */
    if (stack_locate(options->dir, stack, err) < 0 || check_path_is_free(stack, err) < 0 ||
        provision_check_dir(stack, err) < 0 || check_host(&launch, err) < 0 ||
        pool_check_size(stack, options->pool_bytes, err) < 0 ||
        (!stack->has_config && !stack_has_remains(stack) && choose_ports(&launch, err) < 0) ||
        provision_make_dir(stack, err) < 0 || bring_up(&launch, false, err) < 0)
        return error_failure(err->code);

    AUTO_FREE char *option = dir_option(stack->dir);
    say("Spaceport is ready at http://127.0.0.1:%u. Try:", stack->config.api_port);
    if (*option)
        say("  eval \"$(spaceport env%s)\"", option);
    say("  spaceport run -- uname -a");
    return options->detach ? 0 : stay_in_foreground(&launch, err);
}

int stack_up(int argc, char **argv)
{
    static const struct verb verb = {
        "Runs the whole platform on this machine, listening on loopback. Needs root. Without\n"
        "--detach it stays in the foreground, and Ctrl-C takes it down. It is safe to repeat.\n"
        "It wakes the sandboxes that `down` suspended. SPACE_* variables pass to the services.",
        OPTION_DIR | OPTION_DETACH | OPTION_PORT | OPTION_DATA_PORT | OPTION_TLS_PORT |
            OPTION_POOL_SIZE | OPTION_MOVED | OPTION_REPLACE,
        run};
    return verb_main(&verb, argc, argv);
}
