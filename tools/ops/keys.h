/* The keys in a stack's backup: {"version": 1, "files": {NAME: text}, "token_secret"}.
 *
 * With a passphrase they are sealed: a line that names the format, a salt, a nonce, a tag, and that
 * JSON in AES-256-GCM, under a key from scrypt. */
#pragma once

#include "json/json.h"

#define PASSPHRASE_MIN_BYTES 12

/* The files of the stack's directory that the keys may have. */
extern const char *const key_files[3];
#define KEY_FILE_BROKER "broker.key"

struct keys {
    json_t *json;
    char *passphrase; /* NULL for none */
};

void keys_free(struct keys *keys);
#define AUTO_KEYS AUTO(keys_free)

/* Takes the first line of the file, unless `path` is NULL. */
int keys_read_passphrase(struct keys *keys, const char *path, struct error *err);

void keys_set_file(struct keys *keys, const char *name, const char *text);
void keys_set_token_secret(struct keys *keys, const char *secret);
/* NULL if there is none. */
const char *keys_file(const struct keys *keys, const char *name);
const char *keys_token_secret(const struct keys *keys);

int keys_encode(const struct keys *keys, struct buf *out, struct error *err);
/* Fails with ERR_FORBIDDEN if they are sealed, and the passphrase is missing or wrong. */
int keys_decode(struct keys *keys, const char *data, size_t length, struct error *err);

/* In a backup's directory. One that has no keys, as a cluster's, is read as having none. */
int keys_save(const struct keys *keys, int dir_fd, struct error *err);
int keys_load(struct keys *keys, int dir_fd, struct error *err);
