#include "base/mem.h"
#include "process.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define GRACE_MS 10000

/* Stops itself. Once it runs again, it looks for SIGTSTP, which a later SIGCONT would discard. */
static _Noreturn void await_request(void)
{
    sigset_t request;
    sigemptyset(&request);
    sigaddset(&request, SIGTSTP);
    sigprocmask(SIG_BLOCK, &request, NULL);
    (void)raise(SIGSTOP);
    _exit(sigwaitinfo(&request, NULL) != SIGTSTP);
}

static void a_stopped_process_is_continued_before_it_is_asked_to_end(UNUSED void **state)
{
    pid_t child = fork();
    if (child == 0)
        await_request();
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, child, 0);

    bool ended = process_stop(pidfd, SIGTSTP, GRACE_MS);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(ended);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stopped_process_is_continued_before_it_is_asked_to_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
