/* What a stack keeps outside its pool, and cannot make again. */
#include "checks.h"

#include "base/text.h"
#include "objects.h"
#include "pool.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define OBJECTS_ADVISED_GIB 5

static void check_objects(const struct stack *stack, struct findings *out)
{
    struct error err;
    if (objects_check_location(stack, &err) < 0) {
        findings_add(out, "objects", VERDICT_WARN,
                     "Give doctor the settings that `up` gets; `up` refuses these.", "%s",
                     err.message);
        return;
    }
    char location[OBJECTS_LOCATION_SIZE];
    objects_location(location);
    const char *own = DIR_PATH(stack, "objects");
    const char *dir = text_equal(location, OBJECTS_EMBEDDED) ? own : text_after(location, "dir:");
    if (!dir) {
        findings_add(out, "objects", VERDICT_OK, NULL, "%s (not contacted)", location);
        return;
    }
    double free_gib = (double)disk_free_bytes(dir) / (double)MIB(1024);
    findings_add(out, "objects", free_gib >= OBJECTS_ADVISED_GIB ? VERDICT_OK : VERDICT_WARN,
                 "Make room: when it is full, snapshots stay in the pool and are not durable.",
                 "%.1f GiB free for %s", free_gib, dir);
}

static void check_broker_key(const struct stack *stack, struct findings *out)
{
    const char *own = DIR_PATH(stack, "broker.key");
    const char *named = getenv("SPACE_BROKER_KEY_FILE");
    const char *path = named && *named ? named : own;
    struct stat status;
    if (stat(path, &status) < 0)
        findings_add(out, "broker-key", VERDICT_OK, NULL, "%s %s", path,
                     errno == ENOENT ? "does not exist yet" : "cannot be examined by this user");
    else if (status.st_mode & 077)
        findings_add(out, "broker-key", VERDICT_WARN,
                     "Run `chmod 600` on it. With the database, it opens every secret and the CA.",
                     "%s is open to other users", path);
    else
        findings_add(out, "broker-key", VERDICT_OK, NULL, "%s", path);
}

void checks_data(const struct stack *stack, struct findings *out)
{
    check_objects(stack, out);
    check_broker_key(stack, out);
}
