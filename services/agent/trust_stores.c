#include "trust_stores.h"

#include "certificates.h"

#include "base/fs.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUNDLE "etc/ssl/certs/ca-certificates.crt"
/* Ours alone. It also tells the next call what to take out of the bundle. */
#define AUTHORITIES "etc/spaceport/ca.pem"
#define JAVA_STORE "etc/spaceport/truststore.p12"
#define FILE_MAX_BYTES MIB(4)

const struct trust_variable trust_store_variables[] = {
    {"SSL_CERT_FILE", "/" BUNDLE},
    {"REQUESTS_CA_BUNDLE", "/" BUNDLE},
    {"CURL_CA_BUNDLE", "/" BUNDLE},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "/" BUNDLE},
    {"NODE_EXTRA_CA_CERTS", "/" AUTHORITIES},
    {"JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=/" JAVA_STORE},
    {NULL, NULL},
};

/* Of systems that do not keep theirs where Debian does. */
static const char *const other_bundles[] = {
    "etc/pki/tls/certs/ca-bundle.crt",
    "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "etc/ssl/ca-bundle.pem",
    "etc/ssl/cert.pem",
};

/* What a system's own tool makes its bundle from, whenever it runs. The first is made if it is
 * missing, for a ca-certificates package that is installed later. */
static const char *const anchor_dirs[] = {
    "usr/local/share/ca-certificates",
    "etc/pki/ca-trust/source/anchors",
    "etc/pki/trust/anchors",
    "etc/ca-certificates/trust-source/anchors",
};

static const char *const browser_dirs[] = {"etc/chromium", "etc/opt/chrome",
                                           "etc/opt/chrome_for_testing"};

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static int make_parent(const char *path, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(path);
    return fs_make_dirs(AT_FDCWD, dirname(copy), 0755, err);
}

static int put(const char *path, const char *data, size_t length, mode_t mode, struct error *err)
{
    AUTO_BUF struct buf present = {0};
    struct error ignored;
    if (fs_read(AT_FDCWD, path, length, &present, &ignored) == 0 && present.length == length &&
        memcmp(buf_text(&present), data, length) == 0)
        return 0;
    return make_parent(path, err) ?: fs_replace(AT_FDCWD, path, data, length, mode, FS_CACHED, err);
}

/* Leads the variables' path to the system's bundle, if it has one elsewhere. */
static int link_bundle(struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(other_bundles) && !exists(BUNDLE); i++) {
        AUTO_FREE char *target = realpath(other_bundles[i], NULL);
        if (!target)
            continue;
        if (make_parent(BUNDLE, err) < 0)
            return err->code;
        unlink(BUNDLE);
        if (symlink(target, BUNDLE) < 0)
            return error_errno(err, errno, "link " BUNDLE);
    }
    return 0;
}

/* Appends the text without the blocks of those certificates. */
static void copy_without(const char *text, const struct certificates *unwanted, struct buf *out)
{
    AUTO(certificates_free) struct certificates present = {0};
    certificates_parse(text, &present);
    size_t copied = 0;
    for (size_t i = 0; i < present.count; i++) {
        if (!certificates_hold(unwanted, &present.items[i]))
            continue;
        buf_append(out, text + copied, present.items[i].start - copied);
        copied = present.items[i].end;
    }
    buf_puts(out, text + copied);
}

/* Sets *bundle to what the file then holds. */
static int update_bundle(const char *file, const char *authorities, struct buf *bundle,
                         struct error *err)
{
    AUTO_BUF struct buf before = {0};
    AUTO_FREE char *path = realpath(file, NULL);
    if (path && fs_read(AT_FDCWD, path, FILE_MAX_BYTES, &before, err) < 0)
        return err->code;
    if (strlen(buf_text(&before)) != before.length)
        return error_set(err, ERR_INVALID, "/%s is not text", file);

    AUTO_BUF struct buf earlier = {0};
    AUTO(certificates_free) struct certificates ours = {0};
    if (fs_read(AT_FDCWD, AUTHORITIES, FILE_MAX_BYTES, &earlier, err) == 0)
        certificates_parse(buf_text(&earlier), &ours);
    certificates_parse(authorities, &ours);

    copy_without(buf_text(&before), &ours, bundle);
    if (bundle->length > 0 && bundle->data[bundle->length - 1] != '\n')
        buf_puts(bundle, "\n");
    buf_puts(bundle, authorities);
    return put(path ?: file, bundle->data, bundle->length, 0644, err);
}

int trust_stores_extend(const char *path, const char *authorities, struct error *err)
{
    AUTO_BUF struct buf bundle = {0};
    const char *file = path + strspn(path, "/");
    return *path == '/' && exists(file) ? update_bundle(file, authorities, &bundle, err) : 0;
}

static int write_java_store(const char *bundle, struct error *err)
{
    AUTO(certificates_free) struct certificates all = {0};
    AUTO_BUF struct buf store = {0};
    certificates_parse(bundle, &all);
    certificates_write_pkcs12(&all, &store);
    return put(JAVA_STORE, store.data, store.length, 0644, err);
}

/* The tools want one certificate in each file. */
static int write_anchors(const char *dir, const char *authorities, const struct certificates *ours,
                         struct error *err)
{
    for (size_t i = 0;; i++) {
        AUTO_FREE char *path = xasprintf("%s/spaceport-%zu.crt", dir, i);
        if (i < ours->count) {
            const struct certificate *one = &ours->items[i];
            if (put(path, authorities + one->start, one->end - one->start, 0644, err) < 0)
                return err->code;
        } else if (unlink(path) < 0) {
            return 0;
        }
    }
}

static int write_browser_policy(const char *dir, const struct certificates *ours, struct error *err)
{
    AUTO_BUF struct buf policy = {0};
    buf_puts(&policy, "{\"CACertificates\": [");
    for (size_t i = 0; i < ours->count; i++) {
        buf_puts(&policy, i ? ", \"" : "\"");
        certificate_write_base64(&ours->items[i], &policy);
        buf_puts(&policy, "\"");
    }
    buf_puts(&policy, "]}\n");
    AUTO_FREE char *path = xasprintf("%s/policies/managed/spaceport.json", dir);
    return put(path, policy.data, policy.length, 0644, err);
}

static int keep_variables_under_sudo(struct error *err)
{
    AUTO_BUF struct buf rules = {0};
    for (const struct trust_variable *each = trust_store_variables; each->name; each++)
        buf_printf(&rules, "Defaults env_keep += %s\n", each->name);
    return put("etc/sudoers.d/spaceport-trust", buf_text(&rules), rules.length, 0440, err);
}

int trust_stores_install(const char *authorities, struct error *err)
{
    AUTO(certificates_free) struct certificates ours = {0};
    certificates_parse(authorities, &ours);
    if (ours.count == 0)
        return error_set(err, ERR_INVALID, "the host sent no certificate");

    /* AUTHORITIES changes only once the bundle has lost what it listed. */
    AUTO_BUF struct buf bundle = {0};
    if (link_bundle(err) < 0 || update_bundle(BUNDLE, authorities, &bundle, err) < 0 ||
        put(AUTHORITIES, authorities, strlen(authorities), 0644, err) < 0 ||
        write_java_store(buf_text(&bundle), err) < 0)
        return error_failure(err->code);

    bool partly = keep_variables_under_sudo(err) < 0;
    for (size_t i = 0; i < ARRAY_LEN(anchor_dirs); i++)
        if (i == 0 || exists(anchor_dirs[i]))
            partly |= write_anchors(anchor_dirs[i], authorities, &ours, err) < 0;
    for (size_t i = 0; i < ARRAY_LEN(browser_dirs); i++)
        partly |= write_browser_policy(browser_dirs[i], &ours, err) < 0;
    return partly;
}
