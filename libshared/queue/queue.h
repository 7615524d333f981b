/* Redis, as a way to say "look now". PostgreSQL holds everything that matters, so a message is
 * only the id of a sandbox whose rows have changed, and losing one costs time alone.
 *
 *   The work queue, a Stream:  api -> one scheduler.  "This sandbox has an operation to run."
 *   The event bus, Pub/Sub:    scheduler -> every api.  "This sandbox or its operations changed."
 *
 * Connections are made, and made again, in the background. */
#pragma once

#include "loop/loop.h"

struct queue;

/* On the work queue, in place of a sandbox's id: "A build is waiting." */
#define QUEUE_BUILDS "00000000-0000-0000-0000-000000000000"

/* `password` may be empty. */
struct queue *queue_open(const char *address, const char *password);
/* End all watches and queue_consume() first. Accepts NULL. */
void queue_close(struct queue *queue);

/* Call these after the commit. They neither yield nor fail. */
void queue_push(struct queue *queue, const char *sandbox_id);
void queue_publish(struct queue *queue, const char *sandbox_id);

/* Passes each pushed id to `handle`, which must not yield, until canceled. */
void queue_consume(struct queue *queue, void (*handle)(const char *sandbox_id, void *arg),
                   void *arg);

struct queue_watch;

/* Start the watch, then read the rows, then wait: that way no change is missed. */
struct queue_watch *queue_watch_start(struct queue *queue, const char *sandbox_id);
/* Returns 0 once the rows may have changed since the last return, or since the start; else
 * ERR_TIMEOUT or ERR_CANCELED. While Redis is away that is a few times a second. */
int queue_watch_wait(struct queue_watch *watch, int64_t deadline);
/* Sets *watch to NULL, and accepts that. */
void queue_watch_stop(struct queue_watch **watch);

#define AUTO_WATCH __attribute__((cleanup(queue_watch_stop)))
