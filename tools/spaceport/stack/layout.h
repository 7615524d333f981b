/* Where a stack keeps things.
 *
 *   DIR                       lasts; may be any path, and may be closed to all but root
 *     stack.json secrets.json access.json admin-password broker.key
 *     logs/ postgres/ vm-manager/ objects/ tls/ and either pool.img or pool/
 *   /run/spaceport/ID         a tmpfs, while the stack is up; short, and open to the services
 *     UNIT/                   its sockets
 *     broker-gateway/         the broker's socket that only the gateway reaches
 *     pool/ data/postgres/ data/vm-manager/ data/objects/     mounted from DIR
 *     slots/ gateway-state/ roster.json runtime parking stopping
 *
 * ID is a hash of DIR's path. So a copy of DIR is another stack, and a stack can be taken down
 * after its DIR was deleted. */
#pragma once

#include "base/mem.h"

#include <limits.h>

#define RUN_ROOT "/run/spaceport"
#define STACK_ID_LENGTH 12
#define STACK_DIR_MAX_BYTES (PATH_MAX - 256)
#define OBJECTS_LOCATION_SIZE (PATH_MAX + 8)
/* While this is in the runtime directory, `down` is suspending sandboxes and the api stays down. */
#define PARKING_FILE "parking"

/* stack.json: what `up` remembers. */
struct config {
    char id[STACK_ID_LENGTH + 1]; /* at the last `up` */
    uint32_t uid_base;
    uint16_t api_port, data_port;
    uint16_t tls_port;                   /* 0 if an earlier release wrote it */
    char objects[OBJECTS_LOCATION_SIZE]; /* see objects.h; empty if there are none */
};

/* secrets.json, which only root reads. */
struct secrets {
    char postgres[65], redis[65];
    char tokens[65]; /* empty if an earlier release wrote them */
};

struct stack {
    char dir[STACK_DIR_MAX_BYTES]; /* absolute, with no symlink */
    char id[STACK_ID_LENGTH + 1];
    char run_dir[48];
    char vm_cgroup[32];   /* SPACE_CGROUP_NAME */
    char unit_cgroup[48]; /* holds a cgroup for each unit, and one for the supervisor */
    bool has_config;
    struct config config;
    struct secrets secrets; /* empty until secrets_load() */
};

/* Works out the stack's names, and reads its config if it has one. `dir` need not exist, and NULL
 * means SPACE_DIR. The names are filled in even if the config is damaged (ERR_PROTOCOL). */
int stack_locate(const char *dir, struct stack *ret, struct error *err);

/* Paths below DIR and the runtime directory; valid until the end of the enclosing block. */
#define DIR_PATH(stack, ...) path_join((char[PATH_MAX]){0}, (stack)->dir, __VA_ARGS__)
#define RUN_PATH(stack, ...) path_join((char[PATH_MAX]){0}, (stack)->run_dir, __VA_ARGS__)
const char *path_join(char out[PATH_MAX], const char *base, const char *format, ...) PRINTF_LIKE(3);

bool path_exists(const char *path);
bool path_is_same_file(const char *a, const char *b);
/* Makes the directory unless it exists, and sets its mode and its owner, as user and group. */
int path_make_dir(const char *path, uint32_t owner, unsigned mode, struct error *err);
/* Renames within `dir`, so that it survives a power cut. */
int path_publish(const char *dir, const char *from, const char *to, struct error *err);
