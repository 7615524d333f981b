#include "cluster/ca.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#define CA_LIFE_S (3650L * DAY_S)
/* For machines whose clocks are behind. */
#define BACKDATE_S 3600L

const enum peer_role node_roles[NODE_ROLE_COUNT] = {ROLE_VM_MANAGER, ROLE_STORE, ROLE_GATEWAY};

EVP_PKEY *ca_new_key(void)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (!key)
        abort();
    return key;
}

int ca_generate(struct keyset *ca, struct error *err)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    AUTO_FREE char *title = xasprintf("Spaceport cluster CA %s", id);
    AUTO(x509_name_free) X509_NAME *subject = x509_name_new(title);
    AUTO(x509_key_free) EVP_PKEY *key = ca_new_key();
    struct draft draft = {
        .subject = subject,
        .key = key,
        .backdate_s = BACKDATE_S,
        .life_s = CA_LIFE_S,
        .constraints = "critical,CA:TRUE,pathlen:0",
        .usage = "critical,keyCertSign,digitalSignature",
    };
    AUTO(x509_free) X509 *certificate = NULL;
    if (x509_issue(&(struct issuer){.key = key}, &draft, &certificate, err) < 0)
        return error_failure(err->code);
    pem_write_certificate(&ca->chain_pem, certificate);
    pem_write_certificate(&ca->roots_pem, certificate);
    pem_write_key(&ca->key_pem, key);
    return keyset_parse(ca, err);
}

int ca_load(const char *dir, struct keyset *ca, struct error *err)
{
    if (keyset_read(dir, ca, err) < 0)
        return error_failure(err->code);
    if (keyset_parse(ca, err) < 0)
        return error_wrap(err, "%s", dir);
    if (X509_check_ca(ca->certificate) != 1)
        return error_set(err, ERR_INVALID, "%s/" KEYSET_CHAIN " is not a CA's certificate", dir);
    if (!EVP_PKEY_is_a(ca->key, "EC") && !EVP_PKEY_is_a(ca->key, "RSA"))
        return error_set(err, ERR_INVALID, "%s/" KEYSET_KEY " must be an ECDSA or RSA key", dir);
    return 0;
}

int ca_issue(const struct keyset *ca, const struct peer *peer, EVP_PKEY *key, int64_t life_s,
             struct buf *out, struct error *err)
{
    char name[PEER_NAME_SIZE], enrolled[32];
    peer_format(peer, name);
    text_format(enrolled, sizeof(enrolled), KEYSET_ENROLLED "%" PRId64, peer->enrolled_unix_ms);
    AUTO(x509_name_free) X509_NAME *subject = x509_name_new(name);
    if (!X509_NAME_add_entry_by_NID(subject, NID_serialNumber, MBSTRING_ASC,
                                    (const uint8_t *)enrolled, -1, -1, 0))
        return x509_error(err, ERR_INTERNAL, "name a certificate");
    AUTO_FREE char *alternative_name = xasprintf("DNS:%s", name);
    struct draft draft = {
        .subject = subject,
        .key = key,
        .backdate_s = BACKDATE_S,
        .life_s = life_s,
        .constraints = "critical,CA:FALSE",
        .usage = "critical,digitalSignature",
        .extended_usage = "serverAuth,clientAuth",
        .alternative_name = alternative_name,
    };
    AUTO(x509_free) X509 *certificate = NULL;
    if (x509_issue(&(struct issuer){ca->key, ca->certificate}, &draft, &certificate, err) < 0)
        return error_failure(err->code);

    AUTO_BUF struct buf text = {0};
    pem_write_certificate(&text, certificate);
    for (int i = 0; i < sk_X509_num(ca->chain); i++)
        if (X509_self_signed(sk_X509_value(ca->chain, i), 0) != 1)
            pem_write_certificate(&text, sk_X509_value(ca->chain, i));

    AUTO_CERTIFICATES STACK_OF(X509) *chain = NULL;
    struct peer named;
    if (pem_read_certificates(text.data, &chain, err) < 0 ||
        keyset_identify(chain, ca->roots, &named, err) < 0)
        return error_set(err, ERR_PRECONDITION, "the CA does not fit its " KEYSET_ROOTS ": %s",
                         err->message);
    buf_puts(out, text.data);
    return 0;
}

bool ca_is_due(const struct keyset *ca, X509 *certificate)
{
    int64_t issued_ms = pem_time_unix_ms(X509_get0_notBefore(certificate)) + BACKDATE_S * 1000;
    int64_t expires_ms = pem_time_unix_ms(X509_get0_notAfter(certificate));
    bool signed_by_it = X509_verify(certificate, X509_get0_pubkey(ca->certificate)) == 1;
    ERR_clear_error();
    return !signed_by_it || clock_unix_ms() >= issued_ms + (expires_ms - issued_ms) / 2;
}
