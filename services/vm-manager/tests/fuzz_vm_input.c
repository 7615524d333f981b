/* All that vm-manager reads from guests, VMMs and its own disk. The first byte picks the reader. */
#include "agent_reply.h"
#include "base/text.h"
#include "drivers/firecracker_api.h"
#include "drivers/qmp.h"
#include "guest/frame.h"
#include "record.h"
#include "tests/peer.h"

#include <string.h>

struct input {
    const char *bytes;
    size_t length;
};

static struct error err;

static int read_agent(void *arg)
{
    const struct input *input = arg;
    AUTO_CLOSE int peer_fd = -1;
    AUTO_CLOSE int fd = peer_saying(input->bytes, input->length, &peer_fd);
    AUTO_MESSAGE Guest__Reply *framed = NULL;
    frame_read(fd, &guest__reply__descriptor, &framed, NO_DEADLINE, &err);

    AUTO_MESSAGE Guest__Reply *reply =
        guest__reply__unpack(NULL, input->length, (const uint8_t *)input->bytes);
    for (int kind = GUEST__REPLY__RESULT_DONE; reply && kind <= GUEST__REPLY__RESULT_USAGE;
         kind++) {
        if (agent_reply_check(reply, kind, &err) == 0) {
            /* What passes is packed again, for the api. */
            AUTO_FREE uint8_t *packed = xmalloc(guest__reply__get_packed_size(reply));
            guest__reply__pack(reply, packed);
        } else {
            assert(!error_is_transient(err.code) && text_is_utf8(err.message, strlen(err.message)));
        }
    }
    return 0;
}

static int read_qmp(void *arg)
{
    const struct input *input = arg;
    AUTO_CLOSE int peer_fd = -1;
    AUTO(qmp_close)
    struct qmp qmp = {.fd = peer_saying(input->bytes, input->length, &peer_fd),
                      .deadline = NO_DEADLINE};
    return qmp_greet(&qmp, &err) ?: qmp_wait_resumed(&qmp, &err);
}

static int read_firecracker(void *arg)
{
    const struct input *input = arg;
    AUTO_CLOSE int peer_fd = -1;
    AUTO_CLOSE int fd = peer_saying(input->bytes, input->length, &peer_fd);
    return firecracker_api_call(&(struct firecracker_api){fd, NO_DEADLINE}, "PUT", "/",
                                json_object(), &err);
}

static int read_console(void *arg)
{
    const struct input *input = arg;
    static struct console console;
    console_append(&console, input->bytes, input->length);
    char line[100];
    console_explain(&console, line, sizeof(line));
    assert(text_is_utf8(line, strlen(line)) && !strpbrk(line, "\r\n\x1b"));
    console_trace(&console, line, sizeof(line));
    assert(text_is_utf8(line, strlen(line)) && !strpbrk(line, "\r\n\x1b"));
    return 0;
}

static int read_record(void *arg)
{
    const struct input *input = arg;
    struct record record;
    if (record_parse(input->bytes, input->length, &record, &err) == 0) {
        AUTO_FREE char *text = record_format(&record);
        int result = record_parse(text, strlen(text), &record, &err);
        assert(result == 0);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static int (*const readers[])(void *) = {read_agent, read_qmp, read_firecracker, read_console,
                                             read_record};
    if (size > 0)
        loop_run(readers[data[0] % ARRAY_LEN(readers)],
                 &(struct input){(const char *)data + 1, size - 1});
    return 0;
}
