/* The protocol over a real socket, with fake children. tests/e2e/test_guest.py has real ones. */
#include "fake_system.h"
#include "rig.h"

#include "process.h"
#include "used_ids.h"

#include "base/text.h"
#include "guest/frame.h"
#include "guest/link.h"
#include "loop/io.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define PATIENCE_MS 20000

static uint64_t epoch;

/* Returns the connection. */
static int send_request(Guest__Request *request)
{
    struct error err;
    int fd = rig_connect();
    assert_int_equal(frame_write(fd, request, deadline_in(PATIENCE_MS), &err), 0);
    return fd;
}

#define SEND(CALL, field, message)                                                       \
    send_request(&(Guest__Request){PROTOBUF_C_MESSAGE_INIT(&guest__request__descriptor), \
                                   .version = GUEST_PROTOCOL_VERSION, .epoch = epoch,    \
                                   .call_case = GUEST__REQUEST__CALL_##CALL, .field = (message)})

/* NULL once the agent has closed the connection. */
static Guest__Reply *receive(int fd)
{
    Guest__Reply *reply = NULL;
    struct error err;
    if (frame_read(fd, &guest__reply__descriptor, &reply, deadline_in(PATIENCE_MS), &err) < 0)
        assert_int_equal(err.code, ERR_CLOSED);
    return reply;
}

/* Reads to the end and closes. Returns the code of the error, if there was one. */
static int outcome(int fd)
{
    int code = 0;
    for (Guest__Reply *reply; (reply = receive(fd)); message_free(reply)) {
        if (reply->result_case == GUEST__REPLY__RESULT_ERROR)
            code = error_from_name(reply->error->code);
    }
    close(fd);
    return code;
}

/* The argv ends with NULL. Without one, nothing is started. */
static int attach(int number, char **argv)
{
    char id[16];
    text_format(id, sizeof(id), "%05d", number);
    Guest__Command command = GUEST__COMMAND__INIT;
    command.user = "root";
    command.argv = argv;
    while (argv && argv[command.n_argv])
        command.n_argv++;
    Guest__Attach call = GUEST__ATTACH__INIT;
    call.process_id = id;
    call.command = argv ? &command : NULL;
    return SEND(ATTACH, attach, &call);
}

static char *quick[] = {"quick", "out", "err", NULL};
static char *stay[] = {"stay", NULL};

static pid_t receive_started(int fd)
{
    AUTO_MESSAGE Guest__Reply *reply = receive(fd);
    assert_int_equal(reply->result_case, GUEST__REPLY__RESULT_EVENT);
    assert_int_equal(reply->event->kind_case, GUEST__PROCESS_EVENT__KIND_STARTED);
    return (pid_t)reply->event->started->pid;
}

static int send_signal(int number, int signal)
{
    char id[16];
    text_format(id, sizeof(id), "%05d", number);
    Guest__Signal call = GUEST__SIGNAL__INIT;
    call.process_id = id;
    call.signal = signal;
    return outcome(SEND(SIGNAL, signal, &call));
}

static int ping(void)
{
    Guest__Ping call = GUEST__PING__INIT;
    return outcome(SEND(PING, ping, &call));
}

static void output_precedes_an_instant_exit(UNUSED void *arg)
{
    AUTO_CLOSE int fd = attach(1, quick);
    receive_started(fd);
    for (uint64_t seq = 1; seq <= 2; seq++) {
        AUTO_MESSAGE Guest__Reply *reply = receive(fd);
        assert_int_equal(reply->event->kind_case, GUEST__PROCESS_EVENT__KIND_OUTPUT);
        const Guest__Output *output = reply->event->output;
        assert_int_equal(output->seq, seq);
        assert_int_equal(output->data.len, 3);
        assert_memory_equal(output->data.data, output->is_stderr ? "err" : "out", 3);
    }
    AUTO_MESSAGE Guest__Reply *reply = receive(fd);
    assert_int_equal(reply->event->kind_case, GUEST__PROCESS_EVENT__KIND_EXITED);
    assert_null(receive(fd));
}

static void racing_starts_run_the_command_once(UNUSED void *arg)
{
    size_t before = fake_start_count();
    AUTO_CLOSE int first = attach(1, quick);
    AUTO_CLOSE int second = attach(1, quick);
    pid_t pid = receive_started(first);
    assert_int_equal(receive_started(second), pid);
    assert_int_equal(fake_start_count(), before + 1);
}

static void a_failed_start_leaves_its_id_unused(UNUSED void *arg)
{
    int first = attach(1, (char *[]){"missing", NULL}),
        second = attach(1, (char *[]){"missing", NULL});
    assert_int_equal(outcome(first), ERR_NOT_FOUND);
    assert_int_equal(outcome(second), ERR_NOT_FOUND);
    assert_int_equal(outcome(attach(1, NULL)), ERR_NOT_FOUND);
    assert_int_equal(outcome(attach(1, quick)), 0);
}

static void an_evicted_command_does_not_run_again(UNUSED void *arg)
{
    for (int i = 0; i < USED_IDS_MAX; i++)
        assert_int_equal(outcome(attach(i, quick)), 0);
    size_t before = fake_start_count();
    assert_int_equal(outcome(attach(0, quick)), ERR_NOT_FOUND);
    assert_int_equal(outcome(attach(USED_IDS_MAX - PROCESS_COUNT_MAX - 1, quick)), ERR_NOT_FOUND);
    assert_int_equal(outcome(attach(USED_IDS_MAX - PROCESS_COUNT_MAX, quick)), 0);
    assert_int_equal(fake_start_count(), before);
}

static void running_commands_are_limited(UNUSED void *arg)
{
    for (int i = 0; i < PROCESS_COUNT_MAX; i++) {
        AUTO_CLOSE int fd = attach(i, stay);
        receive_started(fd);
    }
    assert_int_equal(outcome(attach(1000, quick)), ERR_LIMIT);
    assert_int_equal(send_signal(7, SIGTERM), 0);
    assert_int_equal(outcome(attach(7, NULL)), 0);
    assert_int_equal(send_signal(7, SIGTERM), 0);
    assert_int_equal(outcome(attach(1000, quick)), 0);
}

static void a_list_is_cut_to_fit_a_frame(UNUSED void *arg)
{
    AUTO_FREE char *argument = xasprintf("%*s", (int)KIB(300), "");
    for (int i = 5; i > 0; i--) {
        AUTO_CLOSE int fd = attach(i, (char *[]){"stay", argument, NULL});
        receive_started(fd);
    }
    Guest__ListProcesses call = GUEST__LIST_PROCESSES__INIT;
    AUTO_CLOSE int first_fd = SEND(LIST_PROCESSES, list_processes, &call);
    AUTO_MESSAGE Guest__Reply *first = receive(first_fd);
    assert_int_equal(first->processes->n_processes, 3);
    assert_true(first->processes->more);

    call.after_id = first->processes->processes[2]->process_id;
    AUTO_CLOSE int second_fd = SEND(LIST_PROCESSES, list_processes, &call);
    AUTO_MESSAGE Guest__Reply *second = receive(second_fd);
    assert_int_equal(second->processes->n_processes, 2);
    assert_string_equal(second->processes->processes[0]->process_id, "00004");
    assert_false(second->processes->more);
}

/* Has a staying child write, and reads all of it from the connection. */
static void pass_output(pid_t pid, int fd, size_t total_bytes)
{
    static const char chunk[GUEST_OUTPUT_MAX_BYTES];
    for (size_t sent = 0, received = 0; sent < total_bytes;) {
        struct error err;
        assert_int_equal(
            io_write_all(fake_stdout(pid), chunk, sizeof(chunk), deadline_in(PATIENCE_MS), &err),
            0);
        for (sent += sizeof(chunk); received < sent;) {
            AUTO_MESSAGE Guest__Reply *reply = receive(fd);
            assert_int_equal(reply->event->kind_case, GUEST__PROCESS_EVENT__KIND_OUTPUT);
            received += reply->event->output->data.len;
        }
    }
}

static void a_stalled_reader_holds_nobody_up_and_gets_a_gap(UNUSED void *arg)
{
    AUTO_CLOSE int stalled = attach(1, stay);
    AUTO_CLOSE int fast = attach(1, stay);
    pass_output(receive_started(fast), fast, 2 * OUTPUT_LOG_MAX_BYTES);
    assert_int_equal(send_signal(1, SIGKILL), 0);

    receive_started(stalled);
    uint64_t next_seq = 1;
    int gaps = 0;
    for (Guest__Reply *reply; (reply = receive(stalled)); message_free(reply)) {
        if (reply->event->kind_case == GUEST__PROCESS_EVENT__KIND_GAP) {
            next_seq = reply->event->gap->next_seq;
            gaps++;
        } else if (reply->event->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT) {
            assert_int_equal(reply->event->output->seq, next_seq++);
        }
    }
    assert_int_equal(gaps, 1);
}

static void all_logs_together_keep_to_the_budget(UNUSED void *arg)
{
    for (int i = 0; i < 4; i++) {
        int fd = attach(i, stay);
        pass_output(receive_started(fd), fd, RIG_BUDGET_BYTES / 2);
        assert_int_equal(send_signal(i, SIGKILL), 0);
        assert_int_equal(outcome(fd), 0);
    }

    size_t total_bytes = 0;
    for (int i = 0; i < 4; i++) {
        AUTO_FREE char *id = xasprintf("%05d", i);
        struct process *process;
        struct error err;
        if (process_find(id, &process, &err) == 0)
            total_bytes += output_log_size(&process->log);
    }
    assert_in_range(total_bytes, RIG_BUDGET_BYTES / 2, RIG_BUDGET_BYTES);
}

static void an_idle_reader_that_hangs_up_is_noticed(UNUSED void *arg)
{
    int fd = attach(1, stay);
    receive_started(fd);
    struct process *process;
    struct error err;
    assert_int_equal(process_find("00001", &process, &err), 0);
    assert_true(output_log_has_readers(&process->log));

    close(fd);
    for (int64_t deadline = deadline_in(PATIENCE_MS); output_log_has_readers(&process->log);
         coro_sleep(10))
        assert_true(clock_ms() < deadline);
}

static void a_new_epoch_ends_older_calls_but_no_process(UNUSED void *arg)
{
    AUTO_CLOSE int old = attach(1, stay);
    pid_t pid = receive_started(old);
    epoch++;
    assert_int_equal(ping(), 0);
    assert_null(receive(old));
    AUTO_CLOSE int new = attach(1, NULL);
    assert_int_equal(receive_started(new), pid);
    epoch--;
    assert_int_equal(ping(), ERR_STALE);
}

static void nonsense_is_refused(UNUSED void *arg)
{
    Guest__Request request = GUEST__REQUEST__INIT;
    request.version = GUEST_PROTOCOL_VERSION;
    assert_int_equal(outcome(send_request(&request)), ERR_UNSUPPORTED);

    Guest__Ping call = GUEST__PING__INIT;
    request.call_case = GUEST__REQUEST__CALL_PING;
    request.ping = &call;
    request.version++;
    assert_int_equal(outcome(send_request(&request)), ERR_UNSUPPORTED);

    Guest__Activate activate = GUEST__ACTIVATE__INIT;
    activate.unix_time_ns = 1;
    activate.entropy = (ProtobufCBinaryData){1, (uint8_t *)"x"};
    assert_int_equal(outcome(SEND(ACTIVATE, activate, &activate)), 0);
    activate.hostname = "a\n127.0.0.1 example.test";
    assert_int_equal(outcome(SEND(ACTIVATE, activate, &activate)), ERR_INVALID);

    assert_int_equal(send_signal(1, 65), ERR_INVALID);
    assert_int_equal(send_signal(1, SIGTERM), ERR_NOT_FOUND);
    int fd = rig_connect();
    assert_int_equal(write(fd, "\xff\xff\xff\xff", 4), 4);
    assert_int_equal(outcome(fd), ERR_PROTOCOL);
}

struct scenario {
    void (*body)(void *arg);
};

static void run_scenario(void **state)
{
    epoch = 0;
    rig_run(((struct scenario *)*state)->body, NULL);
}

#define SCENARIO(body)                                                                \
    {                                                                                 \
        .name = #body, .test_func = run_scenario, .initial_state = &(struct scenario) \
        {                                                                             \
            body                                                                      \
        }                                                                             \
    }

static void close_table_next_round(UNUSED void *arg)
{
    coro_yield();
    process_table_close();
}

/* In one round the table closes, the collector ends, and then the timeout strikes. */
static int close_as_a_timeout_falls_due(UNUSED void *arg)
{
    process_table_open(RIG_BUDGET_BYTES);
    Guest__Command command = GUEST__COMMAND__INIT;
    command.user = "root";
    command.argv = stay;
    command.n_argv = 1;
    struct process *other, *timed;
    struct error err;
    assert_int_equal(process_start("other", &command, &other, &err), 0);
    command.timeout_ms = 50;
    assert_int_equal(process_start("timed", &command, &timed, &err), 0);

    struct coro *closer = coro_start(close_table_next_round, NULL);
    coro_yield();
    process_signal(other, SIGTERM);
    usleep(60000);
    coro_join(closer);
    return 0;
}

static void a_timeout_may_strike_as_the_table_closes(UNUSED void **state)
{
    loop_run(close_as_a_timeout_falls_due, NULL);
    assert_int_equal(fake_forget_children(), 0);
}

int main(void)
{
    /* A failure must not jump out of a coroutine and leave the loop to the next test. */
    setenv("CMOCKA_TEST_ABORT", "1", true);
    const struct CMUnitTest tests[] = {
        SCENARIO(output_precedes_an_instant_exit),
        SCENARIO(racing_starts_run_the_command_once),
        SCENARIO(a_failed_start_leaves_its_id_unused),
        SCENARIO(an_evicted_command_does_not_run_again),
        SCENARIO(running_commands_are_limited),
        SCENARIO(a_list_is_cut_to_fit_a_frame),
        SCENARIO(a_stalled_reader_holds_nobody_up_and_gets_a_gap),
        SCENARIO(all_logs_together_keep_to_the_budget),
        SCENARIO(an_idle_reader_that_hangs_up_is_noticed),
        SCENARIO(a_new_epoch_ends_older_calls_but_no_process),
        SCENARIO(nonsense_is_refused),
        cmocka_unit_test(a_timeout_may_strike_as_the_table_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
