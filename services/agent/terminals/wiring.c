#include "terminals/wiring.h"

#include "base/mem.h"
#include "guest/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* The user must own the pipe to open it again, as in `echo >/dev/stderr`. */
static int open_pipe(const struct account *account, struct wiring *wiring, int number)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return -1;
    wiring->theirs[number] = fds[number != STDIN_FILENO];
    wiring->ours[number] = fds[number == STDIN_FILENO];
    if (number == STDIN_FILENO) /* only for speed, so it may fail */
        fcntl(fds[0], F_SETPIPE_SZ, (int)INPUT_WINDOW_BYTES);
    if (fcntl(wiring->ours[number], F_SETFL, O_NONBLOCK) < 0)
        return -1;
    return fchown(fds[1], account->uid, account->groups[0]);
}

static int copy(int fd, int *ret)
{
    return *ret = fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static int open_terminal(const struct launch *launch, struct wiring *wiring)
{
    int master = wiring->ours[0] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0)
        return -1;
    int slave = wiring->theirs[0] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (slave < 0 || tcgetattr(slave, &modes) < 0)
        return -1;
    modes.c_iflag |= IUTF8;
    struct winsize size = {.ws_col = launch->columns, .ws_row = launch->rows};
    if (tcsetattr(slave, TCSANOW, &modes) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0 ||
        fchown(slave, launch->account.uid, (gid_t)-1) < 0 || copy(master, &wiring->ours[1]) < 0 ||
        copy(slave, &wiring->theirs[1]) < 0 || copy(slave, &wiring->theirs[2]) < 0)
        return -1;
    return 0;
}

int wiring_open(const struct launch *launch, struct wiring *wiring)
{
    *wiring = (struct wiring){{-1, -1, -1}, {-1, -1, -1}};
    if (launch->columns > 0)
        return open_terminal(launch, wiring);
    for (int number = launch->takes_input ? 0 : 1; number <= STDERR_FILENO; number++)
        if (open_pipe(&launch->account, wiring, number) < 0)
            return -1;
    return 0;
}

void wiring_close(struct wiring *wiring)
{
    for (int number = 0; number <= STDERR_FILENO; number++) {
        close_fd(&wiring->theirs[number]);
        close_fd(&wiring->ours[number]);
    }
}
