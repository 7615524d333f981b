#include "e2b/header_rules.h"

#include "base/text.h"
#include "crypto/sha256.h"
#include "dialect/shape.h"
#include "policy/credential.h"

#include <string.h>

#define BINDINGS "credential_header_bindings"
#define SHOWN_SIZE 80

static json_t *text_unless_empty(const char *text, size_t length)
{
    return length > 0 ? json_stringn(text, length) : NULL;
}

static int bind_placeholders(const char *header, const char *value, json_t *bindings,
                             struct error *err)
{
    json_t *first = NULL, *last = NULL;
    const char *rest = value;
    for (const char *start; (start = strstr(rest, PLACEHOLDER_START));) {
        const char *name = start + strlen(PLACEHOLDER_START), *end = strchr(name, '}');
        if (!end || end == name)
            return error_set(err, ERR_INVALID, "a placeholder needs a secret's name, and then a }");
        last = json_pack("{s:s, s:s%, s:o*, s:o*}", "header_name", header, "secret_name", name,
                         (size_t)(end - name), "prefix",
                         text_unless_empty(rest, (size_t)(start - rest)), "continues",
                         first ? json_true() : NULL);
        json_array_append_new(bindings, last);
        first = first ?: last;
        rest = end + 1;
    }
    if (*rest)
        json_object_set_new(last, "suffix", json_string(rest));

    if (strstr(value, PLACEHOLDER_START RANDOMIZED_PREFIX)) {
        char digest[DIGEST_SIZE];
        sha256_hex(value, strlen(value), digest);
        json_object_set_new(first, "if_sent_sha256", json_string(digest));
    }
    return 0;
}

static bool holds_no_secret(const char *header)
{
    static const char *const plain[] = {"accept",       "accept-language", "cache-control",
                                        "content-type", "origin",          "referer",
                                        "user-agent"};
    for (size_t i = 0; i < ARRAY_LEN(plain); i++)
        if (text_equal(header, plain[i]))
            return true;
    return false;
}

static int bind_header(const char *host, const char *header, const json_t *given, json_t *values,
                       json_t *bindings, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(json_string_value(given) ?: "");
    const char *value = text_trim(copy);
    if (!*value)
        return error_set(err, ERR_INVALID, "expected a string that is not empty");
    if (strstr(value, "${e2b.identity."))
        return error_set(err, ERR_INVALID,
                         "Spaceport does not support `iam` and its identity tokens");
    if (strstr(value, PLACEHOLDER_START))
        return bind_placeholders(header, value, bindings, err);

    char id[UUID_SIZE];
    uuid_generate(id);
    AUTO_FREE char *name =
        xasprintf(RULE_SECRET_PREFIX "%s%s", id, holds_no_secret(header) ? RULE_SECRET_PLAIN : "");
    json_array_append_new(values,
                          json_pack("{s:s, s:s, s:s}", "name", name, "host", host, "value", value));
    json_array_append_new(bindings,
                          json_pack("{s:s, s:s}", "header_name", header, "secret_name", name));
    explicit_bzero(copy, json_string_length(given));
    return 0;
}

/* A later rule's header takes the place of an earlier one's. */
static int merge_headers(const json_t *list, json_t *headers, struct error *err)
{
    if (!json_is_array(list))
        return error_set(err, ERR_INVALID, "expected an array of rules");
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *transform = NULL, *given = NULL;
        if (!json_is_object(json_array_get(list, i)))
            return error_set(err, ERR_INVALID, "a rule must be an object");
        if (shape_unpack_strictly(json_array_get(list, i),
                                  MEMBERS({"transform", JSON_OBJECT, false, &transform}),
                                  err) < 0 ||
            (transform &&
             shape_unpack_strictly(transform, MEMBERS({"headers", JSON_OBJECT, false, &given}),
                                   err) < 0))
            return ERR_INVALID;
        const char *name;
        json_t *value;
        json_object_foreach(given, name, value) {
            AUTO_FREE char *lower = text_lower(xstrdup(name));
            json_object_set(headers, lower, value);
        }
    }
    return 0;
}

static int blame(const char *key, struct error *err)
{
    char shown[SHOWN_SIZE];
    text_copy(shown, sizeof(shown), key);
    text_sanitize(shown);
    return error_wrap(err, "%s", shown);
}

static int parse_host(const char *key, const json_t *list, json_t *values, json_t *out,
                      struct error *err)
{
    const char *rest = text_after(key, "*.");
    char name[NAME_SIZE];
    if (name_canonicalize(rest ?: key, strlen(rest ?: key), name, err) < 0)
        return error_wrap(err, "expected a name, or a wildcard such as *.example.test");
    AUTO_FREE char *host = xasprintf("%s%s", rest ? "*." : "", name);
    AUTO_JSON json_t *headers = json_object(), *bindings = json_array();
    if (merge_headers(list, headers, err) < 0)
        return ERR_INVALID;
    if (json_object_size(headers) > CREDENTIAL_HEADERS_MAX)
        return error_set(err, ERR_INVALID, "a host may get at most %d headers",
                         CREDENTIAL_HEADERS_MAX);

    const char *header;
    json_t *value;
    json_object_foreach(headers, header, value) {
        if (bind_header(host, header, value, values, bindings, err) < 0)
            return blame(header, err);
    }
    json_array_append_new(out, json_pack("{s:s, s:{s:s}, s:O}", "rule_id", host, "destination",
                                         rest ? "wildcard_host" : "exact_host", host, BINDINGS,
                                         bindings));
    return 0;
}

int header_rules_parse(const json_t *rules, json_t *values, json_t **ret, struct error *err)
{
    if (json_object_size(rules) > CREDENTIAL_RULES_MAX)
        return error_set(err, ERR_INVALID, "rules: there may be at most %d hosts",
                         CREDENTIAL_RULES_MAX);
    AUTO_JSON json_t *out = json_array();
    bool has_wildcard = false;
    const char *key;
    json_t *list;
    json_object_foreach((json_t *)rules, key, list) {
        has_wildcard |= *key == '*';
        if (parse_host(key, list, values, out, err) < 0 && blame(key, err) < 0)
            return error_wrap(err, "rules");
    }
    /* A host with no headers matters only in that it keeps a wildcard's away. */
    for (size_t i = json_array_size(out); !has_wildcard && i-- > 0;)
        if (json_array_size(json_object_get(json_array_get(out, i), BINDINGS)) == 0)
            json_array_remove(out, i);
    *ret = take(&out);
    return 0;
}

static json_t *render_headers(const json_t *bindings)
{
    json_t *headers = json_object();
    bool is_hidden = false;
    for (size_t i = 0; i < json_array_size(bindings); i++) {
        const json_t *binding = json_array_get(bindings, i);
        const char *header = json_get_text(binding, "header_name");
        const char *name = json_get_text(binding, "secret_name");
        const char *format = json_get_text(binding, "format") ?: "";
        is_hidden = (is_hidden && json_object_get(binding, "continues")) || !name ||
                    text_equal(format, "basic") || json_object_get(binding, "if_sent_sha256");
        if (is_hidden) {
            json_object_del(headers, header);
            continue;
        }
        const char *prefix =
            text_equal(format, "bearer") ? "Bearer " : json_get_text(binding, "prefix");
        json_object_set_new(headers, header,
                            json_sprintf("%s%s" PLACEHOLDER_START "%s}%s",
                                         json_get_text(headers, header) ?: "", prefix ?: "", name,
                                         json_get_text(binding, "suffix") ?: ""));
    }
    return headers;
}

json_t *header_rules_render(const json_t *credential_rules)
{
    json_t *rules = json_object();
    for (size_t i = 0; i < json_array_size(credential_rules); i++) {
        const json_t *rule = json_array_get(credential_rules, i);
        const json_t *destination = json_object_get(rule, "destination");
        const char *host =
            json_get_text(destination, "exact_host") ?: json_get_text(destination, "wildcard_host");
        if (!json_object_get(rules, host))
            json_object_set_new(rules, host, json_array());
        json_array_append_new(json_object_get(rules, host),
                              json_pack("{s:{s:o}}", "transform", "headers",
                                        render_headers(json_object_get(rule, BINDINGS))));
    }
    return rules;
}
