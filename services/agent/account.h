/* The guest's users, from /etc/passwd and /etc/group. A static program cannot use NSS. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define ACCOUNT_GROUPS_MAX 256

struct account {
    char *name, *home, *shell;
    uid_t uid;
    gid_t groups[ACCOUNT_GROUPS_MAX]; /* the primary one first */
    size_t group_count;
};

/* `name` is USER or USER:GROUP, as in a Dockerfile: each is a name, or any number, and a group that
 * is given is the only one. Fails with ERR_INVALID for an unknown name. There is always a "root".
 */
int account_find(const char *name, struct account *ret, struct error *err);

/* The same from the files' texts, which are cut up and may be NULL. Skips malformed lines. */
int account_parse(char *passwd, char *group, const char *name, struct account *ret,
                  struct error *err);

void account_free(struct account *account);

#define ROSTER_NAME_MAX_BYTES 256

/* The two files' texts. Either may be NULL. */
struct roster {
    char *passwd, *group;
};

void roster_read(struct roster *roster);
void roster_free(struct roster *roster);
/* The id's name in one of the texts, or "". The caller frees it. */
char *roster_name(const char *text, uint32_t id);
