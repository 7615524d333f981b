#include "objects/s3_http.h"

#include "aws/source.h"
#include "base/text.h"
#include "crypto/base64.h"
#include "crypto/sha256.h"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>

#define ATTEMPTS 3
#define RETRY_PAUSE_MS 200
#define IDLE_MAX 32
#define SLOWEST_BYTES_PER_S 1024L
#define DELETE_TIMEOUT_S 30L
_Static_assert(ATTEMPTS *(AWS_SOURCE_TIMEOUT_S + DELETE_TIMEOUT_S + 1) <= OBJECTS_DELETE_MAX_S,
               "a delete is bounded");

#define NAME_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._"

struct s3_http {
    struct s3_config config;
    char *bucket_url, *signing;
    struct aws_source *keys;

    pthread_mutex_t mutex;
    CURL *idle[IDLE_MAX];
    size_t idle_count;
};

static int make_bucket_url(const struct s3_config *config, char **ret, struct error *err)
{
    const char *rest =
        text_after(config->endpoint, "https://") ?: text_after(config->endpoint, "http://");
    AUTO_FREE char *host = rest ? xstrndup(rest, strcspn(rest, "/")) : NULL;
    if (!host || !text_is_made_of(host, NAME_CHARACTERS ":[]", 260) ||
        strlen(rest) > strlen(host) + 1)
        return error_set(err, ERR_INVALID, "SPACE_S3_ENDPOINT: expected http[s]://HOST[:PORT]");
    if (!text_is_made_of(config->bucket, NAME_CHARACTERS, 63))
        return error_set(err, ERR_INVALID, "SPACE_S3_BUCKET: expected a bucket's bare name");

    int scheme_length = (int)(rest - config->endpoint);
    *ret = config->path_style
               ? xasprintf("%.*s%s/%s", scheme_length, config->endpoint, host, config->bucket)
               : xasprintf("%.*s%s.%s", scheme_length, config->endpoint, config->bucket, host);
    return 0;
}

static int open_keys(const struct s3_config *config, struct aws_source **ret, struct error *err)
{
    bool fixed = config->access_key_id[0] || config->secret_access_key[0] || !config->key_url[0];
    if (fixed && !text_is_made_of(config->access_key_id, NAME_CHARACTERS "+=@:", 256))
        return error_set(err, ERR_INVALID, "SPACE_S3_ACCESS_KEY_ID: expected an access key's id");
    if (fixed && !config->secret_access_key[0])
        return error_set(err, ERR_INVALID,
                         "SPACE_S3_SECRET_ACCESS_KEY must be set with a key's id");
    const struct aws_source_config source = {.id = config->access_key_id,
                                             .secret = config->secret_access_key,
                                             .url = config->key_url,
                                             .token_file = config->key_token_file};
    return aws_source_open(&source, ret, err);
}

int s3_http_new(const struct s3_config *config, struct s3_http **ret, struct error *err)
{
    AUTO_FREE char *bucket_url = NULL;
    if (make_bucket_url(config, &bucket_url, err) < 0)
        return err->code;
    if (!text_is_made_of(config->region, NAME_CHARACTERS, 63))
        return error_set(err, ERR_INVALID, "SPACE_S3_REGION: expected a name such as us-east-1");
    struct aws_source *keys = NULL;
    if (open_keys(config, &keys, err) < 0)
        return err->code;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        aws_source_close(keys);
        return error_set(err, ERR_INTERNAL, "cannot start libcurl");
    }

    struct s3_http *http = xcalloc(1, sizeof(*http));
    http->config = *config;
    http->keys = keys;
    http->bucket_url = take(&bucket_url);
    http->signing = xasprintf("aws:amz:%s:s3", config->region);
    pthread_mutex_init(&http->mutex, NULL);
    *ret = http;
    return 0;
}

static CURL *take_idle(struct s3_http *http)
{
    pthread_mutex_lock(&http->mutex);
    CURL *curl = http->idle_count > 0 ? http->idle[--http->idle_count] : NULL;
    pthread_mutex_unlock(&http->mutex);
    return curl;
}

void s3_http_close_idle(struct s3_http *http)
{
    CURL *curl;
    for (size_t i = 0; i < IDLE_MAX && (curl = take_idle(http)); i++)
        curl_easy_cleanup(curl);
}

void s3_http_free(struct s3_http *http)
{
    s3_http_close_idle(http);
    aws_source_close(http->keys);
    curl_global_cleanup();
    pthread_mutex_destroy(&http->mutex);
    free(http->bucket_url);
    free(http->signing);
    free(http);
}

static CURL *borrow_handle(struct s3_http *http)
{
    CURL *curl = take_idle(http) ?: curl_easy_init();
    if (!curl)
        abort();
    return curl;
}

static void return_handle(struct s3_http *http, CURL *curl)
{
    curl_easy_reset(curl);
    pthread_mutex_lock(&http->mutex);
    if (http->idle_count < IDLE_MAX)
        http->idle[http->idle_count++] = take(&curl);
    pthread_mutex_unlock(&http->mutex);
    curl_easy_cleanup(curl);
}

struct attempt {
    struct s3_request *request;
    size_t sent_bytes;
    bool overflowed;
    char problem[CURL_ERROR_SIZE];
};

static size_t on_send(char *out, size_t size, size_t count, void *arg)
{
    struct attempt *attempt = arg;
    const struct buf *body = attempt->request->body;
    size_t length = MIN(size * count, body->length - attempt->sent_bytes);
    memcpy(out, buf_text(body) + attempt->sent_bytes, length);
    attempt->sent_bytes += length;
    return length;
}

static int on_rewind(void *arg, curl_off_t offset, UNUSED int origin)
{
    ((struct attempt *)arg)->sent_bytes = (size_t)offset;
    return CURL_SEEKFUNC_OK;
}

static size_t on_receive(char *data, size_t size, size_t count, void *arg)
{
    struct attempt *attempt = arg;
    struct s3_request *request = attempt->request;
    attempt->overflowed = request->reply.length + size * count > request->max_reply_bytes;
    if (attempt->overflowed)
        return 0;
    buf_append(&request->reply, data, size * count);
    return size * count;
}

static int on_progress(void *task, UNUSED curl_off_t to_get, UNUSED curl_off_t got,
                       UNUSED curl_off_t to_send, UNUSED curl_off_t sent)
{
    return ((struct task *)task)->canceled;
}

static void configure(CURL *curl, const struct s3_http *http, const struct aws_key *key,
                      struct task *task)
{
    const struct s3_config *config = &http->config;
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, http->signing);
    curl_easy_setopt(curl, CURLOPT_USERNAME, key->id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, key->secret);
    if (config->ca_file[0])
        curl_easy_setopt(curl, CURLOPT_CAINFO, config->ca_file);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, config->timeout_s);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, config->timeout_s);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, SLOWEST_BYTES_PER_S);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, task);
}

static void describe(CURL *curl, struct attempt *attempt)
{
    const struct s3_request *request = attempt->request;
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, attempt->problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, attempt);
    if (request->body) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body->length);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_send);
        curl_easy_setopt(curl, CURLOPT_READDATA, attempt);
        curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, on_rewind);
        curl_easy_setopt(curl, CURLOPT_SEEKDATA, attempt);
    } else if (text_equal(request->method, "HEAD")) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    } else if (text_equal(request->method, "DELETE")) {
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "DELETE");
        curl_easy_setopt(curl, CURLOPT_TIMEOUT, DELETE_TIMEOUT_S);
    }
}

static int send_once(struct s3_http *http, struct task *task, struct s3_request *request,
                     struct curl_slist *checksums, struct error *err)
{
    AUTO(aws_key_free) struct aws_key key = {0};
    if (aws_source_get(http->keys, &key, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *url = xasprintf("%s%s", http->bucket_url, request->target);
    AUTO_FREE char *token_header = xasprintf("x-amz-security-token: %s", key.session_token);
    struct curl_slist token = {.data = token_header, .next = checksums};
    struct attempt attempt = {.request = request};
    buf_clear(&request->reply);

    CURL *curl = borrow_handle(http);
    configure(curl, http, &key, task);
    describe(curl, &attempt);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, *key.session_token ? &token : checksums);
    CURLcode outcome = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &request->status);
    curl_off_t stated_bytes = -1;
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &stated_bytes);
    request->is_empty = stated_bytes == 0;
    struct curl_header *date;
    if (curl_easy_header(curl, "Date", 0, CURLH_HEADER, -1, &date) == CURLHE_OK)
        request->date_s = MAX(curl_getdate(date->value, NULL), 0);
    return_handle(http, curl);

    if (outcome == CURLE_OK)
        return 0;
    if (attempt.overflowed && request->status == 200)
        return error_set(err, ERR_TOO_LARGE, "it is larger than %zu bytes",
                         request->max_reply_bytes);
    return task_check(task, err)
               ?: error_set(err, ERR_UNAVAILABLE, "%s",
                            attempt.problem[0] ? attempt.problem : curl_easy_strerror(outcome));
}

static bool may_pass(int result, long status)
{
    return result == ERR_UNAVAILABLE ||
           (result == 0 && (status == 429 || (status >= 500 && status <= 504)));
}

/* SeaweedFS checks no other sum: without it, it stores an empty object for a PUT that is cut off
 * after its head. False in FIPS mode, which has no MD5. */
static bool write_md5_header(const struct buf *body, struct buf *out)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length;
    if (EVP_Digest(buf_text(body), body->length, digest, &length, EVP_md5(), NULL) != 1)
        return false;
    buf_puts(out, "Content-MD5: ");
    base64_encode(out, digest, length);
    return true;
}

int s3_http_send(struct s3_http *http, struct task *task, struct s3_request *request,
                 struct error *err)
{
    /* The server checks the body against them, so nothing is stored that changed on its way. */
    char digest[DIGEST_SIZE];
    const struct buf *body = request->body ?: &(const struct buf){0};
    sha256_hex(buf_text(body), body->length, digest);
    AUTO_FREE char *hash_header = xasprintf("x-amz-content-sha256: %s", digest);
    AUTO_BUF struct buf md5_header = {0};
    bool has_md5 = request->body && write_md5_header(body, &md5_header);
    struct curl_slist md5 = {.data = md5_header.data};
    struct curl_slist checksums = {.data = hash_header, .next = has_md5 ? &md5 : NULL};

    for (int64_t attempt = 1;; attempt++) {
        int result = send_once(http, task, request, &checksums, err);
        if (attempt == ATTEMPTS || !may_pass(result, request->status))
            return result;
        if (task_sleep(task, attempt * attempt * RETRY_PAUSE_MS, err) < 0)
            return err->code;
    }
}

void s3_request_free(struct s3_request *request)
{
    buf_free(&request->reply);
}
