/* The input of a process, against a model of the agent and a connection that drops. */
#include "core/input.h"
#include "random.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define SEEDS 60
#define STEPS 400

struct model {
    uint64_t seed;
    struct input input;
    struct buf written, signalled; /* by the client */
    struct buf waiting;            /* in the agent, and lost with the connection */
    struct buf taken, raised;      /* by the process */
    bool ends, is_closed;
};

static Guest__TerminalReply receipt_of(const struct model *model)
{
    Guest__TerminalReply receipt = GUEST__TERMINAL_REPLY__INIT;
    receipt.input_bytes = model->taken.length;
    receipt.signals = model->raised.length;
    receipt.input_closed = model->is_closed;
    return receipt;
}

static void client_writes(struct model *model)
{
    size_t length = random_below(&model->seed, 2) ? 3 : random_below(&model->seed, KIB(150)) + 1;
    char *bytes = buf_reserve(&model->written, length);
    for (size_t i = 0; i < length; i++)
        bytes[i] = (char)((model->written.length + i) % 251);
    buf_commit(&model->written, length);
    assert_int_equal(input_add(&model->input, bytes, length), model->written.length);
}

static void client_signals(struct model *model)
{
    char number = (char)(random_below(&model->seed, SIGNAL_NUMBER_MAX) + 1);
    buf_append(&model->signalled, &number, 1);
    assert_int_equal(input_signal(&model->input, number), model->signalled.length);
}

static bool agent_receives(struct model *model)
{
    Guest__Input message;
    if (!input_next(&model->input, &message))
        return false;
    if (message.data.len > 0)
        buf_append(&model->waiting, message.data.data, message.data.len);
    assert_true(model->waiting.length <= INPUT_WINDOW_BYTES);
    if (message.signal)
        buf_append(&model->raised, &(char){(char)message.signal}, 1);
    model->ends |= message.ends;
    return true;
}

static void process_reads(struct model *model, size_t max_bytes)
{
    size_t length = MIN(max_bytes, model->waiting.length);
    if (length > 0) {
        buf_append(&model->taken, model->waiting.data, length);
        buf_consume(&model->waiting, length);
    }
    model->is_closed |= model->ends && model->waiting.length == 0;
}

static void step(struct model *model)
{
    Guest__TerminalReply receipt = receipt_of(model);
    uint64_t choice = random_below(&model->seed, 12);
    if (choice < 2 && input_has_room(&model->input)) {
        client_writes(model);
    } else if (choice < 3 && input_has_room(&model->input)) {
        client_signals(model);
    } else if (choice < 7) {
        agent_receives(model);
    } else if (choice < 9) {
        process_reads(model, random_below(&model->seed, KIB(100)));
    } else if (choice < 11) {
        assert_true(input_confirm(&model->input, &receipt));
    } else {
        buf_clear(&model->waiting);
        model->ends = false;
        input_resume(&model->input, &receipt, false);
    }
}

static void assert_same(struct buf *one, struct buf *other)
{
    assert_int_equal(one->length, other->length);
    assert_true(memcmp(buf_text(one), buf_text(other), one->length) == 0);
    buf_free(one);
    buf_free(other);
}

static void all_arrives_once_however_connections_drop(UNUSED void **state)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct model model = {.seed = seed * 0x9e3779b97f4a7c15};
        for (int i = 0; i < STEPS; i++)
            step(&model);
        input_end(&model.input);
        for (int i = 0; i < STEPS && !input_is_settled(&model.input); i++) {
            agent_receives(&model);
            process_reads(&model, SIZE_MAX);
            Guest__TerminalReply receipt = receipt_of(&model);
            assert_true(input_confirm(&model.input, &receipt));
        }
        assert_true(model.is_closed && input_is_settled(&model.input));
        assert_int_equal(model.input.bytes_confirmed, model.written.length);
        assert_same(&model.taken, &model.written);
        assert_same(&model.raised, &model.signalled);
        buf_free(&model.waiting);
        input_free(&model.input);
    }
}

static void a_signal_keeps_its_place_unless_the_window_is_full(UNUSED void **state)
{
    struct model model = {0};
    AUTO_FREE char *plenty = xcalloc(2, INPUT_WINDOW_BYTES);
    input_add(&model.input, "ab", 2);
    input_signal(&model.input, 2);
    input_add(&model.input, plenty, 2 * INPUT_WINDOW_BYTES);
    input_signal(&model.input, 9);
    agent_receives(&model);
    assert_true(model.waiting.length == 2 && model.raised.length == 1);
    while (agent_receives(&model))
        continue;
    assert_int_equal(model.waiting.length, INPUT_WINDOW_BYTES);
    assert_string_equal(buf_text(&model.raised), "\2\11");
    buf_free(&model.waiting);
    buf_free(&model.raised);
    input_free(&model.input);
}

static void false_receipts_are_refused_and_a_rollback_confirms_nothing(UNUSED void **state)
{
    struct input input = {0};
    Guest__TerminalReply receipt = GUEST__TERMINAL_REPLY__INIT;
    Guest__Input message;
    input_add(&input, "abcd", 4);
    receipt.input_bytes = 1;
    assert_false(input_confirm(&input, &receipt));
    assert_true(input_next(&input, &message) && input_confirm(&input, &receipt));
    receipt.input_bytes = 0;
    assert_false(input_confirm(&input, &receipt));

    receipt.input_bytes = 3;
    input_resume(&input, &receipt, true);
    assert_true(input_next(&input, &message));
    assert_int_equal(message.data.len, 3);
    assert_memory_equal(message.data.data, "bcd", 3);
    input_free(&input);
}

static void an_input_holds_8_mib_and_512_kib_once_all_hold_256_mib(UNUSED void **state)
{
    struct input inputs[64] = {0};
    AUTO_FREE char *piece = xcalloc(1, KIB(512));
    for (size_t i = 0; i < ARRAY_LEN(inputs); i++)
        while (input_has_room(&inputs[i]))
            input_add(&inputs[i], piece, KIB(512));
    /* Each takes one piece more than its limit. The budget runs out with the 31st. */
    for (size_t i = 0; i < ARRAY_LEN(inputs); i++)
        assert_int_equal(input_unconfirmed_bytes(&inputs[i]),
                         (i < 30 ? MIB(8) : KIB(512)) + KIB(512));
    for (size_t i = 1; i < 30; i++)
        input_free(&inputs[i]);
    assert_true(input_has_room(&inputs[30]));
    input_free(&inputs[0]);
    for (size_t i = 30; i < ARRAY_LEN(inputs); i++)
        input_free(&inputs[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_arrives_once_however_connections_drop),
        cmocka_unit_test(a_signal_keeps_its_place_unless_the_window_is_full),
        cmocka_unit_test(false_receipts_are_refused_and_a_rollback_confirms_nothing),
        cmocka_unit_test(an_input_holds_8_mib_and_512_kib_once_all_hold_256_mib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
