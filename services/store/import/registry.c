#include "import/registry.h"

#include "import/web.h"

#include "base/fs.h"
#include "base/text.h"
#include "crypto/base64.h"
#include "crypto/sha256.h"
#include "settings/settings.h"

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define TRIES 3
#define RETRY_MS 500
#define TOKEN_REPLY_MAX_BYTES KIB(256)
#define TOKEN_MAX 32768
#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                           \
    "application/vnd.docker.distribution.manifest.v2+json"

static struct platform *platform;

struct registry {
    struct task *task;
    struct reference reference;
    const Images__Login *login; /* or NULL */
    bool is_plain;
    char *base_url;
    struct policy *policy;
    struct web *web;
    char *authorization;
    char *ecr_token; /* USER:PASSWORD in base64 */
};

/* Where a body goes: into `text`, or else into a file. */
struct sink {
    uint64_t max_bytes, size_bytes;
    struct buf *text;
    int fd;
    uint64_t offset;
    struct sha256 *hash;
    struct task *task;
    bool has_failed_here;
};

int registries_load(struct error *err)
{
    struct reference probe;
    if (settings.default_registry[0] &&
        reference_parse("a", settings.default_registry, &probe, err) < 0)
        return error_set(err, ERR_INVALID,
                         "SPACE_DEFAULT_REGISTRY must be HOST[:PORT][/NAMESPACE]");
    if (!registry_list_is_valid(settings.registry_mirrors, true))
        return error_set(err, ERR_INVALID,
                         "SPACE_REGISTRY_MIRRORS must be NAME=HOST[:PORT], separated by commas");
    if (!registry_list_is_valid(settings.insecure_registries, false))
        return error_set(err, ERR_INVALID,
                         "SPACE_INSECURE_REGISTRIES must be HOST[:PORT], separated by commas");
    return platform_load(&platform, err) ?: web_load(err);
}

void registries_unload(void)
{
    web_unload();
    platform_free(take(&platform));
}

static void forget(char **secret)
{
    if (*secret)
        explicit_bzero(*secret, strlen(*secret));
    free(take(secret));
}

void registry_close(struct registry *registry)
{
    if (!registry)
        return;
    web_free(registry->web);
    policy_free(registry->policy);
    forget(&registry->authorization);
    forget(&registry->ecr_token);
    free(registry->base_url);
    free(registry);
}

int registry_open(struct task *task, const Images__Source *source, struct registry **ret,
                  struct error *err)
{
    struct reference reference;
    struct policy *policy = NULL;
    AUTO_FREE char *rules =
        xasprintf("{\"policy\":{\"egress\":{\"default_action\":\"allow\"}},\"tenant_deny\":%s}",
                  *source->tenant_deny ? source->tenant_deny : "[]");
    if (reference_parse(source->reference, settings.default_registry, &reference, err) < 0 ||
        policy_compile(platform, rules, &policy, err) < 0)
        return error_failure(err->code);

    struct registry *registry = xmalloc(sizeof(*registry));
    *registry = (struct registry){
        .task = task, .reference = reference, .policy = policy, .web = web_new(task, policy)};
    for (size_t i = 0; i < source->n_logins && !registry->login; i++)
        if (!*source->logins[i]->registry ||
            strcasecmp(source->logins[i]->registry, reference.registry) == 0)
            registry->login = source->logins[i];
    AUTO_FREE char *mirror = registry_list_find(settings.registry_mirrors, reference.registry);
    AUTO_FREE char *listed =
        registry_list_find(settings.insecure_registries, mirror ?: reference.registry);
    registry->is_plain = listed;
    registry->base_url = xasprintf("%s://%s/v2/%s", listed ? "http" : "https",
                                   mirror ?: reference.registry, reference.repository);
    *ret = registry;
    return 0;
}

static int take_bytes(void *arg, const void *data, size_t length, struct error *err)
{
    struct sink *sink = arg;
    if (length > sink->max_bytes - sink->size_bytes)
        return error_set(err, ERR_INVALID, "it sends over the %" PRIu64 " bytes that were expected",
                         sink->max_bytes);
    if (sink->text) {
        buf_append(sink->text, data, length);
    } else {
        int result = lseek(sink->fd, (off_t)(sink->offset + sink->size_bytes), SEEK_SET) < 0
                         ? error_errno(err, errno, "seek")
                         : fs_write_all(sink->fd, data, length, err);
        sink->has_failed_here = result < 0;
        if (result < 0)
            return error_wrap(err, "keep a layer");
        sha256_update(sink->hash, data, length);
        sink->task->done_bytes += length;
    }
    sink->size_bytes += length;
    return 0;
}

static void rewind_sink(struct sink *sink)
{
    if (sink->text) {
        buf_clear(sink->text);
    } else {
        sha256_free(sink->hash);
        sink->hash = sha256_new();
        sink->task->done_bytes -= sink->size_bytes;
    }
    sink->size_bytes = 0;
}

/* Tries again while the trouble may pass. */
static int get_patiently(struct registry *registry, struct web_request request, struct sink *sink,
                         struct web_reply *reply, struct error *err)
{
    request.allows_plain = registry->is_plain;
    request.keep = take_bytes;
    request.arg = sink;
    for (int64_t count = 1;; count++) {
        rewind_sink(sink);
        int result = web_get(registry->web, &request, reply, err);
        bool may_pass =
            result < 0 ? result == ERR_UNAVAILABLE : reply->status >= 500 || reply->status == 429;
        if (!may_pass || count == TRIES)
            return result;
        if (task_sleep(registry->task, count * count * RETRY_MS, err) < 0)
            return err->code;
    }
}

/* Only a body in the protocol's own form is quoted. */
static int refusal(const struct registry *registry, const struct web_reply *reply,
                   struct error *err)
{
    AUTO_JSON json_t *body = NULL;
    json_parse(buf_text(&reply->problem), reply->problem.length, &body, err);
    const char *said = json_get_text(json_array_get(json_object_get(body, "errors"), 0), "message");
    int code = ERR_PRECONDITION;
    const char *meaning = "it failed";
    if (reply->status == 401 || reply->status == 403) {
        code = ERR_FORBIDDEN;
        meaning = registry->login ? "it refuses the login, or has no such image"
                                  : "it wants a login, or has no such image";
    } else if (reply->status == 404) {
        code = ERR_NOT_FOUND;
        meaning = "it has no such image";
    } else if (reply->status == 429) {
        meaning = "it is limiting pulls";
    }
    return error_set(err, code, "%s (status %ld%s%.150s)", meaning, reply->status, said ? ": " : "",
                     said ?: "");
}

/* ACCOUNT.dkr.ecr.REGION.DOMAIN has its API at api.ecr.REGION.DOMAIN. */
static int fetch_ecr_token(struct registry *registry, struct error *err)
{
    const Images__Login *login = registry->login;
    const char *rest = strstr(registry->reference.registry, ".dkr.ecr");
    if (!rest)
        return error_set(err, ERR_INVALID,
                         "an AWS key is for a registry named ACCOUNT.dkr.ecr.REGION.DOMAIN");
    rest += strlen(".dkr.");
    AUTO_FREE char *url = xasprintf("https://%s%s/", text_after(rest, "ecr.") ? "api." : "", rest);
    struct aws_call call = {.region = login->aws_region,
                            .service = "ecr",
                            .target = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken",
                            .key_id = login->username,
                            .secret = login->password};
    AUTO_BUF struct buf text = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct sink sink = {.max_bytes = TOKEN_REPLY_MAX_BYTES, .text = &text};
    if (get_patiently(registry, (struct web_request){.url = url, .aws = &call}, &sink, &reply,
                      err) < 0)
        return error_wrap(err, "ask ECR for a login");

    const struct buf *said = reply.status == 200 ? &text : &reply.problem;
    AUTO_JSON json_t *body = NULL;
    json_parse(buf_text(said), said->length, &body, err);
    if (reply.status != 200)
        return error_set(err, ERR_FORBIDDEN, "ECR refuses the AWS key (status %ld: %.100s)",
                         reply.status, json_get_text(body, "__type") ?: "no reason");
    const json_t *data = json_array_get(json_object_get(body, "authorizationData"), 0);
    const char *token = json_get_text(data, "authorizationToken") ?: "";
    if (!text_is_made_of(token, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "+/=", TOKEN_MAX))
        return error_set(err, ERR_INVALID, "ECR gave no usable login");
    registry->ecr_token = xstrdup(token);
    return 0;
}

static char *basic_authorization(const struct registry *registry)
{
    if (registry->ecr_token)
        return xasprintf("Basic %s", registry->ecr_token);
    const Images__Login *login = registry->login;
    AUTO(forget) char *pair = xasprintf("%s:%s", login->username, login->password);
    struct buf header = {0};
    buf_reserve(&header, 2 * strlen(pair) + 16);
    buf_puts(&header, "Basic ");
    base64_encode(&header, pair, strlen(pair));
    return buf_take(&header);
}

/* The scope is ours to choose: a registry cannot have us ask for more than this pull. */
static char *token_url(const struct registry *registry, const struct challenge *challenge)
{
    char *service = curl_easy_escape(NULL, challenge->service ?: "", 0);
    char *repository = curl_easy_escape(NULL, registry->reference.repository, 0);
    char *url = xasprintf("%s%cscope=repository%%3A%s%%3Apull%s%s", challenge->realm,
                          strchr(challenge->realm, '?') ? '&' : '?', repository,
                          challenge->service ? "&service=" : "", service);
    curl_free(service);
    curl_free(repository);
    return url;
}

static int fetch_token(struct registry *registry, const struct challenge *challenge,
                       struct error *err)
{
    AUTO_FREE char *url = token_url(registry, challenge);
    AUTO(forget) char *login = registry->login ? basic_authorization(registry) : NULL;
    AUTO_BUF struct buf text = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct sink sink = {.max_bytes = TOKEN_REPLY_MAX_BYTES, .text = &text};
    if (get_patiently(registry, (struct web_request){.url = url, .authorization = login}, &sink,
                      &reply, err) < 0)
        return error_wrap(err, "get a token");
    if (reply.status != 200)
        return refusal(registry, &reply, err);

    AUTO_JSON json_t *body = NULL;
    json_parse(buf_text(&text), text.length, &body, err);
    const char *token = json_get_text(body, "token") ?: "";
    token = *token ? token : json_get_text(body, "access_token") ?: "";
    if (!text_is_made_of(token, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._~+/=:|,", TOKEN_MAX))
        return error_set(err, ERR_INVALID, "its token server gave no usable token");
    registry->authorization = xasprintf("Bearer %s", token);
    return 0;
}

/* A token may run out at any request, so each may answer one challenge. */
static int get(struct registry *registry, const char *kind, const char *name, struct sink *sink,
               struct error *err)
{
    AUTO_FREE char *url = xasprintf("%s/%s/%s", registry->base_url, kind, name);
    AUTO(web_reply_free) struct web_reply reply = {0};
    for (bool has_answered = false;; has_answered = true) {
        struct web_request request = {.url = url,
                                      .accept =
                                          text_equal(kind, "manifests") ? MANIFEST_TYPES : NULL,
                                      .authorization = registry->authorization};
        if (get_patiently(registry, request, sink, &reply, err) < 0)
            return error_failure(err->code);
        if (reply.status == 200)
            return 0;
        if (has_answered ||
            !(reply.challenge.realm || (reply.challenge.is_basic && registry->login)))
            return refusal(registry, &reply, err);
        forget(&registry->authorization);
        if (registry->login && *registry->login->aws_region && !registry->ecr_token &&
            fetch_ecr_token(registry, err) < 0)
            return err->code;
        if (!reply.challenge.realm)
            registry->authorization = basic_authorization(registry);
        else if (fetch_token(registry, &reply.challenge, err) < 0)
            return err->code;
    }
}

static int get_by_digest(struct registry *registry, const char *kind, const char *sha256,
                         struct sink *sink, struct error *err)
{
    AUTO_FREE char *name = xasprintf("sha256:%s", sha256);
    return get(registry, kind, name, sink, err);
}

static int fetch_manifest(void *registry, const struct descriptor *descriptor, struct buf *out,
                          struct error *err)
{
    struct sink sink = {.max_bytes = descriptor->size_bytes, .text = out};
    return get_by_digest(registry, "manifests", descriptor->sha256, &sink, err);
}

static int fetch_config(void *registry, const struct descriptor *descriptor, struct buf *out,
                        struct error *err)
{
    struct sink sink = {.max_bytes = descriptor->size_bytes, .text = out};
    return get_by_digest(registry, "blobs", descriptor->sha256, &sink, err);
}

static int blame(const struct registry *registry, struct error *err)
{
    if (err->code == ERR_CANCELED)
        return err->code;
    const struct reference *reference = &registry->reference;
    return error_reason(err, error_is_transient(err->code) ? ERR_PRECONDITION : err->code,
                        "registry", "pull %.100s%s%.40s from %.100s: %s", reference->repository,
                        *reference->tag ? ":" : "", reference->tag, reference->registry,
                        err->message);
}

static int resolve(struct registry *registry, struct manifest *ret, struct buf *config,
                   struct error *err)
{
    const struct reference *reference = &registry->reference;
    AUTO_BUF struct buf document = {0};
    struct sink sink = {.max_bytes = OCI_DOCUMENT_MAX_BYTES, .text = &document};
    if ((*reference->sha256 ? get_by_digest(registry, "manifests", reference->sha256, &sink, err)
                            : get(registry, "manifests", reference->tag, &sink, err)) < 0)
        return err->code;
    struct descriptor top = {.size_bytes = document.length};
    sha256_hex(buf_text(&document), document.length, top.sha256);
    if (*reference->sha256 && !text_equal(top.sha256, reference->sha256))
        return error_set(err, ERR_INVALID, "sha256:%s does not match its digest",
                         reference->sha256);

    if (oci_find_manifest(&document, "", fetch_manifest, registry, ret, err) < 0)
        return err->code;
    if (!*ret->self.sha256)
        ret->self = top;
    return oci_load(fetch_config, registry, &ret->config, config, err);
}

int registry_resolve(struct registry *registry, struct manifest *ret, struct buf *config,
                     struct error *err)
{
    return resolve(registry, ret, config, err) < 0 ? blame(registry, err) : 0;
}

char *registry_pin(const struct registry *registry, const struct manifest *manifest)
{
    return xasprintf("%s/%s@sha256:%s", registry->reference.registry,
                     registry->reference.repository, manifest->self.sha256);
}

int registry_download(struct registry *registry, const struct descriptor *blob, int fd,
                      uint64_t offset, struct error *err)
{
    struct sink sink = {
        .max_bytes = blob->size_bytes, .fd = fd, .offset = offset, .task = registry->task};
    int result = get_by_digest(registry, "blobs", blob->sha256, &sink, err);
    char sha256[DIGEST_SIZE];
    sha256_finish(sink.hash, sha256);
    sha256_free(sink.hash);
    result = result ?: oci_verify(blob, sink.size_bytes, sha256, err);
    return result < 0 && !sink.has_failed_here ? blame(registry, err) : result;
}
