#include "units.h"

#include "base/fs.h"
#include "base/text.h"
#include "local_tls.h"
#include "owners.h"
#include "postgres.h"
#include "settings/settings.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define BIT(unit) (1u << (unit))
#define DATABASES (BIT(UNIT_POSTGRES) | BIT(UNIT_REDIS))

const struct unit units[UNIT_COUNT] = {
    [UNIT_POSTGRES] = {"postgres", 0, 0, false},
    [UNIT_REDIS] = {"redis", 0, 0, false},
    [UNIT_STORE] = {"store", FOR_STORE, 0, false},
    [UNIT_GATEWAY] = {"gateway", FOR_GATEWAY, 0, true},
    [UNIT_VM_MANAGER] = {"vm-manager", FOR_VM_MANAGER,
                         BIT(UNIT_STORE) | BIT(UNIT_GATEWAY) | BIT(UNIT_BROKER), true},
    [UNIT_SCHEDULER] = {"scheduler", FOR_SCHEDULER,
                        DATABASES | BIT(UNIT_VM_MANAGER) | BIT(UNIT_STORE) | BIT(UNIT_BROKER),
                        false},
    [UNIT_API] = {"api", FOR_API,
                  DATABASES | BIT(UNIT_VM_MANAGER) | BIT(UNIT_BROKER) | BIT(UNIT_STORE), false},
    [UNIT_BROKER] = {"broker", FOR_BROKER, DATABASES, false},
};

const enum unit_id units_stop_order[UNIT_COUNT] = {
    UNIT_API,    UNIT_SCHEDULER, UNIT_VM_MANAGER, UNIT_GATEWAY,
    UNIT_BROKER, UNIT_STORE,     UNIT_REDIS,      UNIT_POSTGRES,
};

uint32_t unit_user(const struct stack *stack, enum unit_id unit)
{
    return stack->config.uid_base + 1 + unit;
}

/* Every setting that the stack decides, whichever program reads it. */
static void decide_settings(const struct stack *stack, enum unit_id unit, struct words *env)
{
    AUTO_BUF struct buf groups = {0};
    for (enum unit_id peer = 0; peer < UNIT_COUNT; peer++)
        if (units[unit].calls & BIT(peer))
            buf_printf(&groups, ",%u", unit_user(stack, peer));
    if (unit == UNIT_GATEWAY)
        buf_printf(&groups, ",%u", stack->config.uid_base + OWNERS_BROKER_GATEWAY_OFFSET);
    uint32_t user = unit_user(stack, unit);
    const char *run = stack->run_dir;

    words_add(env, "SPACE_USER=%u:%u%s", user, user, buf_text(&groups));
    words_add(env, "SPACE_METRICS_ADDRESS=unix:%s/%s/metrics.sock", run, units[unit].name);
    words_add(env, "SPACE_DATABASE_URL=host=%s/postgres " POSTGRES_LOGIN " password=%s", run,
              stack->secrets.postgres);
    words_add(env, "SPACE_REDIS_ADDRESS=unix:%s/redis/redis.sock", run);
    words_add(env, "SPACE_REDIS_PASSWORD=%s", stack->secrets.redis);
    words_add(env, "SPACE_API_ADDRESS=127.0.0.1:%u", stack->config.api_port);
    words_add(env, "SPACE_DATA_PLANE_ADDRESS=127.0.0.1:%u", stack->config.data_port);
    words_add(env, "SPACE_API_TLS_ADDRESS=127.0.0.1:%u", stack->config.tls_port);
    words_add(env, "SPACE_ADMIN_PASSWORD_FILE=%s/admin-password", stack->dir);
    words_add(env, "SPACE_VM_MANAGER_ADDRESS=unix:%s/vm-manager/rpc.sock", run);
    words_add(env, "SPACE_STORE_ADDRESS=unix:%s/store/rpc.sock", run);
    words_add(env, "SPACE_GATEWAY_ADDRESS=unix:%s/gateway/rpc.sock", run);
    words_add(env, "SPACE_BROKER_ADDRESS=unix:%s/broker/rpc.sock", run);
    words_add(env, "SPACE_BROKER_GATEWAY_ADDRESS=unix:%s/broker-gateway/rpc.sock", run);
    words_add(env, "SPACE_POOL_DIR=%s/pool", run);
    words_add(env, "SPACE_SLOT_DIR=%s/slots", run);
    words_add(env, "SPACE_GATEWAY_STATE_DIR=%s/gateway-state", run);
    words_add(env, "SPACE_VM_STATE_DIR=%s/data/vm-manager", run);
    words_add(env, "SPACE_VM_UID_BASE=%u", stack->config.uid_base + OWNERS_VM_OFFSET);
    words_add(env, "SPACE_CGROUP_NAME=%s", stack->vm_cgroup);
    /* A shell that administers a cluster may have these. */
    WORDS_ADD(env, "SPACE_TLS_DIR=", "SPACE_CLUSTER_CA_DIR=", "SPACE_HEALTH_ADDRESS=",
              "SPACE_REDIS_TLS=", "SPACE_REDIS_USER=");
}

/* Those that the user may decide instead. */
static void suggest_settings(const struct stack *stack, struct words *env)
{
    if (!*(getenv("SPACE_OBJECT_DIR") ?: ""))
        words_add(env, "SPACE_OBJECT_DIR=%s/data/objects", stack->run_dir);
    if (!*(getenv("SPACE_BROKER_KEY_FILE") ?: ""))
        words_add(env, "SPACE_BROKER_KEY_FILE=%s/broker.key", stack->dir);
    if (!*(getenv("SPACE_API_TOKEN_SECRET") ?: ""))
        words_add(env, "SPACE_API_TOKEN_SECRET=%s", stack->secrets.tokens);
    if (!*(getenv("SPACE_API_TLS_CERT_FILE") ?: "") && !*(getenv("SPACE_API_TLS_KEY_FILE") ?: "")) {
        words_add(env, "SPACE_API_TLS_CERT_FILE=%s/" TLS_CERTIFICATE_FILE, stack->dir);
        words_add(env, "SPACE_API_TLS_KEY_FILE=%s/" TLS_KEY_FILE, stack->dir);
    }
}

static char *name_of(const char *assignment)
{
    return xstrndup(assignment, strcspn(assignment, "="));
}

bool units_decide_setting(const char *name)
{
    static const struct stack any;
    AUTO(words_free) struct words decided = {0};
    decide_settings(&any, UNIT_API, &decided);
    for (size_t i = 0; i < decided.count; i++) {
        const char *rest = text_after(decided.items[i], name);
        if (rest && *rest == '=')
            return true;
    }
    return false;
}

void units_inherit_env(unsigned programs, struct words *env)
{
    AUTO_FREE char *path = program_search_path();
    words_add(env, "PATH=%s", path);
    for (char **entry = environ; *entry; entry++) {
        AUTO_FREE char *name = name_of(*entry);
        if (text_equal(name, "ASAN_OPTIONS") || text_equal(name, "LSAN_OPTIONS") ||
            text_equal(name, "UBSAN_OPTIONS") || text_equal(name, "OPENSSL_ia32cap") ||
            ((settings_readers(name) & programs) && *(getenv(name) ?: "") &&
             !units_decide_setting(name)))
            words_add(env, "%s", *entry);
    }
}

static void prepare_service(const struct stack *stack, enum unit_id unit, struct command *command)
{
    AUTO_FREE char *name = xasprintf("spaceport-%s", units[unit].name);
    AUTO_FREE char *program = fs_beside_program(name);
    WORDS_ADD(&command->args, program);

    units_inherit_env(units[unit].settings, &command->env);
    AUTO(words_free) struct words decided = {0};
    decide_settings(stack, unit, &decided);
    suggest_settings(stack, &decided);
    for (size_t i = 0; i < decided.count; i++) {
        AUTO_FREE char *setting = name_of(decided.items[i]);
        if (settings_readers(setting) & units[unit].settings)
            words_add(&command->env, "%s", decided.items[i]);
    }
}

static int prepare_redis(const struct stack *stack, struct command *command, struct error *err)
{
    AUTO_FREE char *program = program_find("redis-server");
    if (!program)
        return error_set(err, ERR_NOT_FOUND, "redis-server is not installed");

    const char *path = RUN_PATH(stack, "redis.conf");
    AUTO_FREE char *text = xasprintf("port 0\n"
                                     "unixsocket %s/redis/redis.sock\n"
                                     "unixsocketperm 660\n"
                                     "requirepass %s\n"
                                     "dir %s/redis\n"
                                     "save \"\"\n"
                                     "appendonly no\n"
                                     "maxclients 1000\n",
                                     stack->run_dir, stack->secrets.redis, stack->run_dir);
    command->user = command->group = unit_user(stack, UNIT_REDIS);
    int rc = fs_replace(AT_FDCWD, path, text, strlen(text), 0400, FS_CACHED, err);
    if (rc < 0)
        return rc;
    if (chown(path, command->user, command->group) < 0)
        return error_errno(err, errno, "give %s to Redis", path);
    WORDS_ADD(&command->args, program, path);
    return 0;
}

int unit_prepare(const struct stack *stack, enum unit_id unit, struct command *command,
                 struct error *err)
{
    text_copy(command->cgroup, sizeof(command->cgroup), UNIT_CGROUP(stack, units[unit].name));
    if (unit == UNIT_POSTGRES)
        return postgres_prepare(stack, command, err);
    if (unit == UNIT_REDIS)
        return prepare_redis(stack, command, err);
    prepare_service(stack, unit, command);
    return 0;
}
