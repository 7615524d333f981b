#include "trust_stores.h"

#include "base/fs.h"
#include "base/tests/scratch.h"
#include "base/text.h"

#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define BUNDLE "etc/ssl/certs/ca-certificates.crt"
#define ANCHOR(n) "usr/local/share/ca-certificates/spaceport-" #n ".crt"

static char *public_ca, *old_ca, *new_ca;
static struct error err;

static char *make_pem(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    BIO *memory = BIO_new(BIO_s_mem());
    PEM_write_bio_X509(memory, certificate);
    char *data;
    size_t length = (size_t)BIO_get_mem_data(memory, &data);
    char *pem = xstrndup(data, length);
    BIO_free(memory);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return pem;
}

static void write_file(const char *dir, const char *name, const char *text)
{
    AUTO_FREE char *path = xasprintf("%s/%s", dir, name);
    assert_int_equal(fs_make_dirs(AT_FDCWD, dir, 0755, &err), 0);
    assert_int_equal(fs_replace(AT_FDCWD, path, text, strlen(text), 0644, FS_CACHED, &err), 0);
}

static void expect_file(const char *path, const char *first, const char *second)
{
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *expected = xasprintf("%s%s", first, second);
    assert_int_equal(fs_read(AT_FDCWD, path, MIB(1), &text, &err), 0);
    assert_string_equal(buf_text(&text), expected);
}

static ino_t inode_of(const char *path)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return info.st_ino;
}

static void an_empty_root_gets_every_file_that_a_variable_names(UNUSED void **state)
{
    assert_int_equal(trust_stores_install(new_ca, &err), 0);
    for (const struct trust_variable *each = trust_store_variables; each->name; each++)
        assert_int_equal(access(strchr(each->value, '/') + 1, R_OK), 0);
    expect_file(BUNDLE, new_ca, "");
    expect_file(ANCHOR(0), new_ca, "");
}

static void a_rotation_replaces_ours_and_keeps_the_rest(UNUSED void **state)
{
    AUTO_FREE char *theirs = xasprintf("%s-----BEGIN CERTIFICATE-----\n# no end", public_ca);
    AUTO_FREE char *kept = xasprintf("%s\n", theirs);
    AUTO_FREE char *both = xasprintf("%s%s", old_ca, new_ca);
    write_file("etc/ssl/certs", "ca-certificates.crt", theirs);
    assert_int_equal(trust_stores_install(old_ca, &err), 0);
    expect_file(BUNDLE, kept, old_ca);
    assert_int_equal(trust_stores_install(both, &err), 0);
    expect_file(BUNDLE, kept, both);
    expect_file(ANCHOR(1), new_ca, "");
    assert_int_equal(trust_stores_install(new_ca, &err), 0);
    expect_file(BUNDLE, kept, new_ca);
    expect_file(ANCHOR(0), new_ca, "");
    assert_int_equal(access(ANCHOR(1), F_OK), -1);
}

static void a_repeat_writes_nothing(UNUSED void **state)
{
    assert_int_equal(trust_stores_install(new_ca, &err), 0);
    ino_t before = inode_of(BUNDLE);
    assert_int_equal(trust_stores_install(new_ca, &err), 0);
    assert_int_equal(inode_of(BUNDLE), before);
}

static void a_bundle_elsewhere_is_found_through_its_link(UNUSED void **state)
{
    write_file("etc/pki/ca-trust/extracted/pem", "real.pem", public_ca);
    write_file("etc/pki/ca-trust/source/anchors", "other", "");
    write_file("etc/pki/tls/certs", "other", "");
    assert_int_equal(
        symlink("../../ca-trust/extracted/pem/real.pem", "etc/pki/tls/certs/ca-bundle.crt"), 0);
    assert_int_equal(trust_stores_install(new_ca, &err), 0);
    expect_file("etc/pki/ca-trust/extracted/pem/real.pem", public_ca, new_ca);
    expect_file(BUNDLE, public_ca, new_ca);
    expect_file("etc/pki/ca-trust/source/anchors/spaceport-0.crt", new_ca, "");
}

static void the_java_store_is_pkcs12_with_the_whole_bundle(UNUSED void **state)
{
    write_file("etc/ssl/certs", "ca-certificates.crt", public_ca);
    assert_int_equal(trust_stores_install(new_ca, &err), 0);
    BIO *file = BIO_new_file("etc/spaceport/truststore.p12", "r");
    PKCS12 *store = d2i_PKCS12_bio(file, NULL);
    assert_non_null(store);
    STACK_OF(PKCS7) *safes = PKCS12_unpack_authsafes(store);
    STACK_OF(PKCS12_SAFEBAG) *bags = PKCS12_unpack_p7data(sk_PKCS7_value(safes, 0));
    assert_int_equal(sk_PKCS12_SAFEBAG_num(bags), 2);
    X509 *last = PKCS12_SAFEBAG_get1_cert(sk_PKCS12_SAFEBAG_value(bags, 1));
    assert_non_null(last);
    X509_free(last);
    sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
    sk_PKCS7_pop_free(safes, PKCS7_free);
    PKCS12_free(store);
    BIO_free(file);
}

static void one_broken_store_does_not_stop_the_others(UNUSED void **state)
{
    write_file("etc", "chromium", "a file");
    assert_int_equal(trust_stores_install(new_ca, &err), 1);
    assert_non_null(strstr(err.message, "etc/chromium"));
    assert_int_equal(access("etc/opt/chrome/policies/managed/spaceport.json", R_OK), 0);
    assert_int_equal(trust_stores_install("no PEM", &err), ERR_INVALID);
    expect_file(BUNDLE, new_ca, "");
}

static void a_templates_own_bundle_follows_a_rotation(UNUSED void **state)
{
    write_file("opt", "own.pem", public_ca);
    assert_int_equal(trust_stores_extend("/opt/own.pem", old_ca, &err), 0);
    assert_int_equal(trust_stores_install(old_ca, &err), 0);
    assert_int_equal(trust_stores_extend("/opt/own.pem", new_ca, &err), 0);
    expect_file("opt/own.pem", public_ca, new_ca);
    assert_int_equal(trust_stores_extend("/opt/missing.pem", new_ca, &err), 0);
    assert_int_equal(access("opt/missing.pem", F_OK), -1);
}

int main(void)
{
#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_remove)
    const struct CMUnitTest tests[] = {
        IN_ROOT(an_empty_root_gets_every_file_that_a_variable_names),
        IN_ROOT(a_rotation_replaces_ours_and_keeps_the_rest),
        IN_ROOT(a_repeat_writes_nothing),
        IN_ROOT(a_bundle_elsewhere_is_found_through_its_link),
        IN_ROOT(the_java_store_is_pkcs12_with_the_whole_bundle),
        IN_ROOT(a_templates_own_bundle_follows_a_rotation),
        IN_ROOT(one_broken_store_does_not_stop_the_others),
    };
    public_ca = make_pem();
    old_ca = make_pem();
    new_ca = make_pem();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
