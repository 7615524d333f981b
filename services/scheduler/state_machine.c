/* An operation may be run again from the start at any point, so every `during` state is also a
 * `from` state of its verb. Apart from this table, only a node's report that a VM has ended
 * changes a state: from running to failed. */
#include "state_machine.h"

#include "base/mem.h"
#include "base/text.h"

/* clang-format off */
static const struct transition transitions[] = {
    /* verb     from        during      to          on failure */
    {"create",  "creating", "creating", "running",  "failed"},
    {"delete",  "deleted",  NULL,       "deleted",  NULL},
    {"delete",  NULL,       "deleting", "deleted",  NULL},
};
/* clang-format on */

int transition_find(const char *verb, const char *state, const struct transition **ret,
                    struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(transitions); i++) {
        const struct transition *row = &transitions[i];
        if (text_equal(row->verb, verb) && (!row->from || text_equal(row->from, state))) {
            *ret = row;
            return 0;
        }
    }
    return error_set(err, ERR_CONFLICT, "cannot %s a sandbox that is %s", verb, state);
}
