/* Three connections, since a blocking read holds up all else on its own: one sends, one is
 * subscribed to the bus, and one consumes the stream. Each runs under keep_connected(). */
#include "queue/queue.h"

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "queue/redis.h"

#include <string.h>

#define STREAM "spaceport:operations"
#define CONSUMER_GROUP "schedulers"
#define CHANNEL "spaceport:changes"

#define RETRY_MS 100
#define BLIND_WAIT_MS 200
#define QUIET_MS 15000
#define OUTBOX_MAX_BYTES MIB(1)

METRIC_COUNTER(disconnects, "space_redis_disconnects_total",
               "Connections to Redis that were lost.");

struct queue_watch {
    struct queue *queue;
    char sandbox_id[UUID_SIZE];
    bool changed;
    struct waitq waiter;
    LIST_ENTRY(queue_watch) link;
};

struct queue {
    char *address, *password;
    struct coro *sender, *subscriber;

    struct buf outbox;
    size_t outbox_count;
    struct waitq outbox_filled;

    bool subscribed;
    /* By the last digits of the id, which are random. */
    LIST_HEAD(, queue_watch) watches[256];
};

/* Runs `session` on one connection after another, until canceled. */
static void keep_connected(struct queue *queue,
                           int (*session)(struct queue *queue, struct redis *redis, void *arg,
                                          struct error *err),
                           void *arg)
{
    for (unsigned failures = 0;; failures++) {
        struct error err;
        struct redis redis = REDIS_CLOSED;
        if (redis_open(&redis, queue->address, queue->password, &err) == 0) {
            failures = 0;
            if (session(queue, &redis, arg, &err) != ERR_CANCELED) {
                metric_add(&disconnects, 1);
                log_warn("lost Redis", LOG_ERROR(&err));
            }
        } else if (failures % 600 == 20) {
            log_warn("waiting for Redis", LOG_ERROR(&err));
        }
        redis_close(&redis);
        if (coro_sleep(RETRY_MS) < 0)
            return;
    }
}

static int send_outbox(struct queue *queue, struct redis *redis, UNUSED void *arg,
                       struct error *err)
{
    for (;;) {
        while (queue->outbox_count == 0)
            if (waitq_wait(&queue->outbox_filled, NO_DEADLINE) < 0)
                return ERR_CANCELED;

        AUTO_BUF struct buf batch = queue->outbox;
        size_t count = queue->outbox_count;
        queue->outbox = (struct buf){0};
        queue->outbox_count = 0;

        int64_t deadline = deadline_in(REDIS_TIMEOUT_MS);
        int result = redis_write(redis, &batch, deadline, err);
        for (size_t i = 0; i < count && result == 0; i++)
            result = redis_read(redis, NULL, deadline, err);
        if (result < 0) {
            /* A message that arrives twice does no harm. */
            if (queue->outbox.length + batch.length < OUTBOX_MAX_BYTES) {
                buf_append(&queue->outbox, batch.data, batch.length);
                queue->outbox_count += count;
            }
            return result;
        }
    }
}

static void run_sender(void *queue)
{
    keep_connected(queue, send_outbox, NULL);
}

static void enqueue(struct queue *queue, const char *const *words)
{
    if (queue->outbox.length >= OUTBOX_MAX_BYTES)
        return;
    redis_format(&queue->outbox, words);
    queue->outbox_count++;
    waitq_wake_one(&queue->outbox_filled);
}

void queue_push(struct queue *queue, const char *sandbox_id)
{
    enqueue(queue, WORDS("XADD", STREAM, "MAXLEN", "~", "10000", "*", "sandbox", sandbox_id));
}

void queue_publish(struct queue *queue, const char *sandbox_id)
{
    enqueue(queue, WORDS("PUBLISH", CHANNEL, sandbox_id));
}

static size_t bucket_of(const char *id)
{
    size_t length = strlen(id);
    return length < 2 ? 0 : strtoul(id + length - 2, NULL, 16) & 0xff;
}

/* A NULL id is every watch in the bucket. */
static void notify(struct queue *queue, size_t bucket, const char *id)
{
    struct queue_watch *watch;
    LIST_FOREACH(watch, &queue->watches[bucket], link) {
        if (!id || text_equal(watch->sandbox_id, id)) {
            watch->changed = true;
            waitq_wake_all(&watch->waiter);
        }
    }
}

/* Either way, messages may have been missed. */
static void set_subscribed(struct queue *queue, bool subscribed)
{
    queue->subscribed = subscribed;
    for (size_t i = 0; i < ARRAY_LEN(queue->watches); i++)
        notify(queue, i, NULL);
}

static int listen_to_bus(struct queue *queue, struct redis *redis, UNUSED void *arg,
                         struct error *err)
{
    int result =
        redis_call(redis, WORDS("SUBSCRIBE", CHANNEL), NULL, deadline_in(REDIS_TIMEOUT_MS), err);
    set_subscribed(queue, result == 0);
    while (result == 0) {
        AUTO(redis_reply_free) redisReply *message = NULL;
        result = redis_read(redis, &message, deadline_in(QUIET_MS), err);
        /* Tells a quiet server from one that has vanished. */
        if (result == ERR_TIMEOUT)
            result = redis_call(redis, WORDS("PING"), &message, deadline_in(REDIS_TIMEOUT_MS), err);
        const char *id = redis_string(message, 2);
        if (id)
            notify(queue, bucket_of(id), id);
    }
    set_subscribed(queue, false);
    return result;
}

static void run_subscriber(void *queue)
{
    keep_connected(queue, listen_to_bus, NULL);
}

struct consumer {
    void (*handle)(const char *sandbox_id, void *arg);
    void *arg;
};

/* Entries need no acknowledgement: if a scheduler dies with one, the next scan of PostgreSQL
 * finds the operation. */
static int consume_stream(UNUSED struct queue *queue, struct redis *redis, void *arg,
                          struct error *err)
{
    const struct consumer *consumer = arg;
    int result =
        redis_call(redis, WORDS("XGROUP", "CREATE", STREAM, CONSUMER_GROUP, "0", "MKSTREAM"), NULL,
                   deadline_in(REDIS_TIMEOUT_MS), err);
    if (result < 0 && !text_after(err->message, "BUSYGROUP"))
        return result;

    for (;;) {
        AUTO(redis_reply_free) redisReply *reply = NULL;
        result = redis_call(redis,
                            WORDS("XREADGROUP", "GROUP", CONSUMER_GROUP, "scheduler", "COUNT", "64",
                                  "BLOCK", "10000", "NOACK", "STREAMS", STREAM, ">"),
                            &reply, deadline_in(QUIET_MS), err);
        if (result < 0)
            return result;
        /* [[stream, [[entry id, [field, value]], ...]]], or nil after a quiet wait. */
        const redisReply *entries = redis_element(redis_element(reply, 0), 1);
        const redisReply *entry;
        for (size_t i = 0; (entry = redis_element(entries, i)); i++) {
            const char *id = redis_string(redis_element(entry, 1), 1);
            if (id && uuid_is_valid(id))
                consumer->handle(id, consumer->arg);
        }
    }
}

void queue_consume(struct queue *queue, void (*handle)(const char *sandbox_id, void *arg),
                   void *arg)
{
    keep_connected(queue, consume_stream, &(struct consumer){handle, arg});
}

struct queue *queue_open(const char *address, const char *password)
{
    struct queue *queue = xcalloc(1, sizeof(*queue));
    queue->address = xstrdup(address);
    queue->password = xstrdup(password);
    queue->sender = coro_start(run_sender, queue);
    queue->subscriber = coro_start(run_subscriber, queue);
    return queue;
}

void queue_close(struct queue *queue)
{
    if (!queue)
        return;
    coro_stop(queue->sender);
    coro_stop(queue->subscriber);
    buf_free(&queue->outbox);
    explicit_bzero(queue->password, strlen(queue->password));
    free(queue->password);
    free(queue->address);
    free(queue);
}

struct queue_watch *queue_watch_start(struct queue *queue, const char *sandbox_id)
{
    struct queue_watch *watch = xcalloc(1, sizeof(*watch));
    watch->queue = queue;
    text_copy(watch->sandbox_id, sizeof(watch->sandbox_id), sandbox_id);
    LIST_INSERT_HEAD(&queue->watches[bucket_of(sandbox_id)], watch, link);
    return watch;
}

int queue_watch_wait(struct queue_watch *watch, int64_t deadline)
{
    int64_t look_at = watch->queue->subscribed ? NO_DEADLINE : deadline_in(BLIND_WAIT_MS);
    int result = watch->changed ? 0 : waitq_wait(&watch->waiter, MIN(deadline, look_at));
    if (result == ERR_CANCELED || (result == ERR_TIMEOUT && deadline <= look_at))
        return result;
    watch->changed = false;
    return 0;
}

void queue_watch_stop(struct queue_watch **watch)
{
    if (*watch)
        LIST_REMOVE(*watch, link);
    free(take(watch));
}
