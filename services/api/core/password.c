#include "core/password.h"

#include "base/fs.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"

#include <libgen.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>

#define DEFAULT_SCHEME "scrypt$32768$8$1$"
#define SCRYPT_MEMORY_MAX MIB(256)
#define SALT_BYTES 16
#define KEY_BYTES 32
#define GENERATED_BYTES 16

bool password_parse_scheme(const char *text, struct password_scheme *ret)
{
    char copy[PASSWORD_HASH_SIZE];
    char *rest = copy;
    if (!text_copy(copy, sizeof(copy), text) || !text_equal(strsep(&rest, "$"), "scrypt"))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(ret->cost); i++)
        if (!rest || !text_to_u64(strsep(&rest, "$"), UINT32_MAX, &ret->cost[i]))
            return false;
    if (!rest)
        return false;
    ret->salt_offset = (size_t)(rest - copy);
    ret->salt_length = strcspn(rest, "$");
    return true;
}

static bool derive(const char *password, const char *text, char out[PASSWORD_HASH_SIZE])
{
    struct password_scheme scheme;
    unsigned char key[KEY_BYTES];
    if (!password_parse_scheme(text, &scheme) ||
        !EVP_PBE_scrypt(password, strlen(password),
                        (const unsigned char *)text + scheme.salt_offset, scheme.salt_length,
                        scheme.cost[0], scheme.cost[1], scheme.cost[2], SCRYPT_MEMORY_MAX, key,
                        sizeof(key)))
        return false;

    char key_text[2 * KEY_BYTES + 1];
    text_hex(key_text, key, sizeof(key));
    int scheme_length = (int)(scheme.salt_offset + scheme.salt_length);
    return text_format(out, PASSWORD_HASH_SIZE, "%.*s$%s", scheme_length, text, key_text);
}

bool password_hash(const char *password, char out[PASSWORD_HASH_SIZE])
{
    unsigned char salt[SALT_BYTES];
    char scheme[PASSWORD_HASH_SIZE] = DEFAULT_SCHEME;
    random_bytes(salt, sizeof(salt));
    text_hex(scheme + strlen(scheme), salt, sizeof(salt));
    return derive(password, scheme, out);
}

bool password_matches(const char *password, const char *hash)
{
    char derived[PASSWORD_HASH_SIZE];
    return derive(password, hash ?: DEFAULT_SCHEME "none", derived) && hash &&
           strlen(derived) == strlen(hash) && CRYPTO_memcmp(derived, hash, strlen(hash)) == 0;
}

static int generate_file(const char *path, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(path);
    int r = fs_make_dirs(AT_FDCWD, dirname(copy), 0755, err);
    if (r < 0)
        return r;

    unsigned char secret[GENERATED_BYTES];
    char line[2 * GENERATED_BYTES + 1];
    random_bytes(secret, sizeof(secret));
    text_hex(line, secret, sizeof(secret));
    line[sizeof(line) - 1] = '\n';
    r = fs_replace(AT_FDCWD, path, line, sizeof(line), 0600, FS_SYNCED, err);
    explicit_bzero(secret, sizeof(secret));
    explicit_bzero(line, sizeof(line));
    if (r == 0)
        log_info("generated a password for root@local; it applies if the database has no user yet",
                 LOG_TEXT("file", path));
    return r;
}

int password_from_file(const char *path, char **ret, struct error *err)
{
    AUTO_BUF struct buf content = {0};
    int r = fs_read(AT_FDCWD, path, PASSWORD_MAX, &content, err);
    if (r == ERR_NOT_FOUND && (r = generate_file(path, err)) == 0)
        r = fs_read(AT_FDCWD, path, PASSWORD_MAX, &content, err);
    if (r < 0)
        return r;
    if (content.length == 0)
        return error_set(err, ERR_INVALID, "%s is empty", path);

    bool is_text =
        strlen(content.data) == content.length && text_is_utf8(content.data, content.length);
    const char *password = text_trim(content.data);
    if (!is_text || !*password || strpbrk(password, "\r\n"))
        r = error_set(err, ERR_INVALID, "%s must hold a password, as one line of UTF-8", path);
    else
        *ret = xstrdup(password);
    explicit_bzero(content.data, content.length);
    return r;
}
