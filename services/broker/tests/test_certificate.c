#include "certificate.h"

#include <openssl/x509v3.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define LABEL "abcdefghijklmnopqrstuvwxyz0123456789abcdefghijklmnopqrstuvwxyz"

static struct error err;
static struct issuer ca;

static int set_up(UNUSED void **state)
{
    return issuer_generate("first", &ca, &err);
}

static int tear_down(UNUSED void **state)
{
    issuer_free(&ca);
    return 0;
}

static EVP_PKEY *new_key(void)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
}

/* Frees the key. */
static int sign(const struct issuer *issuer, const char *name, EVP_PKEY *key, struct buf *leaf)
{
    uint8_t *der = NULL;
    int length = i2d_PUBKEY(key, &der);
    int result = issuer_sign_leaf(issuer, name, der, length, leaf, &err);
    OPENSSL_free(der);
    EVP_PKEY_free(key);
    return result;
}

static X509 *parse(const struct buf *der)
{
    return d2i_X509(NULL, &(const uint8_t *){(uint8_t *)der->data}, (long)der->length);
}

/* OpenSSL's strictest verdict, for a client whose clock is `days` ahead. `cross` may be NULL. */
static int verify(const struct buf *leaf, const struct buf *cross, const struct issuer *root,
                  const char *name, long days)
{
    X509_STORE *roots = X509_STORE_new();
    X509_STORE_add_cert(roots, root->certificate);
    STACK_OF(X509) *chain = sk_X509_new_null();
    sk_X509_push(chain, parse(leaf));
    if (cross)
        sk_X509_push(chain, parse(cross));

    X509_STORE_CTX *context = X509_STORE_CTX_new();
    X509_STORE_CTX_init(context, roots, sk_X509_value(chain, 0), chain);
    X509_VERIFY_PARAM *options = X509_STORE_CTX_get0_param(context);
    X509_VERIFY_PARAM_set_flags(options, X509_V_FLAG_X509_STRICT | X509_V_FLAG_CHECK_SS_SIGNATURE);
    X509_VERIFY_PARAM_set_purpose(options, X509_PURPOSE_SSL_SERVER);
    X509_VERIFY_PARAM_set_auth_level(options, 2);
    X509_VERIFY_PARAM_set_time(options, time(NULL) + days * DAY_S);
    X509_VERIFY_PARAM_set_hostflags(options, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (!X509_VERIFY_PARAM_set1_ip_asc(options, name))
        X509_VERIFY_PARAM_set1_host(options, name, 0);
    X509_verify_cert(context);

    int verdict = X509_STORE_CTX_get_error(context);
    X509_STORE_CTX_free(context);
    sk_X509_pop_free(chain, X509_free);
    X509_STORE_free(roots);
    return verdict;
}

static void a_leaf_is_good_for_its_name_for_a_week_each_way(UNUSED void **state)
{
    const char *names[] = {"a.test", "_x.a.test", "192.0.2.1", "2001:db8::1",
                           (LABEL "." LABEL "." LABEL "." LABEL ".t")};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_BUF struct buf leaf = {0};
        assert_int_equal(sign(&ca, names[i], new_key(), &leaf), 0);
        assert_int_equal(verify(&leaf, NULL, &ca, names[i], -6), X509_V_OK);
        assert_int_equal(verify(&leaf, NULL, &ca, names[i], 6), X509_V_OK);
        assert_int_equal(verify(&leaf, NULL, &ca, names[i], 8), X509_V_ERR_CERT_HAS_EXPIRED);
        assert_int_equal(verify(&leaf, NULL, &ca, "b.test", 0), X509_V_ERR_HOSTNAME_MISMATCH);

        X509 *certificate = parse(&leaf);
        assert_int_equal(X509_check_ca(certificate), 0);
        X509_free(certificate);
    }
}

static void only_one_canonical_name_is_signed(UNUSED void **state)
{
    const char *bad[] = {"", "A.test", "a.test.", "*.a.test", "a.test,DNS:b.test", "@a", "127.1"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        AUTO_BUF struct buf leaf = {0};
        assert_int_equal(sign(&ca, bad[i], new_key(), &leaf), ERR_INVALID);
    }
}

static void only_strong_signing_keys_are_certified(UNUSED void **state)
{
    EVP_PKEY *good[] = {EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)2048),
                        EVP_PKEY_Q_keygen(NULL, NULL, "ED25519")};
    EVP_PKEY *bad[] = {EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)1024),
                       EVP_PKEY_Q_keygen(NULL, NULL, "X25519")};
    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        AUTO_BUF struct buf leaf = {0};
        assert_int_equal(sign(&ca, "a.test", bad[i], &leaf), ERR_INVALID);
        assert_int_equal(issuer_sign_leaf(&ca, "a.test", (uint8_t *)"0", i, &leaf, &err),
                         ERR_INVALID);
        assert_int_equal(sign(&ca, "a.test", good[i], &leaf), 0);
        assert_int_equal(verify(&leaf, NULL, &ca, "a.test", 0), X509_V_OK);
    }
}

static void a_cross_certificate_leads_to_the_earlier_ca(UNUSED void **state)
{
    AUTO_ISSUER struct issuer next = {0};
    AUTO_BUF struct buf cross = {0}, leaf = {0};
    assert_int_equal(issuer_generate("second", &next, &err), 0);
    assert_int_equal(issuer_cross_sign(&ca, &next, &cross, &err), 0);
    assert_int_equal(sign(&next, "a.test", new_key(), &leaf), 0);
    assert_int_equal(verify(&leaf, &cross, &ca, "a.test", 0), X509_V_OK);
    assert_int_equal(verify(&leaf, &cross, &next, "a.test", 0), X509_V_OK);
    assert_int_not_equal(verify(&leaf, NULL, &ca, "a.test", 0), X509_V_OK);
}

static void a_key_is_imported_only_with_its_certificate(UNUSED void **state)
{
    AUTO_ISSUER struct issuer other = {0}, copy = {0};
    AUTO_BUF struct buf certificate = {0}, key = {0}, other_certificate = {0}, other_key = {0};
    assert_int_equal(issuer_generate("other", &other, &err), 0);
    issuer_export(&ca, &certificate, &key);
    issuer_export(&other, &other_certificate, &other_key);
    assert_int_equal(issuer_import(&certificate, &other_key, &copy, &err), ERR_PRECONDITION);
    assert_int_equal(issuer_import(&certificate, &key, &copy, &err), 0);
    assert_int_equal(EVP_PKEY_eq(copy.key, ca.key), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_leaf_is_good_for_its_name_for_a_week_each_way),
        cmocka_unit_test(only_one_canonical_name_is_signed),
        cmocka_unit_test(only_strong_signing_keys_are_certified),
        cmocka_unit_test(a_cross_certificate_leads_to_the_earlier_ca),
        cmocka_unit_test(a_key_is_imported_only_with_its_certificate),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
