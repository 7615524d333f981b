#include "account.h"

#include "base/buf.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MAX_BYTES MIB(4)
/* To the kernel, the id above it means "leave as it is", which would be root. */
#define ID_MAX (UINT32_MAX - 1)

enum {
    PASSWD_NAME,
    PASSWD_UID = 2,
    PASSWD_GID,
    PASSWD_HOME = 5,
    PASSWD_SHELL,
    PASSWD_FIELDS
};

enum {
    GROUP_NAME,
    GROUP_GID = 2,
    GROUP_MEMBERS,
    GROUP_FIELDS
};

static bool split(char *line, char **fields, size_t count)
{
    line = text_trim(line);
    if (*line == '#')
        return false;
    for (size_t i = 0; i < count; i++) {
        fields[i] = strsep(&line, ":");
        if (!fields[i])
            return false;
    }
    return !line;
}

static bool find_user(char *passwd, const char *name, struct account *ret)
{
    for (char *line; (line = strsep(&passwd, "\n"));) {
        char *fields[PASSWD_FIELDS];
        uint64_t uid, gid;
        if (!strstr(line, name) || !split(line, fields, PASSWD_FIELDS) ||
            !(text_equal(fields[PASSWD_NAME], name) || text_equal(fields[PASSWD_UID], name)) ||
            !text_to_u64(fields[PASSWD_UID], ID_MAX, &uid) ||
            !text_to_u64(fields[PASSWD_GID], ID_MAX, &gid))
            continue;
        *ret = (struct account){
            .name = xstrdup(fields[PASSWD_NAME]),
            .home = xstrdup(*fields[PASSWD_HOME] ? fields[PASSWD_HOME] : "/"),
            .shell = xstrdup(*fields[PASSWD_SHELL] ? fields[PASSWD_SHELL] : "/bin/sh"),
            .uid = (uid_t)uid,
            .groups = {(gid_t)gid},
            .group_count = 1,
        };
        return true;
    }
    return false;
}

static void add_group(struct account *account, gid_t gid)
{
    for (size_t i = 0; i < account->group_count; i++) {
        if (account->groups[i] == gid)
            return;
    }
    if (account->group_count < ACCOUNT_GROUPS_MAX)
        account->groups[account->group_count++] = gid;
}

static void find_groups(char *group, struct account *account)
{
    for (char *line; (line = strsep(&group, "\n"));) {
        char *fields[GROUP_FIELDS];
        uint64_t gid;
        if (!strstr(line, account->name) || !split(line, fields, GROUP_FIELDS) ||
            !text_to_u64(fields[GROUP_GID], ID_MAX, &gid))
            continue;
        for (char *member; (member = strsep(&fields[GROUP_MEMBERS], ","));) {
            if (text_equal(text_trim(member), account->name))
                add_group(account, (gid_t)gid);
        }
    }
}

static bool find_group(char *group, const char *name, gid_t *ret)
{
    uint64_t gid = 0;
    bool found = text_to_u64(name, ID_MAX, &gid);
    for (char *line; !found && (line = strsep(&group, "\n"));) {
        char *fields[GROUP_FIELDS];
        found = split(line, fields, GROUP_FIELDS) && text_equal(fields[GROUP_NAME], name) &&
                text_to_u64(fields[GROUP_GID], ID_MAX, &gid);
    }
    *ret = (gid_t)gid;
    return found || text_equal(name, "root");
}

/* As in a container, a uid needs no account, and then has root's group. */
static bool make_up_user(const char *name, struct account *ret)
{
    uint64_t uid;
    if (!text_to_u64(name, ID_MAX, &uid))
        return false;
    *ret = (struct account){.name = xstrdup(name),
                            .home = xstrdup("/"),
                            .shell = xstrdup("/bin/sh"),
                            .uid = (uid_t)uid,
                            .group_count = 1};
    return true;
}

int account_parse(char *passwd, char *group, const char *name, struct account *ret,
                  struct error *err)
{
    AUTO_FREE char *copy = xstrdup(name);
    char *group_name = copy;
    const char *user = strsep(&group_name, ":");
    bool has_group = group_name && *group_name;
    gid_t gid = 0;
    if (has_group && !find_group(group, group_name, &gid))
        return error_set(err, ERR_INVALID, "no group \"%s\" in the sandbox's /etc/group",
                         group_name);

    char root[] = "root:x:0:0::/root:/bin/sh";
    if (!find_user(passwd, user, ret) && !find_user(root, user, ret) && !make_up_user(user, ret))
        return error_reason(err, ERR_INVALID, "no_such_user",
                            "no user \"%s\" in the sandbox's /etc/passwd", user);
    if (has_group)
        ret->groups[0] = gid;
    else
        find_groups(group, ret);
    return 0;
}

/* The workload owns these files, and may have put a FIFO or a device there. Those, like a missing
 * or huge file, give NULL. */
static char *read_plain_file(const char *path)
{
    struct stat info;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) ||
        (size_t)info.st_size > FILE_MAX_BYTES)
        return NULL;

    char *text = xmalloc((size_t)info.st_size + 1);
    ssize_t length = read(fd, text, (size_t)info.st_size);
    text[MAX(length, 0)] = '\0';
    return text;
}

void roster_read(struct roster *roster)
{
    *roster = (struct roster){read_plain_file("/etc/passwd"), read_plain_file("/etc/group")};
}

void roster_free(struct roster *roster)
{
    free(take(&roster->passwd));
    free(take(&roster->group));
}

char *roster_name(const char *text, uint32_t id)
{
    char wanted[16];
    text_format(wanted, sizeof(wanted), ":%u:", id);
    for (const char *line = text; line && *line; line = strchrnul(line, '\n')) {
        line += strspn(line, " \t\n");
        size_t length = strcspn(line, ":\n");
        if (*line == '#' || line[length] != ':' || length > ROSTER_NAME_MAX_BYTES)
            continue;
        const char *password = line + length + 1;
        if (text_after(password + strcspn(password, ":\n"), wanted))
            return xstrndup(line, length);
    }
    return xstrdup("");
}

int account_find(const char *name, struct account *ret, struct error *err)
{
    AUTO(roster_free) struct roster roster;
    roster_read(&roster);
    return account_parse(roster.passwd, roster.group, name, ret, err);
}

void account_free(struct account *account)
{
    free(take(&account->name));
    free(take(&account->home));
    free(take(&account->shell));
}
