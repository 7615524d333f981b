#include "crypto/x509.h"

#include "base/id.h"
#include "base/mem.h"

#include <assert.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#define COMMON_NAME_MAX 64

int x509_error(struct error *err, int code, const char *what)
{
    const char *cause = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return error_set(err, code, "%s%s%s", what, cause ? ": " : "", cause ?: "");
}

void x509_free(X509 **certificate)
{
    X509_free(*certificate);
}

void x509_key_free(EVP_PKEY **key)
{
    EVP_PKEY_free(*key);
}

void x509_name_free(X509_NAME **name)
{
    X509_NAME_free(*name);
}

/* A common name is optional, and too short for some hosts. */
X509_NAME *x509_name_new(const char *common_name)
{
    X509_NAME *name = X509_NAME_new();
    bool made = name &&
                X509_NAME_add_entry_by_NID(name, NID_organizationName, MBSTRING_UTF8,
                                           (const uint8_t *)"Spaceport", -1, -1, 0) &&
                (strlen(common_name) > COMMON_NAME_MAX ||
                 X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_UTF8,
                                            (const uint8_t *)common_name, -1, -1, 0));
    assert(made);
    return name;
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    if (!value)
        return true;
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool set_serial(X509 *certificate)
{
    /* Positive, and with no leading zero. */
    uint8_t serial[16];
    random_bytes(serial, sizeof(serial));
    serial[0] = (serial[0] & 0x3f) | 0x40;
    return ASN1_STRING_set(X509_get_serialNumber(certificate), serial, sizeof(serial));
}

int x509_issue(const struct issuer *issuer, const struct draft *draft, X509 **ret,
               struct error *err)
{
    AUTO(x509_free) X509 *made = X509_new();
    X509 *parent = issuer->certificate ?: made;
    bool has_key_id = issuer->certificate && X509_get0_subject_key_id(issuer->certificate);
    if (!made || !X509_set_version(made, X509_VERSION_3) || !set_serial(made) ||
        !X509_set_subject_name(made, draft->subject) ||
        !X509_set_issuer_name(made, X509_get_subject_name(parent)) ||
        !X509_gmtime_adj(X509_getm_notBefore(made), -draft->backdate_s) ||
        !X509_gmtime_adj(X509_getm_notAfter(made), draft->life_s) ||
        !X509_set_pubkey(made, draft->key) ||
        !add_extension(made, parent, NID_basic_constraints, draft->constraints) ||
        !add_extension(made, parent, NID_key_usage, draft->usage) ||
        !add_extension(made, parent, NID_ext_key_usage, draft->extended_usage) ||
        !add_extension(made, parent, NID_subject_alt_name, draft->alternative_name) ||
        !add_extension(made, parent, NID_name_constraints, draft->name_constraints) ||
        !add_extension(made, parent, NID_subject_key_identifier, "hash") ||
        !add_extension(made, parent, NID_authority_key_identifier,
                       has_key_id ? "keyid:always" : NULL) ||
        X509_sign(made, issuer->key, EVP_sha256()) <= 0)
        return x509_error(err, ERR_INTERNAL, "sign a certificate");
    *ret = take(&made);
    return 0;
}
