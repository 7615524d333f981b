#include "local_tls.h"

#include "base/id.h"
#include "base/secret.h"
#include "base/text.h"
#include "crypto/pem.h"
#include "policy/host.h"
#include "state.h"

#include <openssl/x509v3.h>
#include <string.h>
#include <unistd.h>

#define SYSTEM_ROOTS "/etc/ssl/certs/ca-certificates.crt"
/* Some clients take no server's certificate that lasts longer. */
#define LIFE_S (820L * DAY_S)
#define RENEW_BEFORE_S (180L * DAY_S)
#define PEM_MAX_BYTES KIB(64)

/* Both give NULL if the file is missing or damaged. */
static X509 *read_certificate(const char *path)
{
    AUTO_BUF struct buf text = {0};
    AUTO_CERTIFICATES STACK_OF(X509) *certificates = NULL;
    struct error ignored;
    if (fs_read(AT_FDCWD, path, PEM_MAX_BYTES, &text, &ignored) < 0 ||
        pem_read_certificates(buf_text(&text), &certificates, &ignored) < 0)
        return NULL;
    return sk_X509_shift(certificates);
}

static EVP_PKEY *read_key(const char *path)
{
    AUTO_SECRET struct buf text = {0};
    EVP_PKEY *key = NULL;
    struct error ignored;
    if (fs_read(AT_FDCWD, path, PEM_MAX_BYTES, &text, &ignored) == 0)
        pem_read_key(buf_text(&text), &key, &ignored);
    return key;
}

/* The three files are replaced one by one, so they are held against each other. */
static bool is_current(const struct stack *stack, const char *wildcard)
{
    AUTO(x509_free) X509 *ca = read_certificate(DIR_PATH(stack, TLS_CA_FILE));
    AUTO(x509_free) X509 *server = read_certificate(DIR_PATH(stack, TLS_CERTIFICATE_FILE));
    AUTO(x509_key_free) EVP_PKEY *key = read_key(DIR_PATH(stack, TLS_KEY_FILE));
    time_t soon = time(NULL) + RENEW_BEFORE_S;
    return ca && server && key && X509_check_private_key(server, key) == 1 &&
           X509_verify(server, X509_get0_pubkey(ca)) == 1 &&
           X509_cmp_time(X509_get0_notAfter(server), &soon) > 0 &&
           X509_check_host(server, wildcard, 0, X509_CHECK_FLAG_NO_WILDCARDS, NULL) == 1;
}

/* Of a certificate or of a key; the other is NULL. */
static int write_pem(const char *path, X509 *certificate, EVP_PKEY *key, struct error *err)
{
    AUTO_SECRET struct buf text = {0};
    if (key)
        pem_write_key(&text, key);
    else
        pem_write_certificate(&text, certificate);
    return fs_replace(AT_FDCWD, path, text.data, text.length, key ? 0600 : 0644, FS_SYNCED, err);
}

static int make_certificates(const struct stack *stack, const char *domain, struct error *err)
{
    AUTO(x509_key_free) EVP_PKEY *ca_key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    AUTO(x509_key_free) EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (!ca_key || !key)
        return x509_error(err, ERR_INTERNAL, "make a key");
    /* A client that trusts several stacks, or an earlier CA of this one, finds each by its name. */
    char serial[UUID_SIZE];
    uuid_generate(serial);
    AUTO_FREE char *title = xasprintf("Spaceport local CA %s", serial);
    AUTO(x509_name_free) X509_NAME *ca_name = x509_name_new(title);
    AUTO(x509_name_free) X509_NAME *name = x509_name_new("localhost");
    AUTO_FREE char *permitted = xasprintf("critical,permitted;DNS:localhost,permitted;DNS:%s,"
                                          "permitted;IP:127.0.0.1/255.255.255.255",
                                          domain);
    AUTO_FREE char *hosts = xasprintf("DNS:*.%s,DNS:localhost,IP:127.0.0.1", domain);
    struct draft ca_draft = {.subject = ca_name,
                             .key = ca_key,
                             .backdate_s = DAY_S,
                             .life_s = LIFE_S,
                             .constraints = "critical,CA:TRUE,pathlen:0",
                             .usage = "critical,keyCertSign,cRLSign",
                             .name_constraints = permitted};
    struct draft draft = {.subject = name,
                          .key = key,
                          .backdate_s = DAY_S,
                          .life_s = LIFE_S,
                          .constraints = "critical,CA:FALSE",
                          .usage = "critical,digitalSignature",
                          .extended_usage = "serverAuth",
                          .alternative_name = hosts};
    AUTO(x509_free) X509 *ca = NULL, *server = NULL;
    if (x509_issue(&(struct issuer){.key = ca_key}, &ca_draft, &ca, err) < 0 ||
        x509_issue(&(struct issuer){ca_key, ca}, &draft, &server, err) < 0 ||
        write_pem(DIR_PATH(stack, TLS_KEY_FILE), NULL, key, err) < 0 ||
        write_pem(DIR_PATH(stack, TLS_CERTIFICATE_FILE), server, NULL, err) < 0)
        return error_failure(err->code);
    return write_pem(DIR_PATH(stack, TLS_CA_FILE), ca, NULL, err);
}

/* With our CA alone it would cut its users off from every other server, so there is none then. */
static int write_bundle(const struct stack *stack, struct error *err)
{
    AUTO_BUF struct buf roots = {0};
    if (fs_read(AT_FDCWD, SYSTEM_ROOTS, TLS_ROOTS_MAX_BYTES, &roots, err) < 0) {
        unlink(DIR_PATH(stack, TLS_BUNDLE_FILE));
        return 0;
    }
    buf_puts(&roots, "\n");
    if (fs_read(AT_FDCWD, DIR_PATH(stack, TLS_CA_FILE), TLS_ROOTS_MAX_BYTES, &roots, err) < 0)
        return error_failure(err->code);
    return fs_replace(AT_FDCWD, DIR_PATH(stack, TLS_BUNDLE_FILE), roots.data, roots.length, 0644,
                      FS_CACHED, err);
}

int local_tls_prepare(const struct stack *stack, struct error *err)
{
    AUTO_FREE char *setting = xstrdup(getenv("SPACE_E2B_DOMAIN") ?: "");
    const char *given = text_trim(setting);
    char name[NAME_SIZE] = LOCAL_SANDBOX_DOMAIN;
    if (*given && sandbox_domain_parse(given, name, err) < 0)
        return error_wrap(err, "SPACE_E2B_DOMAIN");
    bool is_local = !*(getenv("SPACE_API_TLS_CERT_FILE") ?: "");
    AUTO_FREE char *wildcard = xasprintf("*.%s", name);
    if (path_make_dir(DIR_PATH(stack, "tls"), 0, 0755, err) < 0 ||
        (is_local && !is_current(stack, wildcard) && make_certificates(stack, name, err) < 0) ||
        (is_local && write_bundle(stack, err) < 0))
        return error_wrap(err, "make the TLS certificate");

    json_t *domain = *given ? json_sprintf("%s%s", name, strchrnul(given, ':'))
                            : json_sprintf("%s:%u", name, stack->config.tls_port);
    return state_write(DIR_PATH(stack, TLS_STATE_FILE),
                       json_pack("{s:o, s:b}", "domain", domain, "is_local", is_local), 0644,
                       FS_SYNCED, err);
}
