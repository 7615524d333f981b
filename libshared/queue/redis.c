#include "queue/redis.h"

#include "loop/io.h"
#include "queue/redis_tls.h"
#include "settings/settings.h"

#include <assert.h>
#include <openssl/ssl.h>

int redis_open(struct redis *redis, const char *address, const char *password, struct error *err)
{
    int64_t deadline = deadline_in(REDIS_TIMEOUT_MS);
    int fd = io_connect(address, deadline, err);
    if (fd < 0)
        return fd;
    *redis = (struct redis){.fd = fd, .reader = redisReaderCreate()};
    if (settings.redis_tls &&
        redis_tls_start(fd, address, settings.redis_ca_file, &redis->ssl, deadline, err) < 0)
        return error_failure(err->code);
    if (settings.redis_user && *settings.redis_user)
        return redis_call(redis, WORDS("AUTH", settings.redis_user, password), NULL, deadline, err);
    return redis_call(redis, password[0] ? WORDS("AUTH", password) : WORDS("PING"), NULL, deadline,
                      err);
}

void redis_close(struct redis *redis)
{
    SSL_free(take(&redis->ssl));
    close_fd(&redis->fd);
    if (redis->reader)
        redisReaderFree(take(&redis->reader));
}

void redis_format(struct buf *out, const char *const *words)
{
    int count = 0;
    while (words[count])
        count++;
    char *command;
    long long length = redisFormatCommandArgv(&command, count, (const char **)words, NULL);
    assert(length > 0);
    buf_append(out, command, length);
    redisFreeCommand(command);
}

int redis_read(struct redis *redis, redisReply **ret, int64_t deadline, struct error *err)
{
    AUTO(redis_reply_free) redisReply *reply = NULL;
    for (;;) {
        if (redisReaderGetReply(redis->reader, (void **)&reply) != REDIS_OK)
            return error_set(err, ERR_PROTOCOL, "%s", redis->reader->errstr);
        if (reply)
            break;
        char bytes[4096];
        ssize_t got = redis->ssl ? redis_tls_read(redis->ssl, bytes, sizeof(bytes), deadline, err)
                                 : io_read(redis->fd, bytes, sizeof(bytes), deadline, err);
        if (got <= 0)
            return got < 0 ? (int)got : error_set(err, ERR_CLOSED, "the connection was closed");
        redisReaderFeed(redis->reader, bytes, got);
    }
    if (reply->type == REDIS_REPLY_ERROR)
        return error_set(err, ERR_PRECONDITION, "%s", reply->str);
    if (ret)
        *ret = take(&reply);
    return 0;
}

int redis_write(struct redis *redis, const struct buf *commands, int64_t deadline,
                struct error *err)
{
    return redis->ssl ? redis_tls_write(redis->ssl, commands->data, commands->length, deadline, err)
                      : io_write_all(redis->fd, commands->data, commands->length, deadline, err);
}

static int send_command(struct redis *redis, const char *const *words, struct error *err)
{
    AUTO_BUF struct buf command = {0};
    redis_format(&command, words);
    return redis_write(redis, &command, deadline_in(REDIS_TIMEOUT_MS), err);
}

int redis_call(struct redis *redis, const char *const *words, redisReply **ret, int64_t deadline,
               struct error *err)
{
    return send_command(redis, words, err) ?: redis_read(redis, ret, deadline, err);
}

void redis_reply_free(redisReply **reply)
{
    if (*reply)
        freeReplyObject(take(reply));
}

const redisReply *redis_element(const redisReply *reply, size_t index)
{
    bool exists = reply && reply->type == REDIS_REPLY_ARRAY && index < reply->elements;
    return exists ? reply->element[index] : NULL;
}

const char *redis_string(const redisReply *reply, size_t index)
{
    const redisReply *element = redis_element(reply, index);
    return element && element->type == REDIS_REPLY_STRING ? element->str : NULL;
}
