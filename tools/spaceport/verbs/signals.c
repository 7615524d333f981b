#include "verbs/signals.h"

#include "base/clock.h"
#include "base/mem.h"
#include "verbs/tty.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

/* timeout(1) and sudo can deliver one request twice: to the process, and to its group. */
#define ECHO_MS 200

static int waiting[2] = {-1, -1};
static volatile sig_atomic_t last_signal;
static volatile sig_atomic_t end_requests;

static void on_signal(int number)
{
    static int64_t last_request_ms;
    if (number != SIGUSR1 && number != SIGUSR2) {
        if (end_requests > 0 && clock_ms() - last_request_ms < ECHO_MS)
            return;
        last_request_ms = clock_ms();
        if (++end_requests == 3) {
            tty_restore();
            _exit(128 + number);
        }
    }
    last_signal = number;
    int saved_errno = errno;
    unsigned char byte = (unsigned char)number;
    UNUSED ssize_t written = write(waiting[1], &byte, 1);
    errno = saved_errno;
}

int signals_catch(struct client *client, struct error *err)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    if (pipe2(waiting, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, errno, "make a pipe");

    struct sigaction action = {.sa_handler = on_signal};
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < ARRAY_LEN(caught); i++) {
        struct sigaction before;
        if (sigaction(caught[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(caught[i], &action, NULL);
    }
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    client_set_wake_fd(client, waiting[0]);
    return 0;
}

int signals_fd(void)
{
    return waiting[0];
}

int signals_next(void)
{
    unsigned char byte;
    return waiting[0] >= 0 && read(waiting[0], &byte, 1) == 1 ? byte : 0;
}

int signals_last(void)
{
    return last_signal;
}

bool signals_insist(void)
{
    return end_requests >= 2;
}
