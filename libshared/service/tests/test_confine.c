#include "base/mem.h"
#include "service/confine.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static struct error err;

static void nobody_may_be_root(UNUSED void **state)
{
    struct identity identity;
    const char *bad[] = {"root", "0:5", "5:0", "5:6,0", "5:", ":5", "5:6,", "no-such-account"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(identity_parse(bad[i], &identity, &err), ERR_INVALID);
    assert_int_equal(identity_parse("5:6,7", &identity, &err), 0);
    assert_true(identity.uid == 5 && identity.group_count == 2 && identity.groups[1] == 7);
}

static bool refused(long result)
{
    return result < 0 && errno == ENOSYS;
}

static void *try_forbidden_calls(void *all_refused)
{
    *(bool *)all_refused = refused(execl("/bin/false", "false", (char *)NULL)) &&
                           refused(unshare(CLONE_NEWUSER)) && refused(kill(getpid(), 0)) &&
                           refused(socket(AF_NETLINK, SOCK_RAW, 0));
    return NULL;
}

static void a_confined_service_has_threads_but_no_programs(UNUSED void **state)
{
    pid_t child = fork();
    if (child == 0) {
        bool all_refused = false;
        pthread_t thread;
        if (seccomp_confine(&err) == 0 && socket(AF_UNIX, SOCK_STREAM, 0) >= 0 &&
            pthread_create(&thread, NULL, try_forbidden_calls, &all_refused) == 0)
            pthread_join(thread, NULL);
        _exit(all_refused ? 42 : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), 42);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nobody_may_be_root),
        cmocka_unit_test(a_confined_service_has_threads_but_no_programs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
