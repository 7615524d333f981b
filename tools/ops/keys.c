#include "keys.h"

#include "base/fs.h"
#include "base/id.h"
#include "base/secret.h"
#include "base/text.h"
#include "format.h"

#include <openssl/evp.h>
#include <string.h>

#define KEYS_VERSION 1
#define KEYS_MAX_BYTES KIB(256)
#define MAGIC "spaceport-keys 1\n"
#define SCRYPT_N (1 << 17)
#define SCRYPT_R 8

const char *const key_files[3] = {KEY_FILE_BROKER, "admin-password", "access.json"};

struct head {
    char magic[sizeof(MAGIC) - 1];
    unsigned char salt[16], nonce[12], tag[16];
};

void keys_free(struct keys *keys)
{
    json_decref(take(&keys->json));
    if (keys->passphrase)
        explicit_bzero(keys->passphrase, strlen(keys->passphrase));
    free(take(&keys->passphrase));
}

int keys_read_passphrase(struct keys *keys, const char *path, struct error *err)
{
    AUTO_SECRET struct buf text = {0};
    if (!path)
        return 0;
    if (fs_read(AT_FDCWD, path, KIB(4), &text, err) < 0)
        return error_wrap(err, "--passphrase-file");
    buf_puts(&text, "\n");
    text.data[strcspn(text.data, "\n")] = '\0';
    keys->passphrase = xstrdup(text_trim(text.data));
    if (strlen(keys->passphrase) < PASSPHRASE_MIN_BYTES)
        return error_set(err, ERR_INVALID, "the first line of %s must have at least %d bytes", path,
                         PASSPHRASE_MIN_BYTES);
    return 0;
}

static json_t *contents(struct keys *keys)
{
    if (!keys->json)
        keys->json = json_pack("{s:i, s:{}}", "version", KEYS_VERSION, "files");
    return keys->json;
}

void keys_set_file(struct keys *keys, const char *name, const char *text)
{
    json_object_set_new(json_object_get(contents(keys), "files"), name, json_text(text));
}

void keys_set_token_secret(struct keys *keys, const char *secret)
{
    json_object_set_new(contents(keys), "token_secret", json_string(secret));
}

const char *keys_file(const struct keys *keys, const char *name)
{
    return json_get_text(json_object_get(keys->json, "files"), name);
}

const char *keys_token_secret(const struct keys *keys)
{
    const char *secret = json_get_text(keys->json, "token_secret");
    return secret && text_is_made_of(secret, TEXT_HEX, 64) ? secret : NULL;
}

/* Sealing sets the head's tag, and opening checks it. */
static bool apply_cipher(bool seals, const char *passphrase, struct head *head, const char *data,
                         size_t length, struct buf *out)
{
    unsigned char key[32];
    unsigned char *result = (unsigned char *)buf_reserve(out, length + 1);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written = 0, rest = 0;
    bool ok =
        cipher &&
        EVP_PBE_scrypt(passphrase, strlen(passphrase), head->salt, sizeof(head->salt), SCRYPT_N,
                       SCRYPT_R, 1, MIB(256), key, sizeof(key)) == 1 &&
        EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, head->nonce, seals) == 1 &&
        EVP_CipherUpdate(cipher, result, &written, (const unsigned char *)data, (int)length) == 1 &&
        (seals ||
         EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, sizeof(head->tag), head->tag) == 1) &&
        EVP_CipherFinal_ex(cipher, result + written, &rest) == 1 &&
        (!seals ||
         EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, sizeof(head->tag), head->tag) == 1);
    EVP_CIPHER_CTX_free(cipher);
    explicit_bzero(key, sizeof(key));
    buf_commit(out, ok ? length : 0);
    return ok;
}

int keys_encode(const struct keys *keys, struct buf *out, struct error *err)
{
    if (!keys->passphrase) {
        json_append(out, keys->json, 0);
        return 0;
    }
    AUTO_SECRET struct buf plain = {0}, sealed = {0};
    json_append(&plain, keys->json, 0);
    struct head head;
    random_bytes(&head, sizeof(head));
    memcpy(head.magic, MAGIC, sizeof(head.magic));
    if (!apply_cipher(true, keys->passphrase, &head, plain.data, plain.length, &sealed))
        return error_set(err, ERR_INTERNAL, "OpenSSL cannot seal the keys");
    buf_append(out, &head, sizeof(head));
    buf_append(out, sealed.data, sealed.length);
    return 0;
}

int keys_decode(struct keys *keys, const char *data, size_t length, struct error *err)
{
    AUTO_SECRET struct buf plain = {0};
    struct head head;
    if (length > sizeof(head) && memcmp(data, MAGIC, sizeof(head.magic)) == 0) {
        memcpy(&head, data, sizeof(head));
        if (!keys->passphrase)
            return error_set(err, ERR_FORBIDDEN, "its keys are sealed: give --passphrase-file");
        if (!apply_cipher(false, keys->passphrase, &head, data + sizeof(head),
                          length - sizeof(head), &plain))
            return error_set(err, ERR_FORBIDDEN, "the passphrase does not open its keys");
        data = plain.data;
        length = plain.length;
    }
    /* The parser's message might quote them. */
    AUTO_JSON json_t *json = NULL;
    if (json_parse(data, length, &json, err) < 0 ||
        json_integer_value(json_object_get(json, "version")) != KEYS_VERSION ||
        !json_is_object(json_object_get(json, "files")))
        return error_set(err, ERR_PROTOCOL, "its keys are damaged, or a later release's");
    json_decref(keys->json);
    keys->json = take(&json);
    return 0;
}

int keys_save(const struct keys *keys, int dir_fd, struct error *err)
{
    AUTO_SECRET struct buf data = {0};
    return keys_encode(keys, &data, err)
               ?: fs_replace(dir_fd, keys->passphrase ? BACKUP_SEALED_KEYS : BACKUP_KEYS, data.data,
                             data.length, 0600, FS_SYNCED, err);
}

int keys_load(struct keys *keys, int dir_fd, struct error *err)
{
    AUTO_SECRET struct buf data = {0};
    int rc = fs_read(dir_fd, BACKUP_SEALED_KEYS, KEYS_MAX_BYTES, &data, err);
    if (rc == ERR_NOT_FOUND)
        rc = fs_read(dir_fd, BACKUP_KEYS, KEYS_MAX_BYTES, &data, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;
    return keys_decode(keys, buf_text(&data), data.length, err);
}
