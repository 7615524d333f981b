/* An operation may be run again from the start at any point. It then takes the same row, since it
 * remembers the state that it found. When a step fails for good, the sandbox gets the state that
 * its node shows it to be in.
 *
 * Apart from this table, three things change a state: a node's report that a VM has ended, from
 * running or paused to failed; an operation that gives way to a delete, to deleting; and the loss
 * of a node, to suspended, stopped or failed (lose_node() in SQL). */
#include "state_machine.h"

#include "base/mem.h"
#include "base/text.h"
#include "json/json.h"

#include <string.h>

#define LIVE "running paused"
#define SAVED "suspended stopped"
#define SETTLED LIVE " " SAVED " failed"
#define END NULL, NULL
#define THEN(verb) verb, NULL

/* clang-format off */
static const struct transition transitions[] = {
    /* verbs                 from            during        to           step            then, if */
    {"create",               "creating",     "creating",   "running",   STEP_LAUNCH,    END},
    {"delete",               "deleted",      NULL,         "deleted",   STEP_NONE,      END},
    {"delete",               "*",            "deleting",   "deleted",   STEP_DELETE,    END},

    {"pause",                "running",      "pausing",    "paused",    STEP_PAUSE,     END},
    {"pause",                "paused",       NULL,         "paused",    STEP_NONE,      END},
    {"suspend",              LIVE,           "suspending", "suspended", STEP_SUSPEND,   "upload", "durable"},
    {"suspend",              "suspended",    NULL,         "suspended", STEP_NONE,      "upload", "durable"},

    {"resume wake",          "paused",       "resuming",   "running",   STEP_RESUME,    END},
    {"restore wake restart", "suspended",    "restoring",  "running",   STEP_LAUNCH,    END},
    {"start restart",        "stopped",      "starting",   "running",   STEP_BOOT,      END},
    {"resume restore wake start",
                             "running",      NULL,         "running",   STEP_NONE,      END},

    /* Writes that a suspended guest has not synced are in its memory, so it must run to stop. */
    {"stop",                 "suspended",    "restoring",  "running",   STEP_LAUNCH,    THEN("stop")},
    {"stop",                 LIVE " failed", "stopping",   "stopped",   STEP_STOP,      END},
    {"kill",                 LIVE " failed", "stopping",   "stopped",   STEP_KILL,      END},
    {"kill",                 "suspended",    "stopping",   "stopped",   STEP_KEEP_DISK, END},
    {"stop kill",            "stopped",      NULL,         "stopped",   STEP_NONE,      END},

    {"checkpoint",           LIVE,           "suspending", NULL,        STEP_SNAPSHOT,  END},
    {"checkpoint",           SAVED,          NULL,         NULL,        STEP_SNAPSHOT,  END},
    {"snapshot",             LIVE " " SAVED, NULL,         NULL,        STEP_SNAPSHOT,  "upload", "durable"},
    {"rollback",             SETTLED,        "suspending", STATE_SAVED, STEP_REWIND,    "restart", "auto_restart"},
    {"fork",                 LIVE " " SAVED, NULL,         NULL,        STEP_FORK,      THEN("children")},
    {"update",               SETTLED,        NULL,         NULL,        STEP_UPDATE,    END},
    {"enable_snapshots disable_snapshots",
                             SETTLED,        NULL,         NULL,        STEP_SCHEDULE,  END},

    {"save_volumes",         LIVE " failed", NULL,         NULL,        STEP_SAVE_VOLUMES, END},
    {"save_volumes",         "*",            NULL,         NULL,        STEP_NONE,      END},

    {"migrate",              LIVE,           "suspending", "suspended", STEP_DEPART,    THEN("arrive")},
    {"migrate",              "*",            NULL,         NULL,        STEP_NONE,      END},
    {"recover",              SAVED,          NULL,         NULL,        STEP_NONE,      "restart", "auto_restart"},
    {"recover",              "failed",       NULL,         NULL,        STEP_ABANDON,   END},
    {"recover",              "*",            NULL,         NULL,        STEP_NONE,      END},

    /* Like "restart", these only follow another verb. */
    {"upload",               SETTLED,        NULL,         NULL,        STEP_UPLOAD,    END},
    {"children",             SETTLED,        NULL,         NULL,        STEP_CHILDREN,  END},
    {"arrive",               "suspended",    "restoring",  "running",   STEP_ARRIVE,    "pause", "paused"},
    {"abandon",              "*",            NULL,         NULL,        STEP_ABANDON,   END},
};
/* clang-format on */

/* Returns the length of the word at *words, which is 0 after the last, and moves past it. */
static size_t next_word(const char **words, const char **ret)
{
    size_t length = strcspn(*words, " ");
    *ret = *words;
    *words += length + strspn(*words + length, " ");
    return length;
}

static bool has_word(const char *words, const char *wanted)
{
    const char *word;
    for (size_t length; (length = next_word(&words, &word)) > 0;) {
        if (length == strlen(wanted) && memcmp(word, wanted, length) == 0)
            return true;
    }
    return false;
}

static const char *advice_for(const char *state)
{
    return text_equal(state, "paused")      ? "; resume it first"
           : text_equal(state, "suspended") ? "; wake it first"
           : text_equal(state, "stopped")   ? "; start it first"
           : text_equal(state, "failed")    ? "; stop it to keep its disk, or roll it back"
                                            : "";
}

int transition_find(const char *verb, const char *state, const struct transition **ret,
                    struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(transitions); i++) {
        const struct transition *row = &transitions[i];
        if (has_word(row->verbs, verb) &&
            (text_equal(row->from, "*") || has_word(row->from, state))) {
            *ret = row;
            return 0;
        }
    }
    return error_reason(err, ERR_CONFLICT,
                        text_equal(state, "running") ? "wrong_state" : "sandbox_not_running",
                        "cannot %s a sandbox that is %s%s", verb, state, advice_for(state));
}

static void add_passing_states(json_t *states, const struct transition *row)
{
    const char *rest = row->from, *from;
    for (size_t length; (length = next_word(&rest, &from)) > 0;)
        json_object_setn_new(states, from, length, json_text(row->during));
}

char *transitions_passing_states(void)
{
    AUTO_JSON json_t *verbs = json_object();
    for (size_t i = 0; i < ARRAY_LEN(transitions); i++) {
        const char *rest = transitions[i].verbs, *verb;
        for (size_t length; (length = next_word(&rest, &verb)) > 0;) {
            if (!json_object_getn(verbs, verb, length))
                json_object_setn_new(verbs, verb, length, json_object());
            add_passing_states(json_object_getn(verbs, verb, length), &transitions[i]);
        }
    }
    return json_format(verbs);
}

bool state_is_live(const char *state)
{
    return has_word(LIVE, state);
}
