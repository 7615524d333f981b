#include "client/internal.h"

#include "base/text.h"
#include "client/reply.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define BODY_MAX_BYTES MIB(32)
#define CONNECT_TIMEOUT_S 10L

static size_t on_body(char *data, size_t size, size_t count, void *argument)
{
    struct buf *body = argument;
    size_t length = size * count;
    if (body->length + length > BODY_MAX_BYTES)
        return 0;
    buf_append(body, data, length);
    return length;
}

static bool is_this_machine(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET || address.s_addr == INADDR_ANY;
    return strcasecmp(host, "localhost") == 0 || text_equal(host, "[::1]") ||
           text_equal(host, "[::]");
}

static int set_url(struct transfer *transfer, const char *url, struct error *err)
{
    CURLU *parsed = curl_url();
    char *host = NULL;
    char *port = NULL;
    bool valid = (text_after(url, "http://") || text_after(url, "https://")) &&
                 curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                 curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                 curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK;
    if (valid) {
        text_format(transfer->origin, sizeof(transfer->origin), "%s:%s", host, port);
        curl_easy_setopt(transfer->curl, CURLOPT_URL, url);
        if (is_this_machine(host))
            curl_easy_setopt(transfer->curl, CURLOPT_PROXY, "");
    }
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return valid ? 0 : error_set(err, ERR_INVALID, "not an http:// or https:// URL: %s", url);
}

static bool fits_header(const char *value)
{
    for (; *value; value++)
        if (*value <= ' ' || *value > '~')
            return false;
    return true;
}

static const char *trusted_file;

int client_trust(const char *ca_file, struct error *err)
{
    if (access(ca_file, R_OK) < 0)
        return error_errno(err, errno, "read %s", ca_file);
    trusted_file = ca_file;
    return 0;
}

int transfer_prepare(struct transfer *transfer, CURL *curl, const char *url, const char *token,
                     struct error *err)
{
    if (!curl)
        return error_set(err, ERR_INTERNAL, "libcurl did not start");
    transfer->curl = curl;
    if (!fits_header(token))
        return error_set(err, ERR_INVALID, "the token holds a space or a special character");
    if (set_url(transfer, url, err) < 0)
        return error_failure(err->code);

    if (trusted_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, trusted_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "spaceport/" SPACE_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer->body);
    if (*token) {
        AUTO_FREE char *bearer = xasprintf("Bearer %s", token);
        transfer_add_header(transfer, "Authorization", bearer);
    }
    return 0;
}

void transfer_add_header(struct transfer *transfer, const char *name, const char *value)
{
    AUTO_FREE char *line = xasprintf("%s: %s", name, value);
    transfer->headers = curl_slist_append(transfer->headers, line);
    if (!transfer->headers)
        abort();
    curl_easy_setopt(transfer->curl, CURLOPT_HTTPHEADER, transfer->headers);
}

void transfer_free(struct transfer *transfer)
{
    if (transfer->curl)
        curl_easy_reset(transfer->curl);
    curl_slist_free_all(transfer->headers);
    buf_free(&transfer->body);
}

long transfer_status(const struct transfer *transfer)
{
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

int transfer_error(const struct transfer *transfer, CURLcode result, struct error *err)
{
    const char *detail = *transfer->detail ? transfer->detail : curl_easy_strerror(result);
    long errnum = 0;
    switch (result) {
    case CURLE_WRITE_ERROR:
        return error_set(err, ERR_TOO_LARGE, "the reply from %s is too large", transfer->origin);
    case CURLE_OPERATION_TIMEDOUT:
        return error_set(err, ERR_TIMEOUT, "%s did not answer in time", transfer->origin);
    case CURLE_COULDNT_CONNECT:
        curl_easy_getinfo(transfer->curl, CURLINFO_OS_ERRNO, &errnum);
        return error_reason(err, ERR_UNAVAILABLE, "no_connection", "cannot connect to %s: %s",
                            transfer->origin, errnum ? strerror((int)errnum) : detail);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return error_set(err, ERR_UNAVAILABLE, "no reply from %s: %s", transfer->origin, detail);
    case CURLE_PEER_FAILED_VERIFICATION:
        return error_set(err, ERR_PROTOCOL,
                         "cannot trust %s: %s; SPACE_CA_FILE names the CA to check it against",
                         transfer->origin, detail);
    default:
        return error_set(err, ERR_PROTOCOL, "cannot talk to %s: %s", transfer->origin, detail);
    }
}

int transfer_refusal(long status, const struct buf *body, struct error *err)
{
    if (reply_error(status, body, err))
        err->code = ERR_UNAVAILABLE;
    else if (error_is_transient(err->code))
        err->code = ERR_INTERNAL;
    return error_failure(err->code);
}

int transfer_json(const struct transfer *transfer, json_t **ret, struct error *err)
{
    if (!ret)
        return 0;
    const struct buf *body = &transfer->body;
    json_t *reply = body->length ? json_loadb(body->data, body->length, 0, NULL) : json_null();
    if (!reply)
        return error_set(err, ERR_PROTOCOL, "the reply from %s is not JSON", transfer->origin);
    *ret = reply;
    return 0;
}
