/* Rows are inserted deep in SQL functions. They take the trace, by their columns' defaults, from a
 * parameter that lasts as long as the transaction. A condition that names no column is evaluated
 * before any row is made, so the statement can set that itself. */
#include "core/traced.h"

#include "base/text.h"
#include "base/trace.h"
#include "core/core.h"

#include <assert.h>
#include <string.h>

#define ARGS_MAX 24

/* Kept for good, since a prepared statement is known by its address. */
static const char *wrap(const char *sql, size_t arg_count)
{
    static struct wrapped {
        const char *sql;
        char *text;
        struct wrapped *next;
    } * known;
    for (const struct wrapped *each = known; each; each = each->next)
        if (each->sql == sql)
            return each->text;
    struct wrapped *added = xmalloc(sizeof(*added));
    *added = (struct wrapped){
        sql,
        xasprintf("SELECT * FROM (%s) traced "
                  "WHERE (SELECT set_config('space.trace', $%zu, true)) IS NOT NULL",
                  sql, arg_count + 1),
        known};
    known = added;
    return added->text;
}

int traced_query(struct db *transaction, const char *sql, struct db_args args, PGresult **ret,
                 struct error *err)
{
    const struct trace *trace = trace_current();
    char text[sizeof(*trace)] = "";
    if (trace)
        text_format(text, sizeof(text), "%s %s", trace->request_id, trace->traceparent);
    const char *values[ARGS_MAX];
    assert(args.count > 0 && args.count < ARGS_MAX);
    memcpy(values, args.values, args.count * sizeof(*values));
    values[args.count] = text;
    return core_query_in(transaction, wrap(sql, args.count),
                         (struct db_args){args.count + 1, values}, ret, err);
}
