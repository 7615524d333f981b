/* Reads credential rules. Each reader builds the canonical JSON, which owns the texts that the
 * structures point to. An error starts with the member's name, and its callers put the rest of the
 * place in front. */
#include "policy/credential.h"

#include "base/id.h"
#include "base/text.h"
#include "policy/rule.h"

#include <ctype.h>
#include <string.h>

#define RULES "network_credential_rules"
#define BINDINGS "credential_header_bindings"
#define METHODS "supported_http_methods"
#define LIMIT "credential_rate_limit"

#define WORD TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_"
#define PRINTABLE WORD " !\"#$%&'()*+,-./;<=>?@[\\]^`{|}~"
#define TEXT_MAX 128
#define RULE_ID_MAX 256
#define METHODS_MAX 32
#define METHOD_MAX 24
#define LIMIT_REQUESTS_MAX 1000000000
#define LIMIT_SECONDS_MAX 86400

/* Puts a place in front of the one that the error has. */
static int within(struct error *err, const char *member, size_t index)
{
    return error_set(err, ERR_INVALID, "%s[%zu]%s%s", member, index,
                     text_after(err->message, "expected ") ? ": " : ".", err->message);
}

static const char *keep(json_t *canonical, const char *key, const char *text)
{
    json_object_set_new(canonical, key, json_string(text));
    return json_get_text(canonical, key);
}

/* Leaves *ret alone if the member is absent. */
static int read_text(const json_t *input, const char *key, const char *alphabet, const char *wanted,
                     json_t *canonical, const char **ret, struct error *err)
{
    if (!member_of(input, key))
        return 0;
    const char *text = json_get_text(input, key);
    if (!text || !text_is_made_of(text, alphabet, TEXT_MAX))
        return error_set(err, ERR_INVALID, "%s: expected 1 to %d %s", key, TEXT_MAX, wanted);
    *ret = keep(canonical, key, text);
    return 0;
}

static int read_number(const json_t *value, const char *place, uint32_t max, uint32_t *ret,
                       struct error *err)
{
    if (json_integer_value(value) < 1 || json_integer_value(value) > max)
        return error_set(err, ERR_INVALID, "%s: expected a number from 1 to %u", place, max);
    *ret = (uint32_t)json_integer_value(value);
    return 0;
}

/* Some servers read '_' in a name as '-'. */
static bool is_reserved(const char *name)
{
    static const char *const reserved[] = {
        "accept-encoding",
        "connection",
        "content-length",
        "host",
        "http2-settings",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "range",
        "space-credential",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    };
    AUTO_FREE char *plain = xstrdup(name);
    for (char *at = plain; (at = strchr(at, '_'));)
        *at = '-';
    for (size_t i = 0; i < ARRAY_LEN(reserved); i++)
        if (text_equal(plain, reserved[i]))
            return true;
    return text_after(plain, "x-space-");
}

static int read_header_name(const json_t *input, json_t *canonical,
                            struct credential_header *header, struct error *err)
{
    const char *given = json_get_text(input, "header_name");
    if (!given || !text_is_made_of(given, WORD "!#$%&'*+-.^`|~", TEXT_MAX))
        return error_set(err, ERR_INVALID, "header_name: expected a name such as authorization");
    AUTO_FREE char *name = text_lower(xstrdup(given));
    if (is_reserved(name))
        return error_set(err, ERR_INVALID, "header_name: %s cannot carry a secret", name);
    header->name = keep(canonical, "header_name", name);
    return 0;
}

static int read_secret(const json_t *input, json_t *canonical, struct credential_header *header,
                       struct error *err)
{
    if (!member_of(input, "credential_reference_id") == !member_of(input, "secret_name"))
        return error_set(err, ERR_INVALID,
                         "expected exactly one of credential_reference_id and secret_name");
    if (member_of(input, "secret_name"))
        return read_text(input, "secret_name",
                         text_after(json_get_text(input, "secret_name") ?: "", RULE_SECRET_PREFIX)
                             ? WORD ":-"
                             : WORD ".-",
                         "letters, digits, '.', '_' and '-'", canonical, &header->secret_name, err);
    AUTO_FREE char *id = text_lower(xstrdup(json_get_text(input, "credential_reference_id") ?: ""));
    if (!uuid_is_valid(id))
        return error_set(err, ERR_INVALID, "credential_reference_id: expected a UUID");
    header->reference_id = keep(canonical, "credential_reference_id", id);
    return 0;
}

static int read_format(const json_t *input, json_t *canonical, struct credential_header *header,
                       struct error *err)
{
    const char *format = member_of(input, "format") ? json_get_text(input, "format") ?: "" : "raw";
    if (text_equal(format, "bearer"))
        header->format = CREDENTIAL_BEARER;
    else if (text_equal(format, "basic"))
        header->format = CREDENTIAL_BASIC;
    else if (!text_equal(format, "raw"))
        return error_set(err, ERR_INVALID, "format: expected \"raw\", \"bearer\" or \"basic\"");
    if (header->format != CREDENTIAL_RAW)
        keep(canonical, "format", format);

    if (read_text(input, "prefix", PRINTABLE ":", "printable ASCII characters", canonical,
                  &header->prefix, err) < 0 ||
        read_text(input, "suffix", PRINTABLE ":", "printable ASCII characters", canonical,
                  &header->suffix, err) < 0 ||
        read_text(input, "username", PRINTABLE, "printable ASCII characters other than ':'",
                  canonical, &header->username, err) < 0)
        return ERR_INVALID;
    if (header->prefix && header->format != CREDENTIAL_RAW)
        return error_set(err, ERR_INVALID, "prefix: only the format \"raw\" takes one");
    if (header->suffix && header->format != CREDENTIAL_RAW)
        return error_set(err, ERR_INVALID, "suffix: only the format \"raw\" takes one");
    if (header->suffix && header->suffix[strlen(header->suffix) - 1] == ' ')
        return error_set(err, ERR_INVALID, "suffix: a header's value cannot end with a space");
    if (header->prefix && header->prefix[0] == ' ' && !header->continues)
        return error_set(err, ERR_INVALID, "prefix: a header's value cannot start with a space");
    if (header->username && header->format != CREDENTIAL_BASIC)
        return error_set(err, ERR_INVALID, "username: only the format \"basic\" takes one");
    return 0;
}

static int read_conditions(const json_t *input, json_t *canonical, struct credential_header *header,
                           struct error *err)
{
    const json_t *continues = member_of(input, "continues");
    if (continues && !json_is_boolean(continues))
        return error_set(err, ERR_INVALID, "continues: expected true or false");
    header->continues = json_is_true(continues);
    if (header->continues)
        json_object_set_new(canonical, "continues", json_true());

    if (!member_of(input, "if_sent_sha256"))
        return 0;
    const char *digest = json_get_text(input, "if_sent_sha256") ?: "";
    if (!digest_is_valid(digest) || header->continues)
        return error_set(err, ERR_INVALID,
                         "if_sent_sha256: expected 64 hex digits, in a header's first binding");
    header->if_sent = keep(canonical, "if_sent_sha256", digest);
    return 0;
}

static int read_header(const json_t *input, json_t *canonical, struct credential_header *header,
                       struct error *err)
{
    static const char *const known[] = {"header_name",
                                        "credential_reference_id",
                                        "secret_name",
                                        "format",
                                        "prefix",
                                        "suffix",
                                        "username",
                                        "continues",
                                        "if_sent_sha256",
                                        "placeholder_env",
                                        NULL};
    const char *variable = NULL;
    if (check_members(input, "", known, err) < 0 ||
        read_header_name(input, canonical, header, err) < 0 ||
        read_secret(input, canonical, header, err) < 0 ||
        read_conditions(input, canonical, header, err) < 0 ||
        read_format(input, canonical, header, err) < 0 ||
        read_text(input, "placeholder_env", WORD, "letters, digits and '_'", canonical, &variable,
                  err) < 0)
        return ERR_INVALID;
    if (variable && isdigit(*variable))
        return error_set(err, ERR_INVALID, "placeholder_env: a name cannot start with a digit");
    return 0;
}

static int read_headers(const json_t *input, bool may_be_empty, json_t *canonical,
                        struct credential_rule *rule, struct error *err)
{
    size_t count = json_array_size(input);
    if (!json_is_array(input) || (count < 1 && !may_be_empty) || count > CREDENTIAL_HEADERS_MAX)
        return error_set(err, ERR_INVALID, BINDINGS ": expected an array of 1 to %d",
                         CREDENTIAL_HEADERS_MAX);
    json_t *list = json_array();
    json_object_set_new(canonical, BINDINGS, list);
    rule->headers = xcalloc(count + 1, sizeof(*rule->headers));
    rule->header_count = count;
    for (size_t i = 0; i < count; i++) {
        struct credential_header *header = &rule->headers[i];
        header->rule = rule;
        json_array_append_new(list, json_object());
        if (read_header(json_array_get(input, i), json_array_get(list, i), header, err) < 0)
            return within(err, BINDINGS, i);
        if (header->continues && (i == 0 || !text_equal(header[-1].name, header->name)))
            return error_set(err, ERR_INVALID,
                             BINDINGS "[%zu].continues: the binding before it must be for %s", i,
                             header->name);
        for (size_t k = 0; k < i && !header->continues; k++)
            if (text_equal(rule->headers[k].name, header->name))
                return error_set(err, ERR_INVALID, BINDINGS "[%zu].header_name: %s is repeated", i,
                                 header->name);
    }
    return 0;
}

static int read_host(const json_t *input, json_t *canonical, struct credential_rule *rule,
                     struct error *err)
{
    char name[NAME_SIZE];
    if (member_of(input, "wildcard_host")) {
        const char *rest = text_after(json_get_text(input, "wildcard_host") ?: "", "*.");
        if (!rest || member_of(input, "exact_host") ||
            name_canonicalize(rest, strlen(rest), name, err) < 0)
            return error_set(err, ERR_INVALID,
                             "destination.wildcard_host: expected a form such as *.example.test, "
                             "in place of exact_host");
        AUTO_FREE char *wildcard = xasprintf("*.%s", name);
        rule->host = keep(canonical, "wildcard_host", wildcard);
        return 0;
    }
    const char *host = json_get_text(input, "exact_host");
    if (!host || name_canonicalize(host, strlen(host), name, err) < 0 || !strchr(name, '.'))
        return error_set(err, ERR_INVALID,
                         "destination.exact_host: expected a name such as api.example.test, with "
                         "no scheme, port or wildcard");
    rule->host = keep(canonical, "exact_host", name);
    return 0;
}

static int read_destination(const json_t *input, json_t *canonical, struct credential_rule *rule,
                            struct error *err)
{
    static const char *const known[] = {"exact_host", "wildcard_host", "port", "path_prefix", NULL};
    if (check_members(input, "destination", known, err) < 0 ||
        read_host(input, canonical, rule, err) < 0)
        return ERR_INVALID;

    uint32_t port = 443;
    if (member_of(input, "port") &&
        read_number(member_of(input, "port"), "destination.port", UINT16_MAX, &port, err) < 0)
        return ERR_INVALID;
    rule->port = (uint16_t)port;
    json_object_set_new(canonical, "port", json_integer(port));

    if (!member_of(input, "path_prefix"))
        return 0;
    const char *prefix = json_get_text(input, "path_prefix") ?: "";
    AUTO_BUF struct buf normal = {0};
    if (path_normalize_prefix(prefix, strlen(prefix), &normal, err) < 0)
        return error_wrap(err, "destination.path_prefix");
    rule->normal_prefix = buf_take(&normal);
    keep(canonical, "path_prefix", prefix);
    return 0;
}

static int read_methods(const json_t *input, json_t *canonical, struct credential_rule *rule,
                        struct error *err)
{
    if (!input)
        return 0;
    if (json_array_size(input) < 1 || json_array_size(input) > METHODS_MAX)
        return error_set(err, ERR_INVALID,
                         METHODS ": expected an array of 1 to %d; omit it for all but TRACE",
                         METHODS_MAX);
    for (size_t i = 0; i < json_array_size(input); i++) {
        const char *method = json_string_value(json_array_get(input, i)) ?: "";
        if (!text_is_made_of(method, TEXT_UPPER "-", METHOD_MAX))
            return error_set(err, ERR_INVALID, METHODS "[%zu]: expected a method in upper case", i);
        if (text_equal(method, "TRACE") || text_equal(method, "CONNECT"))
            return error_set(err, ERR_INVALID, METHODS "[%zu]: %s never gets a secret", i, method);
    }
    json_object_set_new(canonical, METHODS, json_deep_copy(input));
    rule->methods = json_object_get(canonical, METHODS);
    return 0;
}

/* A rule with no headers serves only to keep a wildcard's from its host. */
static bool has_wildcard(const json_t *rules)
{
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (member_of(member_of(json_array_get(rules, i), "destination"), "wildcard_host"))
            return true;
    return false;
}

static int read_rule(const json_t *input, bool may_be_empty, json_t *canonical,
                     struct credential_rule *rule, struct error *err)
{
    static const char *const known[] = {"rule_id", "destination", BINDINGS, METHODS, NULL};
    rule->canonical = canonical;
    if (check_members(input, "", known, err) < 0)
        return ERR_INVALID;
    const char *id = json_get_text(input, "rule_id");
    if (!id || !text_is_made_of(id, PRINTABLE ":", RULE_ID_MAX))
        return error_set(err, ERR_INVALID, "rule_id: expected 1 to %d printable ASCII characters",
                         RULE_ID_MAX);
    rule->id = keep(canonical, "rule_id", id);
    json_t *destination = json_object();
    json_object_set_new(canonical, "destination", destination);
    return read_destination(member_of(input, "destination"), destination, rule, err)
               ?: read_headers(member_of(input, BINDINGS), may_be_empty, canonical, rule, err)
               ?: read_methods(member_of(input, METHODS), canonical, rule, err);
}

static int check_against_earlier(const struct credential_rule *first,
                                 const struct credential_rule *rule, struct error *err)
{
    AUTO_JSON json_t *names = json_object();
    size_t further_parts = 0;
    for (const struct credential_rule *other = first; other <= rule; other++) {
        if (other != rule && text_equal(other->id, rule->id))
            return error_set(err, ERR_INVALID, "rule_id: %s is repeated", rule->id);
        if (other->port != rule->port || !text_equal(other->host, rule->host))
            continue;
        for (size_t i = 0; i < other->header_count; i++) {
            json_object_set_new(names, other->headers[i].name, json_true());
            further_parts += other->headers[i].continues;
        }
    }
    if (json_object_size(names) + further_parts > CREDENTIAL_HEADERS_MAX)
        return error_set(err, ERR_INVALID, BINDINGS ": %s gets more than %d different headers",
                         rule->host, CREDENTIAL_HEADERS_MAX);
    return 0;
}

/* 0 if it is none. */
static uint32_t parse_period(const char *text)
{
    static const struct {
        const char *name;
        uint32_t seconds;
    } units[] = {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    AUTO_FREE char *digits = xstrndup(text, strspn(text, TEXT_DIGITS));
    uint64_t count;
    for (size_t i = 0; i < ARRAY_LEN(units); i++)
        if (text_equal(text + strlen(digits), units[i].name) &&
            text_to_u64(digits, LIMIT_SECONDS_MAX / units[i].seconds, &count))
            return (uint32_t)count * units[i].seconds;
    return 0;
}

static int read_limit(const json_t *input, struct credentials *credentials, struct error *err)
{
    static const char *const known[] = {"requests", "period", NULL};
    if (check_members(input, LIMIT, known, err) < 0 ||
        read_number(member_of(input, "requests"), LIMIT ".requests", LIMIT_REQUESTS_MAX,
                    &credentials->limit_requests, err) < 0)
        return ERR_INVALID;
    credentials->limit_seconds = parse_period(json_get_text(input, "period") ?: "");
    if (credentials->limit_seconds == 0)
        return error_set(err, ERR_INVALID,
                         LIMIT
                         ".period: expected a whole number and a unit, from \"1s\" to \"1d\"");
    json_object_set_new(credentials->canonical, LIMIT, json_deep_copy(input));
    return 0;
}

int credentials_read(const json_t *policy, struct credentials **ret, struct error *err)
{
    const json_t *rules = member_of(policy, RULES), *limit = member_of(policy, LIMIT);
    size_t count = json_array_size(rules);
    if (rules && (!json_is_array(rules) || count > CREDENTIAL_RULES_MAX))
        return error_set(err, ERR_INVALID, RULES ": expected an array of at most %d",
                         CREDENTIAL_RULES_MAX);
    if (count == 0 && !limit) {
        *ret = NULL;
        return 0;
    }

    AUTO(credentials_release) struct credentials *credentials = xmalloc(sizeof(*credentials));
    *credentials = (struct credentials){.rules = xcalloc(count + 1, sizeof(struct credential_rule)),
                                        .count = count,
                                        .canonical = json_object(),
                                        .references = 1};
    if (count > 0)
        json_object_set_new(credentials->canonical, RULES, json_array());
    json_t *list = json_object_get(credentials->canonical, RULES);
    for (size_t i = 0; i < count; i++) {
        struct credential_rule *rule = &credentials->rules[i];
        json_array_append_new(list, json_object());
        if (read_rule(json_array_get(rules, i), has_wildcard(rules), json_array_get(list, i), rule,
                      err) < 0 ||
            check_against_earlier(credentials->rules, rule, err) < 0)
            return within(err, RULES, i);
    }
    if (limit && read_limit(limit, credentials, err) < 0)
        return ERR_INVALID;
    *ret = take(&credentials);
    return 0;
}
