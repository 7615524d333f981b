#include "import/reference.h"

#include "base/buf.h"
#include "base/text.h"
#include "policy/host.h"

#include <ctype.h>
#include <string.h>

#define REFERENCE_MAX 511
#define ALPHANUMERIC TEXT_LOWER TEXT_UPPER TEXT_DIGITS

bool registry_is_valid(const char *text)
{
    bool is_v6 = *text == '[';
    size_t length = strcspn(text, is_v6 ? "]" : ":");
    if (strlen(text) >= REGISTRY_SIZE || (is_v6 && !text[length]))
        return false;
    const char *rest = text + length + is_v6;
    uint64_t port;
    if (*rest && (*rest != ':' || !text_to_u64(rest + 1, UINT16_MAX, &port) || port == 0))
        return false;

    AUTO_FREE char *host = xstrndup(text + is_v6, length - is_v6);
    struct ip ip;
    char name[NAME_SIZE];
    struct error ignored;
    if (is_v6)
        return strchr(host, ':') && ip_parse(host, &ip);
    return ip_parse(host, &ip) || name_canonicalize(host, length, name, &ignored) == 0;
}

/* Each part starts and ends with a letter or digit, so none is "." or "..". */
static bool repository_is_valid(const char *text)
{
    if (!text_is_made_of(text, TEXT_LOWER TEXT_DIGITS "._-/", REFERENCE_MAX))
        return false;
    for (const char *c = text; *c; c++)
        if ((c == text || !c[1] || c[-1] == '/' || c[1] == '/') && !isalnum((unsigned char)*c))
            return false;
    return true;
}

static int refuse(const char *text, const char *why, struct error *err)
{
    error_fill(err, ERR_INVALID, "", "\"%.200s\" is no image reference: %s", text, why);
    text_sanitize(err->message);
    return ERR_INVALID;
}

/* Cuts the digest and the tag off the name. Returns what is wrong, or NULL. */
static const char *take_version(char *name, struct reference *ret)
{
    char *at = strchr(name, '@');
    if (at) {
        const char *hex = text_after(at + 1, "sha256:");
        if (!hex || !digest_is_valid(hex))
            return "a digest is sha256: and 64 lowercase hex digits";
        text_copy(ret->sha256, sizeof(ret->sha256), hex);
        *at = '\0';
    }
    char *colon = strchr(strrchr(name, '/') ?: name, ':');
    if (colon) {
        if (!text_is_made_of(colon + 1, ALPHANUMERIC "._-", sizeof(ret->tag) - 1) ||
            strchr(".-", colon[1]))
            return "a tag has 1 to 128 letters, digits, '.', '_' and '-'";
        *colon = '\0';
    }
    text_copy(ret->tag, sizeof(ret->tag), colon ? colon + 1 : at ? "" : "latest");
    return NULL;
}

char *registry_list_find(const char *list, const char *registry)
{
    AUTO_FREE char *copy = xstrdup(list);
    for (char *rest = copy, *value; (value = strsep(&rest, ","));)
        if (strcasecmp(text_trim(strsep(&value, "=")), registry) == 0)
            return xstrdup(value ? text_trim(value) : "");
    return NULL;
}

bool registry_list_is_valid(const char *list, bool has_values)
{
    AUTO_FREE char *copy = xstrdup(list);
    for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
        const char *name = text_trim(strsep(&value, "="));
        if ((*name || value) && (!registry_is_valid(name) || has_values != !!value ||
                                 (value && !registry_is_valid(text_trim(value)))))
            return false;
    }
    return true;
}

int reference_parse(const char *text, const char *fallback, struct reference *ret,
                    struct error *err)
{
    AUTO_FREE char *copy = xstrndup(text, REFERENCE_MAX + 1);
    if (strlen(copy) > REFERENCE_MAX)
        return refuse(text, "it is too long", err);
    char *name = text_trim(copy);
    name += text_after(name, "docker://") ? strlen("docker://") : 0;
    if (strstr(name, "://"))
        return refuse(text, "leave out the scheme", err);
    struct reference reference = {0};
    const char *problem = take_version(name, &reference);
    if (problem)
        return refuse(text, problem, err);

    AUTO_FREE char *default_host = xstrdup(fallback);
    char *namespace = default_host;
    strsep(&namespace, "/");
    const char *registry = default_host;
    size_t first = strcspn(name, "/");
    if (name[first] && (strcspn(name, ".:") < first || text_after(name, "localhost/")))
        registry = strsep(&name, "/");
    AUTO_FREE char *repository =
        namespace && *namespace && !strchr(name, '/') && strcasecmp(registry, default_host) == 0
            ? xasprintf("%s/%s", namespace, name)
            : xstrdup(name);
    if (!repository_is_valid(repository) ||
        !text_copy(reference.repository, sizeof(reference.repository), repository))
        return refuse(text, "a repository has up to 255 lowercase letters, digits and ._-/", err);
    if (!*registry)
        return error_set(err, ERR_INVALID,
                         "the image \"%s\" names no registry: write REGISTRY/%s, or have the "
                         "operator set SPACE_DEFAULT_REGISTRY",
                         repository, repository);
    if (!registry_is_valid(registry))
        return refuse(text, "a registry is HOST or HOST:PORT", err);
    text_copy(reference.registry, sizeof(reference.registry), registry);
    text_lower(reference.registry);
    *ret = reference;
    return 0;
}

/* Reads a quoted string or a bare word, and returns what follows it. */
static const char *read_value(const char *at, struct buf *out)
{
    if (*at != '"') {
        size_t length = strcspn(at, ", \t");
        buf_append(out, at, length);
        return at + length;
    }
    for (at++; *at && *at != '"'; at++) {
        at += at[0] == '\\' && at[1];
        buf_append(out, at, 1);
    }
    return at + (*at == '"');
}

void challenge_parse(const char *header, struct challenge *out)
{
    bool in_bearer = false;
    for (const char *at = header; *(at += strspn(at, ", \t"));) {
        size_t length = strcspn(at, "=, \t");
        AUTO_FREE char *word = xstrndup(at, length);
        at += length + strspn(at + length, " \t");
        if (*at != '=') {
            in_bearer = strcasecmp(word, "bearer") == 0;
            out->is_basic |= strcasecmp(word, "basic") == 0;
            continue;
        }
        AUTO_BUF struct buf value = {0};
        at = read_value(at + 1 + strspn(at + 1, " \t"), &value);
        if (in_bearer && !out->realm && strcasecmp(word, "realm") == 0)
            out->realm = buf_take(&value);
        else if (in_bearer && !out->service && strcasecmp(word, "service") == 0)
            out->service = buf_take(&value);
    }
}

void challenge_free(struct challenge *challenge)
{
    free(challenge->realm);
    free(challenge->service);
    *challenge = (struct challenge){0};
}
