#include "drivers/firecracker_api.h"

#include "loop/io.h"

#include <llhttp.h>
#include <string.h>

#define RESPONSE_MAX_BYTES KIB(64)

struct response {
    int status;
    bool complete;
    struct buf body;
};

static void response_free(struct response *response)
{
    buf_free(&response->body);
}

static int on_body(llhttp_t *parser, const char *data, size_t length)
{
    buf_append(&((struct response *)parser->data)->body, data, length);
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    struct response *response = parser->data;
    response->status = parser->status_code;
    response->complete = true;
    return 0;
}

static int read_response(const struct firecracker_api *api, struct response *response,
                         struct error *err)
{
    static const llhttp_settings_t callbacks = {.on_body = on_body,
                                                .on_message_complete = on_complete};
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &callbacks);
    parser.data = response;

    for (size_t total = 0; !response->complete;) {
        char bytes[1024];
        ssize_t got = io_read(api->fd, bytes, sizeof(bytes), api->deadline, err);
        if (got <= 0)
            return got < 0 ? (int)got : error_set(err, ERR_CLOSED, "it has ended");
        total += got;
        if (total > RESPONSE_MAX_BYTES || llhttp_execute(&parser, bytes, got) != HPE_OK)
            return error_set(err, ERR_PROTOCOL, "malformed or oversized response");
    }
    return 0;
}

int firecracker_api_call(const struct firecracker_api *api, const char *method, const char *path,
                         json_t *body, struct error *err)
{
    AUTO_JSON json_t *owned = body;
    AUTO_FREE char *text = json_format(owned);
    AUTO_FREE char *request = xasprintf("%s %s HTTP/1.1\r\nContent-Type: application/json\r\n"
                                        "Content-Length: %zu\r\n\r\n%s",
                                        method, path, strlen(text), text);
    AUTO(response_free) struct response response = {0};
    if (io_write_all(api->fd, request, strlen(request), api->deadline, err) < 0 ||
        read_response(api, &response, err) < 0)
        return error_wrap(err, "Firecracker, %s %s", method, path);
    if (response.status / 100 == 2)
        return 0;

    AUTO_JSON json_t *fault = NULL;
    json_parse(buf_text(&response.body), response.body.length, &fault, err);
    const char *message = json_get_text(fault, "fault_message") ?: "no reason given";
    bool disk_full = strstr(message, "(os error 28)") != NULL;
    return error_reason(err, disk_full ? ERR_CAPACITY : ERR_INTERNAL, disk_full ? "disk_full" : "",
                        "Firecracker refused %s %s: %s", method, path, message);
}

void firecracker_api_close(struct firecracker_api *api)
{
    close_fd(&api->fd);
}
