#include "policy/rule.h"

#include "base/text.h"

#include <string.h>

#define V4_OFFSET 96
#define TARGET_SIZE (NAME_SIZE + 2)
#define PLACE_SIZE 160

static const char *const kind_names[] = {[RULE_DOMAIN] = "domain",
                                         [RULE_WILDCARD] = "wildcard_domain",
                                         [RULE_IP] = "ip",
                                         [RULE_CIDR] = "cidr"};

const json_t *member_of(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

int check_members(const json_t *object, const char *place, const char *const *known,
                  struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, ERR_INVALID, "%s%sexpected an object", place, place[0] ? ": " : "");

    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        const char *const *candidate = known;
        while (*candidate && !text_equal(*candidate, key))
            candidate++;
        if (*candidate)
            continue;

        AUTO_BUF struct buf choices = {0};
        for (candidate = known; *candidate; candidate++)
            buf_printf(&choices, "%s%s", choices.length ? ", " : "", *candidate);
        error_fill(err, ERR_INVALID, "", "%s%s%.64s: unknown field; expected one of %s", place,
                   place[0] ? "." : "", key, choices.data);
        text_sanitize(err->message);
        return ERR_INVALID;
    }
    return 0;
}

static int parse_name(const char *text, struct rule *rule, struct error *err)
{
    struct ip address;
    if (ip_parse(text, &address))
        return error_set(err, ERR_INVALID, "this is an address; use \"ip\"");
    if (strpbrk(text, "/:"))
        return error_set(err, ERR_INVALID, "expected a bare name, with no scheme, port or path");
    if (strchr(text, '*'))
        return error_set(err, ERR_INVALID, "'*' may only be the first label of a wildcard_domain");
    if (name_canonicalize(text, strlen(text), rule->name, err) < 0)
        return ERR_INVALID;
    if (!strchr(rule->name, '.'))
        return error_set(err, ERR_INVALID, "expected at least two labels%s",
                         rule->kind == RULE_WILDCARD ? " after \"*.\"" : ", as in example.test");
    return 0;
}

static void format_target(const struct rule *rule, char out[TARGET_SIZE])
{
    char address[IP_TEXT_SIZE];
    if (rule_is_for_names(rule)) {
        text_format(out, TARGET_SIZE, "%s%s", rule->kind == RULE_WILDCARD ? "*." : "", rule->name);
    } else if (rule->kind == RULE_IP) {
        ip_format(&rule->address, out);
    } else {
        ip_format(&rule->address, address);
        text_format(out, TARGET_SIZE, "%s/%u", address,
                    rule->bits - (ip_is_v4(&rule->address) ? V4_OFFSET : 0));
    }
}

static int parse_cidr(char *text, struct rule *rule, struct error *err)
{
    char *slash = strchr(text, '/');
    if (slash)
        *slash = '\0';
    unsigned offset = strchr(text, ':') ? 0 : V4_OFFSET;
    uint64_t bits;
    struct ip written;
    if (!slash || !ip_parse(text, &written) || !text_to_u64(slash + 1, 128 - offset, &bits))
        return error_set(err, ERR_INVALID, "expected a range such as 192.0.2.0/24");

    rule->bits = bits + offset;
    rule->address = written;
    for (unsigned bit = rule->bits; bit < 128; bit++)
        rule->address.bytes[bit / 8] &= ~(0x80 >> bit % 8);
    if (memcmp(&written, &rule->address, sizeof(written)) != 0) {
        char range[TARGET_SIZE];
        format_target(rule, range);
        return error_set(err, ERR_INVALID, "bits are set after the prefix; the range is %s", range);
    }

    /* Such addresses are matched as IPv4, so the rule would silently match nothing. */
    struct ip inner = ip_unwrap(&written);
    if (!ip_is_v4(&written) && ip_is_v4(&inner) && rule->bits >= 16)
        return error_set(err, ERR_INVALID, "this range embeds IPv4; write it as an IPv4 range");
    return 0;
}

/* `text` is changed. */
static int parse_target(char *text, struct rule *rule, struct error *err)
{
    switch (rule->kind) {
    case RULE_DOMAIN:
        return parse_name(text, rule, err);
    case RULE_WILDCARD:
        if (!text_after(text, "*."))
            return error_set(err, ERR_INVALID, "expected a form such as *.example.test");
        return parse_name(text + 2, rule, err);
    case RULE_CIDR:
        return parse_cidr(text, rule, err);
    default:
        if (!ip_parse(text, &rule->address))
            return error_set(err, ERR_INVALID, "%s",
                             strchr(text, '/') ? "this is a range; use \"cidr\""
                                               : "expected an IPv4 or IPv6 address");
        rule->address = ip_unwrap(&rule->address);
        rule->bits = 128;
        return 0;
    }
}

static bool parse_port_range(const json_t *input, struct port_range *ret)
{
    uint64_t first = json_integer_value(input), last = first;
    if (json_is_string(input)) {
        AUTO_FREE char *text = xstrdup(json_string_value(input));
        char *dash = strchr(text, '-');
        if (dash)
            *dash = '\0';
        if (!text_to_u64(text_trim(text), UINT16_MAX, &first))
            return false;
        last = first;
        if (dash && !text_to_u64(text_trim(dash + 1), UINT16_MAX, &last))
            return false;
    }
    *ret = (struct port_range){first, last};
    return first >= 1 && first <= last && last <= UINT16_MAX;
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const struct port_range *)a)->first - ((const struct port_range *)b)->first;
}

static int parse_ports(const json_t *input, const char *place, struct rule *rule, struct error *err)
{
    size_t count = json_array_size(input);
    if (count == 0 || count > RULE_PORTS_MAX)
        return error_set(err, ERR_INVALID, "%s.ports: expected an array of 1 to %d ports or ranges",
                         place, RULE_PORTS_MAX);
    for (size_t i = 0; i < count; i++)
        if (!parse_port_range(json_array_get(input, i), &rule->ports[i]))
            return error_set(err, ERR_INVALID,
                             "%s.ports[%zu]: expected a port from 1 to 65535, or a range such as "
                             "\"8000-8100\"",
                             place, i);

    qsort(rule->ports, count, sizeof(*rule->ports), compare_ranges);
    struct port_range *kept = rule->ports;
    for (size_t i = 1; i < count; i++) {
        if (rule->ports[i].first <= kept->last)
            kept->last = MAX(kept->last, rule->ports[i].last);
        else
            *++kept = rule->ports[i];
    }
    rule->port_count = kept - rule->ports + 1;
    return 0;
}

static int parse_services(const json_t *input, const char *place, struct rule *rule,
                          struct error *err)
{
    const json_t *protocol = member_of(input, "protocol");
    const char *word = json_string_value(protocol) ?: "";
    rule->tcp = !protocol || text_equal(word, "tcp");
    rule->udp = !protocol || text_equal(word, "udp");
    if (!rule->tcp && !rule->udp)
        return error_set(err, ERR_INVALID, "%s.protocol: expected \"tcp\" or \"udp\"", place);
    if (!rule->tcp && rule_is_for_names(rule))
        return error_set(err, ERR_INVALID, "%s.protocol: UDP needs an ip or cidr rule", place);

    const json_t *ports = member_of(input, "ports"), *port = member_of(input, "port");
    if (ports && port)
        return error_set(err, ERR_INVALID, "%s: give port or ports, not both", place);
    if (!port)
        return ports ? parse_ports(ports, place, rule, err) : 0;
    if (!json_is_integer(port) || !parse_port_range(port, rule->ports))
        return error_set(err, ERR_INVALID, "%s.port: expected a port from 1 to 65535", place);
    rule->port_count = 1;
    rule->single_port = true;
    return 0;
}

static int parse_path(const json_t *input, unsigned flags, struct rule *rule, struct error *err)
{
    if (!(flags & RULES_PATHS) || !rule_is_for_names(rule))
        return error_set(err, ERR_INVALID,
                         "only a domain or wildcard_domain in egress.allow can have a path");
    if (!json_is_string(input) || strlen(json_string_value(input)) != json_string_length(input))
        return error_set(err, ERR_INVALID, "expected a string with no NUL");
    AUTO_FREE char *copy = xstrdup(json_string_value(input));
    const char *prefix = text_trim(copy);
    AUTO_BUF struct buf normal = {0};
    if (path_normalize_prefix(prefix, strlen(prefix), &normal, err) < 0)
        return ERR_INVALID;
    rule->path_prefix = xstrdup(prefix);
    rule->normal_prefix = buf_take(&normal);
    return 0;
}

static int parse_rule(const json_t *input, const char *place, unsigned flags, struct rule *rule,
                      struct error *err)
{
    const json_t *path = member_of(input, "path_prefix");
    const char *service = flags & RULES_EXEMPTIONS ? "port" : "protocol";
    /* Where a path is out of place, parse_path() says why. */
    const char *path_key = path || (flags & RULES_PATHS) ? "path_prefix" : NULL;
    const char *const known[] = {"domain", "wildcard_domain", "ip",     "cidr",
                                 "ports",  service,           path_key, NULL};
    if (check_members(input, place, known, err) < 0)
        return ERR_INVALID;

    size_t targets = 0;
    for (size_t kind = 0; kind < ARRAY_LEN(kind_names); kind++) {
        if (member_of(input, kind_names[kind])) {
            rule->kind = kind;
            targets++;
        }
    }
    if (targets != 1)
        return error_set(err, ERR_INVALID,
                         "%s: expected exactly one of domain, wildcard_domain, ip and cidr", place);

    const char *key = kind_names[rule->kind], *target = json_get_text(input, key);
    if (!target)
        return error_set(err, ERR_INVALID, "%s.%s: expected a string", place, key);
    if ((flags & RULES_NO_WILDCARDS) && (rule->kind == RULE_WILDCARD || strchr(target, '*')))
        return error_set(err, ERR_INVALID, "%s.%s: a profile cannot hold wildcards", place, key);
    AUTO_FREE char *copy = xstrdup(target);
    if (parse_target(text_trim(copy), rule, err) < 0)
        return error_wrap(err, "%s.%s", place, key);
    if (path && parse_path(path, flags, rule, err) < 0)
        return error_wrap(err, "%s.path_prefix", place);
    return parse_services(input, place, rule, err);
}

void rules_free(struct rules *rules)
{
    for (size_t i = 0; rules->items && i < rules->count; i++) {
        free(rules->items[i].path_prefix);
        free(rules->items[i].normal_prefix);
    }
    free(rules->items);
    *rules = (struct rules){0};
}

int rules_from_json(const json_t *input, const char *place, unsigned flags, struct rules *ret,
                    struct error *err)
{
    size_t count = json_array_size(input);
    if ((input && !json_is_null(input) && !json_is_array(input)) || count > POLICY_RULES_MAX)
        return error_set(err, ERR_INVALID, "%s%sexpected an array of at most %d rules", place,
                         place[0] ? ": " : "", POLICY_RULES_MAX);

    AUTO_RULES struct rules rules = {xcalloc(count + 1, sizeof(struct rule)), count};
    for (size_t i = 0; i < count; i++) {
        char inner[PLACE_SIZE];
        text_format(inner, sizeof(inner), "%s[%zu]", place, i);
        if (parse_rule(json_array_get(input, i), inner, flags, &rules.items[i], err) < 0)
            return ERR_INVALID;
    }
    *ret = (struct rules){take(&rules.items), count};
    return 0;
}

static enum rule_kind guess_kind(const char *text)
{
    if (text[0] == '*')
        return RULE_WILDCARD;
    size_t digits = strspn(text, TEXT_DIGITS "."), hex = strspn(text, TEXT_HEX "ABCDEF.:");
    size_t length = memchr(text, ':', hex) ? hex : digits;
    return text[length] == '/' ? RULE_CIDR : text[length] ? RULE_DOMAIN : RULE_IP;
}

int rules_from_text(const char *text, const char *place, struct rules *ret, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(text);
    AUTO_RULES struct rules rules = {0};
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        item = text_trim(item);
        if (!item[0])
            continue;
        if (rules.count == POLICY_RULES_MAX)
            return error_set(err, ERR_INVALID, "%s: more than %d entries", place, POLICY_RULES_MAX);
        if ((rules.count & (rules.count - 1)) == 0)
            rules.items = xreallocarray(rules.items, 2 * rules.count + 1, sizeof(*rules.items));

        char shown[80];
        text_copy(shown, sizeof(shown), item);
        text_sanitize(shown);
        struct rule *rule = &rules.items[rules.count];
        *rule = (struct rule){.kind = guess_kind(item), .tcp = true, .udp = true};
        if (parse_target(item, rule, err) < 0)
            return error_wrap(err, "%s[%zu] (%s)", place, rules.count, shown);
        rules.count++;
    }
    *ret = (struct rules){take(&rules.items), rules.count};
    return 0;
}

static json_t *rule_to_json(const struct rule *rule)
{
    char target[TARGET_SIZE];
    format_target(rule, target);
    json_t *object = json_pack("{ss}", kind_names[rule->kind], target);
    if (rule->tcp != rule->udp)
        json_object_set_new(object, "protocol", json_string(rule->tcp ? "tcp" : "udp"));

    if (rule->single_port) {
        json_object_set_new(object, "port", json_integer(rule->ports[0].first));
    } else if (rule->port_count > 0) {
        json_t *ports = json_array();
        for (size_t i = 0; i < rule->port_count; i++) {
            unsigned first = rule->ports[i].first, last = rule->ports[i].last;
            json_array_append_new(ports, first == last ? json_integer(first)
                                                       : json_sprintf("%u-%u", first, last));
        }
        json_object_set_new(object, "ports", ports);
    }
    if (rule->path_prefix)
        json_object_set_new(object, "path_prefix", json_string(rule->path_prefix));
    return object;
}

json_t *rules_to_json(const struct rules *rules)
{
    json_t *array = json_array();
    for (size_t i = 0; i < rules->count; i++)
        json_array_append_new(array, rule_to_json(&rules->items[i]));
    return array;
}

void rule_describe(const struct rule *rule, struct buf *out)
{
    char target[TARGET_SIZE];
    format_target(rule, target);
    buf_printf(out, "%s %s", kind_names[rule->kind], target);
    if (rule->tcp != rule->udp)
        buf_puts(out, rule->tcp ? " tcp" : " udp");
    for (size_t i = 0; i < rule->port_count; i++) {
        buf_printf(out, "%s%u", i ? "," : " ports ", rule->ports[i].first);
        if (rule->ports[i].last != rule->ports[i].first)
            buf_printf(out, "-%u", rule->ports[i].last);
    }
    if (rule->normal_prefix)
        buf_printf(out, " path_prefix %s", rule->normal_prefix);
}
