#include "seal.h"

#include "base/fs.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/base64.h"

#include <assert.h>
#include <errno.h>
#include <libgen.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VERSION 1
#define NONCE_BYTES 12
#define TAG_BYTES 16
#define HEAD_BYTES (1 + NONCE_BYTES)
#define KEY_DIGITS (2 * sizeof(struct master_key))
#define KEY_FILE_MAX_BYTES 1024

void secret_free(struct buf *secret)
{
    if (secret->data)
        explicit_bzero(secret->data, secret->capacity);
    buf_free(secret);
}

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

int master_key_load(const char *path, struct master_key *ret, struct error *err)
{
    if (access(path, F_OK) < 0 && errno == ENOENT && make_key_file(path, err) < 0)
        return error_failure(err->code);

    AUTO_SECRET struct buf text = {0};
    if (fs_read(AT_FDCWD, path, KEY_FILE_MAX_BYTES, &text, err) < 0)
        return error_failure(err->code);
    const char *digits = text.data ? text_trim(text.data) : "";
    if (strlen(digits) != KEY_DIGITS || !text_is_made_of(digits, TEXT_HEX "ABCDEF", KEY_DIGITS))
        return error_set(err, ERR_INVALID, "%s must hold %zu hex digits", path, KEY_DIGITS);

    struct stat status;
    if (stat(path, &status) == 0 && (status.st_mode & S_IROTH))
        log_warn("every user can read the master key", LOG_TEXT("path", path));
    int decoded = OPENSSL_hexstr2buf_ex(ret->bytes, sizeof(ret->bytes), NULL, digits, '\0');
    assert(decoded);
    return 0;
}

/* Encrypts and writes the tag, or decrypts and checks it. */
static bool run_cipher(const struct master_key *key, bool encrypt, const uint8_t head[HEAD_BYTES],
                       const char *context, const uint8_t *in, size_t length, uint8_t *out,
                       uint8_t tag[TAG_BYTES])
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written;
    bool done =
        cipher &&
        EVP_CipherInit_ex2(cipher, EVP_aes_256_gcm(), key->bytes, head + 1, encrypt, NULL) &&
        EVP_CipherUpdate(cipher, NULL, &written, head, 1) &&
        EVP_CipherUpdate(cipher, NULL, &written, (const uint8_t *)context, (int)strlen(context)) &&
        EVP_CipherUpdate(cipher, out, &written, in, (int)length) &&
        (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag)) &&
        EVP_CipherFinal_ex(cipher, out + length, &written) &&
        (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag));
    EVP_CIPHER_CTX_free(cipher);
    return done;
}

char *seal(const struct master_key *key, const char *context, const void *secret, size_t length)
{
    AUTO_FREE uint8_t *bytes = xmalloc(HEAD_BYTES + length + TAG_BYTES);
    bytes[0] = VERSION;
    random_bytes(bytes + 1, NONCE_BYTES);
    bool done = run_cipher(key, true, bytes, context, secret, length, bytes + HEAD_BYTES,
                           bytes + HEAD_BYTES + length);
    assert(done);

    struct buf text = {0};
    base64_encode(&text, bytes, HEAD_BYTES + length + TAG_BYTES);
    return buf_take(&text);
}

int unseal(const struct master_key *key, const char *context, const char *sealed, struct buf *ret,
           struct error *err)
{
    AUTO_BUF struct buf decoded = {0};
    if (!base64_decode(&decoded, sealed, strlen(sealed)) || decoded.length < HEAD_BYTES + TAG_BYTES)
        return error_set(err, ERR_PRECONDITION, "the sealed value is damaged");
    uint8_t *bytes = (uint8_t *)decoded.data;
    if (bytes[0] != VERSION)
        return error_set(err, ERR_PRECONDITION,
                         "the sealed value has version %u, and this release knows only %d",
                         bytes[0], VERSION);

    size_t length = decoded.length - HEAD_BYTES - TAG_BYTES;
    if (!run_cipher(key, false, bytes, context, bytes + HEAD_BYTES, length,
                    (uint8_t *)buf_reserve(ret, length), bytes + HEAD_BYTES + length)) {
        secret_free(ret);
        return error_reason(err, ERR_PRECONDITION, "wrong_master_key",
                            "SPACE_BROKER_KEY_FILE is not the key that it was stored under");
    }
    buf_commit(ret, length);
    return 0;
}
