#include "verbs/tty.h"

#include "verbs/print.h"
#include "verbs/screen.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define RESET_WAIT_MS 500

static struct termios saved_modes, raw_modes;
static volatile sig_atomic_t is_raw, is_watching;
static struct screen screen;
static int resizes[2] = {-1, -1};

bool tty_size(int *columns, int *rows)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        struct winsize size;
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0) {
            *columns = size.ws_col;
            *rows = size.ws_row;
            return true;
        }
    }
    return false;
}

void tty_restore(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved_modes);
    char reset[SCREEN_RESET_MAX_BYTES];
    size_t length = is_watching ? screen_reset(&screen, reset) : 0;
    is_raw = is_watching = false;
    if (length > 0 && poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, RESET_WAIT_MS) > 0) {
        UNUSED ssize_t written = write(STDOUT_FILENO, reset, length);
    }
}

static void on_resize(UNUSED int number)
{
    int saved_errno = errno;
    UNUSED ssize_t written = write(resizes[1], "", 1);
    errno = saved_errno;
}

/* Its handler has been reset by then. */
static void on_fatal(int number)
{
    tty_restore();
    raise(number);
}

static void on_stop(UNUSED int number)
{
    int saved_errno = errno;
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved_modes);
    raise(SIGSTOP);
    errno = saved_errno;
}

static void on_continue(int number)
{
    int saved_errno = errno;
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &raw_modes);
    on_resize(number);
    errno = saved_errno;
}

/* Leaves alone what is ignored, or caught by another. */
static void catch_signal(int number, void (*handler)(int), unsigned flags)
{
    struct sigaction before, action = {.sa_handler = handler, .sa_flags = (int)flags};
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler == SIG_DFL)
        sigaction(number, &action, NULL);
}

bool tty_begin(bool raw)
{
    if (pipe2(resizes, O_CLOEXEC | O_NONBLOCK) == 0)
        catch_signal(SIGWINCH, on_resize, SA_RESTART);
    catch_signal(SIGTSTP, on_stop, SA_RESTART);
    catch_signal(SIGCONT, on_continue, SA_RESTART);
    for (int number = 1; number <= SIGRTMAX; number++)
        if (number != SIGCHLD && number != SIGURG && number != SIGWINCH && number != SIGTTIN &&
            number != SIGTTOU)
            catch_signal(number, on_fatal, SA_RESETHAND);
    is_watching = isatty(STDOUT_FILENO);

    if (!raw || tcgetattr(STDIN_FILENO, &saved_modes) < 0)
        return false;
    raw_modes = saved_modes;
    cfmakeraw(&raw_modes);
    is_raw = true;
    return tcsetattr(STDIN_FILENO, TCSADRAIN, &raw_modes) == 0;
}

void tty_watch(const char *output, size_t length)
{
    if (is_watching)
        screen_watch(&screen, output, length);
}

int tty_resize_fd(void)
{
    return resizes[0];
}

bool tty_take_resize(void)
{
    char bytes[64];
    return read(resizes[0], bytes, sizeof(bytes)) > 0;
}

void tty_notice(const char *text)
{
    fputs(is_raw ? "\r\n" : "", stderr);
    print_notice("%s", text);
    fputs(is_raw ? "\r" : "", stderr);
}
