#include "locator.h"

#include "base/buf.h"
#include "base/id.h"
#include "base/text.h"

#include <string.h>

#define LOCATOR_MAX_BYTES 2048
#define NAME_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "/_+=.@-"
#define VAULT_PREFIX "vault:"
#define ORG_MARK "{org}"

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

/* [ORG_ID=]PATTERN[*] */
struct entry {
    const char *org_id; /* NULL for any */
    const char *pattern;
    bool is_prefix;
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

    size_t length = strlen(text), head = strcspn(text, ":=");
    *ret = (struct entry){.pattern = text, .is_prefix = text[length - 1] == '*'};
    if (text[head] == '=') {
        text[head] = '\0';
        ret->org_id = text;
        ret->pattern = text + head + 1;
    }
    if (ret->is_prefix)
        text[length - 1] = '\0';
    return true;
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
    }
    return 0;
}

bool locator_is_permitted(const char *list, const char *org_id, const char *provider,
                          const char *locator)
{
    AUTO_FREE char *wanted =
        xasprintf("%s%s", text_equal(provider, PROVIDER_VAULT) ? VAULT_PREFIX : "", locator);
    AUTO_FREE char *copy = xstrdup(list);
    char *rest = copy;
    for (struct entry entry; next_entry(&rest, &entry);) {
        AUTO_FREE char *pattern = expand(entry.pattern, org_id);
        const char *tail = text_after(wanted, pattern);
        if (tail && (entry.is_prefix || !*tail) &&
            (!entry.org_id || text_equal(entry.org_id, org_id)))
            return true;
    }
    return false;
}
