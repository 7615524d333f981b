#include "verbs/progress.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define QUIET_MS 500
#define ERASE_LINE "\r\033[K"

struct progress {
    const char *doing, *what;
    bool on_terminal;
    int64_t start_ms;
    char shown[512];
};

/* A line that wrapped could not be erased. */
static void redraw(const char *line)
{
    struct winsize size = {0};
    int width = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
    AUTO_FREE char *cut = xstrndup(line, (size_t)width - 1);
    text_sanitize(cut);
    fprintf(stderr, ERASE_LINE "%s", cut);
}

static void show(const json_t *operation, void *arg)
{
    struct progress *progress = arg;
    int64_t elapsed_ms = clock_ms() - progress->start_ms;
    if (elapsed_ms < QUIET_MS)
        return;

    const char *step = reply_text(operation, "progress_message");
    if (!*step && text_equal(reply_text(operation, "state"), "queued"))
        step = "waiting for its turn";
    char timer[32] = "", line[sizeof(progress->shown)];
    if (progress->on_terminal)
        text_format(timer, sizeof(timer), " (%" PRId64 " s)", elapsed_ms / 1000);
    text_format(line, sizeof(line), "%s %s%s%s%s", progress->doing, progress->what, timer,
                *step ? ": " : "", step);
    if (text_equal(line, progress->shown))
        return;
    text_copy(progress->shown, sizeof(progress->shown), line);
    if (progress->on_terminal)
        redraw(line);
    else
        print_notice("%s", line);
}

int progress_await(struct client *client, const json_t *accepted, enum progress_mode mode,
                   const char *doing, const char *what, struct error *err)
{
    struct progress progress = {
        .doing = doing,
        .what = what,
        .on_terminal = isatty(STDERR_FILENO) && !text_equal(getenv("TERM") ?: "", "dumb"),
        .start_ms = clock_ms(),
    };
    bool wanted = progress.on_terminal || mode == PROGRESS_ALWAYS;
    int result = client_await(client, accepted, wanted ? show : NULL, &progress, err);
    if (progress.on_terminal && *progress.shown)
        fputs(ERASE_LINE, stderr);
    return result;
}
