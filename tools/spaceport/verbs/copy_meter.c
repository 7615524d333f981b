#include "verbs/copy_meter.h"

#include "base/clock.h"
#include "base/text.h"
#include "verbs/print.h"
#include "verbs/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define REDRAW_MS 200

struct meter meter_start(bool wanted)
{
    return (struct meter){
        .is_shown = wanted && isatty(STDERR_FILENO) && !text_equal(getenv("TERM") ?: "", "dumb"),
        .start_ms = clock_ms(),
    };
}

static void erase(struct meter *meter)
{
    if (meter->is_drawn)
        fputs("\r\033[K", stderr);
    meter->is_drawn = false;
}

static void draw(struct meter *meter, const char *verb, const char *end)
{
    char done[16], total[16], rate[16], share[48] = "", files[48] = "";
    double seconds = (double)MAX(clock_ms() - meter->start_ms, 1) / 1000;
    units_format_bytes(meter->done_bytes, done, sizeof(done));
    units_format_bytes(meter->total_bytes, total, sizeof(total));
    units_format_bytes((uint64_t)((double)meter->done_bytes / seconds), rate, sizeof(rate));
    if (meter->total_bytes > meter->done_bytes)
        text_format(share, sizeof(share), " of %s (%d%%)", total,
                    (int)(100.0 * (double)meter->done_bytes / (double)meter->total_bytes));
    if (meter->files > 1)
        text_format(files, sizeof(files), " in %" PRIu64 " files", meter->files);
    fprintf(stderr, "\r\033[K%s %s%s%s, %s/s%s", verb, done, share, files, rate, end);
}

void meter_add(struct meter *meter, uint64_t bytes)
{
    meter->done_bytes += bytes;
    if (!meter->is_shown || clock_ms() < meter->next_ms)
        return;
    meter->next_ms = deadline_in(REDRAW_MS);
    meter->is_drawn = true;
    draw(meter, "copying", "");
}

void meter_skip(struct meter *meter, const char *path)
{
    erase(meter);
    print_notice("left out %s: it is no file, directory or link", path);
}

void meter_finish(struct meter *meter, bool succeeded)
{
    erase(meter);
    meter->total_bytes = 0;
    if (meter->is_shown && succeeded)
        draw(meter, "copied", "\n");
}
