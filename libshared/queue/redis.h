/* One connection to Redis: hiredis speaks the protocol, over our own sockets. Private to this
 * library. */
#pragma once

#include "base/buf.h"
#include "loop/loop.h"

#include <hiredis/hiredis.h>
#include <openssl/types.h>

struct redis {
    int fd;
    SSL *ssl; /* NULL without TLS */
    redisReader *reader;
};

#define REDIS_CLOSED ((struct redis){.fd = -1})
#define REDIS_TIMEOUT_MS 5000
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Follows SPACE_REDIS_USER, SPACE_REDIS_TLS and SPACE_REDIS_CA_FILE. */
int redis_open(struct redis *redis, const char *address, const char *password, struct error *err);
void redis_close(struct redis *redis);

/* Appends a command in its wire form. */
void redis_format(struct buf *out, const char *const *words);

/* Sends commands in that form. */
int redis_write(struct redis *redis, const struct buf *commands, int64_t deadline,
                struct error *err);

/* Reads a reply; one that is an error fails with ERR_PRECONDITION. `ret` may be NULL. After
 * ERR_TIMEOUT the connection can be read again. */
int redis_read(struct redis *redis, redisReply **ret, int64_t deadline, struct error *err);
int redis_call(struct redis *redis, const char *const *words, redisReply **ret, int64_t deadline,
               struct error *err);

void redis_reply_free(redisReply **reply);
/* An element of an array; NULL if the reply is NULL, no array, or too short. */
const redisReply *redis_element(const redisReply *reply, size_t index);
/* The same, for an element that is a string. */
const char *redis_string(const redisReply *reply, size_t index);
