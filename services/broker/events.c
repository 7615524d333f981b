#include "events.h"

#include "base/id.h"
#include "clean.h"
#include "metrics/metrics.h"
#include "policy/policy.h"
#include "settings/settings.h"

METRIC_COUNTER(recorded, "space_egress_events_recorded_total", "Egress events that were stored.");

static json_t *to_row(const Broker__Event *event)
{
    json_t *row = json_pack("{so sb si si}", "at", clean_time(event->unix_ms), "allowed",
                            event->allowed, "port", (int)MIN(event->port, UINT16_MAX), "count",
                            (int)MIN(MAX(event->count, 1), INT32_MAX));
    json_object_set_new(row, "protocol", clean_text(event->protocol, TOKEN_SIZE));
    json_object_set_new(row, "host", clean_text(event->host, NAME_SIZE));
    json_object_set_new(row, "rule", clean_text(event->rule, VERDICT_RULE_SIZE));
    json_object_set_new(row, "reason", clean_text(event->reason, TOKEN_SIZE));
    json_object_set_new(row, "message", clean_text(event->message, TEXT_SIZE));
    json_object_set_new(row, "method", clean_text(event->method, TOKEN_SIZE));
    json_object_set_new(row, "path", clean_text(event->path, TEXT_SIZE));
    return row;
}

int events_record(struct db *db, struct queue *queue, const Broker__EventList *list,
                  struct error *err)
{
    if (!uuid_is_valid(list->batch_id))
        return error_set(err, ERR_INVALID, "batch_id must be a UUID");

    AUTO_JSON json_t *by_sandbox = json_object();
    for (size_t i = 0; i < list->n_events; i++) {
        const char *id = list->events[i]->sandbox_id;
        if (!uuid_is_valid(id))
            return error_set(err, ERR_INVALID, "events[%zu].sandbox_id must be a UUID", i);
        if (!json_object_get(by_sandbox, id))
            json_object_set_new(by_sandbox, id, json_array());
        json_array_append_new(json_object_get(by_sandbox, id), to_row(list->events[i]));
    }

    /* One transaction for each sandbox: holding one's row while waiting for another's could
     * deadlock with a fork. */
    for (void *item = json_object_iter(by_sandbox); item;
         item = json_object_iter_next(by_sandbox, item)) {
        const char *id = json_object_iter_key(item);
        AUTO_FREE char *events = json_format(json_object_iter_value(item));
        AUTO_ROWS PGresult *rows = NULL;
        if (db_query(db, "SELECT record_egress_events($1, $2, $3, $4) AS added",
                     DB_ARGS(id, list->batch_id, events, DB_INT(settings.egress_events_kept)),
                     &rows, err) < 0)
            return error_wrap(err, "record egress events");
        metric_add(&recorded, (double)db_int(rows, 0, "added"));
        /* After a repeat too: the first try may have ended between the commit and this. */
        queue_publish(queue, id);
    }
    return 0;
}
