#include "guest/failure.h"
#include "guest/frame.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FRAME_COUNT 200

static struct error err;

static void frames_come_out_whole_however_their_bytes_arrive(UNUSED void **state)
{
    static uint8_t bytes[3000];
    unsigned seed = 7;
    size_t lengths[FRAME_COUNT];
    AUTO_BUF struct buf wire = {0};
    for (size_t i = 0; i < FRAME_COUNT; i++) {
        lengths[i] = rand_r(&seed) % 4 ? rand_r(&seed) % sizeof(bytes) : 0;
        Guest__Output output = GUEST__OUTPUT__INIT;
        output.data = (ProtobufCBinaryData){lengths[i], bytes};
        assert_int_equal(frame_pack(&output, &wire, &err), 0);
    }

    size_t taken = 0, arrived = 0;
    for (size_t i = 0; i < FRAME_COUNT;) {
        AUTO_MESSAGE Guest__Output *output = NULL;
        ssize_t size = frame_parse(wire.data + taken, arrived - taken, &guest__output__descriptor,
                                   &output, &err);
        assert_true(size > 0 || (size == 0 && arrived < wire.length));
        size_t step_max = rand_r(&seed) % 2 ? 3 : 5000;
        if (output)
            assert_int_equal(output->data.len, lengths[i++]);
        else
            arrived += 1 + rand_r(&seed) % MIN(wire.length - arrived, step_max);
        taken += size;
    }
    assert_int_equal(taken, wire.length);
}

static void a_huge_length_is_refused_before_its_body(UNUSED void **state)
{
    void *message = NULL;
    const ProtobufCMessageDescriptor *type = &guest__reply__descriptor;
    assert_int_equal(frame_parse("\x00\x10\x00\x00", 4, type, &message, &err), 0);
    assert_int_equal(frame_parse("\x00\x10\x00\x01", 4, type, &message, &err), ERR_PROTOCOL);
}

static void an_agent_cannot_pose_as_the_platform(UNUSED void **state)
{
    Guest__Error error = GUEST__ERROR__INIT;
    error.code = "conflict";
    error.reason = "sandbox_not_running";
    assert_int_equal(guest_failure(&error, &err), ERR_CONFLICT);
    assert_string_equal(err.reason, "");
    error.code = "unauthorized";
    error.reason = "disk_full";
    assert_int_equal(guest_failure(&error, &err), ERR_PROTOCOL);
    assert_string_equal(err.reason, "disk_full");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_come_out_whole_however_their_bytes_arrive),
        cmocka_unit_test(a_huge_length_is_refused_before_its_body),
        cmocka_unit_test(an_agent_cannot_pose_as_the_platform),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
