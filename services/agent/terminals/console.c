#include "terminals/console.h"

#include "terminals/writer.h"

#include "base/mem.h"
#include "base/text.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct console *console_new(struct child *child, const Guest__Console *settings)
{
    struct console *console = xcalloc(1, sizeof(*console));
    console->references = 1;
    console->child = *child;
    child->input_fd = child->terminal_fd = -1;
    guest__console__init(&console->settings);
    if (settings) {
        console->settings.takes_input = console->child.input_fd >= 0;
        console->settings.columns = settings->columns;
        console->settings.rows = settings->rows;
    }
    TAILQ_INIT(&console->tallies);
    return console;
}

struct console *console_hold(struct console *console)
{
    console->references++;
    return console;
}

static void forget(struct console *console, struct tally *tally)
{
    TAILQ_REMOVE(&console->tallies, tally, link);
    console->tally_count--;
    free(tally->name);
    free(tally);
}

void console_release(struct console *console)
{
    if (!console || --console->references > 0)
        return;
    console_end(console);
    for (struct tally *tally = TAILQ_FIRST(&console->tallies), *next; tally; tally = next) {
        next = TAILQ_NEXT(tally, link);
        forget(console, tally);
    }
    free(console);
}

bool console_is_terminal(const struct console *console)
{
    return console->settings.columns > 0;
}

bool console_is_closed(const struct console *console)
{
    return console->child.input_fd < 0;
}

/* Exclusive writers are few and come back after long, so the others go first. */
static struct tally *oldest_idle(const struct console *console)
{
    struct tally *tally, *exclusive = NULL;
    size_t exclusive_count = 0;
    TAILQ_FOREACH(tally, &console->tallies, link) {
        if (!tally->writer && tally->is_exclusive && exclusive_count++ == 0)
            exclusive = tally;
    }
    if (exclusive_count > CONSOLE_TALLIES_MAX / 2)
        return exclusive;
    TAILQ_FOREACH(tally, &console->tallies, link) {
        if (!tally->writer && !tally->is_exclusive)
            return tally;
    }
    return exclusive;
}

struct tally *console_tally(struct console *console, const char *name)
{
    struct tally *tally;
    TAILQ_FOREACH(tally, &console->tallies, link) {
        if (text_equal(tally->name, name)) {
            TAILQ_REMOVE(&console->tallies, tally, link);
            TAILQ_INSERT_TAIL(&console->tallies, tally, link);
            return tally;
        }
    }
    if (console->tally_count == CONSOLE_TALLIES_MAX) {
        struct tally *oldest = oldest_idle(console);
        if (!oldest)
            return NULL;
        forget(console, oldest);
    }
    tally = xcalloc(1, sizeof(*tally));
    tally->name = xstrdup(name);
    TAILQ_INSERT_TAIL(&console->tallies, tally, link);
    console->tally_count++;
    return tally;
}

size_t console_write(struct console *console, const void *data, size_t length)
{
    if (console_is_closed(console) || length == 0)
        return 0;
    ssize_t written = write(console->child.input_fd, data, length);
    if (written < 0 && errno != EAGAIN && errno != EINTR)
        console_close(console);
    return (size_t)MAX(written, 0);
}

void console_close(struct console *console)
{
    close_fd(&console->child.input_fd);
    const struct tally *tally;
    TAILQ_FOREACH(tally, &console->tallies, link) {
        if (tally->writer)
            writer_note_closed(tally->writer);
    }
}

void console_end(struct console *console)
{
    console->child.pid = 0;
    close_fd(&console->child.terminal_fd);
    console_close(console);
}

void console_signal(const struct console *console, int signal)
{
    if (console->child.pid == 0)
        return;
    bool has_key = signal == SIGINT || signal == SIGQUIT || signal == SIGTSTP;
    if (!has_key || !console_is_terminal(console) ||
        ioctl(console->child.input_fd, TIOCSIG, signal) < 0)
        child_signal(&console->child, signal);
}

void console_resize(struct console *console, uint32_t columns, uint32_t rows)
{
    if (!console_is_terminal(console) || columns == 0 || rows == 0)
        return;
    console->settings.columns = MIN(columns, TERMINAL_SIDE_MAX);
    console->settings.rows = MIN(rows, TERMINAL_SIDE_MAX);
    struct winsize size = {.ws_col = (unsigned short)console->settings.columns,
                           .ws_row = (unsigned short)console->settings.rows};
    ioctl(console->child.input_fd, TIOCSWINSZ, &size);
}
