#include "locator.h"

#include "base/buf.h"
#include "base/id.h"
#include "base/text.h"
#include "policy/host.h"

#include <string.h>

#define LOCATOR_MAX_BYTES 2048
#define NAME_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "/_+=.@-"
#define VAULT_PREFIX "vault:"
#define ORG_MARK "{org}"
#define SPACES " \t"

enum {
    ARN_PARTITION = 1,
    ARN_SERVICE,
    ARN_REGION,
    ARN_ACCOUNT,
    ARN_TYPE,
    ARN_NAME,
    ARN_PARTS
};

static bool arn_is_valid(const char *arn)
{
    AUTO_FREE char *copy = xstrdup(arn);
    char *rest = copy;
    const char *parts[ARN_PARTS];
    for (size_t i = 0; i < ARN_PARTS; i++)
        parts[i] = strsep(&rest, ":") ?: "";
    return !rest && text_equal(parts[0], "arn") &&
           text_is_made_of(parts[ARN_PARTITION], TEXT_LOWER "-", 32) &&
           text_equal(parts[ARN_SERVICE], "secretsmanager") &&
           text_is_made_of(parts[ARN_REGION], TEXT_LOWER TEXT_DIGITS "-", REGION_SIZE - 1) &&
           text_is_made_of(parts[ARN_ACCOUNT], TEXT_DIGITS, 12) &&
           text_equal(parts[ARN_TYPE], "secret") &&
           text_is_made_of(parts[ARN_NAME], NAME_CHARACTERS, LOCATOR_MAX_BYTES);
}

static bool path_is_valid(const char *path)
{
    AUTO_FREE char *padded = xasprintf("/%s/", path);
    return text_is_made_of(path, NAME_CHARACTERS, LOCATOR_MAX_BYTES) && !strstr(padded, "//") &&
           !strstr(padded, "/./") && !strstr(padded, "/../");
}

int locator_check(const char *provider, const char *locator, struct error *err)
{
    if (text_equal(provider, PROVIDER_AWS))
        return arn_is_valid(locator)
                   ? 0
                   : error_set(err, ERR_INVALID,
                               "expected arn:aws:secretsmanager:REGION:ACCOUNT:secret:NAME");
    if (text_equal(provider, PROVIDER_VAULT))
        return path_is_valid(locator)
                   ? 0
                   : error_set(err, ERR_INVALID,
                               "expected a path such as secret/data/team/token: letters, digits "
                               "and _+=.@- between single slashes, with no dot segment");
    return error_set(err, ERR_INVALID, "unknown provider");
}

void locator_region(const char *arn, char out[REGION_SIZE])
{
    for (int i = 0; i < ARN_REGION; i++)
        arn += strcspn(arn, ":") + 1;
    text_format(out, REGION_SIZE, "%.*s", (int)strcspn(arn, ":"), arn);
}

/* [ORG_ID=]PATTERN[*] [HOST...] */
struct entry {
    const char *org_id; /* NULL for any */
    const char *pattern;
    bool is_prefix;
    char *hosts; /* NULL for any */
};

/* Cuts up *rest. Returns false at the end. */
static bool next_entry(char **rest, struct entry *ret)
{
    char *text;
    do {
        if (!*rest)
            return false;
        text = text_trim(strsep(rest, ",\n"));
    } while (!*text);

    char *hosts = text;
    strsep(&hosts, SPACES);
    size_t length = strlen(text), head = strcspn(text, ":=");
    *ret = (struct entry){
        .pattern = text, .is_prefix = length > 0 && text[length - 1] == '*', .hosts = hosts};
    if (text[head] == '=') {
        text[head] = '\0';
        ret->org_id = text;
        ret->pattern = text + head + 1;
    }
    if (ret->is_prefix)
        text[length - 1] = '\0';
    return true;
}

/* Cuts up entry->hosts, and gives a canonical name, with a dot before it if it is a wildcard.
 * Returns 1, 0 at the end, or ERR_INVALID. */
static int next_host(struct entry *entry, char ret[NAME_SIZE + 1])
{
    if (!entry->hosts)
        return 0;
    entry->hosts += strspn(entry->hosts, SPACES);
    const char *text = strsep(&entry->hosts, SPACES), *name = text_after(text, "*.") ?: text;
    char canonical[NAME_SIZE];
    struct error ignored;
    if (name_canonicalize(name, strlen(name), canonical, &ignored) < 0 || !strchr(canonical, '.'))
        return ERR_INVALID;
    text_format(ret, NAME_SIZE + 1, "%s%s", name == text ? "" : ".", canonical);
    return 1;
}

static bool allows_host(struct entry entry, const char *host)
{
    if (!entry.hosts)
        return true;
    for (char name[NAME_SIZE + 1]; next_host(&entry, name) > 0;) {
        bool is_below = *name == '.' && strlen(host) > strlen(name);
        if (text_equal(is_below ? host + strlen(host) - strlen(name) : host, name))
            return true;
    }
    return false;
}

static char *expand(const char *pattern, const char *org_id)
{
    struct buf text = {0};
    for (const char *mark; (mark = strstr(pattern, ORG_MARK)); pattern = mark + strlen(ORG_MARK))
        buf_printf(&text, "%.*s%s", (int)(mark - pattern), pattern, org_id);
    buf_puts(&text, pattern);
    return buf_take(&text);
}

int locator_check_list(const char *list, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(list);
    char *rest = copy;
    struct entry entry;
    for (int number = 1; next_entry(&rest, &entry); number++) {
        AUTO_FREE char *pattern = expand(entry.pattern, "0");
        if (entry.org_id && !uuid_is_valid(entry.org_id))
            return error_set(err, ERR_INVALID,
                             "entry %d: what comes before `=` must be an organization's id",
                             number);
        if (!text_after(pattern, "arn:") && !text_after(pattern, VAULT_PREFIX))
            return error_set(err, ERR_INVALID, "entry %d must begin with arn: or vault:", number);
        if (!text_is_made_of(pattern, NAME_CHARACTERS ":", LOCATOR_MAX_BYTES))
            return error_set(err, ERR_INVALID,
                             "entry %d has a character that no locator has; `*` may only end it",
                             number);
        char name[NAME_SIZE + 1];
        for (int result; (result = next_host(&entry, name)) != 0;)
            if (result < 0)
                return error_set(err, ERR_INVALID,
                                 "entry %d: what follows a space must be a host such as "
                                 "api.example.test or *.example.test; a comma ends an entry",
                                 number);
    }
    return 0;
}

/* A NULL host fits all. */
static bool permits(const char *list, const char *org_id, const char *provider, const char *locator,
                    const char *host)
{
    bool is_listed = false;
    AUTO_FREE char *wanted =
        xasprintf("%s%s", text_equal(provider, PROVIDER_VAULT) ? VAULT_PREFIX : "", locator);
    AUTO_FREE char *copy = xstrdup(list);
    char *rest = copy;
    for (struct entry entry; next_entry(&rest, &entry);) {
        AUTO_FREE char *pattern = expand(entry.pattern, org_id);
        const char *tail = text_after(wanted, pattern);
        if (!tail || (*tail && !entry.is_prefix) ||
            (entry.org_id && !text_equal(entry.org_id, org_id)))
            continue;
        if (host && !allows_host(entry, host))
            return false;
        is_listed = true;
    }
    return is_listed;
}

bool locator_is_permitted(const char *list, const char *org_id, const char *provider,
                          const char *locator)
{
    return permits(list, org_id, provider, locator, NULL);
}

bool locator_may_go_to(const char *list, const char *org_id, const char *provider,
                       const char *locator, const char *host)
{
    return permits(list, org_id, provider, locator, host);
}
