#include "drivers/qmp.h"

#include "base/text.h"
#include "loop/io.h"

#include <string.h>

#define LINE_MAX_BYTES KIB(64)

void qmp_close(struct qmp *qmp)
{
    close_fd(&qmp->fd);
    buf_free(&qmp->input);
}

static int read_message(struct qmp *qmp, json_t **ret, struct error *err)
{
    const char *end;
    while (!(end = memchr(buf_text(&qmp->input), '\n', qmp->input.length))) {
        if (qmp->input.length > LINE_MAX_BYTES)
            return error_set(err, ERR_PROTOCOL, "QEMU sent an overlong line");
        ssize_t got =
            io_read(qmp->fd, buf_reserve(&qmp->input, KIB(4)), KIB(4), qmp->deadline, err);
        if (got <= 0)
            return got < 0 ? error_wrap(err, "QEMU") : error_set(err, ERR_CLOSED, "QEMU has ended");
        buf_commit(&qmp->input, got);
    }
    if (clock_ms() > qmp->deadline)
        return wait_error(err, ERR_TIMEOUT, "QEMU");

    size_t length = end - qmp->input.data + 1;
    int result = json_parse(qmp->input.data, length, ret, err);
    buf_consume(&qmp->input, length);
    if (result < 0)
        return error_set(err, ERR_PROTOCOL, "QEMU sent %s", err->message);
    qmp->resumed |= text_equal(json_get_text(*ret, "event"), "RESUME");
    return 0;
}

int qmp_execute(struct qmp *qmp, const char *command, const char *arguments, struct error *err)
{
    AUTO_FREE char *line =
        xasprintf("{\"execute\":\"%s\",\"arguments\":%s}\n", command, arguments ?: "{}");
    int result = io_write_all(qmp->fd, line, strlen(line), qmp->deadline, err);
    while (result == 0) {
        AUTO_JSON json_t *message = NULL;
        result = read_message(qmp, &message, err);
        if (json_object_get(message, "return"))
            return 0;
        const json_t *failure = json_object_get(message, "error");
        if (failure)
            return error_set(err, ERR_INTERNAL, "QEMU refused %s: %s", command,
                             json_get_text(failure, "desc") ?: "");
    }
    return result;
}

int qmp_greet(struct qmp *qmp, struct error *err)
{
    AUTO_JSON json_t *greeting = NULL;
    return read_message(qmp, &greeting, err) ?: qmp_execute(qmp, "qmp_capabilities", NULL, err);
}

int qmp_wait_resumed(struct qmp *qmp, struct error *err)
{
    int result = 0;
    while (result == 0 && !qmp->resumed) {
        AUTO_JSON json_t *message = NULL;
        result = read_message(qmp, &message, err);
    }
    return result;
}
