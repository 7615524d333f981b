/* The gateways' decisions, on their way into PostgreSQL. */
#pragma once

#include "broker.pb-c.h"
#include "db/db.h"
#include "queue/queue.h"

/* After a failure some sandboxes' events may be recorded; sending the list again adds the rest.
 * Yields. */
int events_record(struct db *db, struct queue *queue, const Broker__EventList *list,
                  struct error *err);
