#include "keyring.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/sha256.h"

#include <assert.h>
#include <errno.h>
#include <libgen.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_DIGITS (2 * sizeof(struct seal_key))
#define KEY_FILE_MAX_BYTES 4096

/* link() never replaces a file, so of two brokers that start together both get the same key. */
static int make_key_file(const char *path, struct error *err)
{
    AUTO_SECRET struct buf key = {0}, text = {0};
    random_bytes(buf_reserve(&key, KEY_DIGITS / 2), KEY_DIGITS / 2);
    text_hex(buf_reserve(&text, KEY_DIGITS + 1), key.data, KEY_DIGITS / 2);
    buf_commit(&text, KEY_DIGITS);
    buf_puts(&text, "\n");

    AUTO_FREE char *copy = xstrdup(path);
    AUTO_FREE char *draft = xasprintf("%s.%d", path, getpid());
    const char *directory = dirname(copy);
    if (fs_make_dirs(AT_FDCWD, directory, 0755, err) < 0 ||
        fs_replace(AT_FDCWD, draft, text.data, text.length, 0600, FS_SYNCED, err) < 0)
        return error_failure(err->code);
    int problem = link(draft, path) < 0 ? errno : 0;
    unlink(draft);
    if (problem && problem != EEXIST)
        return error_errno(err, problem, "make %s", path);
    if (!problem)
        log_info("made a master key; back it up with the database", LOG_TEXT("path", path));
    return fs_sync(AT_FDCWD, directory, err);
}

static void decode_key(const char *digits, struct master_key *ret)
{
    int decoded = OPENSSL_hexstr2buf_ex(ret->key.bytes, sizeof(ret->key.bytes), NULL, digits, '\0');
    assert(decoded);
    char lower[KEY_DIGITS + 1], digest[DIGEST_SIZE];
    text_hex(lower, ret->key.bytes, sizeof(ret->key.bytes));
    sha256_hex(lower, KEY_DIGITS, digest);
    explicit_bzero(lower, sizeof(lower));
    text_copy(ret->id, sizeof(ret->id), digest);
}

bool keyring_parse(char *text, struct keyring *ret)
{
    *ret = (struct keyring){0};
    for (char *rest = text; rest;) {
        const char *digits = text_trim(strsep(&rest, "\n"));
        if (!*digits)
            continue;
        if (ret->count == KEYRING_MAX || strlen(digits) != KEY_DIGITS ||
            !text_is_made_of(digits, TEXT_HEX "ABCDEF", KEY_DIGITS))
            return false;
        decode_key(digits, &ret->keys[ret->count++]);
    }
    return ret->count > 0;
}

int keyring_load(const char *path, struct keyring *ret, struct error *err)
{
    if (access(path, F_OK) < 0 && errno == ENOENT && make_key_file(path, err) < 0)
        return error_failure(err->code);

    AUTO_SECRET struct buf text = {0};
    if (fs_read(AT_FDCWD, path, KEY_FILE_MAX_BYTES, &text, err) < 0)
        return error_failure(err->code);
    if (!keyring_parse(text.data, ret))
        return error_set(err, ERR_INVALID,
                         "%s must hold %zu hex digits, or up to %d such keys on a line each", path,
                         KEY_DIGITS, KEYRING_MAX);

    struct stat status;
    if (stat(path, &status) == 0 && (status.st_mode & S_IROTH))
        log_warn("every user can read the master key", LOG_TEXT("path", path));
    return 0;
}

int keyring_find(const struct keyring *ring, const char *id, const struct master_key **ret,
                 struct error *err)
{
    for (size_t i = 0; i < ring->count; i++) {
        if (text_equal(ring->keys[i].id, id)) {
            *ret = &ring->keys[i];
            return 0;
        }
    }
    return error_reason(err, ERR_PRECONDITION, "wrong_master_key",
                        "wrong master key: the database is encrypted under key %s, and "
                        "SPACE_BROKER_KEY_FILE has key %s",
                        id, ring->keys[0].id);
}

int keyring_unseal(const struct keyring *ring, const char *context, const char *sealed,
                   struct buf *ret, struct error *err)
{
    int result = unseal(&ring->keys[0].key, context, sealed, ret, err);
    for (size_t i = 1; result < 0 && i < ring->count; i++)
        result = unseal(&ring->keys[i].key, context, sealed, ret, err);
    return result;
}
