#include "store_http.h"

#include "aws/source.h"
#include "base/fs.h"
#include "base/text.h"
#include "locator.h"
#include "seal.h"
#include "settings/settings.h"
#include "store_reply.h"

#include <curl/curl.h>
#include <string.h>

/* A secret of AWS has up to 64 KiB, which JSON may escape. */
#define REPLY_MAX_BYTES KIB(512)
#define TOKEN_MAX_BYTES 8192
#define TOKEN_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._+/=@"
#define URL_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._:[]"

static struct aws_source *aws_keys;

static int check_url(const char *name, const char *url, struct error *err)
{
    const char *rest = text_after(url, "https://") ?: text_after(url, "http://") ?: "";
    size_t length = strspn(rest, URL_CHARACTERS);
    if (*url && (length == 0 || (rest[length] && !text_equal(rest + length, "/"))))
        return error_set(err, ERR_INVALID, "%s: expected http[s]://HOST[:PORT]", name);
    return 0;
}

static int check_token(const char *name, const char *token, struct error *err)
{
    if (*token && !text_is_made_of(token, TOKEN_CHARACTERS, TOKEN_MAX_BYTES))
        return error_set(err, ERR_INVALID, "%s: expected letters, digits and -._+/=@", name);
    return 0;
}

int store_http_prepare(struct error *err)
{
    if (check_url("SPACE_AWS_SECRETS_ENDPOINT", settings.aws_secrets_endpoint, err) < 0 ||
        check_url("SPACE_VAULT_ADDRESS", settings.vault_address, err) < 0 ||
        check_token("SPACE_AWS_ACCESS_KEY_ID", settings.aws_access_key_id, err) < 0 ||
        check_token("SPACE_AWS_SESSION_TOKEN", settings.aws_session_token, err) < 0 ||
        check_token("SPACE_VAULT_TOKEN", settings.vault_token, err) < 0 ||
        check_token("SPACE_VAULT_NAMESPACE", settings.vault_namespace, err) < 0)
        return error_failure(err->code);
    if (!*settings.aws_access_key_id != !*settings.aws_secret_access_key)
        return error_set(err, ERR_INVALID,
                         "SPACE_AWS_ACCESS_KEY_ID and SPACE_AWS_SECRET_ACCESS_KEY go together");
    if (*settings.vault_address && !*settings.vault_token == !*settings.vault_token_file)
        return error_set(err, ERR_INVALID,
                         "SPACE_VAULT_ADDRESS needs one of SPACE_VAULT_TOKEN and "
                         "SPACE_VAULT_TOKEN_FILE");
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(err, ERR_INTERNAL, "cannot start libcurl");
    const struct aws_source_config keys = {.id = settings.aws_access_key_id,
                                           .secret = settings.aws_secret_access_key,
                                           .session_token = settings.aws_session_token,
                                           .url = settings.aws_container_url,
                                           .token_file = settings.aws_container_token_file};
    return *keys.id || *keys.url ? aws_source_open(&keys, &aws_keys, err) : 0;
}

void store_http_finish(void)
{
    aws_source_close(take(&aws_keys));
    curl_global_cleanup();
}

bool store_is_configured(const char *provider)
{
    return text_equal(provider, PROVIDER_VAULT) ? *settings.vault_address != 0 : aws_keys != NULL;
}

struct transfer {
    CURL *curl;
    struct curl_slist *headers;
    struct buf reply;
};

static void transfer_free(struct transfer *transfer)
{
    curl_easy_cleanup(transfer->curl);
    curl_slist_free_all(transfer->headers);
    secret_free(&transfer->reply);
}

/* Adds nothing for an empty value. */
static void add_header(struct transfer *transfer, const char *name, const char *value)
{
    AUTO_SECRET struct buf line = {0};
    buf_printf(&line, "%s: %s", name, value);
    if (*value && !(transfer->headers = curl_slist_append(transfer->headers, line.data)))
        abort();
}

static void set_url(struct transfer *transfer, const char *base, const char *folder,
                    const char *path)
{
    size_t length = strlen(base);
    AUTO_FREE char *url =
        xasprintf("%.*s%s%s", (int)length - (base[length - 1] == '/'), base, folder, path);
    curl_easy_setopt(transfer->curl, CURLOPT_URL, url);
}

static int ask_aws(struct transfer *transfer, const char *arn, struct error *err)
{
    AUTO(aws_key_free) struct aws_key key = {0};
    if (aws_source_get(aws_keys, &key, err) < 0)
        return error_failure(err->code);
    char region[REGION_SIZE];
    locator_region(arn, region);
    AUTO_FREE char *usual = xasprintf("https://secretsmanager.%s.amazonaws.com%s", region,
                                      text_after(arn, "arn:aws-cn:") ? ".cn" : "");
    AUTO_FREE char *signing = xasprintf("aws:amz:%s:secretsmanager", region);
    AUTO_FREE char *body = xasprintf("{\"SecretId\":\"%s\"}", arn);
    set_url(transfer, *settings.aws_secrets_endpoint ? settings.aws_secrets_endpoint : usual, "/",
            "");
    curl_easy_setopt(transfer->curl, CURLOPT_AWS_SIGV4, signing);
    curl_easy_setopt(transfer->curl, CURLOPT_USERNAME, key.id);
    curl_easy_setopt(transfer->curl, CURLOPT_PASSWORD, key.secret);
    curl_easy_setopt(transfer->curl, CURLOPT_COPYPOSTFIELDS, body);
    add_header(transfer, "Content-Type", "application/x-amz-json-1.1");
    add_header(transfer, "X-Amz-Target", "secretsmanager.GetSecretValue");
    add_header(transfer, "X-Amz-Security-Token", key.session_token);
    return 0;
}

static int ask_vault(struct transfer *transfer, const char *path, struct error *err)
{
    AUTO_SECRET struct buf file = {0};
    if (*settings.vault_token_file &&
        fs_read(AT_FDCWD, settings.vault_token_file, TOKEN_MAX_BYTES, &file, err) < 0)
        return error_set(err, ERR_UNAVAILABLE, "SPACE_VAULT_TOKEN_FILE: %s", err->message);
    const char *token = file.data ? text_trim(file.data) : settings.vault_token;
    if (!text_is_made_of(token, TOKEN_CHARACTERS, TOKEN_MAX_BYTES))
        return error_set(err, ERR_UNAVAILABLE, "SPACE_VAULT_TOKEN_FILE holds no token");
    set_url(transfer, settings.vault_address, "/v1/", path);
    add_header(transfer, "X-Vault-Token", token);
    add_header(transfer, "X-Vault-Namespace", settings.vault_namespace);
    add_header(transfer, "X-Vault-Request", "true");
    return 0;
}

static size_t on_receive(char *data, size_t size, size_t count, void *reply)
{
    if (((struct buf *)reply)->length + size * count > REPLY_MAX_BYTES)
        return 0;
    buf_append(reply, data, size * count);
    return size * count;
}

int store_http_get(const char *provider, const char *locator, const char *field, struct buf *ret,
                   struct error *err)
{
    char problem[CURL_ERROR_SIZE] = "";
    AUTO(transfer_free) struct transfer transfer = {.curl = curl_easy_init()};
    CURL *curl = transfer.curl;
    if (!curl)
        abort();
    if ((text_equal(provider, PROVIDER_VAULT) ? ask_vault : ask_aws)(&transfer, locator, err) < 0)
        return error_failure(err->code);

    /* Redirects are not followed: the token would go with them. */
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, STORE_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer.headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer.reply);
    if (*settings.secret_store_ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings.secret_store_ca_file);

    CURLcode outcome = curl_easy_perform(curl);
    if (outcome == CURLE_WRITE_ERROR)
        return error_set(err, ERR_NOT_FOUND, "the reply is over %zu bytes", REPLY_MAX_BYTES);
    if (outcome != CURLE_OK)
        return error_set(err, ERR_UNAVAILABLE, "%s",
                         *problem ? problem : curl_easy_strerror(outcome));
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return store_reply_read(provider, status, &transfer.reply, field, ret, err);
}
