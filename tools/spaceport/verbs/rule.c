#include "verbs/rule.h"

#include "base/text.h"
#include "json/json.h"

#include <string.h>

/* 0 if it is none. */
static uint64_t parse_port(const char *text, size_t length)
{
    AUTO_FREE char *digits = xstrndup(text, length);
    uint64_t port;
    return text_to_u64(digits, UINT16_MAX, &port) ? port : 0;
}

static int add_ports(json_t *rule, char *list, struct error *err)
{
    json_object_set_new(rule, "ports", json_array());
    while (list) {
        const char *word = text_trim(strsep(&list, ","));
        const char *dash = strchr(word, '-');
        uint64_t first = parse_port(word, strcspn(word, "-"));
        if (first == 0 || (dash && parse_port(dash + 1, strlen(dash + 1)) < first))
            return error_set(err, ERR_INVALID, "'%s' is not a port from 1 to 65535, or a range",
                             word);
        json_array_append_new(json_object_get(rule, "ports"),
                              dash ? json_string(word) : json_integer((json_int_t)first));
    }
    return 0;
}

static void cut_protocol(char *text, json_t *rule)
{
    char *slash = strrchr(text, '/');
    if (slash && (text_equal(slash, "/udp") || text_equal(slash, "/tcp"))) {
        json_object_set_new(rule, "protocol", json_string(slash + 1));
        *slash = '\0';
    }
}

/* Returns the ports, or NULL, and leaves the host alone in *host. */
static char *cut_ports(char **host)
{
    char *colon = strrchr(*host, ':');
    char *bracket = **host == '[' ? strchr(*host, ']') : NULL;
    if (bracket && (!bracket[1] || bracket + 1 == colon)) {
        *bracket = '\0';
        ++*host;
        return bracket[1] ? bracket + 2 : NULL;
    }
    if (!colon || colon != strchr(*host, ':'))
        return NULL;
    *colon = '\0';
    return colon + 1;
}

/* NULL if it is none of them. */
static const char *form_of(const char *host)
{
    size_t length = strcspn(host, "/");
    bool is_address = memchr(host, ':', length) ? strspn(host, TEXT_HEX "ABCDEF:.") == length
                                                : strspn(host, TEXT_DIGITS ".") == length;
    if (length == 0)
        return NULL;
    if (is_address)
        return host[length] ? "cidr" : "ip";
    if (strpbrk(host, "/:, "))
        return NULL;
    return text_after(host, "*.") ? "wildcard_domain" : "domain";
}

int rule_parse(const char *text, json_t **ret, struct error *err)
{
    if (!text_is_utf8(text, strlen(text)))
        return error_set(err, ERR_INVALID, "the rule is not valid UTF-8");
    if (strstr(text, "://"))
        return error_set(err, ERR_INVALID, "'%s' is a URL; give only its host", text);
    AUTO_FREE char *copy = xstrdup(text);
    char *host = text_trim(copy);
    if (text_equal(host, "*"))
        return error_set(err, ERR_INVALID, "'*' is no rule; see --network open and --network none");

    AUTO_JSON json_t *rule = json_object();
    cut_protocol(host, rule);
    char *ports = cut_ports(&host);
    const char *form = form_of(host);
    if (!form)
        return error_set(err, ERR_INVALID, "'%s' is not one NAME, *.NAME, IP or CIDR", text);
    json_object_set_new(rule, form, json_string(host));
    if (ports && add_ports(rule, ports, err) < 0)
        return error_failure(err->code);
    *ret = take(&rule);
    return 0;
}
