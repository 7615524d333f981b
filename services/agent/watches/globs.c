#include "watches/globs.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

static const char *skip_slashes(const char *text)
{
    return text + strspn(text, "/");
}

static const char *next_name(const char *text)
{
    return skip_slashes(strchrnul(text, '/'));
}

static bool copy_name(char out[PATH_MAX], const char *text)
{
    size_t length = strcspn(text, "/");
    if (length >= PATH_MAX)
        return false;
    *(char *)mempcpy(out, text, length) = '\0';
    return true;
}

static bool name_matches(const char *pattern, const char *path)
{
    char wanted[PATH_MAX], name[PATH_MAX];
    return copy_name(wanted, pattern) && copy_name(name, path) && fnmatch(wanted, name, 0) == 0;
}

/* Only the latest `**` is ever tried again, which is enough, and keeps the work quadratic. */
static bool front_matches(const char *pattern, const char *path, bool at_any_depth)
{
    const char *retry_pattern = at_any_depth ? pattern : NULL, *retry_path = path;
    while (*pattern) {
        if (strcspn(pattern, "/") == 2 && strspn(pattern, "*") == 2) {
            retry_pattern = pattern = next_name(pattern);
            retry_path = path;
        } else if (*path && name_matches(pattern, path)) {
            pattern = next_name(pattern);
            path = next_name(path);
        } else if (retry_pattern && *retry_path) {
            pattern = retry_pattern;
            path = retry_path = next_name(retry_path);
        } else {
            return false;
        }
    }
    return true;
}

bool globs_match(char *const *patterns, size_t count, const char *path, const char *below_root)
{
    for (size_t i = 0; i < count; i++) {
        const char *pattern = patterns[i];
        bool is_absolute = *pattern == '/';
        if (*pattern &&
            front_matches(skip_slashes(pattern), skip_slashes(is_absolute ? path : below_root),
                          !is_absolute && !*next_name(pattern)))
            return true;
    }
    return false;
}
