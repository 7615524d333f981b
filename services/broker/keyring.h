/* The master keys in SPACE_BROKER_KEY_FILE, one to a line. The first is the one to use; the others
 * are there during a rotation, to open what is still stored under them. */
#pragma once

#include "seal.h"

#define KEYRING_MAX 8

struct master_key {
    char id[17]; /* the start of the SHA-256 of its lowercase digits; no secret */
    struct seal_key key;
};

struct keyring {
    struct master_key keys[KEYRING_MAX];
    size_t count;
};

/* Reads the file, after making it if it is missing. Blocks. */
int keyring_load(const char *path, struct keyring *ret, struct error *err);
/* Cuts up `text`, which may be NULL. */
bool keyring_parse(char *text, struct keyring *ret);

/* Fails with ERR_PRECONDITION and the reason "wrong_master_key". */
int keyring_find(const struct keyring *ring, const char *id, const struct master_key **ret,
                 struct error *err);
/* unseal() with whichever key fits. */
int keyring_unseal(const struct keyring *ring, const char *context, const char *sealed,
                   struct buf *ret, struct error *err);
