/* The input as a sealed value, a name to sign, a public key and a key file. */
#include "certificate.h"
#include "keyring.h"

#include <assert.h>
#include <openssl/x509v3.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct issuer ca;
    static uint8_t *public_key;
    static int public_key_length;
    struct error err;
    if (!ca.key) {
        if (issuer_generate("fuzz", &ca, &err) < 0)
            abort();
        public_key_length = i2d_PUBKEY(ca.key, &public_key);
    }

    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_SECRET struct buf secret = {0};
    int result = unseal(&(struct seal_key){0}, "fuzz", text, &secret, &err);
    assert(result == ERR_PRECONDITION);

    AUTO_BUF struct buf leaf = {0};
    if (issuer_sign_leaf(&ca, text, public_key, public_key_length, &leaf, &err) == 0) {
        const uint8_t *der = (const uint8_t *)leaf.data;
        X509 *certificate = d2i_X509(NULL, &der, (long)leaf.length);
        GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
        assert(sk_GENERAL_NAME_num(names) == 1);
        GENERAL_NAMES_free(names);
        X509_free(certificate);
    }
    issuer_sign_leaf(&ca, "a.test", data, size, &leaf, &err);

    struct keyring ring;
    keyring_parse(text, &ring);
    return 0;
}
