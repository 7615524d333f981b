#include "step/tree.h"

#include "base/fs.h"
#include "base/text.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYMLINKS_MAX 40
#define WILDCARDS "*?["

static void cut(struct buf *path, size_t length)
{
    path->length = length;
    path->data[length] = '\0';
}

int tree_resolve(const char *root, const char *path, char **ret, struct error *err)
{
    AUTO_BUF struct buf real = {0};
    buf_puts(&real, root);
    size_t root_length = real.length;
    AUTO_FREE char *to_go = xstrdup(path);
    int symlinks = 0;
    for (char *rest = to_go, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, "..") && real.length > root_length)
            cut(&real, (size_t)(strrchr(real.data, '/') - real.data));
        if (!*part || text_equal(part, ".") || text_equal(part, ".."))
            continue;
        size_t parent_length = real.length;
        buf_printf(&real, "/%s", part);
        char target[PATH_MAX];
        ssize_t length = readlink(real.data, target, sizeof(target));
        if (length <= 0)
            continue;
        if (++symlinks > SYMLINKS_MAX)
            return error_errno(err, ELOOP, "follow %s", path);
        cut(&real, *target == '/' ? root_length : parent_length);
        rest = xasprintf("%.*s/%s", (int)length, target, rest ?: "");
        free(to_go);
        to_go = rest;
    }
    buf_puts(&real, real.length > 0 ? "" : "/");
    *ret = buf_take(&real);
    return 0;
}

int tree_make_directory(const char *path, struct owner owner, struct error *err)
{
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *part = xstrndup(path, (size_t)(end - path));
        struct stat info;
        if (stat(part, &info) == 0 && S_ISDIR(info.st_mode))
            continue;
        if (mkdir(part, 0755) < 0 || chown(part, owner.uid, owner.gid) < 0)
            return error_errno(err, errno == EEXIST ? ENOTDIR : errno, "make the directory %s",
                               strrchr(part, '/') + 1);
    }
    return 0;
}

static int add_if_present(const char *root, const char *path, bool follows, json_t *matches,
                          struct error *err)
{
    const char *name = strrchr(path, '/');
    bool keeps_name = !follows && !text_equal(name, "/.") && !text_equal(name, "/..");
    AUTO_FREE char *start = xstrndup(path, keeps_name ? (size_t)(name - path) : strlen(path));
    AUTO_FREE char *resolved = NULL;
    if (tree_resolve(root, start, &resolved, err) < 0)
        return err->code;
    AUTO_FREE char *real = xasprintf("%s%s", resolved, keeps_name ? name : "");
    struct stat info;
    if (lstat(real, &info) == 0) {
        /* Names need not be UTF-8. */
        json_t *match = json_array();
        json_array_append_new(match, json_string_nocheck(real));
        json_array_append_new(match, json_string_nocheck(name + 1));
        json_array_append_new(matches, match);
    }
    return 0;
}

/* `path` is what has matched so far. */
static int match_below(const char *root, const char *path, const char *pattern, bool follows,
                       json_t *matches, struct error *err)
{
    pattern += strspn(pattern, "/");
    if (!*pattern)
        return add_if_present(root, *path ? path : "/", follows, matches, err);
    AUTO_FREE char *part = xstrndup(pattern, strcspn(pattern, "/")), *real = NULL;
    pattern += strlen(part);
    if (!strpbrk(part, WILDCARDS)) {
        AUTO_FREE char *next = xasprintf("%s/%s", path, part);
        return match_below(root, next, pattern, follows, matches, err);
    }

    AUTO(fs_names_free) struct fs_names list = {0};
    struct error not_a_directory;
    if (tree_resolve(root, path, &real, err) < 0)
        return err->code;
    fs_list(AT_FDCWD, real, &list, &not_a_directory);
    for (size_t i = 0; i < list.count; i++) {
        AUTO_FREE char *next = xasprintf("%s/%s", path, list.names[i]);
        if (fnmatch(part, list.names[i], 0) == 0 &&
            match_below(root, next, pattern, follows, matches, err) < 0)
            return err->code;
    }
    return 0;
}

int tree_match(const char *root, const char *pattern, const char *place, bool follows,
               json_t *matches, struct error *err)
{
    size_t before = json_array_size(matches);
    if (strlen(pattern) >= PATH_MAX)
        return error_errno(err, ENAMETOOLONG, "find a source");
    if (match_below(root, "", pattern, follows, matches, err) < 0)
        return err->code;
    if (json_array_size(matches) == before && !strpbrk(pattern, WILDCARDS))
        return error_set(err, ERR_NOT_FOUND, "%s is not in %s", pattern, place);
    return 0;
}

static void read_if_present(const char *root, const char *path, struct buf *out)
{
    AUTO_FREE char *real = NULL;
    struct error ignored;
    if (tree_resolve(root, path, &real, &ignored) == 0)
        fs_read(AT_FDCWD, real, MIB(4), out, &ignored);
}

int tree_find_account(const char *root, const char *name, struct account *ret, struct error *err)
{
    AUTO_BUF struct buf passwd = {0}, group = {0};
    read_if_present(root, "/etc/passwd", &passwd);
    read_if_present(root, "/etc/group", &group);
    return account_parse(passwd.data, group.data, name, ret, err);
}

int tree_find_owner(const char *root, const char *name, struct owner *ret, struct error *err)
{
    AUTO(account_free) struct account account = {0};
    if (name && tree_find_account(root, name, &account, err) < 0)
        return err->code;
    bool is_number = name && text_is_made_of(name, TEXT_DIGITS, SIZE_MAX);
    *ret = (struct owner){account.uid, is_number ? account.uid : account.groups[0]};
    return 0;
}
