#include "import/web.h"

#include "import/lookup.h"

#include "base/fs.h"
#include "base/text.h"
#include "policy/endpoint.h"
#include "settings/settings.h"

#include <curl/curl.h>
#include <string.h>

#define REDIRECTS_MAX 8
#define CONNECT_TIMEOUT_S 15L
#define STALL_S 60L
#define STALL_BYTES_PER_S 1024L
#define PROBLEM_MAX_BYTES KIB(16)
#define ROOTS_MAX_BYTES MIB(16)
#define SYSTEM_ROOTS "/etc/ssl/certs"

struct web {
    struct task *task;
    const struct policy *policy;
    CURL *curl;
};

struct origin {
    bool is_plain, is_address;
    char name[NAME_SIZE]; /* or the address, as text */
    struct ip address;
    uint16_t port;
};

struct hop {
    struct web *web;
    const struct web_request *request;
    struct web_reply *reply;
    const char *url;
    struct origin origin;
    bool is_first_origin;
    bool has_had_enough;
    int failure; /* of `keep` */
    struct error *err;
    char detail[CURL_ERROR_SIZE];
};

static struct buf extra_roots;
static bool is_loaded;

int web_load(struct error *err)
{
    if (settings.gateway_ca_file[0] &&
        fs_read(AT_FDCWD, settings.gateway_ca_file, ROOTS_MAX_BYTES, &extra_roots, err) < 0)
        return error_wrap(err, "SPACE_GATEWAY_CA_FILE");
    is_loaded = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    return is_loaded ? 0 : error_set(err, ERR_INTERNAL, "libcurl did not start");
}

void web_unload(void)
{
    buf_free(&extra_roots);
    if (is_loaded)
        curl_global_cleanup();
    is_loaded = false;
}

struct web *web_new(struct task *task, const struct policy *policy)
{
    struct web *web = xmalloc(sizeof(*web));
    *web = (struct web){task, policy, curl_easy_init()};
    if (!web->curl)
        abort();
    return web;
}

void web_free(struct web *web)
{
    if (web)
        curl_easy_cleanup(web->curl);
    free(web);
}

void web_reply_free(struct web_reply *reply)
{
    buf_free(&reply->problem);
    challenge_free(&reply->challenge);
    reply->status = 0;
}

static bool read_host(char *host, struct origin *ret)
{
    size_t length = strlen(host);
    if (host[0] == '[') {
        host[length - 1] = '\0';
        ret->is_address = ip_parse(host + 1, &ret->address);
    } else {
        ret->is_address = ip_parse(host, &ret->address);
    }
    struct error ignored;
    if (!ret->is_address)
        return name_canonicalize(host, length, ret->name, &ignored) == 0;
    ip_format(&ret->address, ret->name);
    return true;
}

static int read_origin(const char *url, bool allows_plain, struct origin *ret, struct error *err)
{
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL, *user = NULL;
    uint64_t number = 0;
    bool is_valid = curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                    curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                    curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                    curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                    curl_url_get(parsed, CURLUPART_USER, &user, 0) == CURLUE_NO_USER &&
                    (text_equal(scheme, "http") || text_equal(scheme, "https")) &&
                    text_to_u64(port, UINT16_MAX, &number) && read_host(host, ret);
    ret->is_plain = is_valid && text_equal(scheme, "http");
    ret->port = (uint16_t)number;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_free(user);
    curl_url_cleanup(parsed);
    if (!is_valid)
        return error_set(err, ERR_INVALID, "it points to something that is no plain https:// URL");
    if (ret->is_plain && !allows_plain)
        return error_set(err, ERR_FORBIDDEN, "it points to http://%s, which is not encrypted",
                         ret->name);
    return 0;
}

static long status_of(CURL *curl)
{
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_body(char *data, size_t size, size_t count, void *arg)
{
    struct hop *hop = arg;
    size_t length = size * count;
    if (status_of(hop->web->curl) == 200) {
        hop->failure = hop->request->keep(hop->request->arg, data, length, hop->err);
        return hop->failure < 0 ? 0 : length;
    }
    buf_append(&hop->reply->problem, data, length);
    hop->has_had_enough = hop->reply->problem.length > PROBLEM_MAX_BYTES;
    return hop->has_had_enough ? 0 : length;
}

static int on_progress(void *task, UNUSED curl_off_t download_total, UNUSED curl_off_t downloaded,
                       UNUSED curl_off_t upload_total, UNUSED curl_off_t uploaded)
{
    return ((struct task *)task)->canceled;
}

static void set_route(CURL *curl)
{
    /* Empty, so that the environment has no say. */
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    curl_easy_setopt(curl, CURLOPT_PROXY, settings.gateway_upstream_proxy);
    curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, (long)!!settings.gateway_upstream_proxy[0]);
    const char *login = settings.gateway_upstream_login, *colon = strchr(login, ':');
    if (colon) {
        AUTO_FREE char *user = xstrndup(login, (size_t)(colon - login));
        curl_easy_setopt(curl, CURLOPT_PROXYUSERNAME, user);
        curl_easy_setopt(curl, CURLOPT_PROXYPASSWORD, colon + 1);
    }
    if (extra_roots.length > 0) {
        struct curl_blob roots = {extra_roots.data, extra_roots.length, CURL_BLOB_NOCOPY};
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &roots);
        curl_easy_setopt(curl, CURLOPT_CAPATH, SYSTEM_ROOTS);
    }
}

static void add_line(struct curl_slist **list, const char *start, const char *rest)
{
    AUTO_FREE char *line = xasprintf("%s%s", start, rest);
    *list = curl_slist_append(*list, line);
    if (!*list)
        abort();
}

static void sign_for_aws(CURL *curl, const struct aws_call *call, struct curl_slist **headers)
{
    AUTO_FREE char *signing = xasprintf("aws:amz:%s:%s", call->region, call->service);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, signing);
    curl_easy_setopt(curl, CURLOPT_USERNAME, call->key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, call->secret);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, "{}");
    add_line(headers, "Content-Type: ", "application/x-amz-json-1.1");
    add_line(headers, "X-Amz-Target: ", call->target);
}

/* `address` is NULL if the upstream proxy resolves the name. */
static CURLcode perform(struct hop *hop, const struct ip *address)
{
    CURL *curl = hop->web->curl;
    struct curl_slist *headers = NULL, *target = NULL;
    if (hop->request->accept)
        add_line(&headers, "Accept: ", hop->request->accept);
    if (hop->request->authorization && hop->is_first_origin)
        add_line(&headers, "Authorization: ", hop->request->authorization);
    if (address) {
        char text[IP_TEXT_SIZE];
        ip_format(address, text);
        AUTO_FREE char *place = ip_is_v4(address) ? xasprintf("%s:%u", text, hop->origin.port)
                                                  : xasprintf("[%s]:%u", text, hop->origin.port);
        add_line(&target, "::", place);
    }

    curl_easy_reset(curl);
    set_route(curl);
    if (hop->request->aws)
        sign_for_aws(curl, hop->request->aws, &headers);
    curl_easy_setopt(curl, CURLOPT_URL, hop->url);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, target);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "spaceport/" SPACE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_PER_S);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)KIB(256));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, hop->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, hop);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, hop->web->task);
    CURLcode code = curl_easy_perform(curl);

    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(headers);
    curl_slist_free_all(target);
    return hop->has_had_enough ? CURLE_OK : code;
}

static int conclude(const struct hop *hop, CURLcode code, struct error *err)
{
    if (hop->failure < 0)
        return hop->failure;
    if (code == CURLE_OK || hop->web->task->canceled)
        return task_check(hop->web->task, err);
    const char *detail = *hop->detail ? hop->detail : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return error_set(err, ERR_FORBIDDEN, "the certificate of %s is not trusted: %s",
                         hop->origin.name, detail);
    if (code == CURLE_SSL_CONNECT_ERROR && strstr(detail, "wrong version number"))
        return error_set(err, ERR_FORBIDDEN,
                         "%s port %u does not speak TLS, and is not in SPACE_INSECURE_REGISTRIES",
                         hop->origin.name, hop->origin.port);
    return error_set(err, ERR_UNAVAILABLE, "no answer from %s port %u: %s", hop->origin.name,
                     hop->origin.port, detail);
}

/* Without an address it judges the name alone. */
static int judge(const struct hop *hop, const struct ip *address, struct error *err)
{
    const struct origin *origin = &hop->origin;
    struct verdict verdict;
    policy_decide(hop->web->policy, origin->is_address ? NULL : origin->name, address,
                  TRANSPORT_TCP, origin->port, &verdict);
    if (verdict.allowed && !(address && ip_is_the_nodes_own(address)))
        return 0;
    return error_set(err, ERR_FORBIDDEN, "%s port %u may not be reached: %s", origin->name,
                     origin->port,
                     verdict.allowed ? "the node's own addresses are never dialled" : verdict.rule);
}

static int visit(struct hop *hop, struct error *err)
{
    struct found found = {{hop->origin.address}, 1};
    if (!hop->origin.is_address) {
        if (judge(hop, NULL, err) < 0)
            return err->code;
        if (settings.gateway_upstream_resolves && settings.gateway_upstream_proxy[0])
            return conclude(hop, perform(hop, NULL), err);
        if (lookup_name(hop->web->task, hop->origin.name, &found, err) < 0)
            return err->code;
    }

    int result = ERR_FORBIDDEN;
    for (size_t i = 0; i < found.count; i++) {
        struct error refusal;
        if (judge(hop, &found.at[i], result == ERR_FORBIDDEN ? err : &refusal) < 0)
            continue;
        result = conclude(hop, perform(hop, &found.at[i]), err);
        /* Once an answer has begun, `keep` may have had some of it. */
        if (result != ERR_UNAVAILABLE || status_of(hop->web->curl) != 0)
            break;
    }
    return result;
}

static void read_challenges(CURL *curl, struct challenge *out)
{
    struct curl_header *header;
    for (size_t i = 0;
         curl_easy_header(curl, "WWW-Authenticate", i, CURLH_HEADER, -1, &header) == CURLHE_OK; i++)
        challenge_parse(header->value, out);
}

int web_get(struct web *web, const struct web_request *request, struct web_reply *out,
            struct error *err)
{
    AUTO_FREE char *url = xstrdup(request->url);
    struct origin first = {0};
    for (int count = 0; count <= REDIRECTS_MAX; count++) {
        struct hop hop = {.web = web, .request = request, .reply = out, .url = url, .err = err};
        if (read_origin(url, request->allows_plain, &hop.origin, err) < 0)
            return err->code;
        first = count == 0 ? hop.origin : first;
        hop.is_first_origin = text_equal(hop.origin.name, first.name) &&
                              hop.origin.port == first.port &&
                              hop.origin.is_plain == first.is_plain;
        web_reply_free(out);
        if (visit(&hop, err) < 0)
            return error_failure(err->code);

        out->status = status_of(web->curl);
        const char *next = NULL;
        curl_easy_getinfo(web->curl, CURLINFO_REDIRECT_URL, &next);
        if (out->status == 401 && hop.is_first_origin)
            read_challenges(web->curl, &out->challenge);
        if (out->status / 100 != 3 || !next || request->aws)
            return 0;
        free(url);
        url = xstrdup(next);
    }
    return error_set(err, ERR_INVALID, "it redirects over %d times", REDIRECTS_MAX);
}
