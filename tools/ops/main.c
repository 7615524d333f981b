/* spaceport-ops: `spaceport backup`, `restore` and `doctor --upgrade`. */
#include "ops.h"

#include "base/log.h"
#include "base/text.h"
#include "settings/settings.h"
#include "stack/say.h"

static const struct verb backup = {
    "Writes the database, the keys and the saved states of a running stack to the new directory\n"
    "BACKUP, as they were at one moment. Of a running sandbox it has the last durable snapshot.\n"
    "Exits with 1 if it fails, and with 3 if it is written but lacks what the object store has "
    "lost.",
    OPTION_BACKUP | OPTION_DIR | OPTION_CLUSTER | OPTION_PASSPHRASE | OPTION_TIMEOUT, ops_backup};

static const struct verb restore = {
    "Checks a backup, and makes a new stack of it, which `spaceport up` then starts. It "
    "overwrites\n"
    "no stack and no database. To continue a suspended sandbox, see `spaceport wake`.",
    OPTION_BACKUP | OPTION_DIR | OPTION_CLUSTER | OPTION_PASSPHRASE | OPTION_CHECK | OPTION_REUSE,
    ops_restore};

static const struct verb doctor = {
    "Says what this release would do to a running installation of another, and changes nothing.",
    OPTION_DIR | OPTION_JSON | OPTION_UPGRADE | OPTION_CLUSTER, ops_check_upgrade};

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    const struct verb *verb = text_equal(name, "backup")    ? &backup
                              : text_equal(name, "restore") ? &restore
                              : text_equal(name, "doctor")  ? &doctor
                                                            : NULL;
    struct error err;
    if (!verb || settings_load(FOR_CLI, &err) < 0) {
        say("%s", verb ? err.message : "This program is run by `spaceport backup` and `restore`.");
        return 2;
    }
    log_init("spaceport", "warn", false);
    return verb_main(verb, argc - 1, argv + 1);
}
