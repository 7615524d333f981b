/* `spaceport top`. A sample is an object of rows by sandbox id. A row is the sandbox's stats, if it
 * gave any, with its name, its state and the rates since the sample before. */
#include "verbs/verbs.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/units.h"
#include "json/json.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define INTERVAL_MS 2000
#define INTERVAL_MIN_MS 100
#define INTERVAL_MAX_MS 3600000
#define FIRST_INTERVAL_MS 500
/* A guest that takes this long to fail holds up all the others, so it is left alone for a while. */
#define SLOW_MS 2000
#define LEAVE_ALONE_MS 60000
#define SILENT "no answer"

/* For this program alone. */
#define READ_AT "read_at_ms"
#define RETRY_AT "retry_at_ms"

static const struct {
    const char *rate, *counter;
    double scale;
} rates[] = {
    {"cpu_percent", "cpu_usage_usec", 1e-4},
    {"network_tx_bytes_per_s", "network_tx_bytes", 1},
    {"network_rx_bytes_per_s", "network_rx_bytes", 1},
};

static void add_rates(json_t *row, const json_t *before)
{
    if (!json_object_get(before, READ_AT))
        return;
    double seconds = (double)MAX(reply_count(row, READ_AT) - reply_count(before, READ_AT), 1) / 1e3;
    for (size_t i = 0; i < ARRAY_LEN(rates); i++) {
        uint64_t now = reply_count(row, rates[i].counter);
        uint64_t then = reply_count(before, rates[i].counter);
        /* Counters start again with a new VM. */
        if (now >= then)
            json_object_set_new(row, rates[i].rate,
                                json_real((double)(now - then) * rates[i].scale / seconds));
    }
}

static int read_stats(struct client *client, json_t *row, const json_t *before, struct error *err)
{
    int64_t start_ms = clock_ms(), retry_at = (int64_t)reply_count(before, RETRY_AT);
    if (start_ms >= retry_at) {
        AUTO_JSON json_t *stats = NULL;
        int result = sandbox_get(client, reply_text(row, "sandbox_id"), "/stats", &stats, err);
        if (result == 0) {
            json_object_update_missing(row, stats);
            json_object_set_new(row, READ_AT, json_integer(clock_ms()));
            add_rates(row, before);
            return 0;
        }
        if (result == ERR_UNAUTHORIZED || result == ERR_FORBIDDEN)
            return result;
        retry_at = clock_ms() - start_ms > SLOW_MS ? deadline_in(LEAVE_ALONE_MS) : 0;
    }
    json_object_set_new(row, "state", json_string(SILENT));
    json_object_set_new(row, RETRY_AT, json_integer(retry_at));
    return 0;
}

/* `chosen` is an array of ids; an empty one stands for all that run. */
static int list_sandboxes(struct client *client, const json_t *chosen, json_t **ret,
                          struct error *err)
{
    if (json_array_size(chosen) == 0)
        return client_list(client, "/v1/sandboxes?state=running", ret, err);
    AUTO_JSON json_t *sandboxes = json_array();
    for (size_t i = 0; i < json_array_size(chosen); i++) {
        const char *id = json_string_value(json_array_get(chosen, i));
        json_t *sandbox = NULL;
        int result = sandbox_get(client, id, "", &sandbox, err);
        if (result == ERR_NOT_FOUND)
            sandbox = json_pack("{s:s, s:s}", "id", id, "state", "deleted");
        else if (result < 0)
            return result;
        json_array_append_new(sandboxes, sandbox);
    }
    *ret = take(&sandboxes);
    return 0;
}

/* Replaces *sample, which may be NULL. */
static int take_sample(struct client *client, const json_t *chosen, json_t **sample,
                       struct error *err)
{
    AUTO_JSON json_t *sandboxes = NULL;
    int result = list_sandboxes(client, chosen, &sandboxes, err);
    AUTO_JSON json_t *before = take(sample);
    *sample = json_object();
    for (size_t i = 0; result == 0 && i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        const char *id = reply_text(sandbox, "id"), *state = reply_text(sandbox, "state");
        json_t *row = json_pack("{s:s, s:s, s:s}", "sandbox_id", id, "name",
                                reply_text(sandbox, "name"), "state", state);
        json_object_set_new(*sample, id, row);
        if (text_equal(state, "running"))
            result = read_stats(client, row, json_object_get(before, id), err);
    }
    return result;
}

static int busier_first(const void *one, const void *other)
{
    const json_t *a = *(json_t *const *)one, *b = *(json_t *const *)other;
    static const char *const keys[] = {"cpu_percent", "memory_current"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        double more = json_number_value(json_object_get(b, keys[i])) -
                      json_number_value(json_object_get(a, keys[i]));
        if (more != 0)
            return more > 0 ? 1 : -1;
    }
    return 0;
}

/* An array of copies. */
static json_t *sorted_rows(json_t *sample)
{
    AUTO_FREE json_t **rows = xcalloc(json_object_size(sample) + 1, sizeof(json_t *));
    size_t count = 0;
    const char *id;
    json_t *row;
    json_object_foreach(sample, id, row) {
        rows[count] = json_copy(row);
        json_object_del(rows[count], READ_AT);
        json_object_del(rows[count++], RETRY_AT);
    }
    qsort(rows, count, sizeof(json_t *), busier_first);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(sorted, rows[i]);
    return sorted;
}

static void add_share(struct table *table, const json_t *row, const char *used, const char *limit)
{
    char used_text[16], limit_text[16], text[32];
    units_format_bytes(reply_count(row, used), used_text, sizeof(used_text));
    units_format_bytes(reply_count(row, limit), limit_text, sizeof(limit_text));
    text_format(text, sizeof(text), "%s/%s", used_text, limit_text);
    table_add(table, json_object_get(row, used) ? text : "");
}

static void add_number(struct table *table, const json_t *number, const char *unit)
{
    char text[32];
    text_format(text, sizeof(text), "%.0f%s", json_number_value(number), unit);
    table_add(table, number ? text : "");
}

static void add_byte_rate(struct table *table, const json_t *rate)
{
    if (rate)
        table_add_bytes(table, (uint64_t)MIN(json_number_value(rate), 1e18));
    else
        table_add(table, "");
}

static void print_rows(const json_t *rows, size_t max_count)
{
    struct table table = table_start((const char *[]){"ID", "NAME", "CPU", "MEMORY", "DISK", "PIDS",
                                                      "OUT/S", "IN/S", "STATE", NULL});
    for (size_t i = 0; i < MIN(json_array_size(rows), max_count); i++) {
        const json_t *row = json_array_get(rows, i);
        table_add(&table, resolve_short_id(reply_text(row, "sandbox_id")));
        table_add(&table, reply_text(row, "name"));
        add_number(&table, json_object_get(row, "cpu_percent"), "%");
        add_share(&table, row, "memory_current", "memory_max");
        add_share(&table, row, "disk_used_bytes", "disk_total_bytes");
        add_number(&table, json_object_get(row, "pids_current"), "");
        add_byte_rate(&table, json_object_get(row, "network_tx_bytes_per_s"));
        add_byte_rate(&table, json_object_get(row, "network_rx_bytes_per_s"));
        table_add(&table, reply_text(row, "state"));
    }
    table_finish(&table);
    if (json_array_size(rows) > max_count)
        printf("and %zu more\n", json_array_size(rows) - max_count);
}

static void show(json_t *sample, const struct args *args)
{
    AUTO_JSON json_t *rows = sorted_rows(sample);
    struct winsize window = {0};
    if (args_get(args, OPTION_JSON)) {
        print_json_line(rows);
    } else if (args_get(args, OPTION_TOP_ONCE)) {
        print_rows(rows, SIZE_MAX);
    } else if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 3) {
        /* No mode of the terminal changes, so any signal may end this program. */
        fputs("\033[H\033[J", stdout);
        print_rows(rows, window.ws_row - 3U);
    } else {
        print_rows(rows, SIZE_MAX);
        putchar('\n');
    }
}

static int read_interval(const struct args *args, int64_t *ret_ms, struct error *err)
{
    const char *text = args_get(args, OPTION_TOP_INTERVAL);
    if (!text)
        return 0;
    char duration[DURATION_SIZE];
    if (units_parse_duration(text, duration, err) < 0)
        return error_wrap(err, "--interval");
    double ms = strtod(duration, NULL) * 1000;
    if (ms < INTERVAL_MIN_MS || ms > INTERVAL_MAX_MS)
        return error_set(err, ERR_INVALID, "--interval must be from 100ms to 1h");
    *ret_ms = (int64_t)ms;
    return 0;
}

int verb_top(struct client *client, const struct args *args, struct error *err)
{
    int64_t interval_ms = INTERVAL_MS;
    if (read_interval(args, &interval_ms, err) < 0)
        return error_failure(err->code);
    AUTO_JSON json_t *chosen = json_array();
    for (size_t i = 0; i < args->operands.count; i++) {
        char id[ID_SIZE];
        if (resolve_sandbox(client, args->operands.items[i], id, err) < 0)
            return error_failure(err->code);
        json_array_append_new(chosen, json_string(id));
    }

    AUTO_JSON json_t *sample = NULL;
    int64_t pause_ms = args_get(args, OPTION_TOP_INTERVAL) ? interval_ms : FIRST_INTERVAL_MS;
    int result = take_sample(client, chosen, &sample, err);
    for (; result == 0; pause_ms = interval_ms) {
        result = client_pause(client, pause_ms, err) ?: take_sample(client, chosen, &sample, err);
        if (result < 0)
            break;
        show(sample, args);
        if (fflush(stdout) != 0 || args_get(args, OPTION_TOP_ONCE))
            break;
    }
    return result;
}
