#include "client/internal.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "client/reply.h"
#include "json/json.h"

#include <poll.h>
#include <string.h>

#define CALL_TIMEOUT_S 60L
#define FIRST_CONTACT_MS 3000
#define PAGES_MAX 1000

static char *base_url(const char *url)
{
    size_t length = url ? strlen(url) : 0;
    while (length > 0 && url[length - 1] == '/')
        length--;
    return xstrndup(url ?: "", length);
}

struct client *client_new(const char *api_url, const char *data_plane_url, const char *token)
{
    struct client *client = xcalloc(1, sizeof(*client));
    client->api_url = base_url(api_url);
    client->data_plane_url = base_url(data_plane_url);
    client->token = xstrdup(token ?: "");
    client->wake_fd = -1;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
        client->curl = curl_easy_init();
    return client;
}

void client_free(struct client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_global_cleanup();
    explicit_bzero(client->token, strlen(client->token));
    free(client->token);
    free(client->data_plane_url);
    free(client->api_url);
    free(client);
}

char *client_data_plane_url(const struct client *client, const char *url, struct error *err)
{
    bool relative = url[0] == '/';
    if (relative && !*client->data_plane_url) {
        error_fill(err, ERR_PRECONDITION, "", "SPACE_DATA_PLANE_URL is not set");
        return NULL;
    }
    return xasprintf("%s%s", relative ? client->data_plane_url : "", url);
}

struct client *client_copy(const struct client *client)
{
    struct client *copy = client_new(client->api_url, client->data_plane_url, client->token);
    copy->patience_ms = client->patience_ms;
    copy->project = client->project;
    copy->answered = client->answered;
    return copy;
}

void client_set_project(struct client *client, const char *project)
{
    client->project = project;
}

void client_set_retry(struct client *client, int64_t patience_ms)
{
    client->patience_ms = patience_ms;
}

void client_set_wake_fd(struct client *client, int fd)
{
    client->wake_fd = fd;
}

int client_pause(struct client *client, int64_t duration_ms, struct error *err)
{
    struct pollfd wake = {.fd = client->wake_fd, .events = POLLIN};
    int64_t deadline = deadline_in(duration_ms);
    for (int64_t left_ms = duration_ms; left_ms > 0; left_ms = deadline - clock_ms())
        if (poll(&wake, 1, (int)left_ms) > 0)
            return error_set(err, ERR_CANCELED, "interrupted");
    return 0;
}

struct call {
    const char *method;
    const char *url;
    const char *body;
    const char *header;
    const char *value;
    char key[UUID_SIZE];
    bool may_pass; /* about the latest failure */
};

static int attempt(struct client *client, struct call *call, json_t **ret, struct error *err)
{
    AUTO(transfer_free) struct transfer transfer = {0};
    call->may_pass = false;
    if (transfer_prepare(&transfer, client->curl, call->url, client->token, err) < 0)
        return error_failure(err->code);
    curl_easy_setopt(client->curl, CURLOPT_TIMEOUT, CALL_TIMEOUT_S);
    curl_easy_setopt(client->curl, CURLOPT_CUSTOMREQUEST, call->method);
    transfer_add_header(&transfer, "Accept", "application/json");
    if (!text_equal(call->method, "GET"))
        transfer_add_header(&transfer, "Idempotency-Key", call->key);
    if (client->project && *client->project)
        transfer_add_header(&transfer, "X-Space-Project", client->project);
    if (*call->value)
        transfer_add_header(&transfer, call->header, call->value);
    if (call->body) {
        transfer_add_header(&transfer, "Content-Type", "application/json");
        curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, call->body);
    }

    CURLcode result = curl_easy_perform(client->curl);
    if (result != CURLE_OK) {
        call->may_pass = error_is_transient(transfer_error(&transfer, result, err));
        return error_failure(err->code);
    }
    client->answered = true;
    long status = transfer_status(&transfer);
    if (status < 200 || status > 299) {
        call->may_pass = reply_error(status, &transfer.body, err);
        return error_failure(err->code);
    }
    return transfer_json(&transfer, ret, err);
}

int client_call(struct client *client, const char *method, const char *path, const json_t *body,
                json_t **ret, struct error *err)
{
    return client_call_with(client, method, path, "", "", body, ret, err);
}

int client_call_with(struct client *client, const char *method, const char *path,
                     const char *header, const char *value, const json_t *body, json_t **ret,
                     struct error *err)
{
    AUTO_FREE char *url = xasprintf("%s%s", client->api_url, path);
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    if (body && !text)
        return error_set(err, ERR_INVALID, "the request cannot be written as JSON");
    struct call call = {
        .method = method, .url = url, .body = text, .header = header, .value = value};
    uuid_generate(call.key);

    int64_t start_ms = clock_ms();
    for (int64_t pause_ms = 50;; pause_ms = MIN(pause_ms * 2, 1000)) {
        int result = attempt(client, &call, ret, err);
        int64_t patience_ms = client->patience_ms;
        if (!client->answered)
            patience_ms = MIN(patience_ms, FIRST_CONTACT_MS);
        if (result == 0 || !call.may_pass || clock_ms() + pause_ms - start_ms > patience_ms)
            return result;
        if (client_pause(client, pause_ms, err) < 0)
            return error_failure(err->code);
    }
}

void client_escape(struct buf *out, const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0);
    if (!escaped)
        abort();
    buf_puts(out, escaped);
    curl_free(escaped);
}

int client_list(struct client *client, const char *path, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *items = json_array();
    AUTO_BUF struct buf target = {0};
    const char *separator = strchr(path, '?') ? "&" : "?";
    buf_printf(&target, "%s%slimit=1000", path, separator);

    for (int pages = 0; pages < PAGES_MAX; pages++) {
        AUTO_JSON json_t *page = NULL;
        if (client_call(client, "GET", buf_text(&target), NULL, &page, err) < 0)
            return error_failure(err->code);
        if (json_array_extend(items, json_object_get(page, "data")) < 0)
            return error_set(err, ERR_PROTOCOL, "the server's reply is not a list");
        if (!*reply_text(page, "next_cursor")) {
            *ret = take(&items);
            return 0;
        }
        const char *cursor = reply_token(page, "next_cursor");
        if (!cursor)
            return error_set(err, ERR_PROTOCOL, "the server sent a malformed cursor");
        buf_clear(&target);
        buf_printf(&target, "%s%slimit=1000&cursor=%s", path, separator, cursor);
    }
    return error_set(err, ERR_TOO_LARGE, "the list has more than %d pages", PAGES_MAX);
}

int client_await(struct client *client, const json_t *accepted,
                 void (*watch)(const json_t *operation, void *arg), void *arg, struct error *err)
{
    const char *id = reply_token(accepted, "operation_id");
    if (!id)
        return error_set(err, ERR_PROTOCOL, "the server's reply names no operation");
    AUTO_FREE char *path = xasprintf("/v1/operations/%s", id);
    AUTO_JSON json_t *operation = json_incref(json_object_get(accepted, "operation"));

    /* The server ends every operation, by expiry if need be. */
    for (int64_t pause_ms = 5;; pause_ms = MIN(pause_ms * 2, 200)) {
        const char *state = reply_text(operation, "state");
        if (text_equal(state, "succeeded"))
            return 0;
        if (text_equal(state, "failed") || text_equal(state, "canceled") ||
            text_equal(state, "expired"))
            return reply_operation_error(operation, err);
        if (watch && operation)
            watch(operation, arg);

        json_decref(take(&operation));
        if (client_pause(client, pause_ms, err) < 0 ||
            client_call(client, "GET", path, NULL, &operation, err) < 0)
            return error_failure(err->code);
    }
}
