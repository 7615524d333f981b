/* `spaceport env`. The variables that name trusted roots take one file each, so ours is added to
 * what they named before: the user's other HTTPS traffic must go on as it did. */
#include "base/shell.h"
#include "base/text.h"
#include "crypto/sha256.h"
#include "local_tls.h"
#include "options.h"
#include "policy/host.h"
#include "say.h"
#include "stack.h"
#include "state.h"

#include <stdio.h>
#include <string.h>

static void add_export(const char *name, const char *value, struct buf *out)
{
    shell_export(name, value, out);
    buf_puts(out, "\n");
}

/* Gives the path of a file that has the roots of both. */
static int merge_roots(const char *theirs, const char *ours, char **ret, struct error *err)
{
    AUTO_BUF struct buf roots = {0}, ca = {0};
    if (fs_read(AT_FDCWD, theirs, TLS_ROOTS_MAX_BYTES, &roots, err) < 0 ||
        fs_read(AT_FDCWD, ours, TLS_ROOTS_MAX_BYTES, &ca, err) < 0)
        return error_failure(err->code);
    if (strstr(buf_text(&roots), buf_text(&ca))) {
        *ret = xstrdup(theirs);
        return 0;
    }
    buf_printf(&roots, "\n%s", buf_text(&ca));

    const char *cache = getenv("XDG_CACHE_HOME") ?: "", *home = getenv("HOME") ?: "";
    if (*cache != '/' && *home != '/')
        return error_set(err, ERR_PRECONDITION, "HOME is not set");
    AUTO_FREE char *dir =
        *cache == '/' ? xasprintf("%s/spaceport", cache) : xasprintf("%s/.cache/spaceport", home);
    char digest[DIGEST_SIZE];
    sha256_hex(roots.data, roots.length, digest);
    AUTO_FREE char *path = xasprintf("%s/roots-%.16s.pem", dir, digest);
    if (fs_make_dirs(AT_FDCWD, dir, 0755, err) < 0 ||
        fs_replace(AT_FDCWD, path, roots.data, roots.length, 0644, FS_CACHED, err) < 0)
        return error_failure(err->code);
    *ret = take(&path);
    return 0;
}

/* `usual` is the file for a variable that names none yet. */
static void add_roots(const struct stack *stack, const char *variable, const char *usual,
                      struct buf *out)
{
    const char *theirs = getenv(variable) ?: "";
    AUTO_FREE char *merged = NULL;
    struct error err;
    int r = 0;
    if (path_exists(theirs))
        r = merge_roots(theirs, DIR_PATH(stack, TLS_CA_FILE), &merged, &err);
    else if (!path_exists(usual))
        r = error_set(&err, ERR_NOT_FOUND, "the system has no roots; install ca-certificates");
    if (r < 0)
        say("warning: cannot add the stack's CA to %s: %s", variable, err.message);
    else
        add_export(variable, merged ?: usual, out);
}

static int add_e2b(const char *dir, const struct stack_access *access, struct buf *out,
                   struct error *err)
{
    struct stack stack;
    if (stack_locate(dir, &stack, err) < 0)
        return error_failure(err->code);
    /* A stack that an earlier release started has none until its next `up`. */
    AUTO_JSON json_t *tls = NULL;
    int r = state_read(DIR_PATH(&stack, TLS_STATE_FILE), &tls, err);
    if (r < 0 && r != ERR_NOT_FOUND)
        return r;

    AUTO_FREE char *key = xasprintf("e2b_%s", access->token);
    add_export("E2B_API_URL", access->api_url, out);
    add_export("E2B_SANDBOX_URL", access->api_url, out);
    add_export("E2B_VOLUME_API_URL", access->api_url, out);
    add_export("E2B_DOMAIN", json_get_text(tls, "domain") ?: LOCAL_SANDBOX_DOMAIN, out);
    add_export("E2B_API_KEY", key, out);
    if (json_is_true(json_object_get(tls, "is_local"))) {
        add_roots(&stack, "SSL_CERT_FILE", DIR_PATH(&stack, TLS_BUNDLE_FILE), out);
        add_roots(&stack, "NODE_EXTRA_CA_CERTS", DIR_PATH(&stack, TLS_CA_FILE), out);
    }
    return 0;
}

static int run_env(const struct options *options, struct error *err)
{
    struct stack_access access;
    int rc = stack_read_access(options->dir, &access, err);
    if (rc < 0)
        return rc;
    AUTO_BUF struct buf lines = {0};
    add_export("SPACE_API_URL", access.api_url, &lines);
    add_export("SPACE_DATA_PLANE_URL", access.data_plane_url, &lines);
    add_export("SPACE_API_TOKEN", access.token, &lines);
    if (add_e2b(options->dir, &access, &lines, err) < 0)
        return error_failure(err->code);
    printf("%s", buf_text(&lines));
    return 0;
}

int stack_env(int argc, char **argv)
{
    static const struct verb verb = {
        "Prints the local stack's addresses and API key for a shell, for Spaceport's\n"
        "clients and for E2B's, and adds its CA to the roots that Python and Node trust:\n"
        "\n"
        "  eval \"$(spaceport env)\"",
        OPTION_DIR, run_env};
    return verb_main(&verb, argc, argv);
}
