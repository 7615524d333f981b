/* Passwords, stored as "scrypt$N$r$p$salt$hash". Hashing takes 32 MiB and about 0.1 s, and blocks:
 * call it through loop_offload(). */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define PASSWORD_MAX 1024
#define PASSWORD_HASH_SIZE 160

struct password_scheme {
    uint64_t cost[3]; /* N, r and p */
    size_t salt_offset, salt_length;
};

/* Takes "scrypt$N$r$p$salt", and ignores what follows. */
bool password_parse_scheme(const char *text, struct password_scheme *ret);

/* False if memory is short. */
bool password_hash(const char *password, char out[PASSWORD_HASH_SIZE]);
/* With a NULL hash it does the same work and returns false, so that timing shows no account. */
bool password_matches(const char *password, const char *hash);

/* Reads a password from the file, which it first makes, with mode 0600, if it is missing. The
 * caller wipes and frees *ret. */
int password_from_file(const char *path, char **ret, struct error *err);
