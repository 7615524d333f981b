/* A new master key for a stack that is up. The broker does the work, in one transaction, when it
 * starts with a new key at the top of its file. Whenever this is cut short, the file holds the key
 * that the database is under. */
#include "stack.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/secret.h"
#include "base/text.h"
#include "crypto/sha256.h"
#include "options.h"
#include "postgres.h"
#include "rekey.h"
#include "roster.h"
#include "say.h"
#include "state.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEY_BYTES ((size_t)32)
#define KEY_ID_LENGTH 16
#define STOP_GRACE_MS 10000
#define PATIENCE_MS 120000
#define POLL_INTERVAL_MS 100

/* That of the running broker, whatever this shell's settings say. The caller frees *ret. */
static int find_key_file(pid_t broker, char **ret, struct error *err)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/environ", broker);
    AUTO_BUF struct buf env = {0};
    if (fs_read(AT_FDCWD, path, MIB(1), &env, err) < 0)
        return error_failure(err->code);
    for (size_t at = 0; at < env.length; at += strlen(env.data + at) + 1) {
        const char *named = text_after(env.data + at, "SPACE_BROKER_KEY_FILE=");
        if (named)
            return (*ret = realpath(named, NULL)) ? 0 : error_errno(err, errno, "find %s", named);
    }
    return error_set(err, ERR_UNAVAILABLE, "the broker is restarting; try again");
}

static int read_key_id(const struct stack *stack, char id[KEY_ID_LENGTH + 1], struct error *err)
{
    AUTO_BUF struct buf result = {0};
    if (postgres_query(stack, "SELECT id FROM master_key", &result, err) < 0)
        return error_failure(err->code);
    text_copy(id, KEY_ID_LENGTH + 1, result.data ? text_trim(result.data) : "");
    return 0;
}

/* As in services/broker/keyring.h. */
static bool has_id(const char *digits, const char *id)
{
    AUTO_FREE char *lower = xstrdup(digits);
    for (char *c = lower; *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'F' ? *c + 'a' - 'A' : *c);
    char digest[DIGEST_SIZE];
    sha256_hex(lower, strlen(lower), digest);
    return *id && text_after(digest, id);
}

bool rekey_file_has(const char *text, const char *id)
{
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy; rest;)
        if (has_id(text_trim(strsep(&rest, "\n")), id))
            return true;
    return false;
}

static int check_key_file(const char *path, const struct buf *keys, const char *id,
                          struct error *err)
{
    AUTO_FREE char *copy = xstrdup(buf_text(keys));
    size_t count = 0;
    for (char *rest = copy; rest;)
        count += *text_trim(strsep(&rest, "\n")) != '\0';
    if (!rekey_file_has(buf_text(keys), id))
        return error_set(err, ERR_PRECONDITION,
                         "%s lacks key %s, which the database is under: restore it first", path,
                         id);
    if (count >= 8)
        return error_set(err, ERR_PRECONDITION, "%s has no room for another key", path);
    return 0;
}

static int restart_and_wait(const struct stack *stack, const char *key, struct error *err)
{
    /* One that starts from now on reads the new file anyway. */
    pid_t broker = roster_read(stack).units[UNIT_BROKER].pid;
    AUTO_CLOSE int pidfd = broker ? process_open(broker) : -1;
    if (pidfd >= 0)
        process_stop(pidfd, SIGTERM, STOP_GRACE_MS);

    for (int64_t deadline = deadline_in(PATIENCE_MS); clock_ms() < deadline;) {
        char id[KEY_ID_LENGTH + 1];
        sleep_ms(POLL_INTERVAL_MS);
        if (read_key_id(stack, id, err) == 0 && has_id(key, id))
            return 0;
    }
    return error_set(err, ERR_TIMEOUT,
                     "the broker has not taken the new key; see %s/logs/broker.log. Its file has "
                     "both keys, so nothing is lost",
                     stack->dir);
}

static int run_rekey(const struct options *options, struct error *err)
{
    struct stack stack;
    if (geteuid() != 0)
        return error_set(err, ERR_FORBIDDEN, "only root can read the master key; use sudo");
    if (stack_locate(options->dir, &stack, err) < 0)
        return error_failure(err->code);
    pid_t broker = roster_read(&stack).units[UNIT_BROKER].pid;
    if (!broker)
        return error_set(err, ERR_PRECONDITION, "no broker is running for %s", stack.dir);
    AUTO_CLOSE int lock = fs_lock(AT_FDCWD, RUN_PATH(&stack, "rekey.lock"), 0, err);
    if (lock < 0)
        return error_wrap(err, "wait for the other change of the master key, or the backup");

    AUTO_FREE char *path = NULL;
    AUTO_SECRET struct buf old_keys = {0}, both = {0};
    char old_id[KEY_ID_LENGTH + 1];
    if (secrets_load(&stack, err) < 0 || find_key_file(broker, &path, err) < 0 ||
        read_key_id(&stack, old_id, err) < 0 ||
        fs_read(AT_FDCWD, path, KIB(4), &old_keys, err) < 0 ||
        check_key_file(path, &old_keys, old_id, err) < 0)
        return error_failure(err->code);

    uint8_t bytes[KEY_BYTES];
    char key[2 * KEY_BYTES + 1];
    random_bytes(bytes, sizeof(bytes));
    text_hex(key, bytes, sizeof(bytes));
    buf_printf(&both, "%s\n%s", key, buf_text(&old_keys));
    AUTO_FREE char *retired = xasprintf("%s.%s", path, old_id);
    if (fs_replace(AT_FDCWD, retired, old_keys.data, old_keys.length, 0600, FS_SYNCED, err) < 0 ||
        fs_replace(AT_FDCWD, path, both.data, both.length, 0600, FS_SYNCED, err) < 0 ||
        restart_and_wait(&stack, key, err) < 0 ||
        fs_replace(AT_FDCWD, path, both.data, strlen(key) + 1, 0600, FS_SYNCED, err) < 0)
        return error_failure(err->code);
    say("The stack is under a new master key. Back up %s.", path);
    say("Earlier backups of the database need the old one, %s: move it away, or delete it.",
        retired);
    return 0;
}

int stack_rekey(int argc, char **argv)
{
    static const struct verb verb = {
        "Puts the local stack's secrets and its CA's key under a new master key. The broker\n"
        "restarts, so requests that need a secret get 503 for a moment.",
        OPTION_DIR, run_rekey};
    argv[0] = "secret rekey";
    return verb_main(&verb, argc, argv);
}
