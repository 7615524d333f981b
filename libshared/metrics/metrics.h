/* Prometheus metrics. Define one at file scope; it registers itself. For the loop's thread only.
 *
 *     METRIC_COUNTER(creates, "space_creates_total", "Creates, by result.", "result");
 *     metric_add(&creates, 1, "ok");
 *
 * Each update names one value for each label, up to three. Values must come from small fixed
 * sets: never ids, or text from outside. */
#pragma once

#include "base/buf.h"

#define METRIC_LABELS_MAX 3

struct metric {
    const char *type, *name, *help;
    const char *labels[METRIC_LABELS_MAX];
    struct metric_series *series;
    struct metric *next;
};

struct metric_values {
    const char *values[METRIC_LABELS_MAX];
};

#define METRIC_DEFINE(variable, kind, metric_name, metric_help, ...)   \
    static struct metric variable;                                     \
    __attribute__((constructor)) static void register_##variable(void) \
    {                                                                  \
        metric_register(&(variable));                                  \
    }                                                                  \
    static struct metric variable = {                                  \
        .type = (kind), .name = (metric_name), .help = (metric_help), .labels = {__VA_ARGS__}}

#define METRIC_COUNTER(variable, ...) METRIC_DEFINE(variable, "counter", __VA_ARGS__)
#define METRIC_GAUGE(variable, ...) METRIC_DEFINE(variable, "gauge", __VA_ARGS__)
/* Of durations in seconds, with buckets from 1 ms to a minute. */
#define METRIC_HISTOGRAM(variable, ...) METRIC_DEFINE(variable, "histogram", __VA_ARGS__)

#define METRIC_VALUES(...) ((struct metric_values){{__VA_ARGS__}})
#define metric_add(metric, amount, ...) metric_add_to(metric, amount, METRIC_VALUES(__VA_ARGS__))
#define metric_set(metric, value, ...) metric_set_to(metric, value, METRIC_VALUES(__VA_ARGS__))
/* Records the time since a value of clock_us(). */
#define metric_since(metric, start_us, ...) \
    metric_time_to(metric, start_us, METRIC_VALUES(__VA_ARGS__))

void metric_register(struct metric *metric);
void metric_add_to(struct metric *metric, double amount, struct metric_values labels);
void metric_set_to(struct metric *metric, double value, struct metric_values labels);
void metric_time_to(struct metric *metric, int64_t start_us, struct metric_values labels);

/* Appends all metrics in the text exposition format. */
void metrics_render(struct buf *out);
