#include "agent_reply.h"
#include "base/text.h"
#include "guest/frame.h"
#include "guest/link.h"
#include "record_file.h"
#include "restorable.h"
#include "tests/peer.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static struct error err;

/* As each format writes it. Every later release must read these. */
static const char record_1[] =
    "{\"version\":1,\"generation\":3,\"vm\":{\"id\":\"01a2ac58-ebd4-777d-9533-2bfb1ce6f821\","
    "\"runtime\":\"firecracker\",\"vmm_version\":\"Firecracker v1.16.1\",\"boot_digest\":\"ab\","
    "\"slot\":7,\"epoch\":2,\"template_digest\":"
    "\"0134aefa576eb5d3fac58b397b55ba004e61dd9db0469e0eaa7f263c26c69662\",\"vcpus\":2,"
    "\"memory_mib\":512,\"disk_mib\":8192,\"tracks_dirty_pages\":true,"
    "\"capture_unfinished\":false,\"failure\":\"\"}}";

static const char record_2[] =
    "{\"version\":2,\"generation\":3,\"deleted\":false,"
    "\"vm\":{\"id\":\"01a2ac58-ebd4-777d-9533-2bfb1ce6f821\","
    "\"runtime\":\"firecracker\",\"vmm_version\":\"Firecracker v1.16.1\",\"boot_digest\":\"ab\","
    "\"slot\":7,\"epoch\":2,\"template_digest\":"
    "\"0134aefa576eb5d3fac58b397b55ba004e61dd9db0469e0eaa7f263c26c69662\",\"vcpus\":2,"
    "\"memory_mib\":512,\"disk_mib\":8192,\"tracks_dirty_pages\":true,"
    "\"capture_unfinished\":true,\"failure\":\"\",\"paused\":true,\"unsettled\":true,"
    "\"unbound\":false,\"unfinished_snapshot\":\"next\",\"origin\":\"last\"}}";

static const char record_3[] =
    "{\"version\":3,\"generation\":3,\"deleted\":false,"
    "\"vm\":{\"id\":\"01a2ac58-ebd4-777d-9533-2bfb1ce6f821\","
    "\"runtime\":\"firecracker\",\"vmm_version\":\"Firecracker v1.16.1\",\"boot_digest\":\"ab\","
    "\"slot\":7,\"epoch\":2,\"template_digest\":"
    "\"0134aefa576eb5d3fac58b397b55ba004e61dd9db0469e0eaa7f263c26c69662\",\"vcpus\":2,"
    "\"memory_mib\":512,\"disk_mib\":8192,\"tracks_dirty_pages\":true,"
    "\"capture_unfinished\":true,\"failure\":\"\",\"paused\":true,\"unsettled\":true,"
    "\"unbound\":false,\"unfinished_snapshot\":\"next\",\"origin\":\"last\","
    "\"machine_revision\":2,\"ungrown_mib\":[0,64,0,0]}}";

static int parse(const char *text, struct record *record)
{
    return record_parse(text, strlen(text), record, &err);
}

static void records_of_format_1_are_read(UNUSED void **state)
{
    struct record record;
    assert_int_equal(parse(record_1, &record), 0);
    assert_true(record.has_vm && record.vm.slot == 7 && record.vm.shape.vcpus == 2);
    assert_true(!record.state.deleted && !record.state.paused && record.state.unbound);
    assert_int_equal(parse("{\"version\":1,\"generation\":4}", &record), 0);
    assert_true(record.state.deleted && record.state.generation == 4);
}

static void records_keep_their_format(UNUSED void **state)
{
    struct record record;
    assert_int_equal(parse(record_2, &record), 0);
    assert_true(record.state.paused && record.state.unsettled && !record.state.unbound);
    assert_string_equal(record.state.unfinished_snapshot, "next");
    assert_int_equal(record.vm.machine_revision, 1);
    assert_int_equal(parse(record_3, &record), 0);
    AUTO_FREE char *text = record_format(&record);
    assert_string_equal(text, record_3);

    assert_int_equal(parse("{\"version\":2,\"generation\":4,\"deleted\":false}", &record), 0);
    assert_true(!record.state.deleted && !record.has_vm);
    assert_int_equal(parse("{\"version\":2,\"generation\":4}", &record), ERR_INVALID);
    assert_int_equal(parse("{\"version\":4}", &record), ERR_UNSUPPORTED);
    assert_int_equal(parse("{\"version\":1,\"generation\":4,\"vm\":{}}", &record), ERR_INVALID);
}

static int cut_the_power(void *arg)
{
    static const char id[] = "01a2ac58-ebd4-777d-9533-2bfb1ce6f821";
    AUTO_FREE char *path = xasprintf("%s/" RECORDS_DIR "/%s", (char *)arg, id);
    AUTO_CLOSE int state_fd = open(arg, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct record record;
    assert_int_equal(parse(record_2, &record), 0);
    /* The first write has been synced, by the close, and the second has lost its data. */
    for (int round = 0; round < 2; round++) {
        AUTO(fs_names_free) struct fs_names ids = {0};
        assert_int_equal(record_files_open(state_fd, &ids, &err), 0);
        record.state.generation = round + 1;
        assert_int_equal(record_file_write(id, &record, &err), 0);
        if (round == 1) {
            assert_int_equal(truncate(path, 0), 0);
            assert_int_equal(record_file_read(id, &record, &err), 0);
            assert_true(record.has_vm && record.state.generation == 1);
            record_file_remove(id);
            assert_int_equal(record_file_read(id, &record, &err), ERR_NOT_FOUND);
        }
        record_files_close();
    }
    return fs_remove_tree(AT_FDCWD, arg, &err);
}

static void a_record_that_a_power_cut_emptied_gives_way_to_the_last(UNUSED void **state)
{
    char directory[] = "/tmp/spaceport-records-XXXXXX";
    assert_non_null(mkdtemp(directory));
    assert_int_equal(loop_run(cut_the_power, directory), 0);
}

static void a_snapshot_that_needs_another_node_says_so(UNUSED void **state)
{
    struct record record;
    assert_int_equal(parse(record_1, &record), 0);
    const struct shape *wanted = &record.vm.shape;
    Common__Shape shape = shape_to_message(wanted);
    Store__SnapshotInfo fit = STORE__SNAPSHOT_INFO__INIT;
    fit.shape = &shape;
    fit.vmm_version = "Firecracker v1.16.1";
    fit.cpu_model = "one";
    fit.machine_revision = 1;
    fit.agent_protocol = GUEST_PROTOCOL_VERSION;
    struct restorer here = {&(struct vmm_driver){.revision = 1}, "Firecracker v1.16.12", "one"};
    assert_int_equal(restorable_check(&fit, wanted, &here, &err), 0);

    Store__SnapshotInfo unfit[] = {fit, fit, fit, fit, fit, fit, fit, fit};
    unfit[0].vmm_version = "Firecracker v1.17.1";
    unfit[1].vmm_version = "Firecracker v1.1.1";
    unfit[2].vmm_version = "QEMU emulator version 1.16.1";
    unfit[3].vmm_version = "";
    unfit[4].cpu_model = "another";
    unfit[5].machine_revision++;
    unfit[6].agent_protocol++;
    unfit[7].disk_only = true;
    for (size_t i = 0; i < ARRAY_LEN(unfit); i++) {
        assert_int_equal(restorable_check(&unfit[i], wanted, &here, &err), ERR_PRECONDITION);
        assert_string_equal(err.reason, "snapshot_not_restorable");
    }
    shape.vcpus++;
    assert_int_equal(restorable_check(&fit, wanted, &here, &err), ERR_INVALID);
    assert_int_equal(restorable_check(NULL, wanted, &here, &err), ERR_INVALID);
}

static void the_console_keeps_the_end_however_it_arrives(UNUSED void **state)
{
    static char all[KIB(400)];
    static struct console console;
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof(all); i++)
        all[i] = (char)('a' + rand_r(&seed) % 26);
    for (size_t done = 0; done < sizeof(all) - KIB(20);) {
        size_t length = (size_t)rand_r(&seed) % (rand_r(&seed) % 8 ? 900 : KIB(20));
        console_append(&console, all + done, length);
        done += length;
        assert_int_equal(console.length, MIN(done, CONSOLE_TAIL_BYTES));
        assert_memory_equal(console.tail, all + done - console.length, console.length);
    }

    static const char end[] = "\r\n[1.0] Kernel panic - \x1b[2Jno\0more\r\nCall trace\r\n";
    console_append(&console, end, sizeof(end) - 1);
    char line[100];
    assert_true(console_explain(&console, line, sizeof(line)));
    assert_string_equal(line, "Kernel panic - ?[2Jno?more");

    static const char oops[] = "[2.0] Oops: int3\r\n[2.0] RAX: 0\r\n[2.0]  ? a+0x1\r\n[2.0]  b+0x2";
    console_append(&console, oops, sizeof(oops) - 1);
    console_trace(&console, line, sizeof(line));
    assert_string_equal(line, " Oops: int3;  b+0x2;");
}

static void a_guest_cannot_pose_as_the_platform(UNUSED void **state)
{
    Guest__Error error = GUEST__ERROR__INIT;
    error.message = "bad\n\xff";
    error.reason = "x\r\ny";
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_ERROR;
    reply.error = &error;
    char *codes[] = {"stale", "unavailable", "unauthorized", "conflict", "ok", ""};
    for (size_t i = 0; i < ARRAY_LEN(codes); i++) {
        error.code = codes[i];
        assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_DONE, &err), ERR_PROTOCOL);
    }
    error.code = "not_found";
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_DONE, &err), ERR_NOT_FOUND);
    assert_string_equal(err.message, "bad??");
    assert_string_equal(err.reason, "");
}

static int read_oversized_frame(UNUSED void *arg)
{
    AUTO_CLOSE int peer_fd = -1;
    AUTO_CLOSE int fd = peer_saying("\xff\xff\xff\xff", 4, &peer_fd);
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    return frame_read(fd, &guest__reply__descriptor, &reply, NO_DEADLINE, &err);
}

static void a_guests_lengths_are_bounded(UNUSED void **state)
{
    assert_int_equal(loop_run(read_oversized_frame, NULL), ERR_PROTOCOL);

    Guest__Output output = GUEST__OUTPUT__INIT;
    Guest__ProcessEvent event = GUEST__PROCESS_EVENT__INIT;
    event.kind_case = GUEST__PROCESS_EVENT__KIND_OUTPUT;
    event.output = &output;
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_EVENT;
    reply.event = &event;
    output.data.len = GUEST_OUTPUT_MAX_BYTES;
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_EVENT, &err), 0);
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_DONE, &err), ERR_PROTOCOL);
    output.base.n_unknown_fields = 1000;
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_EVENT, &err), ERR_PROTOCOL);
    output.base.n_unknown_fields = 0;
    output.data.len++;
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_EVENT, &err), ERR_PROTOCOL);

    Guest__Console console = GUEST__CONSOLE__INIT;
    Guest__Started started = GUEST__STARTED__INIT;
    started.console = &console;
    event.kind_case = GUEST__PROCESS_EVENT__KIND_STARTED;
    event.started = &started;
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_EVENT, &err), 0);
    console.base.n_unknown_fields = 1000;
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_EVENT, &err), ERR_PROTOCOL);

    Guest__Process process = GUEST__PROCESS__INIT;
    Guest__ProcessList list = GUEST__PROCESS_LIST__INIT;
    list.processes = (Guest__Process *[]){&process};
    list.n_processes = 1;
    reply.result_case = GUEST__REPLY__RESULT_PROCESSES;
    reply.processes = &list;
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_PROCESSES, &err), 0);
    process.console = &console;
    assert_int_equal(agent_reply_check(&reply, GUEST__REPLY__RESULT_PROCESSES, &err), ERR_PROTOCOL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_of_format_1_are_read),
        cmocka_unit_test(records_keep_their_format),
        cmocka_unit_test(a_record_that_a_power_cut_emptied_gives_way_to_the_last),
        cmocka_unit_test(a_snapshot_that_needs_another_node_says_so),
        cmocka_unit_test(the_console_keeps_the_end_however_it_arrives),
        cmocka_unit_test(a_guest_cannot_pose_as_the_platform),
        cmocka_unit_test(a_guests_lengths_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
