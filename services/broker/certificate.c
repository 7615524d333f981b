#include "certificate.h"

#include "base/text.h"
#include "policy/host.h"

#include <assert.h>
#include <string.h>

#define CA_BACKDATE_S (365L * DAY_S)
#define CA_LIFE_S (3650L * DAY_S)
/* From now. A leaf starts as long before now, for guests whose clocks are behind. */
#define LEAF_LIFE_S (7L * DAY_S)
#define PUBLIC_KEY_MAX_BYTES 2048
#define SECURITY_BITS_MIN 112

static void append_certificate(const X509 *certificate, struct buf *out)
{
    int length = i2d_X509(certificate, NULL);
    assert(length > 0);
    uint8_t *room = (uint8_t *)buf_reserve(out, length);
    buf_commit(out, i2d_X509(certificate, &room));
}

static int issue_der(const struct issuer *issuer, const struct draft *draft, struct buf *out,
                     struct error *err)
{
    AUTO(x509_free) X509 *certificate = NULL;
    int result = x509_issue(issuer, draft, &certificate, err);
    if (result == 0)
        append_certificate(certificate, out);
    return result;
}

/* With no limit on the path's length, since each CA signs the next. */
static struct draft draft_of_ca(const X509_NAME *subject, EVP_PKEY *key)
{
    return (struct draft){
        .subject = subject,
        .key = key,
        .backdate_s = CA_BACKDATE_S,
        .life_s = CA_LIFE_S,
        .constraints = "critical,CA:TRUE",
        .usage = "critical,keyCertSign,cRLSign",
    };
}

int issuer_generate(const char *id, struct issuer *ret, struct error *err)
{
    AUTO(x509_key_free) EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (!key)
        return x509_error(err, ERR_INTERNAL, "make a key");
    AUTO_FREE char *title = xasprintf("Spaceport egress CA %s", id);
    AUTO(x509_name_free) X509_NAME *subject = x509_name_new(title);
    struct draft draft = draft_of_ca(subject, key);
    int result = x509_issue(&(struct issuer){.key = key}, &draft, &ret->certificate, err);
    if (result == 0)
        ret->key = take(&key);
    return result;
}

int issuer_import(const struct buf *certificate, const struct buf *key, struct issuer *ret,
                  struct error *err)
{
    const uint8_t *certificate_der = (const uint8_t *)buf_text(certificate);
    const uint8_t *key_der = (const uint8_t *)buf_text(key);
    AUTO_ISSUER struct issuer issuer = {
        .key = d2i_AutoPrivateKey(NULL, &key_der, (long)key->length),
        .certificate = d2i_X509(NULL, &certificate_der, (long)certificate->length),
    };
    if (!issuer.key || !issuer.certificate ||
        !X509_check_private_key(issuer.certificate, issuer.key))
        return x509_error(err, ERR_PRECONDITION, "the key and certificate are not a pair");
    *ret = (struct issuer){take(&issuer.key), take(&issuer.certificate)};
    return 0;
}

void issuer_export(const struct issuer *issuer, struct buf *certificate, struct buf *key)
{
    append_certificate(issuer->certificate, certificate);
    int length = i2d_PrivateKey(issuer->key, NULL);
    assert(length > 0);
    uint8_t *room = (uint8_t *)buf_reserve(key, length);
    buf_commit(key, i2d_PrivateKey(issuer->key, &room));
}

void issuer_free(struct issuer *issuer)
{
    EVP_PKEY_free(take(&issuer->key));
    X509_free(take(&issuer->certificate));
}

int issuer_cross_sign(const struct issuer *issuer, const struct issuer *successor, struct buf *out,
                      struct error *err)
{
    struct draft draft = draft_of_ca(X509_get_subject_name(successor->certificate), successor->key);
    return issue_der(issuer, &draft, out, err);
}

int issuer_sign_leaf(const struct issuer *issuer, const char *name, const uint8_t *public_key,
                     size_t length, struct buf *out, struct error *err)
{
    /* Neither form can hold the comma that would start another name in the extension. */
    struct ip address;
    char host[NAME_SIZE];
    bool is_address = ip_parse(name, &address);
    if (is_address)
        ip_format(&address, host);
    else if (name_canonicalize(name, strlen(name), host, err) < 0)
        return ERR_INVALID;
    else if (!text_equal(name, host))
        return error_set(err, ERR_INVALID, "the name is not in its canonical form, %s", host);

    if (length == 0 || length > PUBLIC_KEY_MAX_BYTES)
        return error_set(err, ERR_INVALID, "expected a public key of at most %d bytes",
                         PUBLIC_KEY_MAX_BYTES);
    const uint8_t *end = public_key;
    AUTO(x509_key_free) EVP_PKEY *key = d2i_PUBKEY(NULL, &end, (long)length);
    if (!key || end != public_key + length)
        return x509_error(err, ERR_INVALID, "the public key is not a SubjectPublicKeyInfo");
    bool is_rsa = EVP_PKEY_is_a(key, "RSA");
    if (!(is_rsa || EVP_PKEY_is_a(key, "EC") || EVP_PKEY_is_a(key, "ED25519")) ||
        EVP_PKEY_get_security_bits(key) < SECURITY_BITS_MIN)
        return error_set(err, ERR_INVALID, "expected an EC, Ed25519 or RSA key of %d-bit strength",
                         SECURITY_BITS_MIN);

    AUTO(x509_name_free) X509_NAME *subject = x509_name_new(host);
    AUTO_FREE char *alternative_name = xasprintf("%s:%s", is_address ? "IP" : "DNS", host);
    struct draft draft = {
        .subject = subject,
        .key = key,
        .backdate_s = LEAF_LIFE_S,
        .life_s = LEAF_LIFE_S,
        .constraints = "critical,CA:FALSE",
        .usage = is_rsa ? "critical,digitalSignature,keyEncipherment" : "critical,digitalSignature",
        .extended_usage = "serverAuth",
        .alternative_name = alternative_name,
    };
    return issue_der(issuer, &draft, out, err);
}
