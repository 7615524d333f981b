#include "policy/credential.h"

#include "base/text.h"
#include "policy/path.h"

#include <string.h>

struct credentials *credentials_share(struct credentials *credentials)
{
    if (credentials)
        credentials->references++;
    return credentials;
}

void credentials_release(struct credentials **pointer)
{
    struct credentials *credentials = take(pointer);
    if (!credentials || --credentials->references > 0)
        return;
    for (size_t i = 0; i < credentials->count; i++) {
        free(credentials->rules[i].normal_prefix);
        free(credentials->rules[i].headers);
    }
    free(credentials->rules);
    json_decref(credentials->canonical);
    free(credentials);
}

static bool is_for(const struct credential_rule *rule, const char *host, uint16_t port)
{
    if (rule->port != port || rule->host[0] != '*')
        return rule->port == port && text_equal(rule->host, host);
    size_t length = strlen(host), tail = strlen(rule->host + 1);
    return length > tail && text_equal(host + length - tail, rule->host + 1);
}

/* The rules' host that fits best, or NULL. */
static const char *best_host(const struct credentials *credentials, const char *host, uint16_t port)
{
    const char *best = NULL;
    for (size_t i = 0; credentials && i < credentials->count; i++) {
        const struct credential_rule *rule = &credentials->rules[i];
        if (!is_for(rule, host, port))
            continue;
        if (rule->host[0] != '*')
            return rule->host;
        if (!best || strlen(rule->host) > strlen(best))
            best = rule->host;
    }
    return best;
}

bool credentials_cover(const struct credentials *credentials, const char *host, uint16_t port)
{
    return best_host(credentials, host, port) != NULL;
}

bool credentials_have_rule(const struct credentials *credentials,
                           const struct credential_rule *rule)
{
    for (size_t i = 0; credentials && i < credentials->count; i++)
        if (json_equal(credentials->rules[i].canonical, rule->canonical))
            return true;
    return false;
}

static bool covers_method(const struct credential_rule *rule, const char *method)
{
    if (!method)
        return true;
    for (size_t i = 0; i < json_array_size(rule->methods); i++)
        if (text_equal(json_string_value(json_array_get(rule->methods, i)), method))
            return true;
    return !rule->methods && strcasecmp(method, "TRACE") != 0;
}

/* A path is held to the rules for a prefix, so one that servers read in different ways is under
 * none. `normal` keeps the result from one rule to the next. */
static bool covers_path(const struct credential_rule *rule, const char *path, struct buf *normal)
{
    if (!rule->normal_prefix)
        return true;
    struct error err;
    if (!normal->data && path_normalize_prefix(path, strcspn(path, "?"), normal, &err) < 0)
        buf_puts(normal, "?");
    return text_after(normal->data, rule->normal_prefix) &&
           path_breaks_at(normal->data, strlen(rule->normal_prefix));
}

size_t credentials_match(const struct credentials *credentials, const char *host, uint16_t port,
                         const char *method, const char *path,
                         const struct credential_header *ret[CREDENTIAL_HEADERS_MAX])
{
    AUTO_BUF struct buf normal = {0};
    size_t count = 0;
    const char *best = best_host(credentials, host, port);
    for (size_t i = 0; best && i < credentials->count; i++) {
        const struct credential_rule *rule = &credentials->rules[i];
        if (rule->port != port || !text_equal(rule->host, best) || !covers_method(rule, method) ||
            !covers_path(rule, *path && *path != '?' ? path : "/", &normal))
            continue;
        for (size_t k = 0; k < rule->header_count; k++) {
            size_t at = 0;
            while (at < count && !text_equal(ret[at]->name, rule->headers[k].name))
                at++;
            if (at == count || (rule->headers[k].continues && ret[at]->rule == rule))
                ret[count++] = &rule->headers[k];
        }
    }
    return count;
}
