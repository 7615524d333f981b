#include "service/confine.h"

#include "base/mem.h"
#include "base/text.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static bool parse_id(const char *text, unsigned *ret)
{
    uint64_t id;
    if (!text_to_u64(text, UINT32_MAX - 1, &id) || id == 0)
        return false;
    *ret = id;
    return true;
}

static int parse_numbers(const char *text, struct identity *identity, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    bool valid = parse_id(strsep(&rest, ":"), &identity->uid);
    while (valid && rest)
        valid = identity->group_count < ARRAY_LEN(identity->groups) &&
                parse_id(strsep(&rest, ","), &identity->groups[identity->group_count++]);
    if (!valid)
        return error_set(err, ERR_INVALID, "expected UID:GID[,GID...], none of them 0");
    return 0;
}

static int look_up(const char *name, struct identity *identity, struct error *err)
{
    const struct passwd *account = getpwnam(name);
    if (!account || account->pw_uid == 0)
        return error_set(err, ERR_INVALID, "expected an account that exists and is not root");
    identity->uid = account->pw_uid;
    identity->groups[0] = account->pw_gid;
    int count = ARRAY_LEN(identity->groups) - 1;
    if (getgrouplist(name, account->pw_gid, identity->groups + 1, &count) < 0)
        return error_set(err, ERR_INVALID, "the account is in too many groups");
    identity->group_count = count + 1;
    return 0;
}

int identity_parse(const char *text, struct identity *ret, struct error *err)
{
    struct identity identity = {0};
    int result = (strchr(text, ':') ? parse_numbers : look_up)(text, &identity, err);
    if (result == 0)
        *ret = identity;
    return result;
}

int identity_assume(const struct identity *identity, struct error *err)
{
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    uid_t uid = identity->uid;
    gid_t gid = identity->groups[0];
    if (setgroups(identity->group_count, identity->groups) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0)
        return error_errno(err, errno, "become user %u", uid);
#ifdef SPACE_SANITIZE
    /* LeakSanitizer stops the threads with ptrace. */
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
#endif
    return 0;
}
