#include "core/token.h"

#include "base/text.h"
#include "core/auth.h"
#include "core/compact_id.h"
#include "crypto/sha256.h"
#include "settings/settings.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

#define ID_DIGITS 32
#define MAC_BYTES 20

static char key[DIGEST_SIZE];

int token_load_key(struct error *err)
{
    char fresh[SECRET_SIZE];
    secret_generate(fresh);
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query("INSERT INTO token_key (key) VALUES ($1) ON CONFLICT (only_row) "
                       "DO UPDATE SET key = token_key.key RETURNING key",
                       DB_ARGS(fresh), &rows, err);
    explicit_bzero(fresh, sizeof(fresh));
    if (r < 0)
        return r;
    AUTO_FREE char *both = xasprintf("%s %s", db_text(rows, 0, "key"), settings.api_token_secret);
    sha256_hex(both, strlen(both), key);
    explicit_bzero(both, strlen(both));
    return 0;
}

void token_make(const char *purpose, const char *uuid, char out[TOKEN_SIZE])
{
    AUTO_FREE char *signed_text = xasprintf("v1 %s %s", uuid, purpose);
    unsigned char mac[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), key, DIGEST_SIZE - 1, (unsigned char *)signed_text, strlen(signed_text),
              mac, NULL))
        abort();
    uuid_compact(uuid, out);
    text_hex(out + ID_DIGITS, mac, MAC_BYTES);
}

bool token_read(const char *purpose, const char *token, char uuid[UUID_SIZE])
{
    if (!token || strlen(token) != TOKEN_SIZE - 1)
        return false;
    char digits[ID_DIGITS + 1], named[UUID_SIZE], expected[TOKEN_SIZE];
    text_copy(digits, sizeof(digits), token);
    if (!uuid_expand(digits, named))
        return false;
    token_make(purpose, named, expected);
    return CRYPTO_memcmp(expected, token, TOKEN_SIZE) == 0 && text_copy(uuid, UUID_SIZE, named);
}

bool token_is_for(const char *purpose, const char *token, const char *uuid)
{
    char named[UUID_SIZE];
    return token_read(purpose, token, named) && text_equal(named, uuid);
}
