/* The units of a stack, which are the two databases and the services, and how each is started. */
#pragma once

#include "layout.h"
#include "process.h"

/* A unit's place here gives its user id, which is on disk: add new ones at the end. */
enum unit_id {
    UNIT_POSTGRES,
    UNIT_REDIS,
    UNIT_STORE,
    UNIT_GATEWAY,
    UNIT_VM_MANAGER,
    UNIT_SCHEDULER,
    UNIT_API,
    UNIT_BROKER,
    UNIT_COUNT
};

struct unit {
    const char *name;
    unsigned settings; /* FOR_API and so on; 0 for a database */
    unsigned calls;    /* a bit for each unit whose sockets it may reach */
    bool has_helper;
};

extern const struct unit units[UNIT_COUNT];
/* Callers come before those that they call. */
extern const enum unit_id units_stop_order[UNIT_COUNT];

#define SUPERVISOR "supervisor"

uint32_t unit_user(const struct stack *stack, enum unit_id unit);

/* The cgroup of a unit or of SUPERVISOR; valid until the end of the enclosing block. */
#define UNIT_CGROUP(stack, name) path_join((char[PATH_MAX]){0}, (stack)->unit_cgroup, "%s", name)

/* Clears what the unit's last run left behind, and fills in *command. Needs the secrets. */
int unit_prepare(const struct stack *stack, enum unit_id unit, struct command *command,
                 struct error *err);

/* Adds what the caller's environment has for these programs: their settings, apart from those that
 * the stack decides, the PATH, the sanitizers' options and OpenSSL's mask of CPU features. */
void units_inherit_env(unsigned programs, struct words *env);
/* Whether the stack decides this setting, whatever the user says. */
bool units_decide_setting(const char *name);
