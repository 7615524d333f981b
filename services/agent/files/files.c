/* Any call on a file can block for good: the workload may have put a FUSE server in the path. So
 * each runs on a thread of its own, which has the user's identity and ends with it. A thread, not a
 * process, because it must start while the workload has used up its memory or pids, and outlive
 * `kill -9 -1`.
 *
 * A job shares nothing with the loop while its thread runs. If the coroutine is canceled first, it
 * shuts the connection down and leaves the job to free itself. */
#include "files/files.h"

#include "calls.h"

#include "defaults.h"
#include "files/job.h"
#include "files/ledger.h"
#include "guest/frame.h"
#include "loop/io.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREADS_MAX 64
#define THREAD_STACK_BYTES KIB(512)
#define WIDE_CALLS_MAX 4
#define WIDE_BUFFER_BYTES MIB(1) /* the kernel doubles it */
#define TURN_TIMEOUT_MS 20000
#define REPLY_TIMEOUT_MS 30000

struct run {
    struct loop_post post; /* first, so that a post is its run */
    struct job job;
    struct ledger_entry *record; /* or NULL */
    int result;
    struct error err;
    bool has_ended, is_abandoned;
};

struct outcome {
    struct tally tally;
    char *home; /* or NULL */
};

static struct {
    bool is_enabled;
    char *root; /* or NULL */
    size_t thread_count;
    struct waitq thread_ended;
    struct ledger ledger;
} files;

void files_enable(void)
{
    files.is_enabled = true;
}

void files_confine(const char *root)
{
    files.root = xstrdup(root);
}

static int enter_root(struct job *job, struct error *err)
{
    const char *root = files.root ?: job->call->root;
    if (!*root)
        return 0;
    struct statx status;
    if (unshare(CLONE_FS) < 0 || chroot(root) < 0 || chdir("/") < 0 ||
        statx(AT_FDCWD, "/", 0, STATX_TYPE, &status) < 0)
        return error_set(err, ERR_PRECONDITION, "cannot enter %.256s: %s", root, strerror(errno));
    if (!files.root && !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return error_set(err, ERR_PRECONDITION, "nothing is mounted at %.256s", root);
    free(job->account.home);
    job->account.home = xstrdup("/");
    job->is_confined = true;
    return 0;
}

/* Not the right to the blocks that are reserved for root. */
static int regain_file_rights(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    sets[0].effective |= CAP_TO_MASK(CAP_CHOWN) | CAP_TO_MASK(CAP_DAC_OVERRIDE) |
                         CAP_TO_MASK(CAP_DAC_READ_SEARCH) | CAP_TO_MASK(CAP_FOWNER);
    return (int)syscall(SYS_capset, &header, sets);
}

/* libc's wrappers would change every thread. The real uid stays root's, so that the user can send
 * the agent no signal. */
static int become(const struct job *job, struct error *err)
{
    const struct account *account = &job->account;
    if (syscall(SYS_setgroups, account->group_count, account->groups) < 0 ||
        syscall(SYS_setresgid, -1, account->groups[0], -1) < 0 ||
        syscall(SYS_setresuid, -1, account->uid, -1) < 0 ||
        (job->call->is_privileged && regain_file_rights() < 0))
        return error_errno(err, errno, "become \"%s\"", account->name);
    return 0;
}

static void *work(void *arg)
{
    struct run *run = arg;
    struct job *job = &run->job;
    struct error *err = &run->err;
    if (job->call->is_detailed)
        roster_read(job->roster = xmalloc(sizeof(*job->roster)));
    run->result = account_find(defaults_user(job->call->user), &job->account, err)
                      ?: enter_root(job, err) ?: become(job, err) ?: job_run(job, err);
    loop_post(&run->post);
    return NULL;
}

static void run_free(struct run *run)
{
    job_free(&run->job);
    free(run);
}

static void on_ended(struct loop_post *post)
{
    struct run *run = (struct run *)post;
    if (run->record)
        ledger_end(run->record, run->result == 0, run->job.tally, clock_ms());
    run->has_ended = true;
    if (run->is_abandoned)
        run_free(run);
    files.thread_count--;
    waitq_wake_all(&files.thread_ended);
}

static int start_thread(struct run *run)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int errnum = pthread_create(&thread, &attributes, work, run);
    pthread_attr_destroy(&attributes);
    return errnum;
}

static int run_on_thread(int fd, const Guest__FileCall *call, struct ledger_entry *record,
                         struct outcome *outcome, struct error *err)
{
    struct run *run = xmalloc(sizeof(*run));
    *run = (struct run){
        .post.run = on_ended,
        .job = {.call = message_copy(call),
                .wire.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
                .tally = outcome->tally},
        .record = record,
    };
    /* A download wakes the guest less often with more in flight. That much of the page cache stays
     * pinned while its client stands still, so only a few calls get it. */
    if (files.thread_count < WIDE_CALLS_MAX)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){WIDE_BUFFER_BYTES}, sizeof(int));
    files.thread_count++;
    int errnum = run->job.wire.fd < 0 ? errno : start_thread(run);
    if (errnum != 0) {
        run->result = error_set(&run->err, ERR_LIMIT, "the sandbox cannot start a file call: %s",
                                strerror(errnum));
        on_ended(&run->post);
    }
    while (!run->has_ended) {
        if (waitq_wait(&files.thread_ended, NO_DEADLINE) < 0 && !run->has_ended) {
            shutdown(fd, SHUT_RDWR);
            run->is_abandoned = true;
            return wait_error(err, ERR_CANCELED, "a file call");
        }
    }

    int result = run->result;
    *err = run->err;
    outcome->tally = run->job.tally;
    outcome->home = take(&run->job.account.home);
    /* The host would take an error for more of the file. */
    if (run->job.wire.is_torn)
        shutdown(fd, SHUT_RDWR);
    run_free(run);
    return result;
}

static int wait_for_turn(const char *key, struct error *err)
{
    int64_t deadline = deadline_in(TURN_TIMEOUT_MS);
    while (files.thread_count == THREADS_MAX || ledger_is_running(&files.ledger, key)) {
        int result = waitq_wait(&files.thread_ended, deadline);
        if (result == ERR_CANCELED)
            return wait_error(err, result, "a file call");
        if (result < 0 && files.thread_count == THREADS_MAX)
            return error_set(err, ERR_LIMIT, "%d file calls are under way in the sandbox",
                             THREADS_MAX);
        if (result < 0)
            return error_set(err, ERR_LIMIT, "a request with this key is still under way");
    }
    return 0;
}

static int carry_out(int fd, const Guest__FileCall *call, struct outcome *outcome,
                     struct error *err)
{
    if (wait_for_turn(call->key, err) < 0)
        return err->code;
    struct ledger_entry *record = NULL;
    if (*call->key) {
        bool replays = call->verb_case == GUEST__FILE_CALL__VERB_WRITE ||
                       call->verb_case == GUEST__FILE_CALL__VERB_RENAME;
        int result = ledger_begin(&files.ledger, call->key, call->request, replays, clock_ms(),
                                  &record, &outcome->tally, err);
        if (result < 0 || !record)
            return result;
    }
    return run_on_thread(fd, call, record, outcome, err);
}

/* Closing with input unread would reset the connection, and the answer could be lost. */
static void discard_input(int fd)
{
    AUTO_FREE char *bytes = xmalloc(KIB(32));
    struct error ignored;
    int64_t deadline = deadline_in(REPLY_TIMEOUT_MS);
    while (io_read(fd, bytes, KIB(32), deadline, &ignored) > 0)
        continue;
}

int files_answer(int fd, const Guest__FileCall *call, struct error *err)
{
    if (!files.is_enabled)
        return error_set(err, ERR_UNSUPPORTED, "the agent serves no files here");

    struct outcome outcome = {0};
    int result = carry_out(fd, call, &outcome, err);
    AUTO_FREE char *home = outcome.home;
    if (result == ERR_CANCELED)
        return result;
    if (result < 0) {
        call_refuse(fd, err);
    } else {
        Guest__FileDone done = GUEST__FILE_DONE__INIT;
        done.entries = outcome.tally.entries;
        done.bytes = outcome.tally.bytes;
        done.home = call->is_detailed && home ? home : "";
        Guest__FileReply file = GUEST__FILE_REPLY__INIT;
        file.kind_case = GUEST__FILE_REPLY__KIND_DONE;
        file.done = &done;
        Guest__Reply reply = GUEST__REPLY__INIT;
        reply.result_case = GUEST__REPLY__RESULT_FILE;
        reply.file = &file;
        frame_write(fd, &reply, deadline_in(REPLY_TIMEOUT_MS), err);
    }
    if (call->verb_case == GUEST__FILE_CALL__VERB_WRITE ||
        call->verb_case == GUEST__FILE_CALL__VERB_UNPACK)
        discard_input(fd);
    return 0;
}
