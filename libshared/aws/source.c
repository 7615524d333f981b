#include "aws/source.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/secret.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <pthread.h>
#include <string.h>

#define URL_NAME "AWS_CONTAINER_CREDENTIALS_FULL_URI"
#define TOKEN_FILE_NAME "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
#define TOKEN_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._~+/= "
#define TOKEN_MAX_BYTES KIB(16)
#define REPLY_MAX_BYTES KIB(64)
#define PAUSE_MS 1000

struct aws_source {
    const char *url, *token_file; /* no URL: the key is fixed */

    pthread_mutex_t mutex;
    pthread_cond_t asked;
    bool asking;
    int64_t ask_at;
    struct aws_key key;
    struct error failure; /* of the last request */
};

/* The token and the key would cross a network in the clear on their way to any other. */
static bool is_on_this_machine(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET)
        return true;
    const char *known[] = {"localhost", "[::1]", "169.254.170.2", "169.254.170.23",
                           "[fd00:ec2::23]"};
    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        if (text_equal(host, known[i]))
            return true;
    return false;
}

static int check_url(const char *text, struct error *err)
{
    char *host = NULL;
    CURLU *url = curl_url();
    if (!url)
        abort();
    bool valid =
        curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
        (text_after(text, "https://") || (text_after(text, "http://") && is_on_this_machine(host)));
    curl_free(host);
    curl_url_cleanup(url);
    return valid ? 0
                 : error_set(err, ERR_INVALID,
                             URL_NAME ": expected an https URL, or http to loopback or to the "
                                      "address of the EKS or ECS agent");
}

int aws_source_open(const struct aws_source_config *config, struct aws_source **ret,
                    struct error *err)
{
    bool fixed = config->id && *config->id;
    if (!fixed && check_url(config->url ?: "", err) < 0)
        return error_failure(err->code);
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(err, ERR_INTERNAL, "cannot start libcurl");

    struct aws_source *source = xcalloc(1, sizeof(*source));
    pthread_mutex_init(&source->mutex, NULL);
    pthread_cond_init(&source->asked, NULL);
    if (fixed) {
        source->key = (struct aws_key){xstrdup(config->id), xstrdup(config->secret ?: ""),
                                       xstrdup(config->session_token ?: ""), INT64_MAX};
        source->ask_at = NO_DEADLINE;
    } else {
        source->url = config->url;
        source->token_file = config->token_file ?: "";
    }
    *ret = source;
    return 0;
}

void aws_source_close(struct aws_source *source)
{
    if (!source)
        return;
    aws_key_free(&source->key);
    pthread_cond_destroy(&source->asked);
    pthread_mutex_destroy(&source->mutex);
    free(source);
    curl_global_cleanup();
}

/* The kubelet replaces the file long before the token in it expires. */
static int read_authorization(const char *path, struct buf *out, struct error *err)
{
    AUTO_SECRET struct buf file = {0};
    if (fs_read(AT_FDCWD, path, TOKEN_MAX_BYTES, &file, err) < 0)
        return error_wrap(err, TOKEN_FILE_NAME);
    const char *token = file.data ? text_trim(file.data) : "";
    if (!text_is_made_of(token, TOKEN_CHARACTERS, TOKEN_MAX_BYTES))
        return error_set(err, ERR_INVALID, TOKEN_FILE_NAME " holds no token");
    buf_printf(out, "Authorization: %s", token);
    return 0;
}

static size_t on_receive(char *data, size_t size, size_t count, void *reply)
{
    if (((struct buf *)reply)->length + size * count > REPLY_MAX_BYTES)
        return 0;
    buf_append(reply, data, size * count);
    return size * count;
}

static int ask(const struct aws_source *source, struct aws_key *ret, struct error *err)
{
    AUTO_SECRET struct buf authorization = {0};
    AUTO_SECRET struct buf reply = {0};
    if (*source->token_file && read_authorization(source->token_file, &authorization, err) < 0)
        return error_failure(err->code);
    struct curl_slist headers = {.data = authorization.data};

    char problem[CURL_ERROR_SIZE] = "";
    CURL *curl = curl_easy_init();
    if (!curl)
        abort();
    /* Neither a proxy nor the target of a redirect gets the token. */
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_URL, source->url);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, AWS_SOURCE_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.data ? &headers : NULL);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
    CURLcode outcome = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);

    if (outcome == CURLE_WRITE_ERROR)
        return error_set(err, ERR_PROTOCOL, "the reply is over %zu bytes", REPLY_MAX_BYTES);
    if (outcome != CURLE_OK)
        return error_set(err, ERR_UNAVAILABLE, "%s",
                         *problem ? problem : curl_easy_strerror(outcome));
    if (status != 200)
        return error_set(err, ERR_UNAVAILABLE, "HTTP %ld", status);
    return aws_key_parse(&reply, ret, err);
}

/* Called with the mutex, which it gives up meanwhile: the others go on with the key that there is.
 */
static void renew(struct aws_source *source)
{
    struct aws_key key = {0};
    struct error err;
    source->asking = true;
    pthread_mutex_unlock(&source->mutex);
    int result = ask(source, &key, &err);
    if (result < 0)
        log_warn("cannot get a key for AWS", LOG_ERROR(&err));
    pthread_mutex_lock(&source->mutex);

    source->ask_at = deadline_in(PAUSE_MS);
    if (result < 0) {
        source->failure = err;
    } else {
        aws_key_free(&source->key);
        source->key = key;
        source->ask_at = deadline_in(MAX((key.expires_unix_ms - clock_unix_ms()) / 2, PAUSE_MS));
        error_fill(&source->failure, ERR_UNAVAILABLE, "", "its key has expired; check the clock");
    }
    source->asking = false;
    pthread_cond_broadcast(&source->asked);
}

static bool has_key(const struct aws_source *source)
{
    return source->key.expires_unix_ms > clock_unix_ms();
}

int aws_source_get(struct aws_source *source, struct aws_key *ret, struct error *err)
{
    pthread_mutex_lock(&source->mutex);
    if (!source->asking && source->ask_at <= clock_ms())
        renew(source);
    while (source->asking && !has_key(source))
        pthread_cond_wait(&source->asked, &source->mutex);

    int result = 0;
    if (has_key(source))
        *ret = aws_key_copy(&source->key);
    else
        result =
            error_set(err, ERR_UNAVAILABLE, "no key from the container credentials endpoint: %s",
                      source->failure.message);
    pthread_mutex_unlock(&source->mutex);
    return result;
}
