/* The input serves as /etc/passwd, /etc/group and the table of mounts. */
#include "account.h"

#include "base/mem.h"
#include "watches/directory.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *passwd = xstrndup((const char *)data, size);
    AUTO_FREE char *group = xstrdup(passwd);
    AUTO_FREE char *name = roster_name(passwd, 0);
    assert(strlen(name) <= ROSTER_NAME_MAX_BYTES && !strpbrk(name, ":\n"));
    directory_is_remote(passwd, 0, 1);
    struct account account;
    struct error err;
    if (account_parse(passwd, group, "user", &account, &err) < 0)
        return 0;

    assert(*account.home && *account.shell && account.uid != (uid_t)-1);
    assert(account.group_count >= 1 && account.group_count <= ACCOUNT_GROUPS_MAX);
    for (size_t i = 0; i < account.group_count; i++)
        assert(account.groups[i] != (gid_t)-1);
    account_free(&account);
    return 0;
}
