#include "fake_system.h"

#include "boot.h"
#include "cgroup.h"
#include "child.h"
#include "identity.h"
#include "trust.h"
#include "usage.h"
#include "volumes.h"

#include "base/mem.h"
#include "base/text.h"
#include "loop/loop.h"

#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct fake {
    LIST_ENTRY(fake) link;
    pid_t pid;
    int fds[2];
    bool ended;
    int status;
};

static LIST_HEAD(, fake) fakes;
static size_t start_count;
static struct waitq one_ended;

size_t fake_start_count(void)
{
    return start_count;
}

static struct fake *find(pid_t pid)
{
    struct fake *fake = LIST_FIRST(&fakes);
    while (fake && fake->pid != pid)
        fake = LIST_NEXT(fake, link);
    /* The real pid could be another process's by now. */
    assert(fake);
    return fake;
}

int fake_stdout(pid_t pid)
{
    return find(pid)->fds[0];
}

static void end(struct fake *fake, int status)
{
    fake->ended = true;
    fake->status = status;
    waitq_wake_all(&one_ended);
}

int child_start(const struct launch *launch, struct child *child, struct error *err)
{
    if (text_equal(launch->argv[0], "missing")) {
        coro_yield();
        return error_set(err, ERR_NOT_FOUND, "no such program");
    }

    struct fake *fake = xcalloc(1, sizeof(*fake));
    fake->pid = child->pid = (pid_t)++start_count + 1;
    LIST_INSERT_HEAD(&fakes, fake, link);
    for (int i = 0; i < 2; i++) {
        int fds[2];
        if (pipe2(fds, O_NONBLOCK | O_CLOEXEC) < 0)
            abort();
        child->output_fds[i] = fds[0];
        fake->fds[i] = fds[1];
    }
    if (!text_equal(launch->argv[0], "stay")) {
        for (size_t i = 1; launch->argv[i]; i++) {
            if (write(fake->fds[(i - 1) % 2], launch->argv[i], strlen(launch->argv[i])) < 0)
                break;
        }
        end(fake, 0);
    }
    /* As with a real one, it may be collected before its start returns. */
    coro_yield();
    return 0;
}

void child_signal(const struct child *child, int signal)
{
    end(find(child->pid), W_EXITCODE(0, signal));
}

static void forget(struct fake *fake)
{
    LIST_REMOVE(fake, link);
    close(fake->fds[0]);
    close(fake->fds[1]);
    free(fake);
}

void child_collect_all(void (*ended)(pid_t pid, int status))
{
    do {
        for (struct fake *fake = LIST_FIRST(&fakes), *next; fake; fake = next) {
            next = LIST_NEXT(fake, link);
            if (fake->ended) {
                ended(fake->pid, fake->status);
                forget(fake);
            }
        }
    } while (waitq_wait(&one_ended, NO_DEADLINE) == 0);
}

size_t fake_forget_children(void)
{
    size_t running = 0;
    for (struct fake *fake = LIST_FIRST(&fakes), *next; fake; fake = next) {
        next = LIST_NEXT(fake, link);
        running += !fake->ended;
        forget(fake);
    }
    return running;
}

void boot_make_workdir(UNUSED const char *path)
{
}

void boot_sync_root(void)
{
}

void boot_sync_all(void)
{
}

void volumes_activate(UNUSED const Guest__VolumeMounts *mounts)
{
}

int volumes_wait(UNUSED struct error *err)
{
    return 0;
}

int volumes_sync(UNUSED bool is_last, UNUSED struct error *err)
{
    return 0;
}

int usage_read(UNUSED Guest__Usage *usage, UNUSED struct error *err)
{
    return 0;
}

void usage_explain_exit(UNUSED uint64_t cgroup, UNUSED Guest__Exit *exit)
{
}

void cgroup_release(UNUSED uint64_t id)
{
}

void cgroup_tidy(void)
{
}

void cgroup_kill(UNUSED uint64_t id)
{
}

bool cgroup_saw_oom_kill(UNUSED uint64_t id)
{
    return false;
}

int cgroup_freeze(UNUSED struct error *err)
{
    return 0;
}

int cgroup_thaw(UNUSED struct error *err)
{
    return 0;
}

bool cgroup_is_frozen_solid(void)
{
    return false;
}

int cgroup_wait_thawed(UNUSED int64_t deadline, UNUSED struct error *err)
{
    return 0;
}

int identity_set_clock(UNUSED int64_t unix_ns, UNUSED struct error *err)
{
    return 0;
}

int identity_reseed(UNUSED const void *entropy, UNUSED size_t length, UNUSED struct error *err)
{
    return 0;
}

int identity_set_name(const char *hostname, UNUSED struct error *err)
{
    assert(*hostname && !strpbrk(hostname, " \t\n"));
    return 0;
}

void trust_update(UNUSED const char *authorities)
{
}

const struct trust_variable *trust_variables(void)
{
    static const struct trust_variable none[] = {{NULL, NULL}};
    return none;
}
