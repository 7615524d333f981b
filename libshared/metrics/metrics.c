#include "metrics/metrics.h"

#include "base/clock.h"
#include "base/text.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static const double bounds_s[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                  0.25,  0.5,    1,     2.5,  5,     15,   60};

struct metric_series {
    struct metric_series *next;
    double value; /* of a histogram: the sum */
    uint64_t count;
    uint64_t buckets[ARRAY_LEN(bounds_s)];
    char labels[]; /* as rendered: a="x",b="y" */
};

static struct metric *registry;

void metric_register(struct metric *metric)
{
    metric->next = registry;
    registry = metric;
}

static struct metric_series *find_series(struct metric *metric, struct metric_values values)
{
    AUTO_BUF struct buf labels = {0};
    for (size_t i = 0; i < METRIC_LABELS_MAX && metric->labels[i]; i++) {
        assert(values.values[i]);
        buf_printf(&labels, "%s%s=\"", i > 0 ? "," : "", metric->labels[i]);
        for (const char *next = values.values[i]; *next; next++)
            buf_append(&labels, strchr("\"\\\n", *next) ? "_" : next, 1);
        buf_puts(&labels, "\"");
    }

    struct metric_series **link = &metric->series;
    while (*link && !text_equal((*link)->labels, buf_text(&labels)))
        link = &(*link)->next;
    if (!*link) {
        *link = xcalloc(1, sizeof(**link) + labels.length + 1);
        memcpy((*link)->labels, buf_text(&labels), labels.length);
    }
    return *link;
}

void metric_add_to(struct metric *metric, double amount, struct metric_values labels)
{
    find_series(metric, labels)->value += amount;
}

void metric_set_to(struct metric *metric, double value, struct metric_values labels)
{
    find_series(metric, labels)->value = value;
}

void metric_time_to(struct metric *metric, int64_t start_us, struct metric_values labels)
{
    double took_s = (double)(clock_us() - start_us) / 1e6;
    struct metric_series *series = find_series(metric, labels);
    series->value += took_s;
    series->count++;
    for (size_t i = 0; i < ARRAY_LEN(bounds_s); i++)
        series->buckets[i] += took_s <= bounds_s[i];
}

static void render_sample(struct buf *out, const char *name, const char *suffix, const char *labels,
                          double value)
{
    buf_printf(out, "%s%s%s%s%s %.15g\n", name, suffix, labels[0] ? "{" : "", labels,
               labels[0] ? "}" : "", value);
}

static void render_histogram(struct buf *out, const char *name, const struct metric_series *series)
{
    const char *comma = series->labels[0] ? "," : "";
    for (size_t i = 0; i < ARRAY_LEN(bounds_s); i++)
        buf_printf(out, "%s_bucket{%s%sle=\"%g\"} %" PRIu64 "\n", name, series->labels, comma,
                   bounds_s[i], series->buckets[i]);
    buf_printf(out, "%s_bucket{%s%sle=\"+Inf\"} %" PRIu64 "\n", name, series->labels, comma,
               series->count);
    render_sample(out, name, "_sum", series->labels, series->value);
    render_sample(out, name, "_count", series->labels, (double)series->count);
}

void metrics_render(struct buf *out)
{
    for (struct metric *metric = registry; metric; metric = metric->next) {
        /* One without labels exists from the start, at zero. */
        if (!metric->labels[0])
            find_series(metric, (struct metric_values){0});
        buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                   metric->type);
        for (const struct metric_series *series = metric->series; series; series = series->next) {
            if (text_equal(metric->type, "histogram"))
                render_histogram(out, metric->name, series);
            else
                render_sample(out, metric->name, "", series->labels, series->value);
        }
    }
}
