/* Events, with a model of the broker behind rpc_call(). */
#include "events.h"

#include "base/log.h"
#include "base/text.h"
#include "broker.pb-c.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct broker {
    bool loses_replies;
    char last_id[UUID_SIZE];
    size_t calls, rows, allowed, denied, with_path, only_counted;
    char last_host[1024];
} broker;

int rpc_call(UNUSED struct rpc_channel *channel, UNUSED const char *method, const void *request,
             UNUSED void *ret, UNUSED int64_t deadline, struct error *err)
{
    const Broker__EventList *list = request;
    broker.calls++;
    for (size_t i = 0; i < list->n_events && !text_equal(list->batch_id, broker.last_id); i++) {
        const Broker__Event *event = list->events[i];
        broker.rows++;
        *(event->allowed ? &broker.allowed : &broker.denied) += event->count;
        broker.with_path += event->path[0] != '\0';
        broker.only_counted += text_equal(event->reason, "too_many_events") ? event->count : 0;
        text_copy(broker.last_host, sizeof(broker.last_host), event->host);
    }
    text_copy(broker.last_id, sizeof(broker.last_id), list->batch_id);
    return broker.loses_replies ? error_set(err, ERR_UNAVAILABLE, "away") : 0;
}

static void add(struct event_source *source, bool allowed, unsigned host, unsigned path)
{
    AUTO_FREE char *host_text = xasprintf("h%u.test", host);
    AUTO_FREE char *path_text = xasprintf("/%u", path);
    events_add(source, 80,
               &(struct flow_event){
                   .protocol = "http", .host = host_text, .path = path_text, .allowed = allowed});
}

static int equal_events_are_counted_and_text_is_made_safe(UNUSED void *arg)
{
    struct event_source one = {.sandbox_id = "1"}, other = {.sandbox_id = "2"};
    for (int i = 0; i < 1000; i++)
        add(i % 2 ? &one : &other, true, 0, 0);
    char host[900] = "\033[2J\377";
    memset(host + strlen(host), 'x', 800);
    events_add(&one, 0, &(struct flow_event){.protocol = "dns", .host = host});
    events_stop();
    assert_true(broker.rows == 3 && broker.allowed == 1000 && broker.denied == 1);
    assert_int_equal(strlen(broker.last_host), 512);
    assert_non_null(text_after(broker.last_host, "?[2J?x"));
    return 0;
}

static int a_flood_loses_detail_but_no_count_and_hides_no_denial(UNUSED void *arg)
{
    struct event_source flooder = {.sandbox_id = "1"}, other = {.sandbox_id = "2"};
    for (unsigned i = 0; i < 5000; i++)
        add(&flooder, true, i, i);
    add(&flooder, false, 0, 0);
    add(&other, true, 0, 0);
    events_stop();
    assert_true(broker.allowed == 5001 && broker.denied == 1);
    assert_int_equal(broker.with_path, 256 + 2);
    assert_int_equal(broker.only_counted, 5000 - 512);
    return 0;
}

static int a_call_that_may_have_failed_is_repeated_unchanged(UNUSED void *arg)
{
    struct event_source source = {.sandbox_id = "1"};
    broker.loses_replies = true;
    unsigned added = 0;
    for (; broker.calls < 2; coro_sleep(20))
        add(&source, false, added++, 0);
    broker.loses_replies = false;
    events_stop();
    assert_int_equal(broker.denied, added);
    return 0;
}

static int with_sender(void *scenario)
{
    broker = (struct broker){0};
    events_start(NULL);
    return ((int (*)(void *))scenario)(NULL);
}

static void run_scenario(void **state)
{
    assert_int_equal(loop_run(with_sender, *state), 0);
}

int main(void)
{
    log_init("test", "error", false);
#define ON_LOOP(test) ((struct CMUnitTest){#test, run_scenario, NULL, NULL, test})
    const struct CMUnitTest tests[] = {
        ON_LOOP(equal_events_are_counted_and_text_is_made_safe),
        ON_LOOP(a_flood_loses_detail_but_no_count_and_hides_no_denial),
        ON_LOOP(a_call_that_may_have_failed_is_repeated_unchanged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
