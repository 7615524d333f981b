/* Paths, patterns and owners in a tree whose root is not the process's. See step/action.h. */
#pragma once

#include "account.h"

#include "json/json.h"

struct owner {
    uid_t uid;
    gid_t gid;
};

/* The real path of what `path` leads to, after every symlink. It need not exist, and never lies
 * outside the root. The caller frees *ret. */
int tree_resolve(const char *root, const char *path, char **ret, struct error *err);

/* Makes a directory and those above it, as far as they are missing. Takes a real path. */
int tree_make_directory(const char *path, struct owner owner, struct error *err);

/* Appends [real path, name] to `matches` for all that the pattern stands for, sorted. One with no
 * wildcard must exist; `place` names the tree in that message. Unless it `follows`, a match that is
 * a symlink stays one. */
int tree_match(const char *root, const char *pattern, const char *place, bool follows,
               json_t *matches, struct error *err);

/* Of USER[:GROUP], each a name or a number. A user that is only a number has the group 0. */
int tree_find_account(const char *root, const char *name, struct account *ret, struct error *err);
/* The same for --chown, where a lone number is the group's too. NULL is root. */
int tree_find_owner(const char *root, const char *name, struct owner *ret, struct error *err);
