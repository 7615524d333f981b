/* The input is a series of requests, each on its own connection and all at once. A request is a
 * byte and a body. The byte's low seven bits are the body's length; its top bit hangs up at once.
 */
#include "rig.h"

#include "guest/frame.h"
#include "loop/loop.h"

#include "guest.pb-c.h"

#include <arpa/inet.h>
#include <assert.h>
#include <sys/uio.h>

#define CONNECTIONS_MAX 16
#define TURNS_PER_REQUEST 4

struct input {
    const uint8_t *data;
    size_t size;
};

static void check_replies(int fd)
{
    for (;;) {
        AUTO_MESSAGE Guest__Reply *reply = NULL;
        struct error err;
        if (frame_read(fd, &guest__reply__descriptor, &reply, clock_ms(), &err) < 0) {
            assert(err.code != ERR_PROTOCOL);
            return;
        }
        assert(reply->result_case != GUEST__REPLY__RESULT__NOT_SET);
    }
}

/* These calls would act on the files and ports of the machine that runs the fuzzer. */
static bool reaches_the_host(const uint8_t *body, size_t length)
{
    AUTO_MESSAGE Guest__Request *request = guest__request__unpack(NULL, length, body);
    return request && (request->call_case == GUEST__REQUEST__CALL_FILE ||
                       request->call_case == GUEST__REQUEST__CALL_WATCH ||
                       request->call_case == GUEST__REQUEST__CALL_PORT);
}

static void send_requests(void *arg)
{
    struct input *input = arg;
    int fds[CONNECTIONS_MAX];
    size_t count = 0;
    for (; input->size > 0 && count < CONNECTIONS_MAX; count++) {
        size_t length = MIN(input->data[0] & 0x7fU, input->size - 1);
        if (reaches_the_host(input->data + 1, length))
            break;
        uint32_t prefix = htonl((uint32_t)length);
        struct iovec frame[] = {{&prefix, sizeof(prefix)}, {(void *)(input->data + 1), length}};
        fds[count] = rig_connect();
        if (writev(fds[count], frame, ARRAY_LEN(frame)) < 0)
            abort();
        if (input->data[0] & 0x80)
            close_fd(&fds[count]);
        input->data += 1 + length;
        input->size -= 1 + length;
        for (size_t turn = 0; turn < length % TURNS_PER_REQUEST; turn++)
            coro_yield();
    }

    for (size_t i = 0; i < count; i++) {
        for (size_t turn = 0; turn < TURNS_PER_REQUEST; turn++)
            coro_yield();
        if (fds[i] >= 0)
            check_replies(fds[i]);
        close_fd(&fds[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rig_run(send_requests, &(struct input){data, size});
    return 0;
}
