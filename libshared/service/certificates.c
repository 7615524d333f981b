/* The files are the truth. A renewal only writes them, as an outside issuer would, and the watcher
 * puts to use whatever is whole and valid; anything else leaves the last good set in place. */
#include "service/certificates.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "certificates.pb-c.h"
#include "metrics/metrics.h"
#include "rpc/rpc.h"
#include "rpc/tls.h"
#include "service/service.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WATCH_PERIOD_MS 1000
#define RETRY_MS 10000
#define CALL_TIMEOUT_MS 10000

METRIC_GAUGE(expiry, "space_tls_expiry_time_seconds", "When a certificate expires, in Unix time.",
             "certificate");
METRIC_COUNTER(renewals, "space_tls_renewals_total",
               "Requests to renew this service's certificate: renewed, not_due or failed.",
               "result");

static char *dir;
static enum peer_role role;
static struct group workers;

void certificates_note_expiry(const char *kind, int64_t unix_ms)
{
    metric_set(&expiry, (double)unix_ms / 1000, kind);
}

/* The user may have owned the directory before, so root follows no link of either kind in it. What
 * fails here shows when the files are read. */
void certificates_take_dir(const char *path)
{
    struct error ignored;
    AUTO_CLOSE int dir_fd =
        geteuid() == 0 && access(path, W_OK) == 0 ? service_own_dir(path, 0700, &ignored) : -1;
    struct stat owner, file;
    if (dir_fd < 0 || fstat(dir_fd, &owner) < 0)
        return;
    const char *const names[] = {KEYSET_CHAIN, KEYSET_KEY, KEYSET_ROOTS};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_CLOSE int fd =
            openat(dir_fd, names[i], O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 1 &&
            fchown(fd, owner.st_uid, owner.st_gid) < 0)
            log_warn("cannot take a file", LOG_TEXT("dir", path), LOG_TEXT("name", names[i]));
    }
}

int certificates_prepare(const char *service, struct error *err)
{
    if (!*settings.tls_dir)
        return 0;
    if (!peer_role_parse(service, &role))
        return error_set(err, ERR_INVALID, "SPACE_TLS_DIR: no certificate names a %s", service);
    dir = xasprintf("%s/%s", settings.tls_dir, service);
    certificates_take_dir(dir);
    return 0;
}

struct reading {
    struct keyset *keyset;
    struct error *err;
};

static int read_files(void *arg)
{
    const struct reading *reading = arg;
    return keyset_read(dir, reading->keyset, reading->err);
}

static int load(struct error *err)
{
    AUTO_KEYSET struct keyset found = {0};
    int result = loop_offload(read_files, &(struct reading){&found, err});
    if (result < 0 || (rpc_tls_keyset() && keyset_equal(&found, rpc_tls_keyset())))
        return result;
    if (keyset_parse(&found, err) < 0 || rpc_tls_use(&found, role, err) < 0)
        return error_wrap(err, "%s", dir);

    char name[PEER_NAME_SIZE], until[RFC3339_SIZE];
    peer_format(rpc_self(), name);
    clock_format(rpc_self()->expires_unix_ms, until);
    log_info("using a certificate", LOG_TEXT("name", name), LOG_TEXT("expires", until));
    certificates_note_expiry("service", rpc_self()->expires_unix_ms);
    certificates_note_expiry("ca", pem_first_expiry_unix_ms(rpc_tls_keyset()->roots));
    return 0;
}

static void watch(UNUSED void *arg)
{
    /* One failure may be an issuer between two of its files. */
    for (unsigned failures = 0; coro_sleep(WATCH_PERIOD_MS) == 0;) {
        struct error err;
        failures = load(&err) < 0 ? failures + 1 : 0;
        if (failures % 600 == 2)
            log_error("keeping the certificate in use, since its files are not valid",
                      LOG_ERROR(&err));
    }
}

struct writing {
    const Certificates__Renewal *renewal;
    bool roots_changed;
    struct error *err;
};

static int write_file(const char *name, const char *text, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", dir, name);
    return fs_replace(AT_FDCWD, path, text, strlen(text), 0644, FS_SYNCED, err);
}

static int write_files(void *arg)
{
    const struct writing *writing = arg;
    const Certificates__Renewal *renewal = writing->renewal;
    if (writing->roots_changed && write_file(KEYSET_ROOTS, renewal->roots, writing->err) < 0)
        return error_failure(writing->err->code);
    return *renewal->chain ? write_file(KEYSET_CHAIN, renewal->chain, writing->err) : 0;
}

/* A service could not start again on files that do not fit together. */
static int check_renewal(const Certificates__Renewal *renewal, struct error *err)
{
    const struct keyset *now = rpc_tls_keyset();
    AUTO_KEYSET struct keyset next = {0};
    buf_puts(&next.chain_pem, *renewal->chain ? renewal->chain : buf_text(&now->chain_pem));
    buf_puts(&next.key_pem, buf_text(&now->key_pem));
    buf_puts(&next.roots_pem, renewal->roots);
    struct peer peer;
    if (keyset_parse(&next, err) < 0 || keyset_identify(next.chain, next.roots, &peer, err) < 0)
        return error_wrap(err, "the broker's reply");
    return 0;
}

static int renew(struct rpc_channel *broker, struct error *err)
{
    Certificates__RenewRequest request = CERTIFICATES__RENEW_REQUEST__INIT;
    request.chain = rpc_tls_keyset()->chain_pem.data;
    AUTO_MESSAGE Certificates__Renewal *renewal = NULL;
    int result = rpc_call(broker, "Renew", &request, &renewal, deadline_in(CALL_TIMEOUT_MS), err);
    if (result < 0)
        return result;

    bool roots_changed = !text_equal(renewal->roots, buf_text(&rpc_tls_keyset()->roots_pem));
    if ((roots_changed || *renewal->chain) &&
        (check_renewal(renewal, err) < 0 ||
         loop_offload(write_files, &(struct writing){renewal, roots_changed, err}) < 0 ||
         load(err) < 0))
        return error_failure(err->code);
    metric_add(&renewals, 1, *renewal->chain ? "renewed" : "not_due");
    return 0;
}

static void keep_renewing(UNUSED void *arg)
{
    bool as_gateway = role == ROLE_GATEWAY && *settings.broker_gateway_address;
    struct rpc_channel *broker =
        rpc_channel_open(as_gateway ? settings.broker_gateway_address : settings.broker_address,
                         &certificates__issuer__descriptor);
    /* The first pause lets a broker that starts with us listen. */
    for (int64_t pause_ms = WATCH_PERIOD_MS * 3; coro_sleep(pause_ms) == 0;) {
        struct error err;
        pause_ms = settings.tls_check_s * 1000;
        if (keyset_is_ours(rpc_tls_keyset()->certificate) && renew(broker, &err) < 0 &&
            !coro_is_canceled()) {
            metric_add(&renewals, 1, "failed");
            log_warn("cannot renew the certificate", LOG_ERROR(&err));
            if (error_is_transient(err.code))
                pause_ms = MIN(pause_ms, RETRY_MS);
        }
        int64_t left_ms = rpc_self()->expires_unix_ms - clock_unix_ms();
        if (left_ms > 0)
            pause_ms = MIN(pause_ms, MAX(left_ms / 8, WATCH_PERIOD_MS));
    }
    rpc_channel_close(broker);
}

int certificates_start(struct error *err)
{
    if (!dir)
        return 0;
    if (load(err) < 0)
        return error_wrap(err, "SPACE_TLS_DIR");
    group_spawn(&workers, watch, NULL);
    if (settings.tls_renew && access(dir, W_OK) == 0)
        group_spawn(&workers, keep_renewing, NULL);
    else
        log_info("the certificate is left for others to renew", LOG_TEXT("dir", dir));
    return 0;
}

void certificates_stop(void)
{
    group_stop(&workers);
    free(take(&dir));
}
